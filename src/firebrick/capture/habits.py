"""Refuses what a trace would silently freeze: training mode, and memory that is kept outside tensors."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from firebrick.capture import trees
from firebrick.capture.assertions import find_assertions
from firebrick.capture.attempts import first_accepted, plausible, rejected, synthetic
from firebrick.capture.calls import Inputs, shapes_of
from firebrick.capture.closeness import agree
from firebrick.capture.replica import holdings
from firebrick.capture.subject import Eager, Subject
from firebrick.capture.tensors import private
from firebrick.errors import CompileError

# A counter is tried after this many more calls, to meet both thresholds and short cycles.
_LATER = (1, 2, 3, 4, 5_039, 5_040, 999_999, 1_000_000)


def vetted(subject: Subject) -> Subject:
    """The subject, once an eager call has shown how it treats what it holds."""
    shapes = subject.calls.shapes[0]
    outcome = first_accepted(subject, plausible(subject.calls, shapes))
    if isinstance(outcome, Exception):
        raise rejected(shapes, outcome) from outcome
    inputs, after = outcome[0], outcome[1][len(outcome[1]) - len(shapes) :]
    for spec, old, new in zip(subject.calls.inputs, inputs, after):
        if old.shape != new.shape or not new.is_contiguous():
            raise CompileError(
                f"The model reshapes `{spec.name}` in place, which cannot reach the caller of a compiled "
                "model. Use the operator without the trailing underscore."
            )
    _check_mode(subject, inputs)
    _check_containers(subject, inputs)
    subject = _untied(subject, inputs)
    _check_memory(subject, inputs)
    settings = {
        n: w.tolist() for n, w in subject.weights.items() if w.numel() == 1 and type(w) is torch.Tensor
    }
    assertions = find_assertions(lambda: Eager(subject)(inputs))
    return replace(subject, assertions=assertions, settings=settings)


def _untied(subject: Subject, inputs: Inputs) -> Subject:
    """Attributes that only start as one tensor, as in `self.h = self.c = zeros`, are separate weights."""
    if len(subject.names) == len(subject.weights):
        return subject
    used = Eager(subject)
    used(inputs)
    held = holdings(used.model)
    first: dict[tuple[str, int], str] = {}
    names = {path: first.setdefault((name, id(held.get(path))), path) for path, name in subject.names.items()}
    return replace(
        subject, names=names, weights={new: subject.weights[old] for (old, _), new in first.items()}
    )


def _effects(eager: Eager, inputs: Inputs, ignored: Collection[str] = ()) -> list[Any]:
    """All that a seeded call does: its results, its writes, and its use of the random generator."""
    torch.default_generator.manual_seed(0)
    try:
        outcome = eager(inputs)
    except Exception:
        return []
    return [*outcome, *(w for n, w in eager.weights().items() if n not in ignored), torch.get_rng_state()]


def _check_mode(subject: Subject, inputs: Inputs) -> None:
    flags = [path for path, value in holdings(subject.model).items() if _is_mode(path) and value is True]
    if flags and not agree(
        _effects(Eager(subject), inputs), _effects(Eager(subject, values=dict.fromkeys(flags, False)), inputs)
    ):
        raise CompileError(
            "The module is in training mode, which changes what it does, as dropout and batch normalisation "
            "do. Call .eval() on it before compiling."
        )


def _is_mode(path: str) -> bool:
    return path.rpartition(".")[2] == "training"


def _check_containers(subject: Subject, inputs: Inputs) -> None:
    """A compiled model writes to its caller's tensors, but never rearranges the containers that hold them."""
    args, kwargs = subject.calls.arguments([private(x) for x in inputs])
    before = [(argument, trees.contents(argument)) for argument in (*args, *kwargs.values())]
    if all(len(items) == 1 and not isinstance(argument, list | dict) for argument, items in before):
        return
    returned = set(map(id, trees.contents(Eager(subject).model(*args, **kwargs))))
    for argument, items in before:
        if id(argument) not in returned and list(map(id, trees.contents(argument))) != list(map(id, items)):
            raise CompileError(
                f"The model changes the items of a {type(argument).__name__} that it is passed, which the "
                "caller of a compiled model would not see. Return it, or have the model change a copy."
            )


def _check_memory(subject: Subject, inputs: Inputs) -> None:
    """A model may note things in its attributes, as caches do, so long as later results do not show it."""
    used = Eager(subject)
    before = holdings(subject.model)
    used(inputs)
    after = holdings(used.model)
    changed = [path for path in before | after if not _kept(subject, path, before, after)]
    if not changed:
        return
    for other in (inputs, *synthetic(subject.calls, shapes_of(inputs))):
        if not agree(_effects(Eager(subject, values=used.weights()), other), _effects(used, other)):
            raise _forgetful(changed)
    expected = _effects(Eager(subject), inputs)
    for path in changed:
        old, new = before.get(path), after.get(path)
        if type(old) in (int, float) and type(new) in (int, float) and holdings(used.model).get(path) != new:
            for calls in _LATER:
                later = Eager(subject, values={path: old + calls * (new - old)})  # type: ignore[operator]
                if not agree(_effects(later, inputs), expected):
                    raise _forgetful([path])


def are_caches(subject: Subject, names: Collection[str]) -> bool:
    """Whether calls give the same results when these weights forget what earlier calls put in them."""
    used = Eager(subject)
    for shapes in (*subject.calls.shapes, *reversed(subject.calls.shapes)):
        inputs = next(plausible(subject.calls, shapes))
        forgetful = Eager(subject, {n: w for n, w in used.weights().items() if n not in names})
        if not agree(_effects(forgetful, inputs, names), _effects(used, inputs, names)):
            return False
    return True


def _kept(subject: Subject, path: str, before: Mapping[str, Any], after: Mapping[str, Any]) -> bool:
    """Whether the graph will know what is at this path after a call."""
    old: Any = before.get(path)
    new: Any = after.get(path)
    if isinstance(new, torch.Tensor):
        return path in subject.names
    return not isinstance(old, torch.Tensor) and np.array_equal(old, new, equal_nan=isinstance(old, float))


def _forgetful(paths: list[str]) -> CompileError:
    return CompileError(
        f"The model remembers earlier calls in {', '.join(f'`{path}`' for path in paths[:3])}, but only "
        "tensors that exist at compile time can be state. Start it as a tensor of its final shape, for "
        "example with register_buffer, or pass it in and return it."
    )
