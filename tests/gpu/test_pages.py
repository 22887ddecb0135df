"""The manual's example, and the commands."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch

from firebrick.cli import main


def test_the_example_runs_and_so_does_its_file(gpu, tmp_path, monkeypatch, capsys, close):
    (code,) = re.findall(
        r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/cuda.md").read_text(), re.DOTALL
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch.Tensor, "cuda", lambda tensor: gpu.put(tensor))
    exec(code, names := {})
    close(gpu.get(names["action"]), torch.from_numpy(names["array"]))

    np.save("x.npy", np.zeros((1, 18), np.float32))
    for command, status in {
        "run policy.brick x.npy --device cuda -o y.npy": 0,
        "bench policy.brick --device cuda --seconds 0.01": 0,
        "run policy.brick x.npy --device cuda:99": 1,
        "inspect policy.brick --ptx 90": 2,
        "inspect policy.brick --ptx sm_35": 1,
    }.items():
        with pytest.raises(SystemExit) as ending:
            main(command.split())
        assert ending.value.code == status
    assert np.array_equal(np.load("y.npy"), names["array"]) and "Device: cuda:0" in capsys.readouterr().out
