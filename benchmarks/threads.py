"""Threads: the gain from a second one, two callers at once, and latency beside a busy Python thread."""

from __future__ import annotations

import argparse
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from benchmarks.exports import ROOT
from benchmarks.hardware import cpu_name
from benchmarks.measure import checked, inference, interleaved
from benchmarks.report import microseconds, ratio, replace_section, table
from benchmarks.runtimes import PEERS, Task, ours
from benchmarks.workloads import WORKLOADS

Call = Callable[[], Any]

CALLS_PER_TURN = 4  # of each caller, so that handing work to its thread is a small part of the time
PERIOD_SECONDS = 0.001


def our_call(task: Task) -> Call:
    return checked(ours(task, task.workload.examples)[0], task).call


def scaling(task: Task, rounds: int) -> list[str]:
    single, double = our_call(task), our_call(Task(task.name, task.workload, threads=2))

    def turn(call: Call) -> None:
        for _ in range(CALLS_PER_TURN):
            call()

    with ThreadPoolExecutor(2) as callers:
        turns = {
            "alone": lambda: turn(single),
            "two threads": lambda: turn(double),
            "two callers": lambda: list(callers.map(turn, [single, single])),
        }
        alone, two_threads, two_callers = interleaved(turns, rounds).values()
    gains = alone / two_threads, 2 * alone / two_callers
    return [task.name, microseconds(alone / CALLS_PER_TURN), *map(ratio, gains)]


@contextmanager
def busy_interpreter() -> Iterator[None]:
    done = threading.Event()

    def spin() -> None:
        while not done.is_set():
            pass

    thread = threading.Thread(target=spin)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def tail_latency(task: Task, calls: int) -> list[str]:
    """From the start of a call to its end, with a sleep between calls as in a timer's callback."""
    peers = (next(PEERS[peer](task))[1]() for peer in ("eager", "onnxruntime"))
    entrants = [our_call(task), *(checked(ready, task).call for ready in peers)]
    samples = np.empty((calls, len(entrants)))
    with inference(), busy_interpreter():
        for turn in samples:
            for position, call in enumerate(entrants):
                time.sleep(PERIOD_SECONDS)
                start = time.perf_counter()
                call()
                turn[position] = time.perf_counter() - start
    return [task.name, *map(microseconds, np.percentile(samples, 99, axis=0))]


def markdown(names: Sequence[str], rounds: int, calls: int) -> str:
    torch.set_num_threads(1)
    large, small = [], []
    for name in names:
        task = Task(name, WORKLOADS[name](), threads=1)
        if task.workload.tier == "control":
            small.append(tail_latency(task, calls))
        else:
            large.append(scaling(task, rounds))
    parts = [
        f"{cpu_name()}. The gain from a second thread, and from a second caller with `threads=1`:",
        table(["Workload", "Microseconds alone", "Two threads", "Two callers"], large),
        "The 99th percentile beside a busy Python thread, in microseconds:",
        table(["Workload", "Firebrick", "Eager", "ONNX Runtime"], small),
    ]
    return "\n\n".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.threads", description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), metavar="NAME")
    parser.add_argument("--rounds", type=int, default=9, help="turns for each large workload")
    parser.add_argument("--calls", type=int, default=100, help="calls of each control workload")
    parser.add_argument("--write", action="store_true", help="update docs/performance.md")
    options = parser.parse_args()
    text = markdown(options.workloads, options.rounds, options.calls)
    print(text)
    if options.write:
        replace_section(ROOT / "docs" / "performance.md", "Threads", text)


if __name__ == "__main__":
    main()
