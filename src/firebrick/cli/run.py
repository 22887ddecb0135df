"""`firebrick run`."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import firebrick
from firebrick.cli.arrays import call_arguments, flat_inputs, named_results, read_arrays, write_arrays
from firebrick.cli.options import ArrayFiles, Device, ModelFile, Threads
from firebrick.cli.output import show
from firebrick.graph import DType
from firebrick.graph.printing import type_text


def run(
    path: ModelFile,
    files: ArrayFiles = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A .npy or .npz file for the results.")
    ] = None,
    threads: Threads = None,
    device: Device = "cpu",
) -> None:
    """Call a model on arrays from files, and print or save its results."""
    if output and output.suffix not in (".npy", ".npz"):
        raise typer.BadParameter("It must end in .npy or .npz.", param_hint="--output")
    arrays = read_arrays(files or [])
    model = firebrick.load(path, device=device, threads=threads)
    args, kwargs = call_arguments(model.signature, flat_inputs(model.signature, arrays))
    results = dict(named_results(model.signature.result, model(*args, **kwargs)))
    if output:
        write_arrays(output, results)
    for name, array in results.items():
        show(f"{name}: {type_text(DType[array.dtype.name], array.shape)}")
        if not output:
            show(np.array2string(array, threshold=100))
