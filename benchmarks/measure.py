"""Checks each runtime against eager PyTorch, then times them in turns."""

from __future__ import annotations

import statistics
import time
import timeit
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import torch
from torch.nn.utils import parametrize

from benchmarks.exports import summary
from benchmarks.hardware import plain_flops
from benchmarks.runtimes import PEERS, Ready, Task, ours

Key = TypeVar("Key")

OURS, OURS_ON_TENSORS, OURS_STATIC = "firebrick", "firebrick-tensors", "firebrick-static"
TOLERANCE = {"float32": 3e-4, "half": 2e-2}  # as a share of each output's largest value
TURN_SECONDS = 0.02
SETTLE_SECONDS = 0.02  # for the last runtime's workers to stop spinning


@dataclass(frozen=True)
class Timing:
    """One runtime on one workload. With no `seconds`, it failed in every setting."""

    seconds: float | None = None
    setting: str = ""
    build_seconds: float | None = None
    failures: Mapping[str, str] = field(default_factory=dict)  # by setting


@dataclass(frozen=True)
class Row:
    workload: str
    tier: str
    flops: int
    timings: Mapping[str, Timing]

    def speedup(self, peers: Iterable[str] = PEERS) -> float | None:
        """The time of the fastest of these peers, over ours."""
        theirs = [t.seconds for name, t in self.timings.items() if name in peers and t.seconds]
        seconds = self.timings[OURS].seconds
        return min(theirs) / seconds if theirs and seconds else None


@contextmanager
def inference() -> Iterator[None]:
    """Eager PyTorch at its best: no autograd, and normalised weights worked out once."""
    with torch.inference_mode(), parametrize.cached():
        yield


def _flat(results: Any) -> list[np.ndarray]:
    return [np.asarray(result) for result in (results if isinstance(results, tuple | list) else [results])]


def checked(ready: Ready, task: Task) -> Ready:
    with inference():
        expected = _flat(task.workload.module(*task.workload.timed))
        actual = _flat(ready.results(ready.call()))
    if [a.shape for a in actual] != [e.shape for e in expected]:
        raise ValueError("its results have the wrong shapes")
    for got, want in zip(actual, expected):
        error = np.abs(got - want).max(initial=0) / (np.abs(want).max(initial=0) or 1)
        if not error <= TOLERANCE[task.precision]:
            raise ValueError(f"it is off by {error:.1e} of the largest value")
    return ready


def interleaved(calls: Mapping[Key, Callable[[], Any]], rounds: int, settle: float = 0) -> dict[Key, float]:
    """Each call's median seconds. They take turns, so that a slow spell of the machine hits all alike."""
    timers = {key: timeit.Timer(call) for key, call in calls.items()}
    counts = {key: max(1, int(TURN_SECONDS / min(timer.repeat(3, 1)))) for key, timer in timers.items()}
    samples: dict[Key, list[float]] = {key: [] for key in calls}
    for _ in range(rounds):
        for key, timer in timers.items():
            time.sleep(settle)
            timer.timeit(1)  # brings its weights back into the cache
            samples[key].append(timer.timeit(counts[key]) / counts[key])
    return {key: statistics.median(seconds) for key, seconds in samples.items()}


def measure(task: Task, peers: Sequence[str], rounds: int, static: bool = False) -> Row:
    torch.set_num_threads(task.threads)
    entrants: dict[tuple[str, str], Ready] = {}
    own = [OURS, OURS_ON_TENSORS, *[OURS_STATIC] * static]
    failures: dict[str, dict[str, str]] = {name: {} for name in (*own, *peers)}
    try:
        built = [*ours(task, task.workload.examples), *(ours(task, [task.workload.timed]) if static else ())]
        entrants = {(name, ""): checked(ready, task) for name, ready in zip(own, built)}
    except Exception as error:
        failures[OURS][""] = summary(error)
    for peer in peers:
        for setting, set_up in PEERS[peer](task):
            try:
                entrants[peer, setting] = checked(set_up(), task)
            except Exception as error:
                failures[peer][setting] = summary(error)

    with inference():
        calls = {key: ready.call for key, ready in entrants.items()}
        seconds = interleaved(calls, rounds, SETTLE_SECONDS if task.threads > 1 else 0)

    def best(name: str) -> Timing:
        key = min((key for key in seconds if key[0] == name), key=seconds.__getitem__, default=None)
        if key is None:
            return Timing(failures=failures[name])
        return Timing(seconds[key], key[1], entrants[key].build_seconds, failures[name])

    timings = {name: best(name) for name in failures}
    return Row(task.name, task.workload.tier, plain_flops(task.workload), timings)
