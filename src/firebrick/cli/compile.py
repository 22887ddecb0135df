"""`firebrick compile`."""

import importlib
import os
import re
import sys
import traceback
from enum import Enum
from pathlib import Path
from typing import Annotated, Any

import typer

import firebrick
from firebrick.cli.arrays import read_arrays
from firebrick.cli.inspect import show_fallbacks
from firebrick.cli.output import byte_size, show, stages
from firebrick.cli.shapes import NamedInput, parse_input
from firebrick.errors import CompileError
from firebrick.graph.printing import signature_text

FACTORY = re.compile(r"(?P<module>\w+(\.\w+)*):(?P<name>\w+)")


class Precision(str, Enum):
    float32 = "float32"
    half = "half"


def compile(
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE",
            help="package.module:factory, or a .pt2 or TorchScript file that you trust: it can run code.",
            show_default=False,
        ),
    ],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The file to write.  [default: NAME.brick]")
    ] = None,
    inputs: Annotated[
        list[NamedInput] | None,
        typer.Option(
            "--input",
            "-i",
            parser=parse_input,
            metavar="SHAPE",
            help="An argument's sizes, as in 1,3,224,224 or mask=1..8,2..128..512:int64. One for each.",
        ),
    ] = None,
    examples: Annotated[
        list[Path] | None,
        typer.Option(
            "--example",
            "-e",
            metavar="FILE",
            help="One call's arguments, as .npy or .npz. Repeat it to make the sizes that differ dynamic.",
        ),
    ] = None,
    precision: Annotated[Precision, typer.Option(help="half allows 16-bit weights.")] = Precision.float32,
) -> None:
    """Compile a model to a .brick file, and check it against PyTorch.

    A factory takes no arguments. It returns a module or a function, alone or in a pair with its examples.
    """
    from firebrick.api.compilation import require_torch

    require_torch()
    if inputs and examples:
        raise typer.BadParameter("Give --input or --example, not both.")
    factory = None if os.path.isfile(source) else FACTORY.fullmatch(source)
    if not factory and not os.path.isfile(source):
        raise CompileError(f"{source!r} is neither a file nor of the form package.module:factory.")
    output = output or Path(f"{factory['name'] if factory else Path(source).stem}.brick")
    if not output.parent.is_dir() or output.is_dir() or output.resolve() == Path(source).resolve():
        raise CompileError(f"The model cannot be written to {str(output)!r}. Choose another --output.")
    given = _from_inputs(inputs) if inputs else _from_files(examples) if examples else None

    with stages() as start:
        start(f"Loading {source}")
        subject, own_examples = (
            _manufacture(factory["module"], factory["name"]) if factory else (source, None)
        )
        if factory and given is None and own_examples is None:
            raise CompileError("The model's arguments are unknown. Describe them with --input or --example.")
        positional, named = given or (own_examples, None)
        model = firebrick.compile(
            subject, positional, kwargs=named, precision=precision.value, progress=start
        )
        model.save(output)
    show(f"Wrote {output} ({byte_size(output.stat().st_size)}): {signature_text(model.signature)}")
    show_fallbacks(model.graph)


def _from_inputs(inputs: list[NamedInput]) -> tuple[Any, Any]:
    named = {each.name: each.input for each in inputs if each.name}
    positional = tuple(each.input for each in inputs if not each.name)
    if len(named) + len(positional) != len(inputs):
        raise typer.BadParameter("Two inputs have the same name.")
    return positional, named


def _from_files(paths: list[Path]) -> tuple[Any, Any]:
    calls = [read_arrays([path]) for path in paths]
    return [call.unnamed for call in calls], [call.named for call in calls]


def _manufacture(module: str, name: str) -> tuple[Any, Any]:
    """The factory's model, in evaluation mode, and its examples if it has any."""
    sys.path.insert(0, os.getcwd())  # as `python -m` does
    try:
        made = getattr(importlib.import_module(module), name)()
        subject, examples = made if isinstance(made, tuple) else (made, None)
        return subject.eval() if getattr(subject, "training", False) else subject, examples
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [frame for frame in frames if frame.name in (name, "<module>")]
        place = f" at {theirs[-1].filename}:{theirs[-1].lineno}" if theirs else ""
        raise CompileError(f"{module}:{name}() failed{place}: {type(error).__name__}: {error}") from error
