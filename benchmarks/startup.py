"""From a new process to its first result, with a warm code cache, and its peak memory while it runs."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import firebrick
from benchmarks.exports import ROOT, exported
from benchmarks.hardware import cpu_name
from benchmarks.report import replace_section, table
from benchmarks.runtimes import Task
from benchmarks.workloads import WORKLOADS

FIREBRICK = """
import firebrick
model = firebrick.load(path, threads=1)
call = lambda: model(*arrays)
"""
ONNX_RUNTIME = """
import onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
feed = {entry.name: array for entry, array in zip(session.get_inputs(), arrays)}
call = lambda: session.run(None, feed)
"""
# The peak comes from /proc, since getrusage would count the memory of the parent before the exec.
PROGRAM = """
import sys, time, numpy
path, arrays = sys.argv[1], [numpy.load(name) for name in sys.argv[2:]]
{setup}
call()
print(time.monotonic())
for _ in range(3):
    call()
print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
"""


def launch(setup: str, files: list[Path], bytecode: Path) -> tuple[float, float]:
    """Milliseconds to the first result, and peak megabytes."""
    # Both runtimes get bytecode, as installing a package gives it, whatever this checkout has.
    environment = os.environ | {"PYTHONPYCACHEPREFIX": str(bytecode), "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, "-c", PROGRAM.format(setup=setup), *files]
    start = time.monotonic()
    output = subprocess.check_output(command, env=environment)
    first_result, kibibytes = map(float, output.split())
    return (first_result - start) * 1e3, kibibytes * 1024 / 1e6


def row(task: Task, rounds: int, directory: Path) -> list[str]:
    brick = directory / "model.brick"
    firebrick.compile(task.workload.module, task.workload.examples).save(brick)
    inputs = [directory / f"{position}.npy" for position in range(len(task.arrays))]
    for path, array in zip(inputs, task.arrays):
        np.save(path, array)
    entrants = (FIREBRICK, brick), (ONNX_RUNTIME, exported("onnx", task.name, task.threads)[0])
    _warming, *samples = (
        [launch(setup, [path, *inputs], directory / "bytecode") for setup, path in entrants]
        for _ in range(rounds + 1)
    )
    return [task.name, *(f"{median:,.0f}" for median in np.median(samples, axis=0).T.flat)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.startup", description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), metavar="NAME")
    parser.add_argument("--rounds", type=int, default=5, help="how many processes each runtime gets")
    parser.add_argument("--write", action="store_true", help="update docs/performance.md")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        tasks = (Task(name, WORKLOADS[name](), threads=1) for name in options.workloads)
        rows = [row(task, options.rounds, Path(directory)) for task in tasks]
    header = ["Workload", "Firebrick, ms", "ONNX Runtime, ms", "Firebrick, MB", "ONNX Runtime, MB"]
    text = f"{cpu_name()}, one thread. {__doc__}\n\n{table(header, rows)}"
    print(text)
    if options.write:
        replace_section(ROOT / "docs" / "performance.md", "Start-up and memory", text)


if __name__ == "__main__":
    main()
