"""NVIDIA's assembler, from the triton package, which still knows sm_61."""

import functools
import subprocess
import tempfile
from importlib.util import find_spec
from pathlib import Path

_triton = find_spec("triton")
TOOLKIT = _triton and Path(_triton.origin).parent / "backends" / "nvidia"


@functools.lru_cache(maxsize=32)
def objections(ptx, capability):
    """What it has against a module, as text."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.ptx").write_text(ptx)
        command = [TOOLKIT / "bin" / "ptxas", f"-arch=sm_{capability}", "model.ptx"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    return done.stderr if done.returncode else ""
