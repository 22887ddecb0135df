import pytest
import torch
from torch import nn

import firebrick


def test_every_way_backward_fails_clearly():
    module, x = nn.Linear(3, 3), torch.randn(3)
    compiled = firebrick.compile(module)
    passes = [
        lambda loss: loss.backward(),
        lambda loss: loss.backward(inputs=[module.bias]),
        lambda loss: torch.autograd.grad(loss, module.weight, allow_unused=True),
    ]
    for backward in passes:
        with pytest.raises(firebrick.Error, match="inference only"):
            backward(compiled(x).relu_().sum() + module.bias.sum())


def test_results_are_tracked_exactly_where_eager_tracks_them():
    weight = torch.randn(3, requires_grad=True)

    def several(x):
        return [x * weight, (x * weight).detach(), {"plain": x + 1, "best": (x * weight).max(0)}]

    def tracked(result):
        return [leaf.requires_grad for leaf in torch.utils._pytree.tree_leaves(result)]

    compiled = firebrick.compile(several)
    for mode in (torch.inference_mode, torch.enable_grad, torch.no_grad):
        for needs in (False, True):
            x = torch.randn(3, requires_grad=needs)
            with mode():
                assert tracked(compiled(x)) == tracked(several(x))


def test_tracking_follows_a_branch_on_size():
    weight = torch.ones(1, requires_grad=True)
    compiled = firebrick.compile(lambda x: x * weight if len(x) > 4 else x + 1)
    for length in (2, 3, 4, 9, 1):
        assert compiled(torch.ones(length)).requires_grad == (length > 4)


def test_a_target_without_gradients_can_be_trained_against():
    student, teacher, x = nn.Linear(3, 1), nn.Linear(3, 1), torch.randn(3)
    target = firebrick.compile(torch.no_grad()(lambda x: teacher(x)))
    (student(x) - target(x)).square().sum().backward()
    assert student.weight.grad is not None and teacher.weight.grad is None


def test_a_written_argument_is_marked_too():
    weight, x = torch.ones(3, requires_grad=True), torch.ones(3)

    @firebrick.compile
    def add(x):
        x.add_(weight)

    add(x)
    assert x.tolist() == [2, 2, 2]
    with pytest.raises(firebrick.Error, match="inference only"):
        (x * weight).sum().backward()
