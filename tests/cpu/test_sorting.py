import functools

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from firebrick.graph import DType, Symbol, sizes
from firebrick.tensor import Tensor
from firebrick.tensor.forms import Sort
from tests.cpu.guarded import build

AWKWARD = {
    DType.float32: [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-45, -1.5, 1.5],
    DType.float64: [np.nan, np.inf, -np.inf, 0.0, -0.0, 5e-324, -1.5, 1.5],
    DType.int64: [-(2**63), 1 - 2**63, -1, 0, 2**63 - 1],
    DType.uint8: [0, 127, 128, 255],
}


@functools.cache
def sorter(dtype, descending, count):
    n = Symbol("n", 1, 300)

    def define(keys):
        return [Tensor((2, sizes.minimum(n, count)), DType.int64, Sort(keys, descending))]

    return build(define, [(2, n)], dtype=dtype)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(list(AWKWARD)), st.booleans(), st.sampled_from([1, 7, 300]), st.integers(1, 300))
def test_the_first_indices_of_a_stable_sort(dtype, descending, count, length):
    random = np.random.default_rng(length)
    keys = np.stack(
        [random.choice(np.array(AWKWARD[dtype], dtype.numpy), length), np.arange(length, dtype=dtype.numpy)]
    )
    expected = torch.from_numpy(keys).sort(stable=True, descending=descending).indices[:, :count]
    np.testing.assert_array_equal(sorter(dtype, descending, count)(keys)[0], expected)
