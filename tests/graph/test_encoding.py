import json
import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from firebrick.graph import Symbol, sizes
from firebrick.graph.encoding import decode_sizes, encode_sizes
from firebrick.graph.reals import floor, real
from firebrick.graph.terms import substitute

H, W = Symbol("h", 0, 40), Symbol("w", 1, 30)
OPERATIONS = [
    operator.add,
    operator.sub,
    operator.mul,
    sizes.floordiv,
    sizes.minimum,
    sizes.maximum,
    sizes.equal,
    lambda a, b: sizes.nonnegative(a - b),
    lambda a, b: floor(real("add", real("mul", a, 0.7), real("div", b, 3))),
]
expressions = st.recursive(
    st.sampled_from([H, W]) | st.integers(-9, 9),
    lambda inner: st.builds(lambda op, a, b: op(a, b), st.sampled_from(OPERATIONS), inner, inner),
    max_leaves=8,
)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(expressions, st.integers(0, 40), st.integers(1, 30))
def test_a_size_keeps_its_value(size, h, w):
    new_h, new_w, decoded = decode_sizes(json.loads(json.dumps(encode_sizes([H, W, size]))))
    assert substitute(decoded, {new_h: h, new_w: w}) == substitute(size, {H: h, W: w})


def test_shared_terms_are_written_once():
    size = Symbol("n", 1, 10**6)
    for step in range(12):
        size = sizes.minimum(size, 900_000 - size // (step + 2))
    assert len(json.dumps(encode_sizes([size]))) < 10_000


SYMBOL = ["symbol", "n", 0, 2**40, 1]


@pytest.mark.parametrize(
    ("terms", "size", "problem"),
    [
        ([SYMBOL], {"sum": [[1, 0, 0]]}, "overflow"),
        ([["symbol", "n", 0, 1, 1]], {"sum": [[1] + [0] * 33]}, "factors"),
        ([["min", {"term": 0}, 1]], 0, "not yet defined"),
        ([["symbol", "n", 5, 4, 4]], 0, "empty"),
        ([SYMBOL, ["real.sqrt", {"term": 0}]], {"term": 1}, "not an integer"),
        ([SYMBOL, *(["real.sqrt", {"term": row}] for row in range(200))], 0, "deep"),
        ([["__import__", 1]], 0, "no size operation"),
    ],
)
def test_a_bad_size_is_refused(terms, size, problem):
    with pytest.raises(ValueError, match=problem):
        decode_sizes({"terms": terms, "sizes": [size]})
