import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

import firebrick
from firebrick.api.deferred.ranges import ends


def test_many_sizes_take_two_builds(builds):
    module = nn.Linear(8, 3)
    compiled = firebrick.compile(module)
    for batch in (4, 5, 1, 2, 33, 100, 4):
        x = torch.randn(batch, 8)
        assert_close(compiled(x), module(x))
    assert len(builds) == 2
    for x in (torch.randn(0, 8), torch.randn(8), torch.randn(3000, 8), torch.randn(9000, 8)):
        assert_close(compiled(x), module(x))
    assert len(builds) == 5


def test_a_range_stops_where_the_model_does(builds):
    table = torch.randn(30, 2)

    def shifted(x, longer):
        return (x + table[: len(x)] + longer[1:]).unfold(0, 3, 1).sum(-1)

    compiled = firebrick.compile(shifted)
    for length in (10, 12, 3, 30, 17):
        x, longer = torch.randn(length, 2), torch.randn(length + 1, 2)
        assert_close(compiled(x, longer), shifted(x, longer))
    assert len(builds) == 2
    with pytest.raises(RuntimeError, match="must match the size"):
        compiled(torch.randn(31, 2), torch.randn(32, 2))


def test_a_loop_over_a_size_is_built_for_each_size(builds):
    def folded(x):
        return sum(row * n for n, row in enumerate(x))

    compiled = firebrick.compile(folded)
    for shape in ((2, 2), (3, 2), (2, 2), (3, 4), (3, 5), (3, 9)):
        x = torch.randn(shape)
        assert_close(compiled(x), folded(x))
    assert len(builds) == 3


def test_a_recurrent_layer_takes_any_length(builds):
    module = nn.LSTM(3, 4)
    compiled = firebrick.compile(module)
    for length in (5, 6, 1, 20):
        x = torch.randn(length, 2, 3)
        assert_close(compiled(x), module(x))
    assert len(builds) == 2


@settings(derandomize=True, deadline=None)
@given(st.sets(st.integers(3, 90), min_size=2, max_size=4), st.integers(1, 8), st.integers(90, 200))
def test_the_ends_are_accepted_and_enclose_what_was_seen(lengths, multiple, limit):
    def accepts(shapes):
        (length, width), (longer,) = shapes
        return width == 7 and longer == length + 1 and length % multiple == 0 and length <= limit * multiple

    low, high = ends([((n * multiple, 7), (n * multiple + 1,)) for n in lengths], accepts)
    assert accepts(low) and accepts(high)
    assert 0 < low[0][0] <= min(lengths) * multiple and high[0][0] >= max(lengths) * multiple
