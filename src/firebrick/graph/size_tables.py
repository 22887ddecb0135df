"""Size expressions in JSON. Their atoms go in a table, so that shared terms are written once."""

from __future__ import annotations

import math
from collections.abc import Iterable

from firebrick.graph import limits, reals, sizes
from firebrick.graph.plain import (
    Json,
    each,
    encode_plain,
    expect,
    integer,
    real_number,
    require,
    tagged,
    text,
)
from firebrick.graph.reals import Number, Real
from firebrick.graph.sizes import Polynomial, Size, Sym, Symbol
from firebrick.graph.terms import Term, walk


class SizeWriter:
    """Encodes the given sizes, as references into `table`."""

    def __init__(self, roots: Iterable[Size | None]) -> None:
        # Oldest first. That puts operands before their uses, and the reader makes the atoms again in
        # the same order, which is the order that the simplifier ranks them by.
        atoms = sorted((t for t in walk(*roots) if not isinstance(t, Polynomial)), key=lambda t: t.serial)
        self._rows = {atom: row for row, atom in enumerate(atoms)}
        self.table: Json = [self._atom(atom) for atom in atoms]

    def _atom(self, atom: Term) -> Json:
        if isinstance(atom, Symbol):
            return ["symbol", atom.name, atom.low, atom.high, atom.typical]
        return [f"real.{atom.op}" if isinstance(atom, Real) else atom.op, *map(self.encode, atom.args)]

    def encode(self, value: Number) -> Json:
        if isinstance(value, Polynomial):
            return {"sum": [[c, *(self._rows[atom] for atom in atoms)] for atoms, c in value.terms.items()]}
        return {"term": self._rows[value]} if isinstance(value, Term) else encode_plain(value)


class SizeReader:
    """Decodes sizes that refer to `table`. Their bounds are worked out again, never read."""

    def __init__(self, table: Json) -> None:
        require(len(expect(list, table)) <= limits.SIZE_TERMS, f"it has over {limits.SIZE_TERMS} size terms")
        self._atoms: list[Number] = []
        self._depths: dict[Term, int] = {}
        for row in table:
            self._atoms.append(self._bounded(self._atom(*expect(list, row))))

    def decode(self, data: Json) -> Size:
        size = self._number(data)
        if isinstance(size, int | Sym):
            return size
        raise ValueError("a size is not an integer")

    def _atom(self, op: Json, *operands: Json) -> Number:
        if text(op) == "symbol":
            name, low, high, typical = text(operands[0]), *map(integer, operands[1:])
            require(low <= high, f"the range of the size {name!r} is empty")
            return Symbol(name, low, high, typical)
        if op == "floor":
            return reals.floor(*map(self._number, operands))
        if op.startswith("real.") and (name := op.removeprefix("real.")) in reals.OPERATIONS:
            require(len(operands) == (1 if name == "sqrt" else 2), f"{op} has the wrong number of operands")
            return reals.real(name, *map(self._number, operands))
        require(op in sizes.OPERATIONS, f"there is no size operation {op!r}")
        size: Size = sizes.OPERATIONS[op](*map(self.decode, operands))
        return size

    def _number(self, data: Json) -> Number:
        if type(data) is int:
            return self._bounded(data)
        tag, content = tagged(data) if type(data) is dict else ("float", data)
        if tag == "term":
            require(
                0 <= integer(content) < len(self._atoms), "a size refers to a term that is not yet defined"
            )
            return self._atoms[int(content)]
        if tag == "sum":
            return self._bounded(sizes.total(each(self._product, content)))
        return real_number(data)

    def _product(self, data: Json) -> Size:
        coefficient, *rows = expect(list, data)
        require(len(rows) <= limits.SIZE_FACTORS, f"a size has over {limits.SIZE_FACTORS} factors")
        factors = [self.decode({"term": row}) for row in rows]
        expanded = math.prod(len(sizes.terms(factor)) or 1 for factor in factors)
        require(expanded <= limits.SIZE_TERMS, f"a size has over {limits.SIZE_TERMS} terms")
        return sizes.product([integer(coefficient), *factors])

    def _bounded(self, value: Number) -> Number:
        if isinstance(value, int | Sym):
            magnitude = max(-sizes.low(value), sizes.high(value))
            require(magnitude <= limits.SIZE_MAGNITUDE, "a size can overflow 64 bits")
        require(self._depth(value) <= limits.SIZE_DEPTH, f"a size nests more than {limits.SIZE_DEPTH} deep")
        return value

    def _depth(self, value: Number) -> int:
        if not isinstance(value, Term):
            return 0
        if value not in self._depths:
            below = max(map(self._depth, value.args), default=0)
            self._depths[value] = below + (not isinstance(value, Polynomial))
        return self._depths[value]
