"""Each workload compiles whole, assembles as PTX, matches eager, and runs from its file on a bare machine."""

import subprocess
import sys

import numpy as np
import pytest
import torch

import firebrick
from benchmarks.workloads import WORKLOADS
from firebrick.build import ptx_text
from tests.cuda import ptxas

# Torch cannot be imported, and every attempt to write a file or start a program fails.
BARE_MACHINE = """
import os, sys

def forbid(event, arguments):
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if writes or event in ("os.mkdir", "subprocess.Popen", "os.exec", "os.posix_spawn", "os.system"):
        raise PermissionError(event)

sys.modules["torch"] = None
sys.addaudithook(forbid)

import numpy as np
import firebrick

results = firebrick.load("model.brick")(*np.load("inputs.npz").values())
results = results if isinstance(results, tuple) else (results,)
for result, expected in zip(results, np.load("expected.npz").values(), strict=True):
    np.testing.assert_allclose(result, expected, rtol=0, atol=3e-4 * np.abs(expected).max())
"""


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def odd_call_inside(workload):
    """The largest example, cut to odd sizes a little above the smallest."""
    return tuple(
        large[tuple(slice(min(high, (low + 20) | 1)) for low, high in zip(small.shape, large.shape))].clone()
        for small, large in zip(workload.examples[0], workload.examples[-1])
    )


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_workload_matches_eager_with_and_without_torch(name, tmp_path):
    workload = WORKLOADS[name]()
    model = firebrick.compile(workload.module, workload.examples)
    assert not model.fallbacks
    assert len(model.graph.variants) == 1
    for capability in (61, 90) if ptxas.TOOLKIT else ():
        assert not ptxas.objections(ptx_text(model.graph, capability), capability)

    others = [*workload.examples, odd_call_inside(workload)] if len(workload.examples) > 1 else []
    for call in [*others, workload.timed]:
        with torch.no_grad():
            expected = as_tuple(workload.module(*call))
        for ours, theirs in zip(as_tuple(model(*call)), expected, strict=True):
            torch.testing.assert_close(ours, theirs, rtol=0, atol=3e-4 * theirs.abs().max().item())

    model.save(tmp_path / "model.brick")
    np.savez(tmp_path / "inputs.npz", *(x.numpy() for x in workload.timed))
    np.savez(tmp_path / "expected.npz", *(x.numpy() for x in expected))
    environment = {"PATH": "", "HOME": str(tmp_path / "missing")}
    run = subprocess.run(
        [sys.executable, "-B", "-c", BARE_MACHINE],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
