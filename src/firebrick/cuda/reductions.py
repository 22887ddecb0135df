"""Finds the reductions in an expression that can be computed ahead of it, and so by several threads."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from firebrick.graph import Axis, Size, Symbol, sizes
from firebrick.graph.terms import Term, walk
from firebrick.tensor import Expr

# The conditions that all hold where a term is reached.
Path: TypeAlias = "tuple[Size, ...]"


@dataclass(frozen=True)
class Free:
    """A reduction that no other reduction's axes move. It may be computed only if one of `paths` holds."""

    term: Expr
    paths: tuple[Path, ...]

    @property
    def is_certain(self) -> bool:
        return self.paths == ((),)

    def depth(self, axes: Sequence[Axis]) -> int:
        """How many of a nest's loops it stays in."""
        moving = self.term.symbols.union(*(sizes.symbols(test) for path in self.paths for test in path))
        return max((n + 1 for n, axis in enumerate(axes) if axis in moving), default=0)


def free_reductions(*exprs: Expr) -> list[Free]:
    """Each comes after those that it holds."""
    reductions = [term for term in walk(*exprs) if term.op == "reduce"]
    inner: set[Symbol] = {axis for term in reductions for axis in term.args[2:]}
    # `None` is a path that cannot be tested ahead: it turns on data, or on a reduction's axis.
    found: dict[Expr, dict[Path | None, None]] = {}
    seen: set[tuple[Term, Path | None]] = set()

    def visit(term: object, path: Path | None) -> None:
        if not isinstance(term, Term) or (term, path) in seen:
            return
        seen.add((term, path))
        if term.op == "choose":
            test = term.args[0]
            visit(test, path)
            known = test.symbols.isdisjoint(inner) and all(part.op != "lookup" for part in walk(test))
            for taken, arm in zip((test, 1 - test), term.args[1:]):
                visit(arm, (*path, taken) if known and path is not None else None)
            return
        for arg in term.args:
            visit(arg, path)
        if isinstance(term, Expr) and term.op == "reduce" and term.symbols.isdisjoint(inner):
            found.setdefault(term, {})[path] = None

    for expr in exprs if reductions else ():
        visit(expr, ())
    return [
        Free(term, ((),) if () in paths else tuple(path for path in paths if path))
        for term, paths in found.items()
        if () in paths or None not in paths
    ]
