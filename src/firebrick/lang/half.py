"""16-bit floats, which are stored as bits and computed with as float32.

LLVM turns its own conversions into library calls on some CPUs, so these use integer operations.
"""

from __future__ import annotations

from firebrick.graph import DType
from firebrick.lang.values import Value, lesser, select

_REBIAS = (127 - 15) << 23


def widen(stored: Value, dtype: DType) -> Value:
    """The float32 that the uint16 bits of a `dtype` stand for."""
    word = stored.to(DType.uint32)
    if dtype is DType.bfloat16:
        return (word << 16).bitcast(DType.float32)
    magnitude = word & 0x7FFF
    normal = (magnitude << 13) + select(magnitude >= 0x7C00, (magnitude & 0) + 2 * _REBIAS, _REBIAS)
    subnormal = (magnitude.to(DType.int32).to(DType.float32) * 2.0**-24).bitcast(DType.uint32)
    return (select(magnitude < 0x400, subnormal, normal) | (word & 0x8000) << 16).bitcast(DType.float32)


def narrow(value: Value, dtype: DType) -> Value:
    """The uint16 bits of a float32 rounded to the nearest `dtype`, ties to even."""
    word = value.bitcast(DType.uint32)
    if dtype is DType.bfloat16:
        return select(value.ne(value), 0x7FC0, (word + 0x7FFF + (word >> 16 & 1)) >> 16).to(DType.uint16)
    magnitude = word & 0x7FFFFFFF
    normal = lesser((magnitude - _REBIAS + 0xFFF + (magnitude >> 13 & 1)) >> 13, 0x7C00)
    # The spacing of floats at 0.5 is that of subnormal halves, so the addition does the rounding.
    subnormal = (abs(value) + 0.5).bitcast(DType.uint32) - 0x3F000000
    rounded = select(value.ne(value), 0x7E00, select(abs(value) < 2.0**-14, subnormal, normal))
    return (rounded | word >> 16 & 0x8000).to(DType.uint16)
