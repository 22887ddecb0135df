"""Refuses what a trace would silently freeze: training mode, and memory that is kept outside tensors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from firebrick.capture.calls import Inputs, shapes_of
from firebrick.capture.closeness import agree
from firebrick.capture.replica import holdings
from firebrick.capture.subject import Eager, Subject, first_accepted, plausible, rejected, synthetic
from firebrick.errors import CompileError

# A counter is tried after this many more calls, to meet both thresholds and short cycles.
_LATER = (1, 2, 3, 4, 5_039, 5_040, 999_999, 1_000_000)


def check_habits(subject: Subject) -> None:
    shapes = subject.calls.shapes[0]
    outcome = first_accepted(subject, plausible(subject.calls, shapes))
    if isinstance(outcome, Exception):
        raise rejected(shapes, outcome) from outcome
    _check_mode(subject, outcome[0])
    _check_memory(subject, outcome[0])


def _effects(eager: Eager, inputs: Inputs) -> list[Any]:
    """All that a seeded call does: its results, its writes, and its use of the random generator."""
    torch.default_generator.manual_seed(0)
    try:
        return [*eager(inputs), *eager.weights().values(), torch.get_rng_state()]
    except Exception:
        return []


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


def _check_memory(subject: Subject, inputs: Inputs) -> None:
    """A model may note things in its attributes, as caches do, so long as later results do not show it."""
    used = Eager(subject)
    before = holdings(used.model)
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


def _kept(subject: Subject, path: str, before: Mapping[str, Any], after: Mapping[str, Any]) -> bool:
    """Whether the graph will know what is at this path after a call."""
    old, new = before.get(path), after.get(path)
    if isinstance(new, torch.Tensor):
        return path in subject.names
    return not isinstance(old, torch.Tensor) and old == new


def _forgetful(paths: list[str]) -> CompileError:
    return CompileError(
        f"The model remembers earlier calls in {', '.join(f'`{path}`' for path in paths[:3])}, but only "
        "tensors that exist at compile time can be state. Start it as a tensor of its final shape, for "
        "example with register_buffer, or pass it in and return it."
    )
