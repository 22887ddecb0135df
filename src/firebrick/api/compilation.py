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
    from firebrick.graph import Graph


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
    require_torch()
    if precision not in ("float32", "half"):
        raise CompileError(f'`precision` is "float32" or "half", not {precision!r}.')
    from firebrick import capture, verify

    def build(graph: Graph) -> Model:
        return Model(graph, device=device or "cpu", threads=threads)

    def attempt(subject: capture.Subject, oblivious: bool) -> Model:
        progress("Capturing the model")
        graph = replace(capture.capture(subject, oblivious=oblivious), precision=precision)
        progress("Building machine code")
        model = build(graph)
        progress("Checking against PyTorch")
        verify.check(subject, model, build)
        return model.with_probe(verify.make_probe(subject, model))

    with capture.undisturbed():
        source = capture.opened(source)
        model = capture.callable_of(source)
        calls = capture.own_calls(source) if examples is None and kwargs is None else _calls(examples, kwargs)
        subject = capture.subject_of(model, calls)
        try:
            return attempt(subject, oblivious=True)
        except verify.Unfaithful:
            # One trace usually serves sizes of 0 and 1 as well. Where it does not, they get their own.
            return attempt(subject, oblivious=False)


def require_torch() -> None:
    if find_spec("torch") is None:
        raise CompileError("Compiling needs PyTorch. Install it with: pip install 'firebrick[torch]'")


def _calls(examples: Any, kwargs: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None) -> list[Call]:
    """The calls that the examples stand for. One with an `Input` in it stands for the ends of its range."""
    from firebrick.capture import Call
    from firebrick.capture.trees import map_leaves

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
