"""Writes the Python that runs on the host: it checks a call's sizes, and computes each launch's numbers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from firebrick.graph import Shape, Size, Symbol, sizes
from firebrick.graph.reals import Number, Real
from firebrick.graph.terms import Term
from firebrick.tensor import Function, Tensor

_FORMULAS = {
    "floordiv": "{} // max({}, 1)",
    "min": "min({}, {})",
    "max": "max({}, {})",
    "nonnegative": "int({} >= 0)",
    "zero": "int({} == 0)",
    "floor": "floor({})",
}


class HostCode:
    """The body of one function, which computes each size once."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._names: dict[Term, str] = {}
        self._indent = "    "

    def line(self, text: str) -> None:
        self._lines.append(self._indent + text)

    def name(self, term: Term) -> str:
        return self._names.setdefault(term, f"n{len(self._names)}")

    def number(self, value: Number) -> str:
        if not isinstance(value, Term):
            return f"float('{value}')" if isinstance(value, float) else f"{int(value)}"
        if value not in self._names:
            formula = self._formula(value)
            self.line(f"{self.name(value)} = {formula}")
        return self._names[value]

    def listed(self, values: Iterable[Size]) -> str:
        return f"({''.join(f'{self.number(value)}, ' for value in values)})"

    @contextmanager
    def loop(self, symbol: Symbol, stop: Size) -> Iterator[None]:
        limit, outside = self.number(stop), (dict(self._names), self._indent)
        self.line(f"for {self.name(symbol)} in range({limit}):")
        self._indent += "    "
        yield
        self._names, self._indent = outside

    def text(self, name: str, parameters: Iterable[str]) -> str:
        return "\n".join([f"def {name}({', '.join(parameters)}):", *(self._lines or ["    pass"])])

    def _formula(self, term: Term) -> str:
        if isinstance(term, sizes.Polynomial):
            products: list[Shape] = [m if c == 1 and m else (c, *m) for m, c in term.terms.items()]
            return " + ".join(" * ".join(map(self.number, factors)) for factors in products)
        args = list(map(self.number, term.args))
        return (
            f"real({term.op!r}, {', '.join(args)})"
            if isinstance(term, Real)
            else _FORMULAS[term.op].format(*args)
        )


def measure_text(function: Function, symbols: tuple[Symbol, ...], scratch_bytes: Size) -> str:
    code, names = HostCode(), [f"argument{n}" for n in range(len(function.parameters))]
    observed: list[tuple[Size, str]] = []
    for name, parameter in zip(names, function.parameters):
        if isinstance(parameter, Tensor):
            code.line(f"{name} = {name}.shape")
            code.line(f"if len({name}) != {parameter.rank}: return None")
            observed += [(size, f"{name}[{d}]") for d, size in enumerate(parameter.shape)]
        else:
            observed.append((parameter, name))
    # Ranges are checked before any arithmetic, since all of it was simplified on the strength of them.
    for symbol in symbols:
        first = next(n for n, (size, _) in enumerate(observed) if size is symbol)
        code.line(f"{code.name(symbol)} = {observed.pop(first)[1]}")
        code.line(f"if not {symbol.low} <= {code.name(symbol)} <= {symbol.high}: return None")
    for size, value in observed:
        code.line(f"if {value} != {code.number(size)}: return None")
    for guard in function.guards:
        code.line(f"if not {code.number(guard)}: return None")
    for position, requirement in enumerate(function.requirements):
        code.line(f"if not {code.number(requirement.condition)}: return {-1 - position}")
    shapes = "".join(f"{code.listed(result.shape)}, " for result in function.results)
    code.line(f"return {code.listed(symbols)}, {code.number(scratch_bytes)}, ({shapes})")
    return code.text("measure", names)
