"""Inputs for shapes that no example has, and finding some that the model accepts."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import torch

from firebrick.capture import places
from firebrick.capture.calls import Calls, Inputs, Shapes, shapes_of
from firebrick.capture.subject import Eager, Subject
from firebrick.capture.tensors import resized, torch_dtype
from firebrick.errors import CompileError

_POOLS_BOXES = re.compile(r"torchvision\.(ps_)?roi_")


def _elements(inputs: Inputs) -> int:
    return sum(x.numel() for x in inputs)


def synthetic(calls: Calls, shapes: Shapes) -> Iterator[Inputs]:
    """Seeded inputs that owe nothing to the examples' values, from the most telling to the most harmless."""
    generator = torch.Generator().manual_seed(0)

    def made(shape: tuple[int, ...], dtype: torch.dtype, signed: bool, least: int, most: int) -> torch.Tensor:
        if not (dtype.is_floating_point or dtype.is_complex):
            return torch.randint(least, most + 1, shape, generator=generator).to(dtype)
        return (torch.randn if signed else torch.rand)(shape, dtype=dtype, generator=generator)

    count = len(shapes) - calls.template.weights
    weights = [resized(calls.examples[0][i], shapes[i]) for i in range(count, len(shapes))]
    for style in ((True, 0, 1), (False, 1, 1), (False, 0, 0)):
        yield *(made(shapes[i], torch_dtype(calls.inputs[i].dtype), *style) for i in range(count)), *weights


def plausible(calls: Calls, shapes: Shapes) -> Iterator[Inputs]:
    """Inputs of these shapes to try in turn: an example's values repeated or cut, then synthetic ones."""
    if calls.examples:
        exact = (inputs for inputs in calls.examples if shapes_of(inputs) == shapes)
        yield tuple(map(resized, next(exact, max(calls.examples, key=_elements)), shapes))
    yield from synthetic(calls, shapes)


def first_accepted(subject: Subject, candidates: Iterator[Inputs]) -> tuple[Inputs, list[Any]] | Exception:
    """The first inputs that the model accepts, with what it makes of them; else its first complaint."""
    errors = []
    for inputs in candidates:
        try:
            with _CheckedBoxes():
                return inputs, Eager(subject)(inputs)
        except CompileError:
            raise
        except Exception as error:
            errors.append(error)
    return errors[0]


class _CheckedBoxes(torch.overrides.TorchFunctionMode):
    """Torchvision trusts the image number of a box, so on made-up inputs it would read outside the batch."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not torch.compiler.is_dynamo_compiling() and _POOLS_BOXES.match(str(func)):
            images, boxes = [*args, *(kwargs or {}).values()][:2]
            if not ((boxes[:, 0] > -1) & (boxes[:, 0] < len(images))).all():
                raise IndexError(f"a box belongs to none of the {len(images)} images")
        return func(*args, **(kwargs or {}))


def rejected(shapes: Shapes, error: Exception) -> CompileError:
    return CompileError(
        f"The model itself fails in eager PyTorch{places.at(places.of_error(error))}, on inputs of shapes "
        f"{', '.join(map(str, shapes))}: {type(error).__name__}: {error}\n"
        "Give examples or ranges that the model accepts."
    )
