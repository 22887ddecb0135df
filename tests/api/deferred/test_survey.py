"""Whatever changes between two calls, the second is not stale."""

import dataclasses
import types

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import firebrick
from firebrick.api.deferred import builds as builds_module
from firebrick.api.deferred import dispatch
from firebrick.api.deferred.survey import Survey

GAIN = 2.0
OFFSET = torch.ones(4)
settings = types.ModuleType("settings")
settings.power = 2


def helper(x):
    return x * GAIN + OFFSET + x**settings.power


@dataclasses.dataclass(slots=True)
class Limits:
    high: float = 50.0


class Model(nn.Module):
    shift = 0.5
    table = torch.ones(4)

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 4), nn.LeakyReLU(0.1))
        self.register_buffer("mean", torch.randn(4))
        self.plain = torch.randn(4)
        self.array = np.ones(4, np.float32)
        self.config = types.SimpleNamespace(scales=[1.0, {"last": 2.0}])
        self.limits = Limits()
        self.activation = torch.tanh
        self.steps = 0

    @property
    def last(self):
        return self.config.scales[1]["last"]

    def forward(self, x):
        x = self.activation(self.body(x - self.mean)) * self.plain * torch.from_numpy(self.array)
        x = helper(x + self.shift * self.table).clamp(max=self.limits.high) * self.last
        return -x if self.training else x


def optimise(model, _patch):
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
    model(torch.randn(4)).sum().backward()
    optimiser.step()


NEW_VALUES = {
    "load_state_dict": lambda m, _: m.load_state_dict(Model().state_dict()),
    "load_state_dict by assignment": lambda m, _: m.load_state_dict(Model().state_dict(), assign=True),
    "optimiser": optimise,
    "write through data": lambda m, _: m.body[0].weight.data.mul_(2),
    "new data": lambda m, _: setattr(m.body[0].weight, "data", torch.randn(4, 4).T),
    "new parameter": lambda m, _: setattr(m.body[0], "bias", nn.Parameter(torch.randn(4))),
    "new submodule": lambda m, _: m.body.__setitem__(0, nn.Linear(4, 4)),
    "new buffer": lambda m, _: setattr(m, "mean", torch.randn(4)),
    "plain tensor": lambda m, _: setattr(m, "plain", torch.randn(4)),
    "class's tensor": lambda m, patch: patch.setattr(Model, "table", torch.randn(4)),
    "helper's tensor": lambda m, patch: patch.setitem(globals(), "OFFSET", torch.randn(4)),
}
NEW_CODE = {
    "mode": lambda m, _: m.eval(),
    "other submodule": lambda m, _: m.body.__setitem__(1, nn.Sigmoid()),
    "added submodule": lambda m, _: m.body.append(nn.Softplus()),
    "library's attribute": lambda m, _: setattr(m.body[1], "negative_slope", 0.7),
    "no bias": lambda m, _: setattr(m.body[0], "bias", None),
    "nested value": lambda m, _: m.config.scales[1].update(last=3.0),
    "slot": lambda m, _: setattr(m.limits, "high", 0.1),
    "array": lambda m, _: m.array.fill(3),
    "function": lambda m, _: setattr(m, "activation", torch.sin),
    "class's value": lambda m, patch: patch.setattr(Model, "shift", 1.5),
    "shadowed value": lambda m, _: setattr(m, "shift", 1.5),
    "method": lambda m, patch: patch.setattr(Model, "forward", lambda self, x: x + 1),
    "helper's global": lambda m, patch: patch.setitem(globals(), "GAIN", 3.0),
    "module's attribute": lambda m, patch: patch.setattr(settings, "power", 3),
    "hook": lambda m, _: m.body[0].register_forward_hook(lambda module, args, result: result * 2),
}


def test_new_values_of_weights_are_seen_without_a_build(builds, monkeypatch):
    model, x = Model(), torch.randn(3, 4)
    compiled = firebrick.compile(model)
    for name, change in NEW_VALUES.items():
        before = compiled(x)
        change(model, monkeypatch)
        model.steps += 1
        model.unrelated = object()
        assert not torch.allclose(before, model(x)), name
        assert_close(compiled(x), model(x))
    assert len(builds) == 1


@pytest.mark.parametrize("name", NEW_CODE)
def test_the_guard_notices(name, monkeypatch):
    call = nn.Module.__call__, (model := Model(), torch.randn(4)), {}
    survey = Survey(*call)
    guard = survey.writer.guard(survey.tensors)
    assert isinstance(guard(*call), tuple)
    NEW_CODE[name](model, monkeypatch)
    assert isinstance(guard(*call), str)


def test_a_change_is_compiled_and_the_old_build_is_kept(builds, monkeypatch):
    model, x = Model(), torch.randn(3, 4)
    compiled = firebrick.compile(model)
    for name in ("mode", "hook", "helper's global"):
        NEW_CODE[name](model, monkeypatch)
        assert_close(compiled(x), model(x))
    monkeypatch.undo()
    assert_close(compiled(x), model(x))
    assert len(builds) == 3


def test_closures_and_arguments_keep_their_types(builds):
    def scaled(x, other):
        return 1 / (x * scale), x + other

    compiled, x = firebrick.compile(scaled), torch.arange(1, 4)
    for scale, other in [(1, 1), (1, 1.0), (0.0, 1), (-0.0, 1), (1, x), (1, x + 1), (1, x.double())]:  # noqa: B007
        assert_close(compiled(x, other), scaled(x, other))


def test_attributes_that_are_named_at_run_time_are_seen():
    class Gains:
        def __init__(self):
            self.gain0 = 2.0

        @firebrick.compile
        def apply(self, x, n):
            return x * getattr(self, f"gain{n}")

    gains = Gains()
    for gains.gain0 in (2.0, 3.0):
        assert gains.apply(torch.ones(1), 0).item() == gains.gain0


def test_weights_may_be_tied_and_parted():
    module, x = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3)), torch.randn(3)
    compiled = firebrick.compile(module)
    for weight in (module[0].weight, nn.Parameter(torch.randn(3, 3))):
        module[1].weight = weight
        assert_close(compiled(x), module(x))


def test_a_value_that_changes_during_a_build_is_not_trusted(monkeypatch):
    settings, original = types.SimpleNamespace(gain=1.0), builds_module._compile

    def interrupted(*args):
        settings.gain = 2.0
        return original(*args)

    compiled = firebrick.compile(lambda x: x * settings.gain)
    with monkeypatch.context() as patch:
        patch.setattr(builds_module, "_compile", interrupted)
        assert compiled(torch.ones(1)).item() == 2
    settings.gain = 1.0
    assert compiled(torch.ones(1)).item() == 1


def test_keys_stay_text():
    key = "']); raise SystemExit #\n"
    assert firebrick.compile(lambda named: named[key] + 1)({key: torch.ones(1)}).item() == 2


def test_builds_are_bounded_and_the_warning_names_the_cause(builds, monkeypatch):
    monkeypatch.setattr(dispatch, "MOST_BUILDS", 2)
    compiled = firebrick.compile(lambda x, gain: x * gain)
    with pytest.warns(RuntimeWarning, match="change in `gain`") as caught:
        assert [compiled(torch.ones(1), n / 2).item() for n in range(6)] == [n / 2 for n in range(6)]
    assert (len(builds), len(caught), caught[0].filename) == (2, 1, __file__)
