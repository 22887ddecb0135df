"""Torch in, `Graph` out. A model is traced by torch.export until its whole range of sizes is covered.
The user's own objects are only ever copied."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from firebrick.capture.calls import Call
from firebrick.capture.coverage import cover
from firebrick.capture.export import Unsettled
from firebrick.capture.habits import vetted
from firebrick.capture.sources import callable_of, is_exported, opened, own_calls
from firebrick.capture.space import space_of
from firebrick.capture.subject import Subject, found_in, is_capturing, undisturbed
from firebrick.capture.variants import assemble
from firebrick.graph import Graph

__all__ = [
    "Call",
    "Subject",
    "callable_of",
    "capture",
    "is_capturing",
    "is_exported",
    "opened",
    "own_calls",
    "subject_of",
    "undisturbed",
]


def subject_of(model: Callable[..., Any], calls: Sequence[Call]) -> Subject:
    return vetted(found_in(model, calls))


def capture(subject: Subject, *, oblivious: bool = True) -> Graph:
    """The model's graph. Unless `oblivious`, sizes of 0 and 1 are always traced by themselves."""
    space = space_of(subject.calls)
    try:
        return assemble(subject, space, cover(subject, space, oblivious=oblivious))
    except Unsettled as changed:
        settings = {name: value for name, value in subject.settings.items() if name not in changed.args[0]}
        return capture(replace(subject, settings=settings), oblivious=oblivious)
