"""Divides one DAG of tensors among straight runs, so that nothing that depends on data is computed twice."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeAlias

from firebrick.graph import Axis, Symbol
from firebrick.graph.terms import Term, rewrite, walk
from firebrick.tensor import Requirement, Tensor
from firebrick.tensor.forms import History, Map, Recurrence

# The run that computes each tensor. What depends on no data has none: any run makes its own. Equal tensors
# are one object, but a block may be skipped, so the homes inside it are forgotten at its end.
Homes: TypeAlias = "ChainMap[Tensor | Recurrence, StraightRun | None]"


@dataclass(eq=False)
class StraightRun:
    """A function in the making. Its results grow as later runs ask for what it computed."""

    requirements: tuple[Requirement, ...]
    homes: Homes  # as its block sees them
    results: list[tuple[Tensor, int]] = field(default_factory=list)  # each with its slot
    stand_ins: dict[Tensor, Tensor] = field(default_factory=dict)  # what later runs read for each result


def upstream(roots: Iterable[Tensor], known: Callable[[Tensor], bool] = lambda _: False) -> Iterator[Tensor]:
    """The tensors that the roots are made from, operands first, up to those that are known."""
    seen: set[Tensor] = set()
    stack = [(root, False) for root in roots]
    while stack:
        tensor, ready = stack.pop()
        if ready:
            yield tensor
        elif tensor not in seen and not known(tensor):
            seen.add(tensor)
            stack.append((tensor, True))
            stack.extend((operand, False) for operand in tensor.form.operands)


def unit(tensor: Tensor) -> Tensor | Recurrence:
    """What is computed as a whole: the histories of one recurrence cannot be parted."""
    return tensor.form.recurrence if isinstance(tensor.form, History) else tensor


def terms_of(tensors: Iterable[Tensor], *more: Any) -> Iterator[Term]:
    """Every size and expression that the tensors are defined with."""
    roots = list(more)
    for tensor in tensors:
        roots += [*tensor.shape, tensor.form.body] if isinstance(tensor.form, Map) else tensor.shape
    for term in walk(*roots):
        yield from walk(term.extent) if isinstance(term, Axis) else (term,)


def free_symbols(tensors: Iterable[Tensor], *more: Any) -> list[Symbol]:
    found = {term for term in terms_of(tensors, *more) if isinstance(term, Symbol)}
    return sorted((symbol for symbol in found if not isinstance(symbol, Axis)), key=lambda s: s.serial)


def substituted(roots: list[Tensor], stand_ins: Mapping[Tensor, Tensor]) -> list[Tensor]:
    """The roots, made from the stand-ins in place of the tensors that they stand for."""
    new = dict(stand_ins)
    recurrences: dict[Recurrence, Recurrence] = {}
    done: dict[Term, Any] = {}

    def reread(term: Term) -> Any:
        if term.op != "read":
            return None
        tensor, *index = term.args
        return term.rebuilt((new[tensor], *(rewrite(i, reread, done) for i in index)))

    def renewed(member: Any) -> Any:
        if isinstance(member, Recurrence):
            initial, updated = (tuple(new[t] for t in group) for group in (member.initial, member.updated))
            return recurrences.setdefault(member, replace(member, initial=initial, updated=updated))
        return new[member] if isinstance(member, Tensor) else rewrite(member, reread, done)

    for tensor in upstream(roots, stand_ins.__contains__):
        form = tensor.form
        if any(new[operand] is not operand for operand in form.operands):
            members = {member.name: renewed(getattr(form, member.name)) for member in fields(form)}
            new[tensor] = replace(tensor, form=replace(form, **members))
        else:
            new[tensor] = tensor
    return [new[root] for root in roots]
