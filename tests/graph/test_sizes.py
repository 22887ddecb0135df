"""Simplifying a size never changes its value, and its bounds hold."""

import operator

from hypothesis import given, settings
from hypothesis import strategies as st

from firebrick.graph import Axis, Symbol, sizes
from firebrick.graph.reals import floor, real
from firebrick.graph.terms import substitute

n, m = Symbol("n", 1, 9), Symbol("m", 0, 6)
half = n // 2 + 1
i, j, k = Axis(n), Axis(half), Axis(4)

OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (sizes.minimum, min),
    (sizes.maximum, max),
    (operator.lt, operator.lt),
    (sizes.equal, operator.eq),
]
DIVISIONS = [(operator.floordiv,) * 2, (operator.mod,) * 2]

divisors = st.sampled_from([1, 2, 3, 4, 8, 12, n, 2 * n, half, 4 * half, n * half])
trees = st.recursive(
    st.sampled_from([n, m, i, j, k, half, 4 * i + k, i * half + j]) | st.integers(-4, 12),
    lambda inner: (
        st.tuples(st.sampled_from(OPERATIONS), inner, inner)
        | st.tuples(st.sampled_from(DIVISIONS), inner, divisors)
    ),
    max_leaves=8,
)


def fold(tree, side, leaf):
    if not isinstance(tree, tuple):
        return leaf(tree)
    return tree[0][side](*(fold(branch, side, leaf) for branch in tree[1:]))


@settings(max_examples=1500, derandomize=True, deadline=None, database=None)
@given(trees, st.randoms(use_true_random=False))
def test_simplifying_keeps_the_value(tree, random):
    size = fold(tree, 0, lambda leaf: leaf)
    for _ in range(8):
        values = {n: random.randint(1, 9), m: random.randint(0, 6)}
        values |= {axis: random.randrange(substitute(axis.extent, values)) for axis in (i, j, k)}
        expected = fold(tree, 1, lambda leaf: substitute(leaf, values))
        assert substitute(size, values) == expected
        assert sizes.low(size) <= expected <= sizes.high(size)


def test_flattening_and_unflattening_cancel():
    shape = (n, half, 4)
    assert sizes.unflatten(sizes.flatten((i, j, k), shape), shape) == (i, j, k)
    position = Axis(sizes.product(shape))
    assert sizes.flatten(sizes.unflatten(position, shape), shape) is position


def test_an_axis_is_proven_to_lie_within_its_extent():
    assert sizes.holds(sizes.within(2 * j, n + 1))
    assert not sizes.holds(sizes.within(2 * j, n))


def test_a_scaled_size_rounds_as_floats_do():
    scaled = floor(real("mul", n, 1.2))
    assert [substitute(scaled, {n: value}) for value in range(1, 10)] == [int(v * 1.2) for v in range(1, 10)]
