"""Reads the C++ that Warp wrote for a module.

There, names are resolved, generic code is instantiated and each line does one thing. It is also exactly what
`wp.launch` runs, whatever has happened to the Python globals since.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

_FUNCTION = re.compile(
    r"^(?:template <bool \w+>\n)?static (?!CUDA_CALLABLE)[^\n(]* (?P<name>\w+)\(\n(?P<parameters>[^{}]*)\)\n"
    r"\{\n(?P<body>.*?)^\}$",
    re.MULTILINE | re.DOTALL,
)
_STRUCT = re.compile(r"^struct (\w+)\s\{\n(.*?)^\};", re.MULTILINE | re.DOTALL)
_COMMENT = re.compile(r"^ *//.*\n", re.MULTILINE)
_STRING = re.compile(r'"(?:\\.|[^"\\\n])*"')
_DECLARATION = re.compile(
    r"(?!return )(?:const )?(?P<type>\w[\w:<>, ]*(?: ?[*&])?) (?P<name>(?:var|ret)_\w+)"
    r"(?P<initial> = .*|\{.*\})?[;,]?"
)
_CALL = re.compile(r"\b(?!if\b)([A-Za-z_][\w:]*)(?:<[^()]*>)?\(")
_MEMORY = re.compile(r"array_t\b|wp::(?:tile|texture)")


@dataclass(frozen=True, eq=False)
class Function:
    text: str
    parameters: tuple[str, ...]
    types: dict[str, str]  # of the parameters and the variables
    statements: tuple[str, ...]


class Source:
    def __init__(self, text: str) -> None:
        text = _COMMENT.sub("", text)
        self.prelude = text.partition("struct wp_args_")[0]  # all that comes before the kernels
        self.structs = {found[1]: found[0] for found in _STRUCT.finditer(text)}
        self._functions = {found["name"]: found for found in _FUNCTION.finditer(text)}
        self.has_tiles = bool(re.search(r"\btile_(?!shared_storage_t tile_mem|mem)", text))

    def function(self, name: str) -> Function | None:
        """A function that Warp generated, and so not a native snippet."""
        found = self._functions.get(name)
        if found is None:
            return None
        declared = [_DECLARATION.fullmatch(line.strip()) for line in found["parameters"].splitlines()]
        types = {parameter["name"]: parameter["type"] for parameter in declared if parameter}
        parameters, statements = tuple(types), []
        for line in filter(None, map(str.strip, _STRING.sub('""', found["body"]).splitlines())):
            if declaration := _DECLARATION.fullmatch(line):
                types[declaration["name"]] = declaration["type"]
                if "var_" in (declaration["initial"] or ""):
                    statements.append(line)
            else:
                statements.append(line)
        return Function(found[0], parameters, types, tuple(statements))

    def reachable(self, name: str) -> dict[str, Function | None]:
        """The function and all that it calls, but for Warp's built-ins and the constructors of structs."""
        functions: dict[str, Function | None] = {}
        waiting = [name]
        while waiting:
            name = waiting.pop()
            if name not in functions and name not in self.structs:
                functions[name] = function = self.function(name)
                waiting += filter(_is_users, calls("\n".join(function.statements) if function else ""))
        return functions

    def leads_to_memory(self, type_name: str) -> bool:
        """Whether it is a pointer, an array, a tile, a texture, or a struct that holds one."""
        if type_name.endswith("*") or _MEMORY.search(type_name):
            return True
        members = self.structs.get(type_name.rstrip(" &"), "").partition("\n\n")[0].splitlines()[2:]
        return any(self.leads_to_memory(member.strip().rpartition(" ")[0]) for member in members)


def calls(code: str) -> list[str]:
    return _CALL.findall(code)


def _is_users(name: str) -> bool:
    return not re.fullmatch(
        r"wp::.*|builtin_\w+|iter_cmp|printf|assert|sizeof|\w+_ref|constexpr|defined|bool", name
    )
