"""`compile`: capture a model, build it, and check it against eager PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from firebrick.api.inputs import Input
from firebrick.api.model import Model
from firebrick.errors import CompileError

if TYPE_CHECKING:
    from firebrick.capture import Call


def compile(
    source: Any,
    examples: Any = None,
    *,
    kwargs: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    device: str | None = None,
    precision: Literal["float32", "half"] = "float32",
    threads: int | None = None,
    progress: Callable[[str], object] = lambda stage: None,
) -> Model:
    """Compile a module, a function, an `ExportedProgram` or the path of a `.pt2` file.

    `examples` is one call's arguments as a tuple, or a list of such tuples: a size that differs between them
    is dynamic over the span. An `Input` may stand in place of any tensor. `kwargs` holds the keyword
    arguments of every call, or is a list with those of each. `progress` is told each stage as it starts.

    Loading a `.pt2` file can run code from it, so pass only files that you trust.
    """
    if find_spec("torch") is None:
        raise CompileError("Compiling needs PyTorch. Install it with: pip install 'firebrick[torch]'")
    if precision not in ("float32", "half"):
        raise CompileError(f'`precision` is "float32" or "half", not {precision!r}.')
    from firebrick.capture import capture, subject_of, undisturbed

    with undisturbed():
        progress("Capturing the model")
        subject = subject_of(source, _calls(examples, kwargs))
        graph = replace(capture(subject), precision=precision)
        progress("Building machine code")
        return Model(graph, device=device or "cpu", threads=threads)


def _calls(examples: Any, kwargs: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None) -> list[Call]:
    """The calls that the examples stand for. One with an `Input` in it stands for the ends of its range."""
    from firebrick.capture import Call
    from firebrick.capture.trees import map_leaves

    if examples is None and kwargs is None:
        raise CompileError(
            "Give an example call, as in `compile(model, (x,))`, or an `Input` for each tensor."
        )
    if isinstance(examples, list) and examples and all(isinstance(call, tuple) for call in examples):
        positional = examples
    else:
        positional = [
            () if examples is None else tuple(examples) if type(examples) in (tuple, list) else (examples,)
        ]
    keywords = [kwargs or {}] if kwargs is None or isinstance(kwargs, Mapping) else list(kwargs)
    count = max(len(positional), len(keywords))
    if {len(positional), len(keywords)} - {1, count}:
        raise CompileError(f"There are {len(positional)} examples but {len(keywords)} sets of `kwargs`.")

    calls = []
    for call in zip(positional * (count // len(positional)), keywords * (count // len(keywords))):
        leaves: list[Any] = []
        map_leaves(call, leaves.append)
        inputs = [leaf for leaf in leaves if isinstance(leaf, Input)]
        if not inputs:
            calls.append(Call(*call))
            continue
        ends = ["min_shape", "max_shape"] + ["opt_shape"] * any(each.opt_shape for each in inputs)
        for end in ends:
            args, named = map_leaves(
                call, lambda leaf: _blank(leaf, end) if isinstance(leaf, Input) else leaf
            )
            calls.append(Call(args, named, typical=end == "opt_shape", synthetic=True))
    return calls


def _blank(given: Input, end: str) -> Any:
    return np.zeros(getattr(given, end) or given.max_shape, given.dtype.numpy)
