"""A model is right at every size in its range, with as few variants as that takes."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import firebrick


def lengths(*sizes):
    return [(size, 3) for size in sizes]


def test_a_branch_on_size_that_no_example_takes_gets_a_variant(check):
    def banded(x):
        return x.flip(0) if 5 < x.shape[0] < 9 else x * 2

    model = check(banded, shapes=lengths(2, 20), probes=lengths(*range(2, 21)))
    assert len(model.graph.variants) == 2


def test_a_branch_on_divisibility(check):
    def pooled(x):
        if x.shape[0] % 4:
            x = F.pad(x, (0, 0, 0, 4 - x.shape[0] % 4))
        return x.view(-1, 4, 3).sum(1)

    check(pooled, shapes=lengths(4, 16), probes=lengths(*range(4, 17)))


def test_a_branch_on_whether_two_sizes_are_equal(check):
    def joined(a, b):
        return a + b if a.shape[0] == b.shape[0] else torch.cat([a, b])

    check(joined, shapes=[[(2,), (2,)], [(9,), (9,)]], probes=[[(3,), (7,)], [(7,), (3,)], [(4,), (4,)]])


def test_sizes_that_only_happen_to_be_equal_stay_independent(check):
    model = check(
        lambda a, b: a[:, None] * b, shapes=[[(1,), (1,)], [(9,), (9,)]], probes=[[(3,), (7,)], [(1,), (5,)]]
    )
    assert len(model.graph.variants) == 1


def test_sizes_that_must_agree_are_refused_when_they_do_not(check):
    model = check(lambda a, b: a + b, shapes=[[(1,), (1,)], [(9,), (9,)]], probes=[[(4,), (4,)]])
    assert len(model.graph.variants) == 1
    with pytest.raises(firebrick.InputError):
        model(torch.ones(3), torch.ones(4))


def test_broadcasting_that_an_example_shows_works_across_the_range(check):
    probes = [[(1,), (6,)], [(6,), (1,)], [(5,), (5,)], [(1,), (1,)]]
    check(lambda a, b: a - b, shapes=[[(1,), (4,)], [(4,), (1,)], [(9,), (9,)]], probes=probes)


def test_a_size_that_is_one_more_than_another(check):
    check(lambda a, b: a[1:] * b, shapes=[[(2,), (1,)], [(10,), (9,)]], probes=[[(5,), (4,)], [(3,), (2,)]])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.squeeze(),
        lambda x: x.squeeze(0).sum(0),
        lambda x: torch.squeeze(x[::2], dim=0),
        lambda x: x[1:],
        lambda x: x[-2:] * 2,
        lambda x: x[:5].sum(0) + x[3:].sum(0),
        lambda x: x.var(0),
        lambda x: x.chunk(2)[-1],
        lambda x: torch.stack([part.sum() for part in x.split(3)]),
        lambda x: torch.stack([row * i for i, row in enumerate(x)]),
        lambda x: x / math.log(x.shape[0] + 1),
        lambda x: x[max(x.shape[0] - 3, 0) :],
        lambda x: (x, x.shape[0], x.shape[0] / 2, x.shape[0] > 2),
        lambda x: x.mean(0) if x.shape[0] > 1 else x[0] + 1,
    ],
)
def test_every_small_size(check, function):
    check(function, shapes=lengths(1, 5), probes=lengths(2, 3, 4))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.sum(0),
        lambda x: x.mean(0),
        lambda x: torch.cat([x, x.new_ones(1, 3)]).amax(0),
        lambda x: x.amax(0) if x.numel() else x.new_zeros(3),
        nn.Linear(3, 2),
    ],
)
def test_an_empty_batch(check, function):
    check(function, shapes=lengths(0, 6), probes=lengths(1, 2))


def test_a_copy_that_is_only_a_view_at_size_one(check):
    def overwritten(x):
        y = x * 2
        y.t().contiguous().add_(1)
        return y

    check(overwritten, shapes=lengths(1, 5), probes=lengths(2))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.reshape(len(x), -1) / len(x),
        lambda x: x / math.sqrt(x.shape[0]),
        lambda x: x[: int(x.shape[0] * 0.6)],
        lambda x: x * float(x.shape[0]) + int(isinstance(3, int)),
        lambda x: x * x.shape[0] ** -0.5,
        lambda x: x * abs(x.shape[0] - 5) + divmod(x.shape[0], 3)[1],
        lambda x: x[: round(x.shape[0] / 2)],
        lambda x: x[: math.ceil(x.shape[0] / 3)],
    ],
)
def test_pythons_conversions_do_not_fix_a_size(check, function):
    model = check(function, shapes=lengths(1, 500), probes=lengths(2, 5, 77))
    assert len(model.graph.variants) == 1


def test_ceil_mode_pools_share_one_variant_and_report_true_sizes(check):
    def pooled(x):
        y = F.avg_pool2d(F.max_pool2d(x, 2, 2, 1, ceil_mode=True), 3, 3, 1, ceil_mode=True)
        return y.reshape(y.shape[2] * y.shape[3]) + y.shape[2]

    model = check(
        pooled, shapes=[(1, 1, 4, 4), (1, 1, 30, 30)], probes=[(1, 1, n, 33 - n) for n in range(4, 30)]
    )
    assert len(model.graph.variants) == 1


def test_sizes_that_eager_rejects_are_refused(check):
    model = check(lambda x: x.view(-1, 4), shapes=[(4,), (16,)], probes=[(8,)])
    with pytest.raises(firebrick.InputError):
        model(torch.ones(6))


def test_a_loop_over_a_long_range_names_its_line():
    def unrolled(x):
        return x[range(x.shape[0])[-1]]

    line = unrolled.__code__.co_firstlineno + 1
    with pytest.raises(firebrick.CompileError, match=rf"test_ranges.py:{line}.*narrower range"):
        firebrick.compile(unrolled, [(torch.ones(2),), (torch.ones(70),)])


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.GRU(3, 4, 2, bidirectional=True),
        lambda: nn.LSTM(3, 4, 2, batch_first=True, bias=False),
        lambda: nn.LSTM(3, 4, proj_size=2),
        lambda: nn.RNN(3, 4, nonlinearity="relu"),
    ],
)
def test_recurrent_layers_stay_whole(check, make):
    model = check(make(), shapes=[(1, 1, 3), (200, 4, 3)], probes=[(7, 3, 3)])
    assert len(model.graph.variants) == 1


def test_the_layers_of_a_cache_share_their_sizes(check):
    def call(length):
        return torch.randn(1, 3), [torch.randn(length, 3) for _ in range(6)]

    model = check(
        lambda x, past: [torch.cat([layer, x]) for layer in past],
        examples=[call(1), call(9)],
        probes=[call(4)],
    )
    with pytest.raises(firebrick.InputError):
        model(torch.randn(1, 3), [*call(3)[1][:5], torch.randn(4, 3)])


def test_operators_that_torch_would_freeze(check):
    def faded(x):
        window = torch.hann_window(8)
        bins = torch.stft(x, 8, 2, window=window, return_complex=True)
        return torch.istft(bins, 8, 2, window=window, length=len(x)) * torch.linspace(0, 1, len(x))

    assert len(check(faded, shapes=[(16,), (200,)], probes=[(33,)]).graph.variants) == 1


def test_same_padding_at_a_stride_stays_one_simple_trace(check):
    def halved(x):
        for _ in range(7):
            padding = max((math.ceil(x.shape[-1] / 2) - 1) * 2 + 3 - x.shape[-1], 0)
            x = F.avg_pool1d(F.pad(x, (padding // 2, padding - padding // 2)), 3, 2)
        return x, max(x.shape[-1] - 3, 0)

    model = check(halved, shapes=[(1, 1, 1), (1, 1, 999)], probes=[(1, 1, 128), (1, 1, 129)])
    assert len(model.graph.variants) == 1


def test_code_that_needs_plain_sizes_is_traced_size_by_size(check):
    gains = {2: 1.0, 3: 5.0, 4: 7.0}
    check(lambda x: x * gains[x.shape[0]], shapes=lengths(2, 4), probes=lengths(3))


def test_one_special_size_in_a_large_range_is_found(check):
    model = check(lambda x: -x if len(x) == 1_234_567 else x + 1, shapes=[(2,), (3_000_000,)])
    assert model(torch.ones(1_234_567))[0] == -1
