"""The calls to compare: the examples, and the ends and the inside of each variant's range."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from firebrick.capture.attempts import first_accepted, plausible, rejected, synthetic
from firebrick.capture.calls import Calls, Inputs, Shapes, shapes_of
from firebrick.capture.space import evaluate, spread
from firebrick.capture.subject import Eager, Subject
from firebrick.capture.tensors import to_tensor
from firebrick.graph import Graph, Size, Symbol, Variant
from firebrick.graph.terms import Term, substitute
from firebrick.verify.replay import replay, resolved
from firebrick.verify.sensitivity import Jitter


@dataclass(frozen=True)
class Trial:
    """Some calls in a row with the same inputs. An outcome lists each one's results and then its inputs."""

    subject: Subject
    graph: Graph
    inputs: Inputs
    repeats: int

    @property
    def half(self) -> bool:
        return self.graph.precision == "half"

    @property
    def label(self) -> str:
        return f"inputs of shapes {', '.join(map(str, shapes_of(self.inputs)))}"

    def eager(self, jitter: Jitter = lambda value: value) -> list[Any]:
        eager = Eager(self.subject, {name: jitter(w.cpu()) for name, w in self.subject.weights.items()})
        inputs = tuple(map(jitter, self.inputs))
        torch.default_generator.manual_seed(0)
        return [value for _ in range(self.repeats) for value in eager(inputs)]

    def replayed(self, variant: Variant) -> list[dict[str, Any]]:
        """Every value in each call, when torch runs the graph."""
        weights = {name: to_tensor(array) for name, array in self.graph.weights.items()}
        state = [weights[name] for name in self.graph.state]
        calls = []
        for _ in range(self.repeats):
            calls.append(replay(variant.body, [*self.inputs, *state], weights))
            state = resolved(variant.body.results[len(variant.body.results) - len(state) :], calls[-1])
        return calls

    def outcome(self, variant: Variant, calls: Sequence[dict[str, Any]]) -> list[Any]:
        count = len(variant.body.results) - len(variant.written) - len(self.graph.state)
        outcome = []
        for values in calls:
            results = resolved(variant.body.results, values)
            written = dict(zip(variant.written, results[count:]))
            outcome += [*results[:count], *(written.get(i, x) for i, x in enumerate(self.inputs))]
        return outcome


def trials(subject: Subject, graph: Graph) -> Iterator[tuple[Inputs, list[Any]]]:
    """Inputs with eager's outcome, smallest first, as a miss is quickest to explain there."""
    calls = subject.calls
    everywhere = dict.fromkeys(
        [*calls.shapes, *(s for variant in graph.variants for s in _shapes(calls, variant))]
    )
    for shapes in sorted(everywhere, key=lambda each: sum(map(math.prod, each))):
        examples = [iter([inputs]) for inputs in calls.examples if shapes_of(inputs) == shapes]
        for candidates in examples or [plausible(calls, shapes)]:
            outcome = first_accepted(subject, candidates)
            if not isinstance(outcome, Exception):
                yield outcome
            elif shapes in calls.shapes:
                raise rejected(shapes, outcome) from outcome
        # Examples are often all zeros, which would hide most faults.
        if examples and shapes == calls.shapes[0]:
            outcome = first_accepted(subject, synthetic(calls, shapes))
            if not isinstance(outcome, Exception):
                yield outcome


def _symbols(variant: Variant) -> list[Symbol]:
    return list(dict.fromkeys(d for shape in variant.shapes for d in shape if isinstance(d, Symbol)))


def _shapes(calls: Calls, variant: Variant) -> Iterator[Shapes]:
    symbols = _symbols(variant)
    inside = [s.typical | 1 for s in symbols]  # odd sizes leave remainders in every tiling
    wanted = [[s.low for s in symbols], [s.high for s in symbols], inside]
    # Traces are most often wrong at sizes of 0 and 1, so each dimension is tried at them by itself.
    wanted += [
        [*inside[:i], size, *inside[i + 1 :]] for i, s in enumerate(symbols) for size in range(s.low, 2)
    ]
    free = spread(symbols)
    for guard in variant.guards:
        free = free[evaluate(guard, dict(zip(symbols, free.T))) != 0]
    # Eager may accept by chance what nobody means, such as keys and values of different lengths.
    points = free
    for one, other in _companions(calls, variant):
        values: dict[Term, Any] = dict(zip(symbols, points.T))
        points = points[np.broadcast_to(evaluate(one - other, values) == 0, len(points))]
    points = points if len(points) else free
    for target in wanted if len(points) else ():
        nearest = points[np.abs(points - np.array(target)).sum(axis=1).argmin()]
        sizes = dict(zip(symbols, nearest.tolist()))
        yield tuple(tuple(substitute(size, sizes) for size in shape) for shape in variant.shapes)


def _companions(calls: Calls, variant: Variant) -> set[tuple[Size, Size]]:
    """The sizes of different inputs that vary together in the examples."""
    histories = [
        (i, size, [shapes[i][dim] for shapes in calls.shapes])
        for i, shape in enumerate(variant.shapes)
        for dim, size in enumerate(shape)
    ]
    return {
        (one, other)
        for (i, one, first), (j, other, second) in itertools.combinations(histories, 2)
        if i != j and one != other and first == second and min(first) < max(first)
    }


def variant_for(graph: Graph, shapes: Shapes) -> Variant | None:
    """The variant that a call of these shapes runs."""
    for variant in graph.variants:
        pairs = [pair for own, shape in zip(variant.shapes, shapes) for pair in zip(own, shape)]
        sizes = {own: size for own, size in pairs if isinstance(own, Symbol)}
        if (
            all(symbol.low <= size <= symbol.high for symbol, size in sizes.items())
            and all(substitute(own, sizes) == size for own, size in pairs)
            and all(substitute(guard, sizes) for guard in variant.guards)
        ):
            return variant
    return None
