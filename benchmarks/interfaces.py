"""The decorator and the torch.compile back end, beside torch.compile's default, on the control tier."""

from __future__ import annotations

import argparse
import statistics
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch

import firebrick
from benchmarks.exports import ROOT
from benchmarks.hardware import cpu_name
from benchmarks.measure import checked, interleaved
from benchmarks.report import microseconds, ratio, replace_section, table
from benchmarks.runtimes import Ready, Task
from benchmarks.workloads import WORKLOADS

CONTROL = ["linear", "drone_policy", "legged_policy", "recurrent_policy", "history_policy", "rollout"]
MODES = {"In inference mode": torch.inference_mode, "With autograd on": torch.enable_grad}
INTERFACES: Mapping[str, Callable[[torch.nn.Module], Callable[..., Any]]] = {
    "Eager": lambda module: module,
    "torch.compile": torch.compile,
    "Decorator": partial(firebrick.compile, threads=1),
    "Back end": partial(torch.compile, backend="firebrick", options={"threads": 1}),
}
OURS = ("Decorator", "Back end")


def timings(name: str, mode: Callable[[], Any], rounds: int) -> dict[str, float]:
    # Dynamo keeps its graphs by code object, and would take the next `Sequential` for new sizes of this one.
    torch.compiler.reset()
    task = Task(name, WORKLOADS[name](), threads=1)
    calls = {
        key: partial(wrap(task.workload.module), *task.workload.timed) for key, wrap in INTERFACES.items()
    }
    with mode():
        for call in calls.values():
            # Called outside the check, whose own mode could make Dynamo keep a second graph.
            results = torch.utils._pytree.tree_map(torch.Tensor.detach, call())
            checked(Ready(lambda: results), task)
        return interleaved(calls, rounds)


def markdown(names: Sequence[str], rounds: int) -> str:
    torch.set_num_threads(1)
    parts = [f"{cpu_name()}, one thread. Microseconds per call, and the gain over torch.compile's default."]
    for title, mode in MODES.items():
        times = [timings(name, mode, rounds) for name in names]
        gains = [[seconds["torch.compile"] / seconds[key] for key in OURS] for seconds in times]
        rows = [
            [name, *map(microseconds, seconds.values()), *map(ratio, gain)]
            for name, seconds, gain in zip(names, times, gains)
        ]
        means = map(statistics.geometric_mean, zip(*gains))
        rows.append(["Geometric mean", *[""] * len(INTERFACES), *map(ratio, means)])
        parts += [f"{title}:", table(["Workload", *INTERFACES, *(f"{key}'s gain" for key in OURS)], rows)]
    return "\n\n".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.interfaces", description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=CONTROL, metavar="NAME")
    parser.add_argument("--rounds", type=int, default=15, help="turns for each workload")
    parser.add_argument("--write", action="store_true", help="update docs/performance.md")
    options = parser.parse_args()
    text = markdown(options.workloads, options.rounds)
    print(text)
    if options.write:
        replace_section(ROOT / "docs" / "performance.md", "The decorator and the back end", text)


if __name__ == "__main__":
    main()
