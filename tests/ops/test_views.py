import pytest
import torch
import torch.nn.functional as F

import firebrick


def test_reshapes_follow_dynamic_sizes(check):
    def model(x):
        return (
            x.flatten(),
            x.view(-1, 2, 3),
            x.reshape(6, -1),
            x.transpose(0, 2).flatten(1),
            x.unflatten(2, (3, 2)),
        )

    check(model, shapes=[(1, 1, 6), (4, 9, 6)], probes=[(3, 1, 6), (2, 5, 6)])


def test_slices_are_clamped_and_may_be_empty(check):
    check(
        lambda x: (x[1:], x[:-2], x[-3:], x[2:7:2], x[::3], x[5:3]),
        shapes=[(1, 2), (12, 2)],
        probes=[(2, 2), (6, 2)],
    )


def test_elements_move_along_a_dynamic_length(check):
    def model(x):
        return (
            x.flip(-1),
            x[:, -1],
            x.repeat(2, 1, 3),
            x[None].expand(3, -1, -1),
            x.diagonal(1),
            x.roll(3, 1),
            x.T,
        )

    check(model, shapes=[(3, 1), (3, 33)], probes=[(3, 2)])


def test_splits_and_windows(check):
    def model(x):
        return x.chunk(2), x.split(2, 1), x.unbind(1), x.unfold(0, 3, 2), x.split([1, x.shape[0] - 1])

    check(model, shapes=[(4, 3), (11, 3)], probes=[(7, 3)])


def test_squeezing_a_dynamic_size_changes_the_rank_at_one(check):
    check(lambda x: (x.squeeze(), x[:, ::2].squeeze(1)), shapes=[(1, 1), (1, 7)], probes=[(1, 2), (1, 3)])


def test_pixels_are_shuffled(check):
    check(lambda x: (F.pixel_shuffle(x, 2), F.pixel_unshuffle(x, 2)), shapes=[(1, 8, 2, 4), (3, 8, 2, 4)])


def test_as_strided_sees_the_layout_that_eager_has(check):
    check(
        lambda x: ((x.T * 2).as_strided((2, 3), (1, 2), 1), (x + 1)[1].as_strided((2, 2), (1, 1))),
        shapes=[(3, 4)],
    )


def test_as_strided_across_gaps_is_refused():
    with pytest.raises(firebrick.CompileError, match="as_strided"):
        firebrick.compile(lambda x: x[:, ::2].as_strided((2,), (1,)), (torch.randn(3, 4),))


def test_bits_are_viewed_as_another_type(check):
    check(lambda x: x.view(torch.int32), shapes=[(5,)])
