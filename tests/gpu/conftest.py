"""These tests run on the simulated GPU, or with `--real-gpu` on a real one. Results come from the CPU."""

import copy

import pytest
import torch

import firebrick


def close(actual, expected, share=1e-4):
    """Within a share of the largest value, since libraries sum in an order of their own."""
    torch.testing.assert_close(actual, expected, rtol=0, atol=share * expected.abs().max().item())


@pytest.fixture(name="close")
def close_fixture():
    return close


@pytest.fixture
def moved(gpu):
    """A module's copy that lives on the GPU."""
    return lambda module: copy.deepcopy(module)._apply(gpu.put)


@pytest.fixture
def tower():
    """Large enough for libraries, several launches and a CUDA graph."""
    layers = [torch.nn.Linear(160, 160) if n % 2 else torch.nn.LayerNorm(160) for n in range(8)]
    return torch.nn.Sequential(*layers).requires_grad_(False)


@pytest.fixture
def replayed(gpu, tower):
    """The tower, with graphs for 64 rows."""
    rows = firebrick.Input(min_shape=(1, 160), opt_shape=(64, 160), max_shape=(80, 160))
    model = firebrick.compile(tower, (rows,), device="cuda")
    assert model._executable.functions[0]._replays.tensors
    return model


@pytest.fixture
def tf32_allowed():
    before = torch.get_float32_matmul_precision()
    torch.backends.cuda.matmul.allow_tf32 = True
    yield
    torch.set_float32_matmul_precision(before)
