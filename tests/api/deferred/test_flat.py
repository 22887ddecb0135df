"""What a call changes reaches the user's objects, once for each call."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import firebrick

CALLS = 0


class Filter(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRU(3, 3)
        self.register_buffer("latest", torch.zeros(1, 3))
        self.hidden = None

    def forward(self, x):
        y, self.hidden = self.cell(x, self.hidden)
        self.latest.copy_(y)
        return y


def test_batch_norm_trains_and_evaluates(builds):
    module = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4))
    eager, compiled = copy.deepcopy(module), firebrick.compile(module)
    for training in (True, True, False, True, False):
        x = torch.randn(5, 3)
        assert_close(compiled.train(training)(x), eager.train(training)(x))
        assert_close(module.state_dict(), eager.state_dict())
    assert len(builds) == 2


def test_dropout_follows_the_mode():
    compiled, x = firebrick.compile(nn.Dropout(0.5)), torch.ones(1000)
    first, second = compiled(x), compiled(x)
    assert set(first.tolist()) == {0, 2} and not torch.equal(first, second)
    assert_close(compiled.eval()(x), x)


def test_assigned_and_written_state_reaches_the_module(builds):
    module = Filter()
    eager, compiled = copy.deepcopy(module), firebrick.compile(module)
    for step in range(5):
        if step == 3:
            module.hidden = eager.hidden = None
        x = torch.randn(1, 3)
        assert_close(compiled(x), eager(x))
        assert_close((module.hidden, module.latest), (eager.hidden, eager.latest))
    assert len(builds) == 2


def test_arguments_and_closures_are_written():
    total = torch.zeros(2)

    @firebrick.compile
    def accumulate(x):
        nonlocal total
        total = total + x.mul_(2)

    x = torch.ones(2)
    assert accumulate(x) is None and accumulate(x) is None
    assert (x.tolist(), total.tolist()) == ([4, 4], [6, 6])


def test_changes_that_cannot_be_repeated_are_refused():
    log, count = [], np.zeros(1)

    def logging(x):
        log.append(x)
        return x + 1

    def counting(x):
        global CALLS
        CALLS += 1
        return x + CALLS

    with pytest.raises(firebrick.CompileError, match=r"changes `logging.log`"):
        firebrick.compile(logging)(torch.ones(1))
    with pytest.raises(firebrick.CompileError, match=r"changes `.*CALLS`"):
        firebrick.compile(counting)(torch.ones(1))
    with pytest.raises(firebrick.CompileError, match=r"count` in place"):
        firebrick.compile(lambda x: x + np.add(count, 1, out=count).item())(torch.ones(1))
    assert not log and not count.any()
