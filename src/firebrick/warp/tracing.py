"""Follows a kernel's code to find each of its accesses to memory. What is not understood raises `Doubt`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto

from firebrick.warp.source import Function, Source, calls


class Doubt(Exception):
    """The kernel does something that might depend on the order of its threads."""


class Use(Enum):
    READ = auto()
    STORE = auto()
    UPDATE = auto()  # an atomic operation, which `+=` on an element also is
    MESH = auto()  # the place holds the id of a mesh, whose arrays are read


@dataclass(frozen=True)
class Place:
    """An argument of the kernel or a field of one, after indexing. An index is an axis of `tid`, or None."""

    path: tuple[str, ...]
    indices: tuple[int | None, ...] = ()
    sliced: bool = False  # further indices no longer say where an element lies

    def at(self, indices: list[Value], sliced: bool = False) -> Place:
        axes = tuple(index if isinstance(index, int) else None for index in indices)
        return self if self.sliced else Place(self.path, self.indices + axes, sliced)


@dataclass(frozen=True)
class Access:
    use: Use
    place: Place | None  # None for an array of the thread's own
    statement: tuple[str, str]  # the function and the line


# What is known of a variable: a place, an axis of `tid`, "local" for the thread's own memory, or nothing.
Value = Place | int | str | None

_VAR = r"var_\w+"
_ARRAY, _INDICES = rf"(?P<array>{_VAR}|\*\({_VAR}\))", rf"(?P<indices>(?:, {_VAR})+)"
_PART = rf"(?:\.\w+(?:\({_VAR}(?:, {_VAR})?\))?|\))*"  # a field or a component of an element
_FORMS = {
    Use.READ: [
        rf"wp::address\({_ARRAY}{_INDICES}\)",
        rf"&[(*]+wp::(?:address|index)\({_ARRAY}{_INDICES}\){_PART}",
        rf"wp::lower_bound\({_ARRAY}(?:, {_VAR})+(?P<indices>)\)",
    ],
    Use.STORE: [
        rf"wp::array_store\({_ARRAY}{_INDICES}, {_VAR}\)",
        rf"wp::store\(&\(wp::index\({_ARRAY}{_INDICES}\){_PART}, {_VAR}\)",
    ],
    Use.UPDATE: [
        rf"wp::atomic_(?:add|sub|min|max|exch|and|or|xor)\({_ARRAY}{_INDICES}, {_VAR}\)",
        rf"wp::atomic_cas\({_ARRAY}{_INDICES}, {_VAR}, {_VAR}\)",
        rf"wp::array_atomic_\w+_slot\({_ARRAY}, {_VAR}, \[&\][^{{]*\{{ return _e{_PART}; \}}{_INDICES}\)",
    ],
}
_ALIAS = re.compile(
    rf"(?:wp::(?:copy|load)\()?{_VAR}(?:, {_VAR})*\)?|&[(*]+{_VAR}(?:(?:\.|->)\w+|\))+", re.ASCII
)
# Built-ins that are known to change none of their arguments, and to touch no memory.
_PURE = re.compile(
    r"wp::(?:add|sub|mul|div|floordiv|mod|neg|min|max|abs|clamp|where|len|extract|range|rand_init|unot|invert"
    r"|bit_\w+|[lr]shift|u?int\d*|float\d*|bool|(?:vec|mat|quat|slice)_t|tuple)"
)
_EFFECTS = re.compile(r"printf|wp::(?:print|expect_\w+|breakpoint)")
# Of the built-ins that take the id of an object, those that read it, and those that change no integer too.
_READERS = re.compile(r"wp::(?:mesh_query|hash_grid_query|volume_(?:sample|lookup|index|world)).*")
_GETTERS = re.compile(r"wp::(?:mesh_eval_\w+|mesh_get_(?:point|velocity|index)|hash_grid_point_id)")


def split(statement: str) -> tuple[str | None, str]:
    """The variable that a statement assigns, if any, and the rest."""
    found = re.fullmatch(rf"(?:({_VAR}) = )?(.*?);?", statement)
    assert found
    return found[1], found[2]


def access_in(expression: str) -> tuple[Use, re.Match[str]] | None:
    matches = ((use, re.fullmatch(form, expression)) for use, forms in _FORMS.items() for form in forms)
    return next(((use, found) for use, found in matches if found), None)


def trace(source: Source, functions: Mapping[str, Function | None], kernel: str) -> set[Access]:
    accesses: set[Access] = set()
    waiting: list[tuple[str, tuple[Value, ...]]] = [(kernel, ())]
    seen = set()
    while waiting:
        name, arguments = call = waiting.pop()
        if call not in seen:
            seen.add(call)
            walk = _Walk(source, functions, name)
            walk.run(arguments)  # only to learn which variables change
            walk.run(arguments)
            accesses |= walk.accesses
            waiting += walk.calls
    return accesses


class _Walk:
    """One function, for one set of arguments. Control flow is ignored: a variable that changes is unknown."""

    def __init__(self, source: Source, functions: Mapping[str, Function | None], name: str) -> None:
        self.source, self.functions, self.name = source, functions, name
        self.function = self._callee(name)
        if any("wp::tile" in kind for kind in self.function.types.values()):
            raise Doubt("it uses tiles")
        self.changed: set[str] = set()
        self.read = {name for line in self.function.statements for name in _names(split(line)[1])}

    def run(self, arguments: tuple[Value, ...]) -> None:
        self.accesses: set[Access] = set()
        self.calls: list[tuple[str, tuple[Value, ...]]] = []
        self.values: dict[str, Value] = dict(zip(self.function.parameters, arguments))
        for name in re.findall(r" = _wp_args->(\w+);", self.function.text):
            self.values[f"var_{name}"] = Place((name,))
        for statement in self.function.statements:
            self.statement = statement
            for target, value in self._assignments(*split(statement)):
                if target in self.values:
                    self._change([target])
                self.values[target] = value

    def _assignments(self, target: str | None, expression: str) -> Iterator[tuple[str, Value]]:
        names = _names(expression)
        value: Value = None
        if expression.startswith("builtin_tid"):
            yield from ((name, axis) for axis, name in enumerate(names))
            value = 0
        elif access := access_in(expression):
            self._access(target, *access)
        elif target and _ALIAS.fullmatch(expression):
            value = self._field(names[0], expression) if expression[0] == "&" else self._value(names[0])
        elif re.fullmatch(rf"wp::view\({_VAR}{_INDICES}\)", expression):
            value = self._indexed(names[0], names[1:])
        else:
            self._other(expression, names)
            value = "local" if expression.startswith(("wp::fixedarray_", "wp::indexref(")) else None
        if target:
            yield target, value

    def _access(self, target: str | None, use: Use, found: re.Match[str]) -> None:
        if use is Use.READ and target not in self.read:
            return  # Warp takes the address of an element before it stores to a part of it
        place = self._indexed(_names(found["array"])[0], _names(found["indices"]))
        if place is None:
            raise Doubt(f"it uses an array that could be any: {self.statement}")
        for each in {use, Use.READ} if target in self.read else {use}:
            self._note(each, place if isinstance(place, Place) else None)

    def _field(self, base: str, expression: str) -> Value:
        """What the address of a field of `base` leads to."""
        value, fields = self._value(base), re.findall(r"(?:\.|->)(\w+)", expression)
        if isinstance(value, Place) and fields:
            return Place((*value.path, *fields))
        if not fields:
            self._change([base])
        elsewhere = value != "local" and self.source.leads_to_memory(self.function.types[base])
        return None if elsewhere else "local"

    def _indexed(self, array: str, indices: list[str]) -> Value:
        place = self._value(array)
        if isinstance(place, Place):
            for index in indices:
                sliced = self.function.types[index] == "wp::slice_t"
                place = place.at([self._value(index)], sliced)
        return place

    def _other(self, expression: str, names: list[str]) -> None:
        """A statement that is not a plain access: arithmetic, control flow, or a call."""
        types = [self.function.types.get(name, "*") for name in names]
        shared = [kind for name, kind in zip(names, types) if self._value(name) != "local"]
        callees = [callee for callee in calls(expression) if callee not in ("iter_cmp", "assert", "bool")]
        if any(kind.endswith("*") for kind in shared) or any(map(_EFFECTS.fullmatch, callees)):
            raise Doubt(f"it prints, or writes through a reference: {self.statement}")
        if written := re.match(r"[^=]*[^=!<> ] [^=!<> ]*= ", expression):
            self._change(_names(written[0]))
        if "&" in expression.replace("&&", "").replace(" & ", ""):
            self._change(names)
        for callee in callees:
            if callee in self.functions:
                self._call(callee, expression, names)
            elif callee == "wp::assign":
                self._change(names[:1])
            elif not _PURE.fullmatch(callee) and callee not in self.source.structs:
                if any(map(self.source.leads_to_memory, shared)):
                    raise Doubt(f"it passes memory to {callee}")
                self._builtin(callee, names, types)

    def _call(self, callee: str, expression: str, names: list[str]) -> None:
        function = self._callee(callee)
        if expression != f"{callee}({', '.join(names)})" or len(names) != len(function.parameters):
            raise Doubt(f"it makes a call of an unknown form: {self.statement}")
        self._change([name for name, p in zip(names, function.parameters) if "&" in function.types[p]])
        self.calls.append((callee, tuple(map(self._value, names))))

    def _builtin(self, callee: str, names: list[str], types: list[str]) -> None:
        reads_object = _READERS.fullmatch(callee) or _GETTERS.fullmatch(callee)
        takes_id = types[:1] == ["wp::uint64"]
        if takes_id and not reads_object:
            raise Doubt(f"it calls {callee}")
        if takes_id and callee.startswith("wp::mesh_"):
            mesh = self._value(names[0])
            if not isinstance(mesh, Place):
                raise Doubt(f"it uses a mesh that could be any: {self.statement}")
            self._note(Use.MESH, mesh)
        if not _GETTERS.fullmatch(callee):
            self._change([name for name in names[takes_id:] if self._value(name) != "local"])

    def _callee(self, name: str) -> Function:
        function = self.functions[name]
        if function is None:
            raise Doubt(f"it calls native code: {name}")
        return function

    def _note(self, use: Use, place: Place | None) -> None:
        self.accesses.add(Access(use, place, (self.name, self.statement)))

    def _change(self, names: list[str]) -> None:
        self.changed.update(names)

    def _value(self, name: str) -> Value:
        return None if name in self.changed else self.values.get(name)


def _names(code: str) -> list[str]:
    return re.findall(rf"\b{_VAR}", code)
