import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import firebrick
from benchmarks.workloads import WORKLOADS
from firebrick.api.deferred import builds as builds_module


@pytest.fixture
def builds(monkeypatch):
    torch.compiler.reset()
    made, original = [], builds_module._compile
    monkeypatch.setattr(builds_module, "_compile", lambda *args: made.append(original(*args)) or made[-1])
    return made


@pytest.mark.parametrize("settings", [{}, {"mode": "reduce-overhead"}, {"options": {"max_autotune": True}}])
def test_it_is_found_by_name_and_sees_new_weights(settings, builds):
    module, x = nn.Linear(100, 10), torch.randn(100)
    compiled = torch.compile(module, backend="firebrick", **settings)
    for _ in range(2):
        assert_close(compiled(x), module(x))
        module.weight.data.mul_(2)
    assert len(builds) == 1
    with pytest.raises(firebrick.Error, match="inference only"):
        compiled(x).sum().backward()


def test_options_reach_the_model(builds):
    torch.compile(torch.relu, backend="firebrick", options={"threads": 1, "precision": "half"})(torch.ones(2))
    assert (builds[0].threads, builds[0].graph.precision) == (1, "half")


def test_each_side_of_a_graph_break_is_compiled(builds):
    def branching(x):
        y = x.sin()
        return y * 2 if y.sum() > 0 else y.cos()

    compiled = torch.compile(branching, backend="firebrick")
    for x in (torch.ones(3), -torch.ones(3), torch.ones(3)):
        assert_close(compiled(x), branching(x))
    assert len(builds) == 3


@pytest.mark.parametrize("dynamic", [None, True])
def test_sizes_and_numbers_vary_within_a_build(dynamic, builds):
    def pooled(x, count, gain):
        return x.reshape(x.shape[0] * 2, -1)[:count].sum(0) / x.shape[0] * gain, x.shape[0] + count

    compiled = torch.compile(pooled, backend="firebrick", dynamic=dynamic)
    for rows in range(3, 14):
        call = torch.randn(rows, 6), rows // 2 + 1, rows / 7
        assert_close(compiled(*call), pooled(*call))
    assert len(builds) <= 4


def test_the_float_settings_of_layers_may_be_dynamic(builds):
    module = nn.Sequential(nn.LayerNorm(4), nn.LeakyReLU(), nn.BatchNorm1d(4), nn.Dropout(0.1)).eval()
    compiled, x = torch.compile(module, backend="firebrick", dynamic=True), torch.randn(3, 4)
    for module[0].eps, module[1].negative_slope in ((1e-5, 0.1), (1e-5, 0.3), (0.5, 0.3)):
        assert_close(compiled(x), module(x))
    assert not any(build.fallbacks for build in builds)


def test_batch_norm_updates_its_module(builds):
    module = nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3))
    eager, compiled = copy.deepcopy(module), torch.compile(module, backend="firebrick")
    for x in torch.randn(2, 4, 2, 6, 6):
        assert_close(compiled(x), eager(x))
    assert_close(module.state_dict(), eager.state_dict())
    assert len(builds) == 1


@pytest.mark.parametrize("name", ["recurrent_policy", "history_policy"])
def test_control_workloads_match(name, builds):
    workload = WORKLOADS[name]()
    with torch.inference_mode(), torch._dynamo.config.patch(allow_rnn=True):
        expected = workload.module(*workload.timed)
        assert_close(torch.compile(workload.module, backend="firebrick")(*workload.timed), expected)
        assert_close(firebrick.compile(workload.module)(*workload.timed), expected)
    assert len(builds) >= 2
    assert not any(build.fallbacks for build in builds)


def test_the_fast_path_of_an_encoder_runs_natively(builds):
    module = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    compiled = torch.compile(module, backend="firebrick")
    for length in (5, 7):
        x, padding = torch.randn(2, length, 8), torch.arange(length) >= torch.tensor([[5], [3]])
        with torch.inference_mode():
            assert_close(compiled(x, src_key_padding_mask=padding), module(x, src_key_padding_mask=padding))
    assert builds and not any(build.fallbacks for build in builds)
