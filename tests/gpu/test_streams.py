"""CUDA graphs, streams and threads."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import firebrick
from tests.gpu import race, timers


def test_a_result_is_never_overwritten(gpu, replayed, tower, close):
    inputs = [torch.randn(rows, 160) for rows in (64, 64, 5, 64, 80)]
    results = [replayed(gpu.put(x)) for x in inputs]
    for x, result in zip(inputs, results):
        close(gpu.get(result), tower(x))


def test_new_threads_call_on_their_own_streams_while_others_load(gpu, replayed, tower, close):
    start = threading.Barrier(5)

    def work(number):
        start.wait()
        if number == 0:
            return [firebrick.Model(replayed.graph, device="cuda") for _ in range(2)]
        with gpu.on_stream(gpu.new_stream()):
            inputs = [torch.randn(rows, 160) for rows in (64, 64, 7, 64)]
            for x, result in [(x, replayed(gpu.put(x))) for x in inputs]:
                close(gpu.get(result), tower(x))

    with ThreadPoolExecutor(5) as threads:
        loaded, *_ = threads.map(work, range(5))
    x = torch.randn(64, 160)
    for model in loaded:
        assert model._executable.functions[0]._replays.tensors
        close(gpu.get(model(gpu.put(x))), tower(x))


def test_with_no_free_slot_a_call_launches_plainly(gpu, replayed, tower, close):
    replayed._executable.functions[0]._replays._free.clear()
    x = torch.randn(64, 160)
    close(gpu.get(replayed(gpu.put(x))), tower(x))


def test_a_bad_index_is_found_in_a_graph(gpu, tower, close):
    module = torch.nn.Sequential(torch.nn.Embedding(7, 160), tower, tower).requires_grad_(False)
    good = torch.randint(7, (64,))
    model = firebrick.compile(module, (good,), device="cuda")
    assert model._executable.functions[0]._replays.tensors
    with pytest.raises(firebrick.InputError, match="index 7"):
        model(gpu.put(torch.full((64,), 7)))
    close(gpu.get(model(gpu.put(good))), module(good))


def test_float32_is_not_tf32_by_default(gpu, close):
    module = torch.nn.Conv2d(64, 64, 3, bias=False).requires_grad_(False)
    x = torch.randn(1, 64, 16, 16)
    model = firebrick.compile(module, (x,), device="cuda")
    with torch.autocast("cuda"):
        close(gpu.get(model(gpu.put(x))), module.double()(x.double()).float(), 5e-5)


def test_allowing_tf32_fails_no_check_and_ends_when_it_is_withdrawn(gpu, tower, tf32_allowed, close):
    x = torch.randn(64, 160)
    model = firebrick.compile(tower, (x,)).to("cuda")
    close(gpu.get(model(gpu.put(x))), tower(x), 1e-2)
    torch.backends.cuda.matmul.allow_tf32 = False
    close(gpu.get(model(gpu.put(x))), tower(x), 2e-5)


def test_timers_that_move_between_threads_get_right_answers(gpu):
    assert all(len(timer.latencies) >= 3 for timer in timers.run(gpu, periods=3))


def test_the_benchmark_calls_each_runtime(gpu, monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda module, mode: lambda x: module(x) + 1)
    monkeypatch.setattr(race, "TURN_SECONDS", 0)
    tier, calls, failures = race.prepared(gpu, "drone_policy")
    assert (tier, list(failures)) == ("control", ["torch.compile"])  # a wrong answer is not timed
    assert list(race.timed(gpu, calls)) == [race.OURS, "Eager"]
