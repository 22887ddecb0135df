from typing import Any

import numpy as np
import pytest
import warp as wp

import firebrick
from firebrick.runtime.cores import usable_cores
from firebrick.warp import launching
from firebrick.warp.twin import Twin


@pytest.fixture(scope="session", autouse=True)
def warp_ready(code_cache):
    wp.config.log_level = wp.LOG_WARNING
    firebrick.warp.launch(_nothing, 1, device="cpu")
    with wp.ScopedDevice("cpu"):
        yield


@wp.kernel
def _nothing():
    pass


@pytest.fixture
def splits(monkeypatch):
    """Has every launch split that may be, however cheap, and lists the sizes of those that were."""
    if usable_cores() == 1:
        pytest.skip("there is one core")
    sizes, run = [], Twin.run
    monkeypatch.setattr(launching, "WORTH_SPLITTING_NANOSECONDS", -np.inf)
    monkeypatch.setattr(Twin, "run", lambda twin, *job: sizes.append(job[0].size) or run(twin, *job))
    return sizes


@pytest.fixture
def compare(splits):
    """Asserts that a launch leaves the bytes that `wp.launch` does, and returns whether it was split.

    `make` takes a function from NumPy arrays to Warp's, and returns the kernel's arguments.
    """

    def compare(kernel, dim, make):
        memories, before = [], len(splits)
        for launch in (wp.launch, firebrick.warp.launch):
            made = []

            def array(values, dtype=Any):
                made.append(wp.array(values, dtype=dtype))
                return made[-1]

            launch(kernel, dim, make(array))
            memories.append([each.numpy().tobytes() for each in made])
        assert memories[0] == memories[1]
        return len(splits) > before

    return compare
