"""The check on a real card: the device tests, two 1 kHz timers, and a benchmark. It needs no network.

Compiling takes most of the time, so workloads compile side by side, each in a process of its own, while the
tests run. Only when all of that is over are they timed, one by one.
"""

import argparse
import contextlib
import multiprocessing
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

import firebrick
from benchmarks.workloads import WORKLOADS
from firebrick.build import located
from firebrick.cuda import driver
from firebrick.runtime.cores import usable_cores
from tests.gpu import race, timers

ROOT = Path(__file__).parents[2]
# From the start. Whatever has not compiled by the first is given up, so that the rest ends by the second.
COMPILED_SECONDS, FINISHED_SECONDS = 380, 450
SUITES = (["tests/gpu"], ["--on-gpu", "tests/test_cases.py", "tests/capture/script/test_detectors.py"])
TIMER_PERIODS = 5000
CONTROL_TARGET = 3
# A process's share of a card: its context, the libraries, and three copies of a model.
PROCESS_BYTES = 4 * 2**30


def received(pipe, deadline):
    with contextlib.suppress(EOFError):
        return pipe.recv() if pipe.poll(max(deadline - time.monotonic(), 0)) else None


def benchmark(names, simulated, start, before_timing):
    """For each workload, its tier, its failures and its times, or `None` if it did not finish."""
    spawn, pipes, processes = multiprocessing.get_context("spawn"), {}, {}
    try:
        for name in names:
            pipes[name], theirs = spawn.Pipe()
            processes[name] = spawn.Process(target=race.compete, args=(name, simulated, theirs))
            processes[name].start()
            theirs.close()
        ready = {name: received(pipes[name], start + COMPILED_SECONDS) for name in names}
        for name in names:
            if not ready[name]:
                processes[name].kill()
        before_timing()
        for name in names:
            if ready[name]:
                pipes[name].send("go")
                seconds = received(pipes[name], start + FINISHED_SECONDS)
                yield name, None if seconds is None else (*ready[name], seconds)
            else:
                yield name, None
    finally:
        for process in processes.values():
            process.join(1)
            process.kill()


def reported(name, outcome):
    """Prints a row, and returns what is wrong with it."""
    if outcome is None:
        print(f"| {name} | | | | did not finish |", flush=True)
        return [f"{name} did not finish"]
    tier, failures, seconds = outcome
    cells = [
        f"{seconds[each] * 1e6:,.1f}" if each in seconds else "fails" for each in (race.OURS, *race.PEERS)
    ]
    best = min((seconds[peer] for peer in race.PEERS if peer in seconds), default=np.nan)
    gain, target = best / seconds.get(race.OURS, np.nan), CONTROL_TARGET if tier == "control" else 1
    print(f"| {name} | {' | '.join(cells)} | {gain:.2f}x |", flush=True)
    problems = [f"{name} fails on {runtime}: {error}" for runtime, error in failures.items()]
    return problems + [f"{name} misses its target of {target}x"] * (gain < target)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help="by default, all of them")
    parser.add_argument(
        "--simulated", action="store_true", help="try this script out: its times mean nothing"
    )
    parser.add_argument("-k", default="", help="run only the tests that match, as in pytest")
    options, start = parser.parse_args(), time.monotonic()
    if unknown := set(options.names) - set(WORKLOADS):
        parser.error(f"there is no workload {unknown.pop()}; choose from {', '.join(WORKLOADS)}")
    with race.opened(options.simulated):
        try:
            located("cuda")
        except firebrick.DeviceError as error:
            sys.exit(f"DeviceError: {error}")
        card = driver.installation().cards[0]
    print(f"{card.name}, sm_{card.capability}, torch {torch.__version__}", flush=True)

    os.environ |= {"TORCHINDUCTOR_COMPILE_THREADS": "2", "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "2"}
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-k", options.k]
    command += [] if options.simulated else ["--real-gpu"]
    tests, problems = [subprocess.Popen([*command, *suite], cwd=ROOT) for suite in SUITES], []

    def finish_tests():
        for process in tests:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(max(start + COMPILED_SECONDS - time.monotonic(), 0))
            process.kill()
        if not rows:
            print(
                f"\n| Workload, µs | {' | '.join((race.OURS, *race.PEERS))} | Gain |\n|---|--:|--:|--:|--:|"
            )

    names, rows = options.names or list(WORKLOADS), 0
    together = max(min(usable_cores() - 1, card.memory_bytes // PROCESS_BYTES), 1)
    for first in range(0, len(names), together):
        for name, outcome in benchmark(
            names[first : first + together], options.simulated, start, finish_tests
        ):
            problems += reported(name, outcome)
            rows += 1
    if {process.wait() for process in tests} - {pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED}:
        problems.append("the device tests failed, or did not finish")

    print("\n| Timer at 1 kHz | Calls | Threads | Skipped | p50, µs | p99, µs |\n|---|--:|--:|--:|--:|--:|")
    with race.opened(options.simulated) as gpu:
        for timer in timers.run(gpu, 5 if options.simulated else TIMER_PERIODS):
            usual, slow = np.percentile(timer.latencies, [50, 99]) * 1e6
            counts = f"{len(timer.latencies)} | {len(timer.threads)} | {timer.skipped}"
            print(f"| {timer.name} | {counts} | {usual:,.0f} | {slow:,.0f} |")
    print(f"\n{time.monotonic() - start:.0f} s", *problems, sep="\n")
    sys.exit(bool(problems))


if __name__ == "__main__":
    main()
