"""Matmul, convolution and attention, on and around the boundaries of tiles and blocks."""

from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from firebrick.cpu.tile import Tile
from firebrick.graph import DType, Symbol
from firebrick.tensor import Tensor, apply, compute
from firebrick.tensor.forms import Attention, Convolution, Matmul
from tests.cpu.guarded import TARGETS, arbitrary_tiles, assert_close, build, with_adders

targets = st.sampled_from(sorted(TARGETS))
edges = st.sampled_from(
    [1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 13, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 100, 129]
)


def quick(examples):
    return settings(max_examples=examples, derandomize=True, deadline=None, database=None)


def normal(*shape, dtype=np.float32):
    return torch.randn(shape, dtype=torch.float64).numpy().astype(dtype)


def maybe_dynamic(size, dynamic):
    return Symbol("n", 1, 2 * size + 7) if dynamic else size


def run(code, *arrays):
    """The result, which must not depend on the count of threads."""
    (alone,), (shared,) = code(*arrays), code(*arrays, threads=3)
    np.testing.assert_array_equal(alone, shared)
    return alone


@quick(40)
@given(edges, edges, edges, st.booleans(), st.sampled_from([DType.float32, DType.float64]), targets)
def test_matmul_with_weights_and_an_epilogue(rows, depth, columns, dynamic, dtype, target):
    def define(x, w, bias):
        y = Tensor((x.shape[0], columns), dtype, Matmul(x, w))
        return [compute(y.shape, lambda at: apply("maximum", y[at] + bias[at[1]], 0))]

    x, w, bias = (
        normal(*shape, dtype=dtype.numpy) for shape in ((rows, depth), (depth, columns), (columns,))
    )
    code = build(define, [(maybe_dynamic(rows, dynamic), depth)], [w, bias], target, dtype)
    assert_close(run(code, x), np.maximum(x @ w + bias, 0), 2e-5 if dtype is DType.float32 else 1e-13)


@quick(30)
@given(st.tuples(st.integers(1, 3), edges, edges, edges), st.tuples(*[st.booleans()] * 4), targets)
def test_batched_matmul_of_two_inputs(shape, dynamic, target):
    b, m, k, n = map(maybe_dynamic, shape, dynamic)
    code = build(lambda x, y: [Tensor((b, m, n), x.dtype, Matmul(x, y))], [(b, m, k), (b, k, n)], (), target)
    x, y = normal(*shape[:3]), normal(shape[0], *shape[2:])
    assert_close(run(code, x, y), x @ y)


@pytest.mark.parametrize("target", TARGETS)
def test_a_deep_matmul_of_many_rows_is_sliced_and_shared(target):
    x, w = normal(150, 4001), normal(4001, 70)
    rows = Symbol("n", 1, 200)
    code = build(lambda x, w: [Tensor((rows, 70), x.dtype, Matmul(x, w))], [(rows, 4001)], [w], target)
    assert len(code.body.kernels) > 1
    for count in (1, 97, 150):
        assert_close(run(code, x[:count]), x[:count] @ w)


def convolution(shape, weights, stride, padding, dilation, groups=1, target="host"):
    """After a map, since the model's own input is never given to Winograd."""

    def define(x, w):
        image = compute(x.shape, lambda at: x[at] * 2)
        spans = zip(x.shape[2:], w.shape[2:], stride, padding, dilation)
        space = [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in spans]
        form = Convolution(image, w, stride, padding, dilation, groups)
        return [Tensor((x.shape[0], w.shape[0], *space), x.dtype, form)]

    def expected(x):
        convolve = (F.conv1d, F.conv2d, F.conv3d)[len(stride) - 1]
        x, w = torch.from_numpy(x).double(), torch.from_numpy(weights).double()
        return convolve(2 * x, w, None, stride, padding, dilation, groups).numpy()

    return build(define, [shape], [weights], target), expected


@quick(60)
@given(st.data(), st.integers(1, 3), st.booleans(), targets)
def test_convolution(data, rank, dynamic, target):
    def each(least, most):
        return data.draw(st.tuples(*[st.integers(least, most)] * rank))

    taps, stride, padding, dilation = each(1, 5), each(1, 3), each(0, 3), each(1, 2)
    space = each(1, (70, 30, 9)[rank - 1])
    assume(all(n + 2 * p > d * (k - 1) for n, k, p, d in zip(space, taps, padding, dilation)))
    groups, channels, columns = data.draw(
        st.tuples(st.just(1), edges, edges)
        | st.tuples(edges, st.just(1), st.integers(1, 2))
        | st.tuples(st.integers(2, 4), st.integers(2, 9), st.integers(1, 20))
        | st.sampled_from([2, 4, 8]).flatmap(lambda n: st.tuples(st.integers(2, 19), st.just(n), st.just(n)))
    )
    batch = data.draw(st.integers(1, 2))
    shape = (maybe_dynamic(batch, dynamic), groups * channels, *(maybe_dynamic(n, dynamic) for n in space))
    weights = normal(groups * columns, channels, *taps)
    code, expected = convolution(shape, weights, stride, padding, dilation, groups, target)
    x = normal(batch, groups * channels, *space)
    assert_close(run(code, x), expected(x))


@quick(30)
@given(st.tuples(edges, edges, edges, edges), st.booleans(), st.sampled_from(["", "causal", "bias"]), targets)
def test_attention(shape, dynamic, kind, target):
    length, count, depth, features = shape
    n, s = maybe_dynamic(length, dynamic), maybe_dynamic(count, dynamic)

    def define(q, k, v, bias):
        form = Attention(q, k, v, bias if kind == "bias" else None, kind == "causal")
        return [Tensor((2, n, features), q.dtype, form)]

    code = build(define, [(2, n, depth), (2, s, depth), (2, s, features), (2, n, s)], (), target)
    q, k, v = normal(2, length, depth) / depth, normal(2, count, depth), normal(2, count, features)
    bias = normal(2, length, count)
    bias[0, 0] = bias[1, :, 1:2] = -np.inf
    mask = torch.from_numpy(bias) if kind == "bias" else None
    expected = F.scaled_dot_product_attention(
        *map(torch.from_numpy, (q, k, v)), mask, 0, kind == "causal", scale=1
    )
    assert_close(run(code, q, k, v, bias), expected)


@pytest.mark.parametrize("target", TARGETS)
def test_a_product_over_nothing_is_zero(target):
    k = Symbol("k", 0, 9)
    code = build(lambda x, y: [Tensor((5, 3), x.dtype, Matmul(x, y))], [(5, k), (k, 3)], (), target)
    assert_close(run(code, normal(5, 0), normal(0, 3)), np.zeros((5, 3)))


def is_winograd(code):
    return any("winograd" in kernel.label for kernel in code.body.kernels)


@quick(40)
@given(st.data(), st.booleans(), targets)
def test_winograd(data, dynamic, target):
    taps, stride, dilation, space = data.draw(
        st.tuples(st.just((3, 3)), st.integers(1, 2), st.just(1), st.tuples(*[st.integers(14, 45)] * 2))
        | st.tuples(
            st.sampled_from([(3, 3), (5, 5), (3, 1)]), st.just(1), st.integers(1, 2), st.just((29, 32))
        )
        | st.tuples(
            st.tuples(st.integers(3, 13)), st.just(1), st.integers(1, 5), st.tuples(st.integers(200, 900))
        )
    )
    channels, columns = (data.draw(st.sampled_from([8, 16, 24, 33, 64, 72])) for _ in range(2))
    padding, rank = data.draw(st.integers(0, 2)), len(taps)
    shape = (2, channels, *(Symbol("n", 14, 2 * n, n) if dynamic else n for n in space))
    weights = normal(columns, channels, *taps)
    code, expected = convolution(
        shape, weights, (stride,) * rank, (padding,) * rank, (dilation,) * rank, 1, target
    )
    assume(is_winograd(code))
    x = normal(2, channels, *space)
    assert_close(run(code, x), expected(x))


@quick(40)
@given(
    st.integers(0, 999),
    st.sampled_from([24, 68, 130]),
    st.sampled_from([20, 68, 100]),
    st.integers(1, 3),
    targets,
)
def test_any_tile_is_right(seed, channels, columns, taps, target):
    shape, weights = (2, channels, 14, 19), normal(columns, channels, taps, taps)
    with arbitrary_tiles(seed):
        code, expected = convolution(shape, weights, (1, 1), (taps // 2,) * 2, (1, 1), 1, target)
    x = normal(*shape)
    assert_close(run(code, x), expected(x))


@pytest.mark.parametrize("target", TARGETS)
def test_winograd_with_a_panel_that_is_no_whole_number_of_vectors(target):
    def packed(machine, dtype, *_product, paired=False):
        return Tile(3, 3, machine.lanes(dtype), 1 if paired else 2, paired)

    with mock.patch("firebrick.cpu.methods.choose_tile", packed), with_adders(False):
        code, expected = convolution((1, 32, 30, 30), normal(68, 32, 3, 3), (1, 1), (1, 1), (1, 1), 1, target)
    assert is_winograd(code)
    x = normal(1, 32, 30, 30)
    assert_close(run(code, x), expected(x))


@pytest.mark.parametrize("outlier", [0, np.inf])
def test_winograd_in_pairs(outlier):
    with with_adders(True):
        code, expected = convolution(
            (1, 2 * 190, 40, 41), normal(2 * 200, 190, 3, 3), (1, 1), (1, 1), (1, 1), 2
        )
    assert "winograd" in code.body.kernels[0].label and "paired" in code.body.kernels[0].label
    x = normal(1, 2 * 190, 40, 41)
    x[0, 5, 13, 13] = outlier
    assert_close(run(code, x), expected(x))


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e12])
@pytest.mark.parametrize(("taps", "space"), [((3, 3), (30, 30)), ((7,), (500,))])
def test_winograd_keeps_an_outlier_to_the_outputs_that_see_it(value, taps, space):
    ones = (1,) * len(taps)
    code, expected = convolution((1, 32, *space), normal(32, 32, *taps), ones, ones, ones)
    assert is_winograd(code)
    x = normal(1, 32, *space)
    x[(0, 5, *(13 for _ in space))] = value
    assert_close(run(code, x).clip(-100, 100), expected(x).clip(-100, 100))


@quick(15)
@given(st.data(), st.booleans(), targets)
def test_a_convolution_with_a_wide_halo_is_unfolded(data, dynamic, target):
    channels, dilation = data.draw(st.sampled_from([48, 72, 100])), data.draw(st.integers(7, 16))
    stride, space = data.draw(st.integers(1, 2)), data.draw(st.tuples(*[st.integers(9, 20)] * 2))
    shape = (2, channels, *(Symbol("n", 1, n + 2, n) if dynamic else n for n in space))
    weights = normal(130, channels, 3, 3)
    code, expected = convolution(shape, weights, (stride,) * 2, (dilation,) * 2, (dilation,) * 2, 1, target)
    assume(not any("3x3" in kernel.label for kernel in code.body.kernels))
    x = normal(2, channels, *space)
    assert_close(run(code, x), expected(x))


@pytest.mark.parametrize("padding", [(0, 9), (9, 9), (9, 12)])
def test_taps_that_only_see_padding_are_dropped(padding):
    code, expected = convolution((1, 3, 19, 5), normal(4, 3, 3, 3), (1, 3), padding, (9, 9))
    assert "3x3" not in code.body.kernels[0].label
    x = normal(1, 3, 19, 5)
    assert_close(run(code, x), expected(x))


@quick(20)
@given(st.tuples(st.integers(1, 40), st.integers(1, 40)), edges, edges, st.data(), st.booleans(), targets)
def test_pointwise_then_depthwise_is_one_kernel(space, channels, wide, data, dynamic, target):
    taps, stride = data.draw(st.sampled_from([3, 5])), data.draw(st.integers(1, 2))
    assume(wide > 1)

    def define(x, first, bias, second):
        product = Tensor((2, wide, *x.shape[2:]), x.dtype, Convolution(x, first, (1, 1), (0, 0), (1, 1), 1))
        image = compute(product.shape, lambda at: apply("maximum", product[at] + bias[at[1]], 0))
        form = Convolution(image, second, (stride, stride), (taps // 2,) * 2, (1, 1), wide)
        return [Tensor((2, wide, *((n - 1) // stride + 1 for n in x.shape[2:])), x.dtype, form)]

    weights = normal(wide, channels, 1, 1), normal(wide), normal(wide, 1, taps, taps)
    code = build(define, [(2, channels, *(maybe_dynamic(n, dynamic) for n in space))], weights, target)
    assume(len(code.body.kernels) == 1)
    x, first, bias, second = map(torch.from_numpy, (normal(2, channels, *space), *weights))
    expected = F.conv2d(F.conv2d(x, first, bias).relu(), second, None, stride, taps // 2, 1, wide)
    assert_close(run(code, x.numpy()), expected)
