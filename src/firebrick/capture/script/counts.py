"""Sizes that come from data, as one side of a branch sees them.

Whatever torch assumes about a size, it asserts for the whole program. So `x.max(0)` under `if len(x) > 0`
would fail the very calls that the branch is there for. Each side therefore gets sizes of its own.
"""

from __future__ import annotations

from typing import Any

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from firebrick.capture.script.operands import Values, changed, packed
from firebrick.capture.script.operators import item
from firebrick.capture.symbols import is_from_data


class Counts:
    """`absent` is the expression of a size that is 0 on this side."""

    def __init__(self, absent: sympy.Expr | None = None) -> None:
        self._absent = absent
        self._own: dict[sympy.Expr, Any] = {}  # by the expression outside

    def inside(self, values: Values) -> Values:
        return changed(values, lambda x: self._tensor(x) if torch.is_tensor(x) else self._size(x))

    def outside(self, size: Any) -> sympy.Expr | None:
        """The expression outside for one of this side's own sizes."""
        return next(
            (e for e, own in self._own.items() if _is_count(size) and size.node.expr == own.node.expr), None
        )

    def _tensor(self, x: torch.Tensor) -> torch.Tensor:
        for d, size in enumerate(x.shape):
            if _is_count(size):
                x = x.narrow(d, 0, self._size(size))
        return x

    def _size(self, size: Any) -> Any:
        if not _is_count(size):
            return size
        expression = size.node.expr
        if self._absent is not None and expression.subs(self._absent, 0) == 0:
            return 0
        if expression not in self._own:
            own = self._own[expression] = item(packed(size))
            bounds = size.node.shape_env.bound_sympy(expression)
            if isinstance(bounds.lower, sympy.Integer):
                torch._check(own >= int(bounds.lower))
            if isinstance(bounds.upper, sympy.Integer):
                torch._check(own <= int(bounds.upper))
        return self._own[expression]


def is_open(condition: Any) -> bool:
    """Whether only data can settle it."""
    return is_from_data(condition) and not any(
        map(statically_known_true, (condition, torch.sym_not(condition)))
    )


def tested_count(condition: Any) -> sympy.Expr | None:
    """The expression of `count`, if the condition is `count > 0`."""
    test, bounds = condition.node.expr, condition.node.shape_env.bound_sympy
    is_such = isinstance(test, sympy.StrictGreaterThan) and test.rhs == 0 and bounds(test.lhs).lower >= 0
    return test.lhs if is_such else None


def counts_in(tensors: list[torch.Tensor]) -> dict[sympy.Expr, torch.SymInt]:
    return {size.node.expr: size for x in tensors for size in list[Any](x.shape) if _is_count(size)}


def _is_count(size: Any) -> bool:
    return isinstance(size, torch.SymInt) and is_from_data(size)
