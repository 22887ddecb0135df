"""`compile` refuses a wrong build, names the operator and line, and never refuses a right one."""

import functools
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import firebrick
from firebrick.ops.registry import OPERATORS
from firebrick.tensor import Tensor


@pytest.fixture
def plant(monkeypatch, tmp_path):
    """Lower one operator as another, with a code cache of its own so that the wrong code goes nowhere."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return lambda op, lowering: monkeypatch.setitem(OPERATORS, op, lowering)


def wave(x):
    y = x.exp().cumsum(0)
    return (y.sin() * 3).flip(0)


@pytest.mark.parametrize("ending", [lambda y: y, lambda y: y.argsort(), lambda y: y + torch.rand_like(y)])
def test_a_wrong_lowering_is_named_with_its_line(plant, ending):
    plant("aten.sin.default", OPERATORS["aten.cos.default"])
    line = wave.__code__.co_firstlineno + 2
    with pytest.raises(firebrick.CompileError, match=rf"`aten.sin.default` at test_check.py:{line} "):
        firebrick.compile(lambda x: ending(wave(x)), (torch.randn(20),))


def test_examples_of_zeros_do_not_hide_a_fault(plant):
    plant("aten.sin.default", OPERATORS["aten.tanh.default"])
    with pytest.raises(firebrick.CompileError, match=r"aten\.sin\.default"):
        firebrick.compile(torch.sin, (torch.zeros(8),))


def test_a_fault_in_a_variant_that_no_example_reaches_is_found(plant):
    plant("aten.sin.default", OPERATORS["aten.cos.default"])
    with pytest.raises(firebrick.CompileError, match=r"aten\.sin\.default"):
        firebrick.compile(lambda x: x.sin() if x.shape[0] == 13 else x, [(torch.ones(2),), (torch.ones(40),)])


def test_a_fault_in_the_update_of_state_is_found(plant):
    plant("aten.sin.default", OPERATORS["aten.cos.default"])
    level = torch.zeros(3)

    def delayed(x):
        old = level.clone()
        level.copy_(x.sin())
        return old

    with pytest.raises(firebrick.CompileError, match=r"aten\.sin\.default"):
        firebrick.compile(delayed, (torch.randn(3),))


def test_a_wrong_result_type_is_found(plant):
    def unchanged(x: Tensor, dim, dtype):
        return x

    plant("aten.cumsum.default", functools.partial(unchanged))
    with pytest.raises(firebrick.CompileError, match=r"gives torch.int32 \(3,\) for torch.int64"):
        firebrick.compile(lambda x: x.cumsum(0), (torch.ones(3, dtype=torch.int32),))


def test_a_value_that_the_trace_would_freeze_is_refused():
    with pytest.raises(firebrick.CompileError, match="Python's random numbers"):
        firebrick.compile(lambda x: x + random.random(), (torch.ones(3),))


def noise(x):
    """Zero, but for rounding."""
    return x.sin() ** 2 + x.cos() ** 2 - 1


def chaos(x):
    x = x.sigmoid()
    for _ in range(60):
        x = 3.9 * x * (1 - x)
    return x


@pytest.mark.parametrize(
    "function",
    [
        noise,
        chaos,
        lambda x: noise(x).argmax(1),
        lambda x: x.gather(1, noise(x).topk(5).indices),
        lambda x: x[noise(x) > 0],
        lambda x: (noise(x) + 1).floor(),
        lambda x: x.round().topk(9).indices,
        lambda x: x.round().sort(descending=True).indices,
        lambda x: F.layer_norm(x + 1e4, x.shape[1:]),
        lambda x: x.log(),
        lambda x: F.dropout(x, training=True) + torch.randn_like(x),
        lambda x: torch.multinomial(x.softmax(1), 2),
        lambda x: torch.empty_like(x),
    ],
)
def test_a_right_model_is_never_refused(function):
    x = torch.randn(8, 64)
    assert firebrick.compile(function, (x,))(x).dtype == function(x).dtype


def test_inputs_with_a_narrow_domain_are_checked_with_values_like_the_examples(check):
    def solved(matrix, labels):
        return torch.linalg.cholesky(matrix).diagonal()[labels - 100]

    def call(count):
        return torch.eye(3) * 4, torch.randint(100, 103, (count,))

    assert check(solved, examples=[call(1), call(9)], probes=[call(4)]).graph.probe is None


def test_the_probe_is_small_and_owes_nothing_to_the_examples():
    module = nn.Linear(3, 2)
    probes = [
        firebrick.compile(module, [(torch.randn(2, 3),), (torch.randn(50, 3),)]).graph.probe for _ in range(2)
    ]
    assert probes[0].inputs[0].shape == (2, 3)
    np.testing.assert_array_equal(probes[0].inputs[0], probes[1].inputs[0])
    expected = module(torch.from_numpy(probes[0].inputs[0])).detach()
    np.testing.assert_allclose(probes[0].expected[0], expected, atol=1e-6)
