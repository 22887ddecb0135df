"""`firebrick bench`."""

import math
import re
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated

import numpy as np
import typer
from numpy.typing import NDArray

import firebrick
from firebrick.cli import timing
from firebrick.cli.arrays import Array, call_arguments, flat_inputs, read_arrays
from firebrick.cli.options import ArrayFiles, Device, ModelFile, Threads
from firebrick.cli.output import duration, show, show_table
from firebrick.graph import DType, Graph
from firebrick.graph.printing import type_text
from firebrick.graph.sizes import typical

if TYPE_CHECKING:
    from firebrick.runtime.profile import KernelTime

WARM_UP_SECONDS = 0.1


def _positive(number: float | None) -> float | None:
    if number is not None and not 0 < number < math.inf:
        raise typer.BadParameter("It must be a number above 0.")
    return number


def bench(
    path: ModelFile,
    files: ArrayFiles = None,
    seconds: Annotated[float, typer.Option(callback=_positive, help="How long to go on calling.")] = 2.0,
    rate: Annotated[
        float | None,
        typer.Option(
            callback=_positive, metavar="HZ", help="Call at this rate, and count the missed deadlines."
        ),
    ] = None,
    profile: Annotated[bool, typer.Option("--profile", help="Also show the time of each kernel.")] = False,
    threads: Threads = None,
    device: Device = "cpu",
) -> None:
    """Time a model's calls. With no files, the inputs are random, at the sizes that it is tuned for."""
    model = firebrick.load(path, device=device, threads=threads)
    inputs = flat_inputs(model.signature, read_arrays(files)) if files else synthetic_inputs(model.graph)
    args, kwargs = call_arguments(model.signature, inputs)
    call = partial(model, *args, **kwargs)
    timing.back_to_back(call, min(seconds, WARM_UP_SECONDS))
    shapes = (type_text(spec.dtype, x.shape) for spec, x in zip(model.signature.inputs, inputs))
    where = (
        f"Threads: up to {model.threads}" if model.device == "cpu" else f"Device: {model.device}, with copies"
    )
    show(f"Inputs: {', '.join(shapes)}\n{where}\n")

    if rate is None:
        _show_percentiles(timing.back_to_back(call, seconds))
    else:
        paced = timing.paced(call, seconds, rate)
        _show_percentiles(paced.latencies)
        show("")
        bins = [(duration(edge), f"{count:,}", bar) for edge, count, bar in timing.histogram(paced.latencies)]
        show_table(["Up to", "Calls", ""], bins, numbers=2)
        show(f"\nMissed deadlines at {rate:g} Hz: {paced.missed:,} of {paced.periods:,}")
    if profile:
        show("")
        _show_kernels(model.profile(*args, **kwargs))


def _show_percentiles(latencies: NDArray[np.float64]) -> None:
    row = [f"{len(latencies):,}", *map(duration, np.percentile(latencies, [50, 99, 100]))]
    show_table(["Calls", "p50", "p99", "Worst"], [row], numbers=4)


def _show_kernels(kernels: Sequence["KernelTime"]) -> None:
    total = sum(kernel.seconds for kernel in kernels) or 1
    rows = [
        (duration(kernel.seconds), f"{kernel.seconds / total:.1%}", kernel.label, _brief(kernel.origins))
        for kernel in sorted(kernels, key=lambda kernel: -kernel.seconds)
    ]
    show_table(["Time", "Share", "Kernel", "From"], rows, numbers=2)


def _brief(origins: Sequence[str]) -> str:
    """As in `linear, relu at policy.py:12`: each line once, and operators without their overloads."""
    by_line: dict[str, list[str]] = {}
    for origin in origins:
        operator, at, line = origin.partition(" at ")
        by_line.setdefault(at + line, []).append(re.sub(r"aten\.(\w+)\.\w+", r"\1", operator))
    return "; ".join(", ".join(dict.fromkeys(operators)) + line for line, operators in by_line.items())


def synthetic_inputs(graph: Graph) -> list[Array]:
    """Random floats, with integers of 0, which is always an index, and masks that hide nothing."""
    random = np.random.default_rng(0)

    def made(dtype: DType, shape: Sequence[int]) -> Array:
        values = random.random(shape) if dtype.is_float else np.full(shape, dtype is DType.bool)
        return values.astype(dtype.numpy)

    return [made(spec.dtype, shape) for spec, shape in zip(graph.signature.inputs, _typical_shapes(graph))]


def _typical_shapes(graph: Graph) -> list[list[int]]:
    """Those of the first variant whose guards allow its typical sizes, or else the probe's."""
    for variant in graph.variants:
        if all(typical(guard) for guard in variant.guards):
            return [[typical(size) for size in shape] for shape in variant.shapes]
    if graph.probe is None:
        raise firebrick.InputError("The model does not accept its typical sizes. Give files of inputs.")
    return [list(array.shape) for array in graph.probe.inputs]
