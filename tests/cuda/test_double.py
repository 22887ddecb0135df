"""The simulated card finds the faults that it is there to find."""

import numpy as np
import pytest
import torch

import firebrick
from firebrick import lang
from firebrick.cuda import framework
from firebrick.cuda.card import Card, Event
from firebrick.graph import DType
from firebrick.lang import gpu as device
from tests.cuda.grid import Kernels


def launched(body, backwards=False):
    """What a block of 64 threads leaves in an array."""
    module, array = lang.Module(frozenset({"ptx60"})), np.zeros(64, np.int64)

    def kernel(words):
        body(device.register("tid"), device.global_memory(words[0], DType.int64))
        return 1

    name = module.define_kernel("test", 64, kernel)
    Kernels(str(module)).launch(name, 1, 64, np.int64(array.ctypes.data).tobytes(), backwards)
    return array.tolist()


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("waits", [False, True])
def test_shared_memory_needs_its_barrier(waits, backwards):
    def reverse(thread, result):
        shared = device.shared_memory("test", 512).cast(DType.int64)
        shared[thread] = device.exchanged(thread + 2**40, 1)
        if waits:
            device.barrier()
        result[thread] = shared[63 - thread]

    assert (launched(reverse, backwards) == [(63 - n ^ 1) + 2**40 for n in range(64)]) == waits


@pytest.mark.parametrize("meet", [lambda _: device.barrier(), lambda thread: device.exchanged(thread, 1)])
def test_threads_that_part_ways_are_reported(meet):
    def diverge(thread, _result):
        with lang.when(thread < 40):
            meet(thread)

    with pytest.raises(AssertionError, match="did not all reach"):
        launched(diverge)


def on_two_streams(gpu, model):
    x = gpu.put(torch.ones(64, 160))
    for scale in (1, 2):
        with gpu.on_stream(gpu.new_stream()):
            gpu.keep_for_current_stream(x)
            model(x.normal_(0, scale))


def test_a_slot_that_is_reused_too_soon_is_a_race(gpu, replayed, monkeypatch):
    monkeypatch.setattr(Event, "precede", lambda *_: None)
    on_two_streams(gpu, replayed)
    assert set(gpu.complaints) == {"two streams race for a block of memory"}
    gpu.synchronize()
    gpu.complaints.clear()


def test_memory_that_is_freed_too_soon_is_reported(gpu, replayed, monkeypatch):
    monkeypatch.setattr(framework, "keep_for_current_stream", lambda _: None)
    on_two_streams(gpu, firebrick.Model(replayed.graph, device="cuda"))
    gpu.memory.sweep()
    assert set(gpu.complaints) == {"memory was freed while another stream may still be using it"}
    gpu.complaints.clear()


def test_a_launch_needs_a_context(gpu, replayed, monkeypatch):
    monkeypatch.setattr(Card, "__enter__", lambda _: None)
    with pytest.raises(firebrick.DeviceError, match="code 201"):
        replayed(gpu.put(torch.ones(1, 160)))
