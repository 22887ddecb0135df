"""Shapes and ranges on the command line: `[NAME=]SIZE,SIZE,...[:DTYPE]`."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

import typer

import firebrick

_SIZE = r"\d+(?:\.\.\d+){0,2}"
_SHAPE = re.compile(rf"(?:(?P<name>\w+)=)?(?P<sizes>{_SIZE}(?:,{_SIZE})*)?(?::(?P<dtype>\w+))?")


@dataclass(frozen=True)
class NamedInput:
    name: str | None
    input: firebrick.Input


def parse_input(text: str) -> NamedInput:
    match = _SHAPE.fullmatch(text.replace(" ", ""))
    if not match or not (match["sizes"] or match["dtype"]):
        raise typer.BadParameter(
            f"{text!r} is not a shape. Write one such as 1,3,224,224 or 1..8,2..128..512:int64, "
            "where a size is N, MIN..MAX or MIN..TYPICAL..MAX."
        )
    spans = [[int(end) for end in size.split("..")] for size in re.findall(_SIZE, match["sizes"] or "")]
    typical = [span[1] if len(span) == 3 else math.isqrt(max(span[0], 1) * span[-1]) for span in spans]
    try:
        given = firebrick.Input(
            min_shape=[span[0] for span in spans],
            opt_shape=typical,
            max_shape=[span[-1] for span in spans],
            dtype=match["dtype"] or "float32",
        )
    except firebrick.CompileError as error:
        raise typer.BadParameter(str(error)) from None
    return NamedInput(match["name"], given)
