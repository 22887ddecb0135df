import re
from pathlib import Path

import numpy as np


def test_the_readmes_example_runs(tmp_path, monkeypatch):
    (code,) = re.findall(
        r"```python\n(.*?)```", (Path(__file__).parents[1] / "README.md").read_text(), re.DOTALL
    )
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(code, names)
    assert isinstance(names["actions"], np.ndarray)
    assert names["actions"].shape == (5, 12)
