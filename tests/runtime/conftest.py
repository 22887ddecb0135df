"""Models that the runtime's tests share, and a way to use them from a fresh interpreter."""

import os
import subprocess
import sys
import textwrap

import pytest
import torch
from torch import nn

import firebrick

PRELUDE = """
import os, sys, threading, time
import numpy as np
import firebrick

def rows(count, width):
    return np.random.default_rng(count).standard_normal((count, width), np.float32)

def thread_count():
    return len(os.listdir("/proc/self/task"))

def in_child(work):
    '''Fork, and require that `work` finishes in the child.'''
    child = os.fork()
    if not child:
        import signal, traceback
        signal.alarm(60)
        try:
            work()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
"""


class Counter(nn.Module):
    """Adds up the rows of a table that it is asked for, and counts its calls."""

    def __init__(self):
        super().__init__()
        self.register_buffer("table", torch.arange(8.0))
        self.register_buffer("total", torch.tensor(100.0))
        self.register_buffer("calls", torch.tensor(0))

    def forward(self, index):
        self.total.add_(self.table[index].sum())
        self.calls.add_(1)
        return self.total.clone(), self.calls.clone()


@pytest.fixture(scope="session")
def small_module():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3)).eval().requires_grad_(False)


@pytest.fixture(scope="session")
def small(small_module):
    """Takes 1 to 16 rows of 4, and keeps the GIL."""
    return firebrick.compile(small_module, [(torch.randn(1, 4),), (torch.randn(16, 4),)])


@pytest.fixture(scope="session")
def large():
    """Takes 2 to 2048 rows of 256. Large calls release the GIL, share their work and borrow scratch."""
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 256), nn.Softmax(-1)).eval()
    return firebrick.compile(module, [(torch.randn(2, 256),), (torch.randn(2048, 256),)])


@pytest.fixture(scope="session")
def compiled_counter():
    return firebrick.compile(Counter().eval(), (torch.tensor([1, 2]),))


@pytest.fixture(scope="session")
def files(small, large, compiled_counter, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, model in {"small": small, "large": large, "counter": compiled_counter}.items():
        model.save(folder / f"{name}.brick")
    return folder


@pytest.fixture
def python(files, tmp_path):
    """Runs a script beside small.brick, large.brick and counter.brick, and returns what it printed."""

    def run(script, **environment):
        path = tmp_path / "script.py"
        path.write_text(PRELUDE + textwrap.dedent(script))
        done = subprocess.run(
            [sys.executable, "-X", "faulthandler", "-W", "ignore::DeprecationWarning", path],
            cwd=files,
            env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"} | environment,
            capture_output=True,
            text=True,
            timeout=240,
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.strip()

    return run
