"""Hash-consed terms: the shared base of size expressions and tensor expressions.

Equal terms are one object, so comparing and hashing take constant time and shared values stay shared.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from firebrick.graph.sizes import Size, Symbol

T = TypeVar("T")

_serials = itertools.count()
_interned: dict[Hashable, weakref.ref[Any]] = {}


class Term:
    """An operation on `args`, which are terms or plain values. `symbols` are its free symbols."""

    __slots__ = ("__weakref__", "args", "op", "serial", "symbols")

    def __init__(self, op: str, args: tuple[Any, ...]) -> None:
        self.op = op
        self.args = args
        self.serial = next(_serials)
        self.symbols: frozenset[Symbol] = frozenset().union(*(a.symbols for a in args if isinstance(a, Term)))

    def rebuilt(self, args: tuple[Any, ...]) -> Any:
        """The same operation on other arguments, simplified again."""
        raise NotImplementedError

    def __bool__(self) -> bool:
        raise TypeError(f"{self} is not known until the model is called, so Python cannot branch on it")


def intern(key: Hashable, make: Callable[[], T]) -> T:
    """The one live object with this key. `dict.setdefault` is atomic, so threads need no lock."""
    entry = _interned.get(key)
    term: T | None = entry() if entry else None
    while term is None:
        made = make()
        entry = _interned.setdefault(key, weakref.ref(made, lambda _, drop=_interned.pop: drop(key, None)))  # type: ignore[misc]
        term = entry()
    return term


def rewrite(root: Any, replace: Callable[[Term], Any], done: dict[Term, Any] | None = None) -> Any:
    """`root` with each outermost term for which `replace` gives a value replaced by that value."""
    if not isinstance(root, Term):
        return root
    done = {} if done is None else done
    if root not in done:
        result = replace(root)
        if result is None:
            args = tuple([rewrite(arg, replace, done) for arg in root.args])
            result = root if all(new is old for new, old in zip(args, root.args)) else root.rebuilt(args)
        done[root] = result
    return done[root]


def substitute(root: Any, values: Mapping[Any, Size], done: dict[Term, Any] | None = None) -> Any:
    """`root` with symbols replaced by sizes. With an integer for every symbol, this evaluates a size."""
    return rewrite(root, lambda term: term if term.symbols.isdisjoint(values) else values.get(term), done)


def walk(*roots: Any, prune: str = "") -> Iterator[Term]:
    """Every term under the roots, once each, depth first. Terms whose `op` is `prune` are not entered."""
    seen: set[Term] = set()
    stack = list(reversed(roots))
    while stack:
        term = stack.pop()
        if isinstance(term, Term) and term not in seen:
            seen.add(term)
            yield term
            stack.extend(reversed(term.args) if term.op != prune else ())
