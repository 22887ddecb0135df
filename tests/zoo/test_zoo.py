"""A few small architectures. `make zoo` runs them all."""

import pytest

from tests.zoo.check import TOLERANCE, largest_error


@pytest.mark.parametrize("name", ["squeezenet1_1", "deit_tiny", "electra_small", "pythia_70m"])
def test_a_published_architecture_matches_eager_with_no_fallback(name, tmp_path):
    assert largest_error(name, tmp_path) <= TOLERANCE
