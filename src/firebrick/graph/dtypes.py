"""Element types, named as in torch and NumPy."""

from __future__ import annotations

from enum import Enum
from typing import Any, Literal

import numpy as np

Kind = Literal["bool", "unsigned", "signed", "float", "complex"]


class DType(Enum):
    bool = "bool", "bool", 1
    uint8 = "uint8", "unsigned", 1
    uint16 = "uint16", "unsigned", 2
    uint32 = "uint32", "unsigned", 4
    uint64 = "uint64", "unsigned", 8
    int8 = "int8", "signed", 1
    int16 = "int16", "signed", 2
    int32 = "int32", "signed", 4
    int64 = "int64", "signed", 8
    float16 = "float16", "float", 2
    bfloat16 = "bfloat16", "float", 2
    float32 = "float32", "float", 4
    float64 = "float64", "float", 8
    complex64 = "complex64", "complex", 8
    complex128 = "complex128", "complex", 16

    def __init__(self, _name: str, kind: Kind, itemsize: int) -> None:
        self.kind = kind
        self.itemsize = itemsize
        self.is_float = kind == "float"
        self.is_integer = kind in ("signed", "unsigned")
        self.is_half = self.is_float and itemsize == 2

    def __repr__(self) -> str:
        return self.name

    __str__ = __repr__
    __hash__ = object.__hash__  # Enum's own runs in Python

    @property
    def numpy(self) -> np.dtype[Any]:
        if self is DType.bfloat16:
            import ml_dtypes  # slow to import, and few models need it

            bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
            return bfloat16
        return np.dtype(self.name)

    @property
    def computed_as(self) -> DType:
        """The type that arithmetic runs in: 16-bit floats are storage formats only."""
        return DType.float32 if self.is_half else self

    @property
    def limits(self) -> tuple[float, float]:
        """The least and the greatest value."""
        if self.is_integer:
            info = np.iinfo(self.numpy)
            return int(info.min), int(info.max)
        return (False, True) if self is DType.bool else (-np.inf, np.inf)
