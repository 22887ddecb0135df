"""Matmuls in pairs and in 16 bits. Pairs must be as accurate as the plain product, whatever the scales."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from firebrick.tensor import Tensor
from firebrick.tensor.forms import Matmul
from tests.cpu.guarded import TARGETS, assert_close, build, with_adders
from tests.cpu.test_products import edges, maybe_dynamic, normal, quick, run, targets

DEPTH, COLUMNS, ROWS = 384, 200, 30


def matmul(rows, weights, target="host", precision="float32", adders=True):
    def define(x, w):
        return [Tensor((x.shape[0], w.shape[1]), x.dtype, Matmul(x, w))]

    with with_adders(adders):
        return build(define, [(rows, len(weights))], [weights], target, precision=precision)


def method(code):
    return code.body.kernels[0].label.split()[0]


@quick(20)
@given(edges, st.sampled_from([95, 96, 97, 130, 384]), st.integers(150, 260), st.booleans(), targets)
def test_paired_matmul(rows, depth, columns, dynamic, target):
    x, w = normal(rows, depth), normal(depth, columns)
    code = matmul(maybe_dynamic(rows, dynamic), w, target)
    assume(method(code) == "paired")
    assert_close(run(code, x), x @ w, 2e-6)


def in_units(shape, decades):
    return 10 ** np.random.default_rng(0).uniform(-decades, decades, shape).astype(np.float32)


def outlier_that_half_ignore(x, w):
    x[:, 7], w[7, ::2] = 1e7, 0
    return x, w


def ignored_channels(x, w):
    x[:, ::3], w[::3] = 1e12, 0
    return x, w


HARD = {
    "ordinary": lambda x, w: (x, w),
    "positive": lambda x, w: (abs(x) + 3, w),
    "rows in any units": lambda x, w: (x * in_units((ROWS, 1), 25), w),
    "columns in any units": lambda x, w: (x, w * in_units(COLUMNS, 12)),
    "channels in any units": lambda x, w: (x * in_units(DEPTH, 8), w / in_units((DEPTH, 1), 8)),
    "one huge column": lambda x, w: (x, w * np.where(np.arange(COLUMNS) == 3, 1e8, 1).astype(w.dtype)),
    "a filter bank": lambda x, w: (x * np.logspace(-5, 5, DEPTH, dtype=x.dtype), np.triu(np.tril(w), -150)),
    "nearly an identity": lambda x, w: (x * in_units(DEPTH, 3), np.eye(*w.shape, dtype=w.dtype) + w * 1e-7),
    "one-hot rows": lambda x, w: (np.eye(*x.shape, dtype=x.dtype), w),
    "rows of zeros": lambda x, w: (x * (np.arange(ROWS) % 9 > 0)[:, None], w),
    "an outlier that half ignore": outlier_that_half_ignore,
    "ignored channels": ignored_channels,
}


@pytest.mark.parametrize("case", HARD)
def test_pairs_are_about_as_close_as_plain_steps_beside_each_result_s_own_terms(case):
    x, w = HARD[case](normal(ROWS, DEPTH), normal(DEPTH, COLUMNS))
    code = matmul(ROWS, w)
    assert method(code) == "paired"
    exact, magnitudes = x.astype(float) @ w, abs(x).astype(float) @ abs(w)
    in_pairs, plainly = (
        (abs(run(each, x) - exact) / (magnitudes + 1e-300)).max()
        for each in (code, matmul(ROWS, w, adders=False))
    )
    assert in_pairs <= 3 * plainly


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_what_is_not_finite_keeps_to_its_own_row_or_column(value):
    x, w = normal(ROWS, DEPTH), normal(DEPTH, COLUMNS)
    x[4, 9] = w[100, 60] = value
    with np.errstate(invalid="ignore"):
        assert_close(run(matmul(ROWS, w), x), x @ w, 2e-6)


@quick(16)
@given(edges, st.sampled_from([96, 130, 512]), st.integers(100, 200), st.booleans(), st.booleans(), targets)
def test_half_precision_matmul(rows, depth, columns, dynamic, adders, target):
    x, w = normal(rows, depth), normal(depth, columns)
    code = matmul(maybe_dynamic(rows, dynamic), w, target, "half", adders)
    assume(method(code) == "quantised")
    assert_close(run(code, x), x @ w, 1e-3)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("adders", [False, True])
def test_half_precision_scales_each_row_and_column_and_never_overflows(target, adders):
    scales = np.float32([1e-9, 1, 1e9, 0] * 32)
    x, w = np.ones((128, 4096), np.float32) * scales[:, None], -np.ones((4096, 128), np.float32) * scales
    x[5, 7], x[9, 1:], x[13] = np.nan, 0, 1e25
    code = matmul(128, w, target, "half", adders)
    assert method(code) == "quantised"
    np.testing.assert_allclose(run(code, x), x.astype(float) @ w, rtol=2e-3)
