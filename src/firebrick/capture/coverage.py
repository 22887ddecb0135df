"""Tracing until the whole range is covered.

A trace holds where its guards do. The points that no trace covers are grouped by the guards that they fail.
If eager PyTorch accepts a member of a group, the model is traced there too; if not, the group is left out,
and a call with such sizes is refused.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from firebrick.capture import places
from firebrick.capture.space import Point, Points, Space, evaluate
from firebrick.capture.subject import Subject, first_accepted, plausible, rejected
from firebrick.capture.trace import Trace, trace
from firebrick.errors import CompileError

# Each trace takes up to seconds, and each variant is built by itself.
MOST_TRACES = 64


def cover(subject: Subject, space: Space, *, oblivious: bool) -> list[Trace]:
    """Traces that hold between them at every size that the model accepts, the most general first."""
    examples = sorted(map(space.point, subject.calls.shapes), key=_size)
    traces: list[Trace] = []
    refused: list[Point] = []

    def add(point: Point) -> None:
        traces.append(trace(subject, space, point, oblivious=oblivious))
        _check_count(space, traces)

    for point in reversed(examples):
        if not covered(space, traces, np.array([point], np.int64)).any():
            try:
                add(point)
            except CompileError:
                if isinstance(outcome := _attempt(subject, space, point), Exception):
                    raise rejected(space.shapes(point), outcome) from outcome
                raise
    while (gap := _accepted_gap(subject, space, traces, examples, refused)) is not None:
        add(gap)
    return traces


def covered(space: Space, traces: Sequence[Trace], points: Points) -> NDArray[np.bool_]:
    result = np.zeros(len(points), bool)
    for each in traces:
        result |= _verdicts(space, each, points).all(axis=0)
    return result


def _verdicts(space: Space, trace: Trace, points: Points) -> NDArray[np.bool_]:
    """Whether each guard holds at each point. A last row holds everywhere."""
    values = space.columns(points)
    return np.array([np.broadcast_to(evaluate(g, values) != 0, len(points)) for g in (*trace.guards, 1)])


def _size(point: Point) -> tuple[int, int]:
    """Orders points by how general a trace there is likely to be."""
    return sum(size > 1 for size in point), sum(point)


def _attempt(subject: Subject, space: Space, point: Point) -> object:
    return first_accepted(subject, plausible(subject.calls, space.shapes(point)))


def _accepted_gap(
    subject: Subject, space: Space, traces: Sequence[Trace], examples: Sequence[Point], refused: list[Point]
) -> Point | None:
    for group in _gaps(space, traces, examples):
        for point in group:
            if point not in refused:
                if not isinstance(_attempt(subject, space, point), Exception):
                    return point
                refused.append(point)
    return None


def _gaps(space: Space, traces: Sequence[Trace], examples: Sequence[Point]) -> Iterator[list[Point]]:
    """The largest and the smallest member of each group of uncovered points."""
    if any(not each.guards for each in traces):
        return
    tyings = {tuple(each.ties.items()) for each in traces} | {()}
    points = np.concatenate([space.sample(dict(ties)) for ties in tyings])
    points = points[~covered(space, traces, points) & ~_broadcasts(space, traces, examples, points)]
    verdicts = [_verdicts(space, each, points) for each in traces]
    misses = np.min([(~verdict).sum(axis=0) for verdict in verdicts], axis=0)
    marks = np.column_stack([*(verdict.argmin(axis=0) for verdict in verdicts), np.minimum(points, 2)])
    groups = marks @ np.random.default_rng(0).integers(1 << 48, size=marks.shape[1])
    chosen = []
    for group in np.unique(groups):
        members = groups == group
        # The points that miss the fewest guards keep the relations between sizes that the model needs.
        nearest = points[members & (misses == misses[members].min())]
        totals = nearest.sum(axis=1)
        chosen.append([tuple(nearest[i].tolist()) for i in (totals.argmax(), totals.argmin())])
    yield from sorted(chosen, key=lambda group: _size(group[0]), reverse=True)


def _broadcasts(
    space: Space, traces: Sequence[Trace], examples: Sequence[Point], points: Points
) -> NDArray[np.bool_]:
    """The points where, of two dimensions that the examples and a trace keep equal, only one is 1.

    Eager often accepts these by broadcasting, but each mix would be a variant that nobody asked for.
    """
    result = np.zeros(len(points), bool)
    ties = traces[0].ties
    for (i, a), (j, b) in itertools.combinations(enumerate(space.symbols), 2):
        if ties.get(a, a) is ties.get(b, b) and all(example[i] == example[j] for example in examples):
            result |= (points[:, i] == 1) != (points[:, j] == 1)
    return result


def _check_count(space: Space, traces: Sequence[Trace]) -> None:
    last = traces[-1]
    # A size that is frozen at two values above 1 will be frozen at all the others.
    frozen = [
        symbol
        for symbol in space.symbols
        if symbol.high - symbol.low >= MOST_TRACES
        and len({size for each in traces if isinstance(size := each.ties.get(symbol), int) and size > 1}) > 3
    ]
    if frozen or len(traces) > MOST_TRACES:
        lines = [line for guard, line in last.guards.items() if line and guard not in traces[-2].guards]
        raise CompileError(
            f"The model takes a different path for almost every size{places.at(lines[-1] if lines else '')}, "
            f"so its range needs more than {MOST_TRACES} variants. Python fixes a size when it loops over it "
            "or passes it to int() or float(): use tensor operators, `//` or torch.sym_int there, or compile "
            "for a narrower range."
        )
