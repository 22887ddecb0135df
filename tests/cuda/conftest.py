import pytest

from tests.cuda.double import simulated
from tests.gpu.conftest import close_fixture, replayed, tf32_allowed, tower  # noqa: F401


@pytest.fixture
def gpu():
    """Always the simulated one: these tests look inside it."""
    with simulated() as double:
        yield double
