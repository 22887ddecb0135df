"""State, writes to inputs and training mode; and that compiling leaves everything of the user's alone."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

import firebrick


class Filter(nn.Module):
    """Runs `step(self, x)`, with a buffer, a plain tensor and a pair of tensors to keep things in."""

    def __init__(self, step):
        super().__init__()
        self.step = step
        self.register_buffer("level", torch.arange(3.0))
        self.gain = nn.Parameter(torch.ones(3), requires_grad=False)
        self.plain, self.pair = torch.ones(3), (torch.ones(3),) * 2
        self.last, self.calls, self.log, self.table = None, 0, [], np.zeros(3, np.float32)

    def forward(self, x):
        return self.step(self, x)


def assigns_a_buffer(self, x):
    self.level = 0.5 * self.level + x
    return self.level


def assigns_a_plain_tensor(self, x):
    change, self.plain = x - self.plain, x
    return change


def swaps_a_pair(self, x):
    self.pair = self.pair[1], self.pair[0] + x
    return self.pair[0]


def shifts_a_ring(self, x):
    self.level.copy_(self.level.roll(1))
    self.level[0] = x.sum()
    return self.level * 1


def writes_a_parameter(self, x):
    return self.gain.add_(x) * 2


def writes_through_data(self, x):
    self.level.data.add_(x)
    return self.level + 1


def assigns_data(self, x):
    self.level.data = self.level + x
    return self.level + 1


def keeps_notes(self, x):
    self.calls += 1
    self.log.append(x)
    self.last = x
    return x + self.level


@pytest.mark.parametrize(
    "step",
    [
        assigns_a_buffer,
        assigns_a_plain_tensor,
        swaps_a_pair,
        shifts_a_ring,
        writes_a_parameter,
        writes_through_data,
        assigns_data,
        keeps_notes,
    ],
)
def test_state_carries_over_from_its_value_at_compile_time(check, step):
    check(Filter(step), shapes=[(3,)], probes=[(3,)] * 4)


def starts_from_none(self, x):
    self.last = x if self.last is None else 0.5 * self.last + x
    return self.last


def counts_in_python(self, x):
    self.calls += 1
    return x * 0 if self.calls > 100 else x


def sums_in_numpy(self, x):
    self.table += 1
    return x + torch.from_numpy(self.table)


def averages_a_list(self, x):
    self.log.append(x)
    return torch.stack(self.log).mean(0)


@pytest.mark.parametrize("step", [starts_from_none, counts_in_python, sums_in_numpy, averages_a_list])
def test_memory_outside_tensors_is_refused(step):
    with pytest.raises(firebrick.CompileError, match=r"remembers earlier calls.*register_buffer"):
        firebrick.compile(Filter(step), (torch.ones(3),))


def test_state_that_grows_is_refused():
    def grows(self, x):
        self.level = torch.cat([self.level, x])
        return self.level.sum()

    with pytest.raises(firebrick.CompileError, match="`level` a new shape"):
        firebrick.compile(Filter(grows), (torch.ones(3),))


def test_state_that_is_a_view_of_another_tensor_is_refused():
    module = Filter(lambda self, x: self.level.add_(x).sum() + self.plain)
    module.plain = module.level[:1]
    with pytest.raises(firebrick.CompileError, match="shares memory"):
        firebrick.compile(module, (torch.ones(3),))


def test_state_that_only_one_variant_writes(check):
    def sometimes(self, x):
        if x.shape[0] > 3:
            self.level += x.sum(0)
        return x + self.level

    check(Filter(sometimes), shapes=[(2, 3), (6, 3)], probes=[(3, 3), (5, 3), (2, 3)])


def test_writes_reach_nested_inputs(check):
    def update(cache, x, at):
        cache["keys"].index_copy_(0, at, x)
        return cache["keys"].sum(0)

    check(update, examples=({"keys": torch.randn(5, 3)}, torch.randn(1, 3), torch.tensor([2])))


def test_rearranging_an_argument_is_refused_unless_it_is_returned(assert_same):
    with pytest.raises(firebrick.CompileError, match="changes the items of a list"):
        firebrick.compile(lambda past, x: past.append(x), ([], torch.ones(2)))
    model = firebrick.compile(lambda past, x: past.append(x) or past, ([], torch.ones(2)))
    assert_same(model([], torch.zeros(2)), [torch.zeros(2)])


@pytest.mark.parametrize("layer", [nn.Dropout(1e-6), nn.BatchNorm1d(3)])
def test_training_mode_that_matters_asks_for_eval(layer):
    with pytest.raises(firebrick.CompileError, match=r"\.eval\(\)"):
        firebrick.compile(nn.Sequential(nn.Linear(3, 3), layer), (torch.randn(4, 3),))


def test_training_mode_that_changes_nothing_compiles(check):
    check(nn.Sequential(nn.Linear(3, 3), nn.Dropout(0.0), nn.GRU(3, 2)).train(), shapes=[(4, 3)])


class Controller:
    def __init__(self):
        self.filter, self.lock = Filter(shifts_a_ring), threading.Lock()

    def step(self, x):
        with self.lock:
            return self.filter(x.mul_(2)) + torch.rand(3) * 0 * random.random() * np.random.rand()


GLOBAL = Controller()


def global_step(x):
    return GLOBAL.step(x)


@pytest.mark.parametrize("reach", ["method", "closure", "global"])
def test_compiling_changes_neither_model_nor_examples_nor_random_state(reach):
    controller = GLOBAL if reach == "global" else Controller()
    sources = {
        "method": controller.step,
        "closure": lambda x: controller.step(x),
        "global": lambda x: global_step(x),
    }
    x = torch.ones(3)

    def snapshot():
        tensors = x, controller.filter.level, torch.get_rng_state()
        return [t.tolist() for t in tensors], random.getstate(), repr(np.random.get_state()[1:3])

    before = snapshot()
    firebrick.compile(sources[reach], (x,))
    assert snapshot() == before
    assert controller.filter.training


def test_weights_are_private_and_tied_ones_are_stored_once(assert_same):
    module = nn.Sequential(nn.Linear(3, 3, bias=False), nn.Linear(3, 3, bias=False))
    module[1].weight = module[0].weight
    module.unused = nn.Parameter(torch.ones(9))
    x = torch.randn(2, 3)
    model, expected = firebrick.compile(module, (x,)), module(x).detach()
    module[0].weight.data.zero_()
    assert_same(model(x), expected)
    assert list(model.graph.weights) == ["0.weight"]


def test_the_callers_modes_make_no_difference(assert_same):
    module, x = nn.Linear(3, 2), torch.randn(4, 3)
    with torch.inference_mode(), torch.autocast("cpu"):
        model = firebrick.compile(module, (x.clone(),))
    assert_same(model(x), module(x).detach())


def test_threads_may_compile_at_once(assert_same):
    modules, x = [nn.Linear(3, 2) for _ in range(3)], torch.randn(4, 3)
    with ThreadPoolExecutor(3) as pool:
        models = list(pool.map(lambda module: firebrick.compile(module, (x,)), modules))
    assert_same([model(x) for model in models], [module(x).detach() for module in modules])


def test_a_table_that_grows_on_demand_is_a_cache(check):
    def rotated(self, x):
        if x.shape[0] > self.level.shape[0]:
            self.level = torch.arange(x.shape[0]).float()
        return x * self.level[: x.shape[0]].cos()

    check(Filter(rotated), shapes=[(1,), (20,)], probes=[(3,), (9,)])


def test_a_position_in_state_may_slice_a_buffer(check):
    keys, position = torch.zeros(32, 3), torch.tensor(0)

    def appended(x):
        start = int(position)
        keys[start : start + x.shape[0]] = x
        position.add_(x.shape[0])
        return keys[: start + x.shape[0]].mean(0)

    check(appended, shapes=[(1, 3), (4, 3)], probes=[(2, 3), (3, 3)])


def test_reshaping_an_input_in_place_is_refused():
    with pytest.raises(firebrick.CompileError, match="reshapes `x` in place"):
        firebrick.compile(lambda x: x.t_(), (torch.ones(3, 3),))
