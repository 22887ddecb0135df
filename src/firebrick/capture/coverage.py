"""Tracing until the whole range is covered.

A trace holds where its guards do. The points that no trace covers are grouped by the guards that they fail.
If eager PyTorch accepts a member of a group, the model is traced there too; if not, the group is left out,
and a call with such sizes is refused.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from firebrick.capture import places
from firebrick.capture.attempts import first_accepted, plausible, rejected
from firebrick.capture.script import FrozenSize
from firebrick.capture.space import Point, Points, Space, evaluate
from firebrick.capture.subject import Subject
from firebrick.capture.trace import Trace, trace
from firebrick.errors import CompileError
from firebrick.graph import Symbol, sizes
from firebrick.graph.terms import walk

# Each trace takes up to seconds, and each variant is built by itself.
MOST_TRACES = 64
_TELLING = 5


Twins = dict[tuple[int, int], bool]


def cover(subject: Subject, space: Space, *, oblivious: bool) -> list[Trace]:
    """Traces that hold between them at every size that the model accepts, the most general first."""
    examples = sorted(map(space.point, subject.calls.shapes), key=_size, reverse=True)
    traces: list[Trace] = []
    tried: set[Point] = set()
    inseparable: Twins = {}
    while True:
        twins = _twins(space, traces, examples) | inseparable
        missed = (p for p in examples if not covered(space, traces, np.array([p], np.int64)).any())
        gaps = (p for p in _gaps(space, traces, twins) if p not in tried)
        for point in itertools.chain(gaps, missed):
            tried.add(point)
            if point in examples or _is_accepted(subject, space, point):
                break
        else:
            return traces
        try:
            traces.append(_most_general(subject, space, point, oblivious))
        except CompileError:
            if isinstance(outcome := _attempt(subject, space, point), Exception):
                raise rejected(space.shapes(point), outcome) from outcome
            # Sizes that differ where no example does were only worth a try.
            if not (parted := {(i, j): True for i, j in twins if point[i] != point[j]}):
                raise
            inseparable |= parted
        traces.sort(key=lambda each: len(each.ties))
        _check_count(space, traces)


def _most_general(subject: Subject, space: Space, point: Point, oblivious: bool) -> Trace:
    """Code that cannot take a symbolic size is traced size by size, if there are few enough."""
    try:
        return trace(subject, space, point, oblivious=oblivious)
    except CompileError:
        if not 1 < math.prod(s.high - s.low + 1 for s in space.symbols) <= MOST_TRACES:
            raise
    fixed = trace(subject, Space(space.shapes(point), ()), (), oblivious=oblivious)
    ties = dict(zip(space.symbols, point))
    return replace(fixed, ties=ties, guards={sizes.equal(symbol, size): "" for symbol, size in ties.items()})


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


def _is_accepted(subject: Subject, space: Space, point: Point) -> bool:
    """A model may reject sizes by design. TorchScript that froze a size does so by accident."""
    outcome = _attempt(subject, space, point)
    if isinstance(outcome, FrozenSize):
        raise rejected(space.shapes(point), outcome) from outcome
    return not isinstance(outcome, Exception)


def _gaps(space: Space, traces: Sequence[Trace], twins: Twins) -> Iterator[Point]:
    """The largest and the smallest member of each group of uncovered points."""
    if not traces or any(not each.guards for each in traces):
        return
    tyings = {tuple(each.ties.items()) for each in traces} | {()}
    # In a large space, a sample would miss the one size that a test such as `n == 16000` picks out.
    tests = (t.args[0] for each in traces for t in walk(*each.guards) if t.op == "zero")
    tyings |= {((s, s - test),) for test in tests for s in test.symbols if isinstance(s - test, int)}
    points = np.concatenate([space.sample(dict(ties)) for ties in tyings])
    for (i, j), demanded in twins.items():
        # Eager accepts a 1 beside another size by broadcasting, but each mix would be a variant of its own.
        a, b = points[:, i], points[:, j]
        points = points[a == b if demanded else (a == 1) == (b == 1)]
    points = points[~covered(space, traces, points)]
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
    for pair in sorted(chosen, key=lambda pair: _size(pair[0]), reverse=True):
        yield from pair


def _twins(space: Space, traces: Sequence[Trace], examples: Sequence[Point]) -> Twins:
    """The dimensions that the examples and a trace keep equal, and whether they have to be.

    They have to if an operator compared them across two inputs. The model's own code may have a second path.
    """
    twins: Twins = {}
    for (i, a), (j, b) in itertools.combinations(enumerate(space.symbols), 2):
        tying = [t for t in traces if isinstance(tie := t.ties.get(a, a), Symbol) and tie is t.ties.get(b, b)]
        if tying and all(example[i] == example[j] for example in examples):
            apart = not any(a in shape and b in shape for shape in space.dimensions)
            twins[i, j] = apart and tying[0].guards.get(sizes.equal(a, b)) == ""
    return twins


def _check_count(space: Space, traces: Sequence[Trace]) -> None:
    # A size that is frozen at several values will be frozen at all the others.
    frozen = any(
        len({size for each in traces if isinstance(size := each.ties.get(symbol), int)}) > _TELLING
        for symbol in space.symbols
        if symbol.high - symbol.low >= MOST_TRACES
    )
    if frozen or len(traces) > MOST_TRACES:
        guards = traces[-1].guards
        lines = [line for guard, line in guards.items() if line and guard not in traces[-2].guards]
        raise CompileError(
            f"The model takes a different path for almost every size{places.at(lines[-1] if lines else '')}, "
            f"so its range needs more than {MOST_TRACES} variants. Python fixes a size when it loops over it "
            "or passes it to another library: use tensor operators there, or compile for a narrower range."
        )
