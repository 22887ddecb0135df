"""`firebrick.warp.launch` against `wp.launch`: heavy and uneven work, atomics, and small launches."""

import argparse
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import warp as wp

import firebrick
from benchmarks.exports import ROOT
from benchmarks.hardware import cpu_name
from benchmarks.measure import interleaved
from benchmarks.report import microseconds, ratio, replace_section, table
from firebrick.runtime.cores import usable_cores

Floats, Vectors = wp.array(dtype=float), wp.array(dtype=wp.vec3)


@wp.func
def swing(angle: float, steps: int) -> float:
    speed = float(0.0)  # noqa: UP018 - how Warp declares a variable
    for _ in range(steps):
        speed -= 0.01 * wp.sin(angle)
        angle += 0.01 * speed
    return angle


@wp.kernel
def pendulums(angles: Floats, steps: wp.array(dtype=int), out: Floats):
    i = wp.tid()
    out[i] = swing(angles[i], steps[i])


@wp.kernel
def histogram(angles: Floats, steps: int, counts: Floats):
    i = wp.tid()
    counts[int(32.0 * (swing(angles[i], steps) + 1.0))] += 1.0


@wp.kernel
def total(values: Floats, out: Floats):
    out[0] += values[wp.tid()]


@wp.kernel
def cross(a: Vectors, b: Vectors, out: Vectors):
    i = wp.tid()
    out[i] = wp.cross(a[i], b[i])


@wp.kernel
def advance(velocities: Vectors, positions: Vectors):
    i = wp.tid()
    positions[i] += 0.01 * velocities[i]


def cases() -> Iterator[tuple[str, Any, int, list[Any]]]:
    """The last argument of each is its result."""
    random, few, many = np.random.default_rng(0), 20_000, 1_000_000
    angles = wp.array(random.uniform(-0.9, 0.9, many), dtype=float)
    a, b = (wp.array(random.normal(size=(many, 3)), dtype=wp.vec3) for _ in range(2))
    uneven = wp.array(np.where(np.arange(few) < few // 10, 1000, 1), dtype=int)
    yield "Pendulums, 100 steps each", pendulums, few, [angles, wp.full(few, 100), wp.zeros(few)]
    yield "Pendulums, all the work in the first tenth", pendulums, few, [angles, uneven, wp.zeros(few)]
    yield "A histogram of pendulums, by atomics", histogram, few, [angles, 100, wp.zeros(64)]
    yield "A sum, by atomics alone", total, many, [angles, wp.zeros(1)]
    for size in (many, 100):
        yield "Cross products", cross, size, [a, b, wp.zeros(size, wp.vec3)]
        yield "`+=` on each element", advance, size, [a, wp.zeros(size, wp.vec3)]


def row(name: str, kernel: Any, size: int, arguments: list[Any], rounds: int) -> list[str]:
    calls = {
        launch: partial(launch, kernel, size, arguments) for launch in (wp.launch, firebrick.warp.launch)
    }
    results = []
    for call in calls.values():
        arguments[-1].zero_()
        call()
        results.append(arguments[-1].numpy().copy())
    np.testing.assert_array_equal(*results)
    theirs, ours = interleaved(calls, rounds).values()
    return [name, f"{size:,}", microseconds(theirs), microseconds(ours), ratio(theirs / ours)]


def markdown(rounds: int) -> str:
    with wp.ScopedDevice("cpu"):
        rows = [row(*case, rounds) for case in cases()]
    setting = f"{cpu_name()}, {usable_cores()} cores, Warp {wp.__version__}. Microseconds per launch:"
    return f"{setting}\n\n{table(['Kernel', 'Threads', '`wp.launch`', 'Firebrick', 'Gain'], rows)}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.warp", description=__doc__)
    parser.add_argument("--rounds", type=int, default=15, help="turns for each kernel")
    parser.add_argument("--write", action="store_true", help="update docs/warp.md")
    options = parser.parse_args()
    wp.config.log_level = wp.LOG_WARNING
    text = markdown(options.rounds)
    print(text)
    if options.write:
        replace_section(ROOT / "docs" / "warp.md", "Speed", text)


if __name__ == "__main__":
    main()
