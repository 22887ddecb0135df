"""One workload on Firebrick, eager PyTorch and `torch.compile`, waiting for the GPU after every call."""

import contextlib
import copy
import statistics
import time

import torch

import firebrick
from benchmarks.workloads import WORKLOADS
from firebrick.capture.trees import map_leaves
from tests.gpu.real import Real

ROUNDS, TURN_SECONDS, WARM_UP_CALLS = 7, 0.04, 5
OURS, PEERS = "Firebrick", ("Eager", "torch.compile")


def _examples(workload):
    """The whole range, tuned for the timed call."""
    tuned = tuple(
        firebrick.Input(min_shape=x.shape, opt_shape=x.shape, max_shape=x.shape, dtype=x.dtype)
        for x in workload.timed
    )
    return [*workload.examples, tuned]


def _leaves(result, gpu):
    found = []
    map_leaves(result, lambda leaf: found.append(gpu.get(leaf)))
    return found


@torch.no_grad()
def prepared(gpu, name):
    """The calls that give the CPU's answers, and what went wrong with the others."""
    workload = WORKLOADS[name]()
    expected = _leaves(workload.module(*workload.timed), gpu)
    module, inputs = copy.deepcopy(workload.module)._apply(gpu.put), tuple(map(gpu.put, workload.timed))
    makers = {
        OURS: lambda: firebrick.compile(module, _examples(workload), device="cuda"),
        "Eager": lambda: module,
        "torch.compile": lambda: torch.compile(module, mode="reduce-overhead"),
    }
    calls, failures = {}, {}
    for runtime, make in makers.items():
        try:
            model = make()
            for _ in range(WARM_UP_CALLS):
                results = _leaves(model(*inputs), gpu)
            for result, wanted in zip(results, expected, strict=True):
                torch.testing.assert_close(result, wanted, rtol=0, atol=1e-3 * wanted.abs().max().item())
            calls[runtime] = lambda model=model: model(*inputs)
        except Exception as error:
            failures[runtime] = f"{type(error).__name__}: {error}"
    return workload.tier, calls, failures


@torch.no_grad()
def timed(gpu, calls):
    """The median seconds of each call. They take turns, so that a change of clock speed meets them all."""
    seconds = {runtime: [] for runtime in calls}
    for _ in range(ROUNDS):
        for runtime, call in calls.items():
            end = time.perf_counter() + TURN_SECONDS
            while (start := time.perf_counter()) < end or not seconds[runtime]:
                call()
                gpu.wait()
                seconds[runtime].append(time.perf_counter() - start)
    return {runtime: statistics.median(each) for runtime, each in seconds.items()}


def opened(simulated):
    if not simulated:
        return contextlib.nullcontext(Real())
    from tests.cuda import double

    return double.simulated()


def compete(name, simulated, pipe):
    """A process's whole life: it reports when it has compiled, and is timed when it is told to."""
    torch.backends.cudnn.allow_tf32 = False  # so that all of them compute in float32
    torch.set_num_threads(2)
    with opened(simulated) as gpu:
        tier, calls, failures = prepared(gpu, name)
        pipe.send((tier, failures))
        pipe.recv()
        pipe.send(timed(gpu, calls))
