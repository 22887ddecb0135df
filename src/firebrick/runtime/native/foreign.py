"""The C world as generated code sees it: records, and the functions of CPython and libc.

An address, a `PyObject *` included, is an int64 value here.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from firebrick.graph import DType
from firebrick.lang import Pointer, Value, const, external, function_at, integer, pointer
from firebrick.lang.module import Passed

WORD = DType.int64

OBJECT = np.dtype([("references", "i8"), ("type", "i8")])

TYPE = np.dtype({"names": ["vectorcall_offset"], "formats": ["i8"], "offsets": [56]})

# The start of PyArrayObject and of PyArray_Descr, which NumPy 1 and 2 agree on.
ARRAY = np.dtype(
    [
        ("object", OBJECT),
        ("data", "i8"),
        ("rank", "i4"),
        ("shape", "i8"),
        ("strides", "i8"),
        ("base", "i8"),
        ("dtype", "i8"),
        ("flags", "i4"),
    ],
    align=True,
)
# `identity` spans the kind, the type's letter and number, and the byte order.
ARRAY_DTYPE = np.dtype([("object", OBJECT), ("scalar_type", "i8"), ("identity", "i8")])

DL_TENSOR = np.dtype(
    [
        ("data", "i8"),
        ("device_type", "i4"),
        ("device_id", "i4"),
        ("rank", "i4"),
        ("dtype", "i4"),
        ("shape", "i8"),
        ("strides", "i8"),
        ("byte_offset", "i8"),
    ]
)
DL_MANAGED = np.dtype(
    [
        ("major", "i4"),
        ("minor", "i4"),
        ("context", "i8"),
        ("deleter", "i8"),
        ("flags", "i8"),
        ("tensor", DL_TENSOR),
    ]
)


@dataclass(frozen=True, eq=False)
class Record:
    """A structure in memory. Its fields are read and written as int64, whatever their width."""

    address: Value
    layout: np.dtype[Any]

    def field(self, name: str) -> Pointer:
        kind, offset = self._find(name)
        return (pointer(self.address, DType.uint8) + offset).cast(DType.int32 if kind.itemsize == 4 else WORD)

    def inner(self, name: str) -> Record:
        kind, offset = self._find(name)
        return Record(self.address + offset, kind)

    def follow(self, name: str, layout: np.dtype[Any]) -> Record:
        return Record(self[name], layout)

    def __getitem__(self, name: str) -> Value:
        return self.field(name).load().to(WORD)

    def __setitem__(self, name: str, value: Value | int) -> None:
        field = self.field(name)
        field.store(integer(value).to(field.dtype))

    def __add__(self, count: Value | int) -> Record:
        return Record(self.address + count * self.layout.itemsize, self.layout)

    def update(self, **fields: Value | int) -> None:
        for name, value in fields.items():
            self[name] = value

    def _find(self, name: str) -> tuple[np.dtype[Any], int]:
        assert self.layout.fields is not None
        return self.layout.fields[name][0], self.layout.fields[name][1]


def words(address: Value) -> Pointer:
    return pointer(address, WORD)


def call(name: str, *arguments: Passed) -> Value:
    """Call a function of the process that returns a pointer or a 64-bit integer."""
    result: Value = external(name, WORD)(*arguments)
    return result


def perform(name: str, *arguments: Passed) -> None:
    """Call a function of the process for its effect."""
    external(name)(*arguments)


def vectorcall(callable_: Value, arguments: Pointer, count: Value | int, keywords: Value | int = 0) -> Value:
    """Call a Python or built-in function, or a method descriptor. Python 3.10 exports nothing that does."""
    offset = Record(callable_, OBJECT).follow("type", TYPE)["vectorcall_offset"]
    result: Value = function_at(words(callable_ + offset).load(), WORD)(callable_, arguments, count, keywords)
    return result


def c_int(value: Value | int) -> Value:
    return value.to(DType.int32) if isinstance(value, Value) else const(value, DType.int32)


def round_up(value: Value, multiple: int) -> Value:
    return value + (multiple - 1) & -multiple
