"""`compile`: capture a model, build it, and check it against eager PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

import numpy as np

from firebrick.api.inputs import Input
from firebrick.api.model import Model
from firebrick.build import located
from firebrick.errors import CompileError
from firebrick.runtime.tensors import is_tensor, to_array

if TYPE_CHECKING:
    from firebrick.capture import Call
    from firebrick.graph import Graph
    from firebrick.verify.compiled import Compiled


Precision = Literal["float32", "half"]
Keywords = Mapping[str, Any] | Sequence[Mapping[str, Any]]
Progress = Callable[[str], object]
Function = TypeVar("Function", bound=Callable[..., Any])


@overload
def compile(
    *, device: str | None = None, precision: Precision = "float32", threads: int | None = None
) -> Callable[[Function], Function]: ...


@overload
def compile(  # type: ignore[overload-overlap]
    source: Function,
    *,
    device: str | None = None,
    precision: Precision = "float32",
    threads: int | None = None,
) -> Function: ...


@overload
def compile(
    source: object,
    examples: object = None,
    *,
    kwargs: Keywords | None = None,
    device: str | None = None,
    precision: Precision = "float32",
    threads: int | None = None,
    progress: Progress = ...,
) -> Model: ...


def compile(
    source: Any = None,
    examples: Any = None,
    *,
    kwargs: Keywords | None = None,
    device: str | None = None,
    precision: Precision = "float32",
    threads: int | None = None,
    progress: Progress = lambda stage: None,
) -> Any:
    """Compile a module, a function, an `ExportedProgram`, TorchScript, or the file of one of those two.

    `examples` is one call's arguments as a tuple, or a list of such tuples: a size that differs between them
    is dynamic over the span. An `Input` may stand in place of any tensor. `kwargs` holds the keyword
    arguments of every call, or is a list with those of each. `progress` is told each stage as it starts.
    `device` is where the model runs: by default, where the module and the examples are.
    With no examples this is a decorator, and a function or module is compiled at its first call.

    Loading a file can run code from it, so pass only files that you trust.
    """
    require_torch()
    if precision not in ("float32", "half"):
        raise CompileError(f'`precision` is "float32" or "half", not {precision!r}.')
    given = examples is not None or kwargs is not None
    if source is None and not given:
        return partial(compile, device=device, precision=precision, threads=threads)
    from firebrick import capture
    from firebrick.api.deferred import Options, defer

    with capture.undisturbed():
        opened = capture.opened(source)
        model = capture.callable_of(opened)
        if not given and not capture.is_exported(opened):
            return defer(source, Options(device, precision, threads))
        calls = _calls(examples, kwargs) if given else capture.own_calls(opened)
        return compile_calls(
            model, calls, device=device, precision=precision, threads=threads, progress=progress
        )


def compile_calls(
    model: Callable[..., Any],
    calls: Sequence[Call],
    *,
    device: str | None,
    precision: Precision,
    threads: int | None,
    progress: Progress = lambda stage: None,
) -> Model:
    from firebrick import capture, verify
    from firebrick.capture.hosting import home_of_model, hosted

    home = home_of_model(model, calls)
    device = located(device or home)

    def build(graph: Graph) -> Model:
        return Model(graph, device=device, threads=threads)

    def seen_from_cpu(compiled: Model) -> Compiled:
        return compiled if device == "cpu" else _OnArrays(compiled)

    def attempt(subject: capture.Subject, oblivious: bool) -> Model:
        graph = replace(capture.capture(subject, oblivious=oblivious), precision=precision)
        progress("Building machine code")
        compiled = build(graph)
        progress("Checking against PyTorch")
        verify.check(subject, seen_from_cpu(compiled), lambda other: seen_from_cpu(build(other)))
        return compiled.with_probe(verify.make_probe(subject, seen_from_cpu(compiled)))

    with capture.undisturbed(), hosted(home, device):
        progress("Capturing the model")
        subject = capture.subject_of(model, calls)
        try:
            return attempt(subject, oblivious=True)
        except verify.Unfaithful:
            if len(subject.calls.shapes) == 1:
                raise
        # One trace usually serves sizes of 0 and 1 as well. Where it does not, they get their own.
        progress("Capturing small sizes separately")
        return attempt(subject, oblivious=False)


class _OnArrays:
    """A GPU's model that takes the CPU's tensors, as the arrays that share their memory."""

    def __init__(self, model: Model) -> None:
        self._model, self.graph, self.reset = model, model.graph, model.reset

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        from firebrick.capture.trees import map_leaves
        from firebrick.cuda.libraries import in_full_precision

        args, kwargs = map_leaves((args, kwargs), lambda x: to_array(x, "an input") if is_tensor(x) else x)
        with in_full_precision():
            return self._model(*args, **kwargs)


def require_torch() -> None:
    if find_spec("torch") is None:
        raise CompileError("Compiling needs PyTorch. Install it with: pip install 'firebrick[torch]'")


def _calls(examples: Any, kwargs: Keywords | None) -> list[Call]:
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
