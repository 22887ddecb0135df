"""Branches, loops and sizes that depend on data."""

import pytest
import torch
import torchvision
from torch import nn

import firebrick


def test_cond_takes_either_branch_with_weights_inside(check):
    class Gate(nn.Module):
        def __init__(self):
            super().__init__()
            self.left, self.right = nn.Linear(3, 2), nn.Linear(3, 2)

        def forward(self, x):
            return torch.cond(x.sum() > 0, lambda x: self.left(x).relu(), lambda x: -self.right(x), (x,))

    probes = [(torch.rand(4, 3),), (-torch.rand(3, 3),)]
    check(Gate(), examples=[(torch.rand(1, 3),), (torch.rand(6, 3),)], probes=probes)


def test_while_loop_runs_as_long_as_the_data_says(check):
    def halved(x):
        return torch.while_loop(
            lambda n, x: x.abs().max() > 1, lambda n, x: (n + 1, x / 2), (torch.tensor(0), x)
        )

    probes = [(torch.full((3,), 1000.0),), (torch.zeros(4),)]
    check(halved, examples=[(torch.randn(2) * 9,), (torch.randn(6) * 9,)], probes=probes)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[x > 0],
        lambda x: x[x > 0].sum() / x[x > 0].shape[0],
        lambda x: torch.where(x > 0),
        lambda x: (x > 0).nonzero().squeeze(1),
        lambda x: x[: (x > 0).sum()],
        lambda x: torch.ones((x > 0).sum().item()),
        lambda x: x * x.max().item(),
        lambda x: torch.arange(int((x > 0).sum())) * float(x[0]),
        lambda x: (x.sum() > 0).item(),
        lambda x: x[:1].masked_select(x > 0),
        lambda x: torch.cat([x[x > 0], x[x <= 0]]),
    ],
)
def test_sizes_and_numbers_from_data(check, function):
    probes = [(torch.rand(5),), (-torch.rand(4),), (torch.tensor([1.0, -1, -2]),)]
    check(function, examples=[(torch.randn(1),), (torch.randn(8),)], probes=probes)


def test_a_rank_that_depends_on_data_is_never_silently_wrong(check):
    model = check(
        lambda x: (x > 0).nonzero().squeeze(), examples=(torch.ones(4),), probes=[(-torch.ones(4),)]
    )
    with pytest.raises(firebrick.InputError):
        model(torch.tensor([1.0, 0, 0, 0]))


def test_a_stated_fact_about_data_is_checked_on_each_call(check):
    def first_positive(x):
        positive = x[x > 0]
        torch._check(positive.shape[0] > 0)
        return positive[0]

    model = check(first_positive, examples=(torch.tensor([-1.0, 2, 3]),))
    with pytest.raises(firebrick.InputError):
        model(-torch.ones(3))


def test_a_python_branch_on_data_names_the_line_and_the_remedy(capfd):
    def signed(x):
        return x if x.sum() > 0 else -x

    line = signed.__code__.co_firstlineno + 1
    with pytest.raises(firebrick.CompileError, match=rf"test_control.py:{line}.*torch.cond"):
        firebrick.compile(signed, (torch.ones(3),))
    assert capfd.readouterr() == ("", "")


def test_leaving_torch_names_the_line_and_the_remedy():
    def through_numpy(x):
        return torch.from_numpy(x.numpy() + 1)

    line = through_numpy.__code__.co_firstlineno + 1
    with pytest.raises(firebrick.CompileError, match=rf"test_control.py:{line}.*torch's operators"):
        firebrick.compile(through_numpy, (torch.ones(3),))


def test_grad_mode_and_autocast_blocks_are_traced_through(check):
    def guarded(x):
        with torch.enable_grad():
            x = x * 2
        with torch.autocast("cpu", enabled=False):
            return x @ x.T

    check(guarded, shapes=[(2, 3)])


def test_a_factorisation_keeps_its_check(check):
    check(torch.linalg.cholesky, examples=(torch.eye(3) * 2 + 0.5,))


def test_an_assertion_about_data_becomes_a_check(check):
    def likelihood(x, scale):
        assert not x.isinf().any()
        return torch.distributions.Normal(x, scale, validate_args=True).log_prob(x * 2)

    model = check(likelihood, examples=(torch.randn(3), torch.rand(3) + 1))
    for call in [(torch.full((3,), torch.inf), torch.ones(3)), (torch.ones(3), -torch.ones(3))]:
        with pytest.raises(firebrick.InputError):
            model(*call)


def test_a_branch_that_only_leads_to_a_later_error_is_not_an_assertion():
    def largest_negative(x):
        return x[x < 0].max() if (x < 0).any() else x.sum()

    with pytest.raises(firebrick.CompileError, match=r"torch\.cond"):
        firebrick.compile(largest_negative, (torch.ones(3),))


def test_python_may_read_a_flag_or_a_size_that_is_kept_in_a_tensor(check):
    enabled, width = torch.tensor(True), torch.tensor([2])
    check(lambda x: torch.avg_pool1d(x, int(width)) if enabled else x, shapes=[(1, 2), (1, 9)])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[0].item() // 0.1,
        lambda x: x[0].item() % 0.1,
        lambda x: 1 // (x[0].item() / 10),
        lambda x: x * (len(x) // 0.1),
        lambda x: x * (len(x) % 0.1),
        lambda x: x[: int(len(x) // 1.5)],
    ],
)
def test_pythons_floor_division_of_floats(check, function):
    check(function, examples=[(torch.rand(2) + 2,), (torch.rand(9) + 2,)], probes=[(torch.ones(3),)])


def test_suppression_may_leave_fewer_than_two_boxes():
    def suppressed(corners):
        return torchvision.ops.nms(torch.cat([corners, corners + 2], 1), corners[:, 0], 0.3)

    model = firebrick.compile(suppressed, [(torch.randn(1, 2),), (torch.randn(9, 2),)])
    assert model(torch.ones(4, 2)).tolist() == [0]
