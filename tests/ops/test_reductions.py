import math

import torch


def test_reductions_follow_dynamic_sizes(check):
    def model(x):
        plain = (
            x.sum(),
            x.sum((0, 2), keepdim=True),
            x.mean(1),
            x.prod(0),
            x.amax((1, 2)),
            x.min(),
            x.logsumexp(-1),
        )
        return plain, x.var(2, correction=0), x.std((1, 2)), [x.norm(p, 2) for p in (0, 1, 2, 3, math.inf)]

    check(model, shapes=[(1, 2, 1), (3, 2, 37)], probes=[(2, 2, 16)])


def test_reducing_nothing_gives_the_neutral_value(check):
    check(
        lambda x: [f(x[1:], 0) for f in (torch.sum, torch.prod, torch.mean, torch.any, torch.all)],
        shapes=[(1, 3), (4, 3)],
    )


def test_variance_survives_a_large_mean(check):
    check(lambda x: torch.var_mean(x, 1), examples=(torch.randn(2, 50) + 1000,))


def test_the_first_extreme_or_nan_gives_the_index(check):
    x = torch.tensor([[1, 3, 3, 1], [2, math.nan, 5, math.nan], [-math.inf] * 4])
    check(lambda x: (x.argmax(1), x.argmin(), *x.max(0), *x.min(1, True), *x.cummax(1)), examples=(x,))


def test_integers_and_bools_are_summed_as_int64(check):
    x = torch.full((2, 40), 100, dtype=torch.int8)
    check(
        lambda x: (x.sum(1), x.cumsum(0), (x > 0).sum(), x.amax(0), x.byte().any(1), x.count_nonzero()),
        examples=(x,),
    )


def test_a_long_running_sum_does_not_drift(check):
    check(lambda x: x.cumsum(0), examples=(torch.rand(100_000),))


def test_running_totals_go_along_any_dimension(check):
    check(lambda x: (x.cumsum(0), x.cumprod(1), x.logcumsumexp(1)), shapes=[(1, 1), (5, 19)])
