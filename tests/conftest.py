"""The `check` fixture, which compares a compiled model with eager PyTorch, a GPU, and a code cache."""

import copy
import dataclasses
from collections.abc import Mapping

import pytest
import torch

import firebrick


def pytest_addoption(parser):
    parser.addoption("--on-gpu", action="store_true", help="Run every model of the tests on the GPU.")
    parser.addoption("--real-gpu", action="store_true", help="Use a real GPU, and not the simulated one.")


@pytest.fixture
def gpu(request):
    """What tests need of a GPU. See `tests.gpu.real.Real`."""
    if request.config.getoption("--real-gpu"):
        from tests.gpu.real import Real

        yield Real()
    else:
        from tests.cuda.double import simulated

        with simulated() as double:
            yield double


@pytest.fixture
def on_gpu(gpu, monkeypatch):
    """Models meant for the CPU are built for the GPU, and their tensors are carried there and back."""
    from tests.gpu.diversion import divert

    divert(gpu, monkeypatch)


@pytest.fixture(autouse=True)
def chosen_device(request):
    if request.config.getoption("--on-gpu"):
        request.getfixturevalue("on_gpu")


@pytest.fixture(scope="session", autouse=True)
def code_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        directory = tmp_path_factory.mktemp("cache")
        patch.setenv("XDG_CACHE_HOME", str(directory))
        yield directory


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def _assert_same(actual, expected, rtol=None, atol=None):
    if isinstance(expected, torch.Tensor):
        assert isinstance(actual, torch.Tensor)
        torch.testing.assert_close(actual, expected, rtol=rtol, atol=atol, equal_nan=True)
    elif isinstance(expected, Mapping):
        assert list(actual.keys()) == list(expected.keys())
        for key in expected:
            _assert_same(actual[key], expected[key], rtol, atol)
    elif dataclasses.is_dataclass(expected):
        for field in dataclasses.fields(expected):
            _assert_same(getattr(actual, field.name), getattr(expected, field.name), rtol, atol)
    elif isinstance(expected, tuple | list):
        assert isinstance(actual, list if isinstance(expected, list) else tuple)
        for one, other in zip(actual, expected, strict=True):
            _assert_same(one, other, rtol, atol)
    else:
        assert (type(actual), actual) == (type(expected), pytest.approx(expected, nan_ok=True))


@pytest.fixture
def assert_same():
    """Asserts equal nesting, dtypes, shapes, NaN positions and values, by torch's tolerances."""
    return _assert_same


@pytest.fixture
def check():
    """Compiles a function or module, compares it with eager PyTorch, and returns the model.

    `shapes` and `examples` list calls, and a size that differs between the calls is dynamic. A call in
    `shapes` is one shape, or a list of them, one for each argument, to be filled with normal values of
    `dtype`. A call in `examples` is a tuple of arguments; a single call needs no list round it. `probes` are
    more calls, in the same form, that the compiler does not see. The arguments are compared after each too.
    """

    def check(
        source, *, shapes=None, examples=None, probes=(), fallbacks=(), dtype=torch.float32, **tolerance
    ):
        def arguments(call):
            if shapes is None:
                return call
            each = call if call and isinstance(call[0], tuple | list) else [call]
            return tuple(torch.randn(shape, dtype=dtype) for shape in each)

        given = examples if shapes is None else shapes
        calls = [arguments(call) for call in (given if isinstance(given, list) else [given])]
        model = firebrick.compile(source, calls)
        assert sorted(model.fallbacks) == sorted(fallbacks)
        for call in [*calls, *map(arguments, probes)]:
            ours, theirs = copy.deepcopy(call), copy.deepcopy(call)
            with torch.no_grad():
                expected = source(*theirs)
            _assert_same(model(*ours), expected, **tolerance)
            _assert_same(ours, theirs, **tolerance)
        return model

    return check
