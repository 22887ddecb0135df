"""What a model asks of the driver, and when. The double also fails a test that misuses streams."""

import gc
import threading

import numpy as np
import pytest
import torch

import firebrick
from firebrick import build
from firebrick.cuda import libraries
from firebrick.lang import elementwise

WAITING = {"cuStreamSynchronize", "cuMemcpyDtoHAsync_v2"}


def calls_of(gpu, model, *arguments):
    gpu.calls.clear()
    model(*arguments)
    return list(gpu.calls)


def test_a_small_call_is_one_launch_and_leaves_the_threads_context_alone(gpu):
    model = firebrick.compile(torch.nn.GRU(4, 8), (torch.ones(5, 4),), device="cuda:1")
    calls = calls_of(gpu, model, gpu.put(torch.ones(5, 4), 1))
    assert calls == ["cuCtxPushCurrent_v2", "cuLaunchKernel", "cuCtxPopCurrent_v2"]


def test_graphs_serve_the_typical_size_and_no_call_captures_or_waits(gpu, replayed):
    typical, other = (calls_of(gpu, replayed, gpu.put(torch.ones(rows, 160))) for rows in (64, 63))
    assert "cuGraphLaunch" in typical and not {"cuLaunchKernel", "matmul"} & set(typical)
    assert "cuGraphLaunch" not in other and "matmul" in other
    assert not (WAITING | {"cuStreamBeginCapture_v2"}) & {*typical, *other}


def test_a_graph_is_not_used_at_another_precision(gpu, replayed, monkeypatch):
    monkeypatch.setattr(libraries, "_torch_allows_tf32", lambda: True)
    assert "cuGraphLaunch" not in calls_of(gpu, replayed, gpu.put(torch.ones(64, 160)))


def test_cudnn_gets_tf32_only_when_the_user_allows_it(monkeypatch, tf32_allowed):
    seen, convolution = [], torch._convolution
    monkeypatch.setattr(
        torch, "_convolution", lambda *a, **k: seen.append(k["allow_tf32"]) or convolution(*a, **k)
    )
    options = {"stride": [1], "padding": [0], "dilation": [1], "groups": 1, "order": [0, 1, 2]}
    operands = [torch.ones(1, 1, 3)] * 2
    libraries.call("convolution", operands, options)
    with libraries.in_full_precision():
        libraries.call("convolution", operands, options)
    torch.backends.cuda.matmul.allow_tf32 = False
    libraries.call("convolution", operands, options)
    assert seen == [True, False, False] and torch.backends.cudnn.allow_tf32


def test_a_dropped_model_frees_everything_but_its_code_and_its_lanes(gpu, replayed):
    def holdings():
        return gpu.memory.live_bytes, *map(gpu.count, ("executable", "graph", "event", "stream", "module"))

    x, counts = gpu.put(torch.ones(64, 160)), []
    gc.collect()
    for stream in [gpu.new_stream() for _ in range(3)]:
        model = firebrick.Model(replayed.graph, device="cuda")
        with gpu.on_stream(stream):
            gpu.keep_for_current_stream(x)
            model(x), model(x[:9])
        del model  # with its work still on the stream
        gpu.workspaces.pop((threading.get_ident(), gpu.handles[stream].stream))
        counts.append(holdings())
    assert counts[0] == counts[1] == counts[2] and gpu.count("executable") == 2


def test_a_call_leaves_another_threads_capture_intact(gpu, replayed):
    stream = gpu.new_stream()
    with replayed._executable.card:
        gpu.cuStreamBeginCapture_v2(stream, 0)
        results = []
        other = threading.Thread(
            target=lambda: results.append(firebrick.Model(replayed.graph, device="cuda")(np.ones((64, 160))))
        )
        other.start()
        other.join()
    assert results and gpu.handles[stream].stream.capture.valid


def test_in_the_callers_capture_a_call_launches_plainly_or_says_why_it_cannot(gpu, replayed):
    stream, x = gpu.new_stream(), gpu.put(torch.ones(64, 160))
    with replayed._executable.card, gpu.on_stream(stream):
        gpu.cuStreamBeginCapture_v2(stream, 0)
        assert "cuGraphLaunch" not in calls_of(gpu, replayed, x)
        with pytest.raises(firebrick.DeviceError, match="outside the capture"):
            replayed(np.ones((64, 160)))
    assert gpu.handles[stream].stream.capture.valid


def test_a_broken_capture_costs_only_speed(gpu, replayed, tower, close, monkeypatch):
    begin = gpu.cuStreamBeginCapture_v2
    monkeypatch.setattr(gpu, "cuStreamBeginCapture_v2", lambda *call: (begin(*call), gpu.synchronize())[0])
    with pytest.warns(RuntimeWarning, match="could not be captured"):
        model = firebrick.Model(replayed.graph, device="cuda")
    x = torch.randn(64, 160)
    close(gpu.get(model(gpu.put(x))), tower(x))


def test_the_probe_runs_once_for_each_card_and_catches_a_wrong_kernel(gpu, monkeypatch):
    graph = firebrick.compile(lambda x: x.exp() * 3, (torch.ones(5),)).graph
    firebrick.Model(graph, device="cuda:0")
    monkeypatch.setitem(elementwise.OPERATIONS, "exp", abs)
    for _ in range(2):
        with pytest.raises(firebrick.DeviceError, match=r"GPU \(Simulated 1, sm_61.*does not reproduce"):
            firebrick.Model(graph, device="cuda:1")
    monkeypatch.delattr(build, "check_probe")
    assert firebrick.Model(graph, device="cuda:0")(np.zeros(5)).tolist() == [3] * 5


def test_ptx_rounds_as_ieee_says_and_calls_no_library():
    def function(x):
        return (x / x.sqrt()).exp().sin() * x + x.double().log().erf().float()

    text = build.ptx_text(firebrick.compile(function, (torch.ones(5),)).graph, 61)
    assert "div.rn.f32" in text and "sqrt.rn.f32" in text
    assert not any(word in text for word in (".approx", ".ftz", ".extern", "trap"))


def test_more_inputs_than_one_launch_takes(gpu):
    def chained(*xs):
        total = xs[0]
        for n in range(1, len(xs), 50):
            total = torch.stack([total, *xs[n : n + 50]]).cumsum(0)[-1]
        return total

    inputs = tuple(torch.randint(9, (2,)) for _ in range(551))
    assert torch.equal(
        gpu.get(firebrick.compile(chained, inputs, device="cuda")(*map(gpu.put, inputs))), sum(inputs)
    )
