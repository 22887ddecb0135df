"""Plain values in JSON, and reading JSON that cannot be trusted. A misfit raises `ValueError`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from firebrick.graph import limits
from firebrick.graph.dtypes import DType

Json: TypeAlias = Any
Plain: TypeAlias = "bool | int | float | str | None"

T = TypeVar("T")


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def expect(kind: type[T], data: Json) -> T:
    """`data`, if it has exactly that type: `true` is no integer here."""
    if type(data) is not kind:
        raise ValueError(f"expected {kind.__name__}, found {type(data).__name__}")
    return data


def each(decode: Callable[[Json], T], data: Json) -> tuple[T, ...]:
    return tuple([decode(item) for item in expect(list, data)])


def text(data: Json) -> str:
    return expect(str, data)


def integer(data: Json) -> int:
    require(-(2**63) <= expect(int, data) < 2**64, "an integer does not fit in 64 bits")
    return int(data)


def dtype(data: Json) -> DType:
    require(text(data) in DType.__members__, f"there is no element type {data!r}")
    return DType[data]


def tagged(data: Json) -> tuple[str, Json]:
    """The one key of an object, and its value."""
    require(len(expect(dict, data)) == 1, "a tagged value has more than one key, or none")
    ((tag, content),) = data.items()
    return tag, content


def deeper(depth: int) -> int:
    require(depth < limits.NESTING, f"it nests more than {limits.NESTING} deep")
    return depth + 1


def encode_plain(value: Plain) -> Json:
    """JSON has no NaN or infinity, so those are spelled out."""
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(float(value))}
    return value


def decode_plain(data: Json) -> Plain:
    if type(data) is int:
        return integer(data)
    if data is None or type(data) in (bool, float, str):
        value: Plain = data
        return value
    tag, content = tagged(data)
    require(tag == "float" and content in ("nan", "inf", "-inf"), f"a value has the unknown tag {tag!r}")
    return float(content)


def real_number(data: Json) -> float:
    return expect(float, decode_plain(data))
