"""Chooses the order of each tensor's dimensions in memory, and drops those along which it does not vary."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from firebrick.graph import Shape, Size, Symbol, sizes
from firebrick.graph.terms import Term, walk
from firebrick.plan.dataflow import Dataflow
from firebrick.tensor import Tensor
from firebrick.tensor.forms import Given, Map, Weight

# From this ratio of sizes on, it is cheaper to turn a map before it is enlarged than after.
ENLARGEMENT = 2


@dataclass(frozen=True)
class Layout:
    extents: Shape  # the shape, with 1 where the value does not vary
    order: tuple[int, ...]  # dimensions, outermost first
    chosen: bool  # whether a routine, and not just the caller, is behind the order

    @cached_property
    def numel(self) -> Size:
        return sizes.product(self.extents)

    def narrow(self, index: Sequence[Size]) -> Shape:
        return tuple(0 if extent == 1 else i for i, extent in zip(index, self.extents))

    def offset(self, index: Sequence[Size]) -> Size:
        narrowed = self.narrow(index)
        return sizes.flatten([narrowed[d] for d in self.order], [self.extents[d] for d in self.order])


def choose_layouts(flow: Dataflow) -> dict[Tensor, Layout]:
    """A map follows the largest thing that it reads, so channels-last spreads out from convolutions."""
    layouts: dict[Tensor, Layout] = {}
    for tensor, form in flow.forms.items():
        if isinstance(form, Map) and tensor not in flow.pinned:
            layouts[tensor] = _follow(tensor, form, layouts)
        else:
            chosen = not isinstance(form, Given | Weight)
            layouts[tensor] = Layout(tensor.shape, tuple(range(tensor.rank)), chosen)
    readers = Counter(operand for form in flow.forms.values() for operand in form.operands)
    for tensor in flow.results:
        _lead(tensor, tensor, flow, layouts, readers)
    return layouts


def _lead(
    result: Tensor,
    tensor: Tensor,
    flow: Dataflow,
    layouts: dict[Tensor, Layout],
    readers: Mapping[Tensor, int],
) -> None:
    """A map that is enlarged into a result, as a segmentation's is, takes its order while it is small."""
    form = flow.forms[tensor]
    for source in form.operands if isinstance(form, Map) else ():
        free = isinstance(flow.forms[source], Map) and source not in flow.pinned and readers[source] == 1
        if free and source.rank == result.rank and source.shape[:2] == result.shape[:2]:
            if sizes.typical(source.numel) * ENLARGEMENT <= sizes.typical(result.numel):
                layouts[source] = replace(layouts[source], order=layouts[result].order)
            else:
                _lead(result, source, flow, layouts, readers)


def _follow(tensor: Tensor, form: Map, layouts: Mapping[Tensor, Layout]) -> Layout:
    varying = _varying(form.body, layouts, {})
    extents = tuple(axis.extent if axis in varying else 1 for axis in form.axes)
    # For each read, how far in lies the outermost dimension that each axis moves.
    best: tuple[int, bool] = (0, False)
    depths: dict[Symbol, int] = {}
    for term in walk(form.body):
        if term.op == "read":
            source = layouts[term.args[0]]
            index = source.narrow(term.args[1:])
            found = {
                s: n for n, d in reversed(list(enumerate(source.order))) for s in sizes.symbols(index[d])
            }
            score = (len(found.keys() & set(form.axes)), source.chosen)
            if score > best:
                best, depths = score, found
    ranks: list[int] = []
    for axis in form.axes:
        ranks.append(depths.get(axis, ranks[-1] if ranks else -1))
    return Layout(extents, tuple(sorted(range(tensor.rank), key=ranks.__getitem__)), best[1])


def _varying(
    term: object, layouts: Mapping[Tensor, Layout], done: dict[Term, frozenset[Symbol]]
) -> frozenset[Symbol]:
    """The symbols on which a value really depends."""
    if not isinstance(term, Term):
        return frozenset()
    if not term.args:
        return term.symbols
    if term not in done:
        args = layouts[term.args[0]].narrow(term.args[1:]) if term.op == "read" else term.args
        done[term] = frozenset().union(*(_varying(arg, layouts, done) for arg in args))
    return done[term]
