import torch
from torch._higher_order_ops import while_loop


def calls(*values):
    return [(torch.full((rows, 3), value),) for rows, value in values]


def test_cond_takes_the_branch_that_the_data_picks(check):
    weight = torch.randn(3, 3)

    def choose(x):
        shared = x.exp()
        return torch.cond(x.sum() > 0, lambda y: y @ weight, lambda y: y - shared, (x * 2,)) + shared

    check(choose, examples=calls((2, 1.0), (8, 1.0)), probes=calls((5, -1.0), (3, 0.5)))


def test_cond_on_a_size_serves_both_sides(check):
    def choose(x):
        return torch.cond(x.shape[0] > 4, lambda: x.sin(), lambda: x.cos())

    check(choose, shapes=[(2,), (9,)], probes=[(4,), (5,)])


def test_branches_may_differ_in_size(check):
    def choose(x):
        return torch.cond(x.sum() > 0, lambda: x[:2].clone(), lambda: x * 2).cumsum(0)

    check(choose, examples=calls((5, 1.0)), probes=calls((5, -1.0)))


def test_what_a_skipped_branch_would_compute_is_still_there_after_it(check):
    def choose(x):
        inside = torch.cond(x.sum() > 0, lambda: x[x.abs() > 0.7].sum(), lambda: x.exp().mean())
        return inside + x[x.abs() > 0.7].sum() + x.exp()

    check(choose, examples=calls((2, 1.0), (8, 1.0)), probes=calls((5, -1.0), (3, 0.5)))


def test_a_loop_carries_an_integer(check):
    def grow(x):
        return while_loop(lambda n, _: n < x.shape[0], lambda n, y: (n + 1, y * 1.5 + n), (0, x.clone()))[1]

    check(grow, shapes=[(2, 3), (9, 3)], probes=[(5, 3)])


def test_a_loop_runs_until_the_data_says_stop(check):
    def double(x):
        step = x.abs().mean()
        return while_loop(
            lambda n, y: y.sum() < 100, lambda n, y: (n + 1, y * 2 + step), (torch.tensor(0), x)
        )

    check(double, examples=calls((2, 1.0), (8, 1.0)), probes=calls((3, 500.0), (4, 0.001)))


def test_blocks_nest(check):
    def collatz(n):
        def step(n, count):
            return torch.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), count + 1

        return while_loop(lambda n, _: n > 1, step, (n, torch.zeros_like(n)))[1]

    check(collatz, examples=(torch.tensor(6),), probes=[(torch.tensor(27),), (torch.tensor(1),)])
