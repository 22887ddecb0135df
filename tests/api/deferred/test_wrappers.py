import copy
import gc
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import firebrick


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 8)
        self.conv = nn.Conv2d(10, 10, 3, padding="same")

    @firebrick.compile
    def forward(self, x):
        """Acts."""
        return self.conv(self.linear(x))

    def eager(self, x):
        return self.conv(self.linear(x))


def test_a_function_is_compiled_once_and_keeps_its_name(builds, assert_same):
    def cost(x, pair, *, scale=2.0):
        return {"cost": (x * pair[0]).sum() * scale, "rest": [pair[1].relu(), None, 3]}

    compiled = firebrick.compile(cost)
    for _ in range(3):
        x, pair = torch.randn(5), (torch.randn(5), torch.randn(2))
        assert_same(compiled(x, pair, scale=3.0), cost(x, pair, scale=3.0))
    assert (len(builds), compiled.__name__) == (1, "cost")


def test_options_reach_the_model(builds):
    @firebrick.compile(precision="half", threads=1)
    def double(x):
        return 2 * x

    assert double(torch.ones(2)).tolist() == [2, 2]
    assert (builds[0].graph.precision, builds[0].threads) == ("half", 1)


def test_a_function_of_no_tensors_returns_tensors():
    assert_close(firebrick.compile(lambda n: torch.arange(n) * 2)(4), torch.arange(4) * 2)


def test_instances_share_a_build_and_are_not_kept_alive(builds):
    policies, x = [Policy() for _ in range(3)], torch.randn(1, 10, 8, 8)
    policies.append(copy.deepcopy(policies[0]))
    for policy in policies:
        assert_close(policy(x), policy.eager(x))
    assert len(builds) <= 1
    references = [weakref.ref(each) for policy in policies for each in (policy, policy.conv.weight)]
    del policies, policy
    gc.collect()
    assert not any(reference() is not None for reference in references)


def test_a_compiled_module_is_the_same_module(builds):
    module, x = nn.Sequential(nn.Linear(4, 3), nn.Tanh()), torch.randn(2, 4)
    compiled = firebrick.compile(module)
    assert_close(compiled(x), module(x))
    assert isinstance(compiled, nn.Sequential) and len(builds) == 1
    compiled.load_state_dict(nn.Sequential(nn.Linear(4, 3)).state_dict())
    assert not compiled.eval().training and not module.training
    for twin in (compiled, copy.deepcopy(compiled), pickle.loads(pickle.dumps(compiled))):
        assert_close(twin(x), module(x))
        assert "Firebrick" in twin(x).grad_fn.name()


def test_first_calls_that_race_build_once(builds):
    module = nn.Linear(6, 6)
    compiled, barrier, inputs = firebrick.compile(module), threading.Barrier(6), torch.randn(6, 6)

    def first_call(x):
        barrier.wait()
        return compiled(x)

    with ThreadPoolExecutor(6) as pool:
        assert_close(torch.stack(list(pool.map(first_call, inputs))), module(inputs))
    assert len(builds) == 1


def test_compiled_functions_nest_in_one_build(builds):
    outer, x = nn.Sequential(Policy(), nn.ReLU()), torch.randn(1, 10, 8, 8)
    assert_close(firebrick.compile(outer)(x), outer[0].eager(x).relu())
    assert_close(firebrick.compile(outer.eval(), (x,))(x), outer[0].eager(x).relu())
    assert len(builds) == 1


def test_tracers_and_autocast_see_the_operators(builds):
    policy, x = Policy().eval(), torch.randn(1, 10, 8, 8)
    assert_close(torch.export.export(policy, (x,)).module()(-x), policy.eager(-x))
    assert_close(torch.compile(policy, backend="eager", fullgraph=True)(x), policy.eager(x))
    with torch.autocast("cpu"):
        assert_close(policy(x), policy.eager(x))
    assert not builds


def test_a_lazy_module_is_initialised_and_then_compiled(builds):
    module, x = nn.Sequential(nn.LazyLinear(3)), torch.randn(2, 5)
    compiled = firebrick.compile(module)
    for _ in range(3):
        assert_close(compiled(x), module(x))
    assert len(builds) == 1


def test_bad_calls_are_explained_and_do_no_harm():
    module = nn.Embedding(4, 2)
    compiled = firebrick.compile(module)
    with pytest.raises(firebrick.InputError, match="from_numpy"):
        compiled(torch.tensor([1]).numpy())
    with pytest.raises(firebrick.DeviceError, match=r"args\[0\]` is on meta"):
        compiled(torch.tensor([1], device="meta"))
    assert_close(compiled(torch.tensor([1])), module.weight[1:2])
    with pytest.raises(firebrick.InputError, match="index 9 is out of range"):
        compiled(torch.tensor([9]))
    with pytest.raises(firebrick.CompileError, match=r"test_wrappers.py:\d+.*torch.where"):
        firebrick.compile(lambda x: x if x.sum() > 0 else -x)(torch.ones(2))
    assert_close(compiled(torch.tensor([3])), module.weight[3:])
