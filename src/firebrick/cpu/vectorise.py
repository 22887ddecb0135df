"""Chooses the axis of a loop nest that runs along the lanes of a vector."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from firebrick.cpu.patterns import find_pattern
from firebrick.graph import Axis, sizes
from firebrick.graph.terms import Term, walk
from firebrick.plan import Store
from firebrick.tensor import Expr, Tensor

# In instructions: a function from our math library, and folding a vector into a scalar.
FUNCTION_COST = 16
FOLD_COST = 10
_COSTS = {
    **dict.fromkeys(("constant", "checked", "reduce"), 0),
    **dict.fromkeys(
        ("read", "size", "cast", "bitcast", "where", "add", "sub", "mul", "fma", "neg", "abs"), 1
    ),
    **dict.fromkeys(("maximum", "minimum", "and", "or", "xor", "not", "eq", "ne", "lt", "le"), 1),
    **dict.fromkeys(("choose", "ensure", "div", "sqrt"), 4),
}
# Only this many of the innermost axes are tried.
CANDIDATES = 3


def choose_vector_axis(
    axes: Sequence[Axis], exprs: Sequence[Expr], lanes: int, stores: Sequence[Store] = ()
) -> Axis | None:
    """The cheapest choice. With none, each reduction inside is vectorised along an axis of its own."""
    terms = list(walk(*exprs, prune="reduce"))
    kept = {store.buffer: store.kept for store in stores}
    reductions = [term for term in walk(*exprs) if term.op == "reduce"]

    def cost(vector: Axis | None) -> float:
        inside = sum(_reduction_cost(reduction, axes, vector, lanes) for reduction in reductions)
        return inside + _trips(axes, vector, lanes) * _cost(terms, vector, lanes, kept)

    return min([*axes[: -CANDIDATES - 1 : -1], None], key=cost)


def point_cost(exprs: Sequence[Expr], vector: Axis | None = None, lanes: int = 1) -> int:
    """The instructions at one point, less those of reductions."""
    return _cost(list(walk(*exprs, prune="reduce")), vector, lanes, {})


def loops_around(term: Term, axes: Sequence[Axis]) -> Sequence[Axis]:
    """The loops that a term stays in, once it is hoisted as far as it can go."""
    return axes[: max((n + 1 for n, axis in enumerate(axes) if axis in term.symbols), default=0)]


def _reduction_cost(reduction: Term, axes: Sequence[Axis], vector: Axis | None, lanes: int) -> float:
    body, own = reduction.args[1], reduction.args[2:]
    inner = vector if vector in reduction.symbols else choose_vector_axis(own, [body], lanes)
    each = _trips(own, inner, lanes) * point_cost([body], inner, lanes) + FOLD_COST * (inner in own)
    return _trips(loops_around(reduction, axes), vector, lanes) * each


def _trips(axes: Sequence[Axis], vector: Axis | None, lanes: int) -> int:
    return math.prod(math.ceil(max(sizes.typical(a.extent), 1) / (lanes if a is vector else 1)) for a in axes)


def _cost(terms: Sequence[Term], vector: Axis | None, lanes: int, kept: Mapping[Tensor, bool]) -> int:
    """`kept` has the buffers that are written, and says whether they exist."""
    cost, free = 1, set[Term]()
    for term in terms:
        if term.op == "read" and vector is not None and vector in term.symbols:
            buffer, offset = term.args
            pattern = find_pattern(offset, vector, lanes)
            if pattern and (buffer not in kept or pattern.steps == tuple(range(lanes))):
                access = 2 * len(pattern.starts) - 1
                free.update(walk(offset))
            else:
                access = 2 * lanes
            # Scattering costs twice what gathering does, and a value that is not kept costs neither.
            cost += access * (2 * kept[buffer] if buffer in kept else 1)
        elif isinstance(term, Expr):
            cost += _COSTS.get(term.op, FUNCTION_COST)
    divisions = (term for term in terms if term.op == "floordiv" and vector in term.symbols)
    return cost + lanes * sum(term not in free for term in divisions)
