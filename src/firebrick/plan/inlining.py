"""Decides which maps are computed where they are read, and which are stored."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from firebrick.graph import Axis, Shape, Size, sizes
from firebrick.graph.terms import Term, substitute, walk
from firebrick.plan.dataflow import Dataflow
from firebrick.plan.layout import Layout
from firebrick.plan.program import Routine
from firebrick.tensor import Expr, Tensor
from firebrick.tensor.expr import new_axes
from firebrick.tensor.forms import Map

# Deeper expressions are cut, which bounds recursion. Fusion joins the pieces again without storing them.
MAX_DEPTH = 64
# How many times over, on average, a map's elements may be computed to save storing them.
MAX_RECOMPUTATION = 1.25


@dataclass(frozen=True)
class Use:
    """A read, as the kernel that ends up making it sees it. Equal uses share one computed value."""

    reader: Tensor
    index: Shape
    conditions: tuple[Size, ...]
    loops: tuple[Axis, ...] = field(compare=False)  # outermost first, those of reductions included
    hoists: bool = field(compare=False)  # whether a value leaves the inner loops that it does not depend on
    depth: int = field(compare=False)


def choose_inlined(flow: Dataflow, layouts: Mapping[Tensor, Layout]) -> set[Tensor]:
    epilogues = _epilogues(flow)
    uses: dict[Tensor, dict[Use, None]] = defaultdict(dict)
    inlined: set[Tensor] = set()

    def is_cheaper_inline(tensor: Tensor, form: Map) -> bool:
        if tensor in flow.pinned or any(use.depth > MAX_DEPTH for use in uses[tensor]):
            return False
        if _is_view(form.body):
            return True
        if len(uses[tensor]) != 1:
            return False
        (use,) = uses[tensor]
        if flow.phases[tensor] != flow.phases[use.reader]:
            return False
        if tensor in epilogues and isinstance(flow.forms[use.reader], Routine):
            return False
        return all(
            _evaluations(use, layouts[tensor], estimate)
            <= MAX_RECOMPUTATION * estimate(layouts[tensor].numel)
            for estimate in (sizes.typical, sizes.largest)
        )

    for tensor, form in reversed(flow.forms.items()):
        if isinstance(form, Map):
            if is_cheaper_inline(tensor, form):
                inlined.add(tensor)
                sites = list(uses[tensor])
            else:
                layout = layouts[tensor]
                loops = tuple(form.axes[d] for d in layout.order if layout.extents[d] != 1)
                sites = [Use(tensor, layout.narrow(form.axes), (), loops, True, 0)]
            for site in sites:
                for source, use in _reads(form, site):
                    uses[source].setdefault(_hoisted(replace(use, index=layouts[source].narrow(use.index))))
        elif isinstance(form, Routine):
            for operand in form.operands:
                axes, index = new_axes(operand.shape)
                uses[operand].setdefault(Use(tensor, layouts[operand].narrow(index), (), axes, False, 0))
    return inlined


def _is_view(body: Expr) -> bool:
    """Whether the body costs no more than reading it back would."""
    return body.op in ("read", "constant", "size")


def _epilogues(flow: Dataflow) -> set[Tensor]:
    """The maps that can run on a routine's result before it is ever stored."""
    readers = Counter(operand for form in flow.forms.values() for operand in form.operands)
    found: set[Tensor] = set()
    for tensor, form in flow.forms.items():
        if (isinstance(form, Routine) and form.has_epilogue) or (
            isinstance(form, Map)
            and all(term.op not in ("reduce", "choose") for term in walk(form.body))
            and any(x in found and readers[x] == 1 and x.numel == tensor.numel for x in form.operands)
        ):
            found.add(tensor)
    return found


def _reads(form: Map, site: Use) -> Iterator[tuple[Tensor, Use]]:
    """The uses that a map makes of its operands, when it is computed at this site."""
    binding = dict(zip(form.axes, site.index))
    done: dict[Term, object] = {}
    seen: set[tuple[Term, tuple[Size, ...]]] = set()

    def visit(term: object, use: Use) -> Iterator[tuple[Tensor, Use]]:
        if not isinstance(term, Term) or (term, use.conditions) in seen:
            return
        seen.add((term, use.conditions))
        use = replace(use, depth=use.depth + 1)
        if term.op == "choose":
            condition = substitute(term.args[0], binding, done)
            yield from visit(term.args[0], use)
            for taken, arm in zip((condition, 1 - condition), term.args[1:]):
                yield from visit(arm, replace(use, conditions=(*use.conditions, taken), hoists=False))
            return
        if term.op == "reduce":
            use = replace(use, loops=use.loops + term.args[2:])
        if term.op == "read":
            yield term.args[0], replace(use, index=tuple(substitute(i, binding, done) for i in term.args[1:]))
        for arg in term.args:
            yield from visit(arg, use)

    return visit(form.body, site)


def _hoisted(use: Use) -> Use:
    """The use, out of the inner loops that do not move it."""
    moving = frozenset().union(*map(sizes.symbols, use.index))
    loops = use.loops
    while use.hoists and loops and loops[-1] not in moving:
        loops = loops[:-1]
    return replace(use, loops=loops)


def _evaluations(use: Use, layout: Layout, estimate: Callable[[Size], int]) -> int:
    """How many elements a call would compute for this use."""
    trips = {axis: estimate(axis.extent) for axis in use.loops}
    for position, extent in zip(use.index, layout.extents):
        # Padding and concatenation run an axis past a dimension, but read only inside it.
        for axis in trips.keys() & sizes.symbols(position):
            if sizes.split(position, axis)[0] == 1:
                trips[axis] = min(trips[axis], estimate(extent))
    return math.prod(trips.values())
