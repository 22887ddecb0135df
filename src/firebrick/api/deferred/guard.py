"""A guard: straight-line Python that checks what a build assumed, and collects the tensors of a call."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

# From a call's function, arguments and keywords to the values asked for, or to the path of what differs.
Guard: TypeAlias = "Callable[[Any, tuple[Any, ...], dict[str, Any]], tuple[Any, ...] | str]"


@dataclass(frozen=True, eq=False)
class Found:
    """A value, the guard's expression for it, and the way that the user would write it."""

    value: Any
    code: str
    path: str


class GuardWriter:
    """Keys, paths and values enter the code only as named constants, never as text."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._constants: dict[str, Any] = {}

    def constant(self, value: Any) -> str:
        name = f"c{len(self._constants)}"
        self._constants[name] = value
        return name

    def bind(self, value: Any, code: str, path: str) -> Found:
        name = f"v{len(self._lines)}"
        self._lines.append(f"{name} = {code}")
        return Found(value, name, path)

    def unpack(self, values: Iterable[Any], code: str, paths: Iterable[str]) -> list[Found]:
        line = len(self._lines)
        items = [Found(value, f"v{line}_{n}", path) for n, (value, path) in enumerate(zip(values, paths))]
        self._lines.append(f"{_listed(items)} = {code}")
        return items

    def miss_if(self, condition: str, path: str) -> None:
        self._lines.append(f"if {condition}: return {self.constant(path)}")

    def guard(self, wanted: Sequence[Found]) -> Guard:
        lines = [
            "def guard(function, args, kwargs):",
            "    try:",
            *(f"        {line}" for line in self._lines),
            "    except (AttributeError, KeyError, ValueError):",
            "        return 'the set of attributes'",
            f"    return {_listed(wanted)}",
        ]
        scope = dict(self._constants)
        exec(compile("\n".join(lines), "<firebrick guard>", "exec"), scope)
        guard: Guard = scope.pop("guard")
        return guard


def _listed(items: Sequence[Found]) -> str:
    return f"({''.join(f'{item.code}, ' for item in items)})"
