"""Scalars and vectors with overloaded arithmetic. A scalar or a Python number is spread over the lanes."""

from __future__ import annotations

import functools
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from firebrick.graph import DType
from firebrick.lang.emitter import assign, declare

Operand: TypeAlias = "Value | float"

UNSIGNED = {1: DType.uint8, 2: DType.uint16, 4: DType.uint32, 8: DType.uint64}
SIGNED = {1: DType.int8, 2: DType.int16, 4: DType.int32, 8: DType.int64}


def bits(dtype: DType) -> int:
    return 1 if dtype is DType.bool else 8 * dtype.itemsize


@functools.cache
def spell(dtype: DType, lanes: int = 1) -> str:
    assert not dtype.is_half and dtype.kind != "complex", f"{dtype} does not live in registers"
    scalar = {DType.float32: "float", DType.float64: "double"}.get(dtype, f"i{bits(dtype)}")
    return scalar if lanes == 1 else f"<{lanes} x {scalar}>"


@functools.cache
def mangle(dtype: DType, lanes: int) -> str:
    return f"{f'v{lanes}' if lanes > 1 else ''}{'f' if dtype.is_float else 'i'}{bits(dtype)}"


@dataclass(frozen=True, eq=False)
class Value:
    """Integers wrap. `//` and `%` truncate as in C, and trap on zero. Comparisons are false for NaN."""

    ref: str
    dtype: DType
    lanes: int = 1

    @property
    def type(self) -> str:
        return spell(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.ref}"

    def __bool__(self) -> bool:
        raise TypeError("a value is not known while code is written: use `when` or `select`")

    def __add__(self, other: Operand) -> Value:
        return _binary(self, other, "fadd", "add")

    def __sub__(self, other: Operand) -> Value:
        return _binary(self, other, "fsub", "sub")

    def __rsub__(self, other: Operand) -> Value:
        return _binary(other, self, "fsub", "sub")

    def __mul__(self, other: Operand) -> Value:
        return _binary(self, other, "fmul", "mul")

    __radd__ = __add__
    __rmul__ = __mul__

    def __truediv__(self, other: Operand) -> Value:
        return _binary(self, other, "fdiv", "")

    def __rtruediv__(self, other: Operand) -> Value:
        return _binary(other, self, "fdiv", "")

    def __floordiv__(self, other: Operand) -> Value:
        return _binary(self, other, "", "sdiv", "udiv")

    def __mod__(self, other: Operand) -> Value:
        return _binary(self, other, "", "srem", "urem")

    def __and__(self, other: Operand) -> Value:
        return _binary(self, other, "", "and")

    def __or__(self, other: Operand) -> Value:
        return _binary(self, other, "", "or")

    def __xor__(self, other: Operand) -> Value:
        return _binary(self, other, "", "xor")

    def __lshift__(self, other: Operand) -> Value:
        return _binary(self, other, "", "shl")

    def __rshift__(self, other: Operand) -> Value:
        return _binary(self, other, "", "ashr", "lshr")

    def __neg__(self) -> Value:
        return Value(assign(f"fneg {self}"), self.dtype, self.lanes) if self.dtype.is_float else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        return intrinsic("fabs", self) if self.dtype.is_float else select(self < 0, -self, self)

    def __lt__(self, other: Operand) -> Value:
        return _compare(self, other, "olt", "slt", "ult")

    def __le__(self, other: Operand) -> Value:
        return _compare(self, other, "ole", "sle", "ule")

    def __gt__(self, other: Operand) -> Value:
        return _compare(self, other, "ogt", "sgt", "ugt")

    def __ge__(self, other: Operand) -> Value:
        return _compare(self, other, "oge", "sge", "uge")

    def eq(self, other: Operand) -> Value:
        return _compare(self, other, "oeq", "eq", "eq")

    def ne(self, other: Operand) -> Value:
        """True for NaN."""
        return _compare(self, other, "une", "ne", "ne")

    def to(self, dtype: DType) -> Value:
        """The value converted as in C. A float that the integer type cannot hold gives an arbitrary one."""
        if dtype is DType.bool and self.dtype is not dtype:
            return self.ne(0)
        signed, grows = self.dtype.kind == "signed", bits(dtype) > bits(self.dtype)
        if self.dtype.is_float and not dtype.is_float:
            converted = self._convert("fptosi" if dtype.kind == "signed" else "fptoui", dtype)
            return (
                converted if dtype is self.dtype else Value(assign(f"freeze {converted}"), dtype, self.lanes)
            )
        if dtype.is_float and not self.dtype.is_float:
            return self._convert("sitofp" if signed else "uitofp", dtype)
        if bits(dtype) == bits(self.dtype):
            return Value(self.ref, dtype, self.lanes)
        if dtype.is_float:
            return self._convert("fpext" if grows else "fptrunc", dtype)
        return self._convert(("sext" if signed else "zext") if grows else "trunc", dtype)

    def bitcast(self, dtype: DType) -> Value:
        """The same bits as another type. The count of lanes follows from the widths."""
        lanes = self.lanes * bits(self.dtype) // bits(dtype)
        return Value(assign(f"bitcast {self} to {spell(dtype, lanes)}"), dtype, lanes)

    def _convert(self, opcode: str, dtype: DType) -> Value:
        return Value(assign(f"{opcode} {self} to {spell(dtype, self.lanes)}"), dtype, self.lanes)


def _literal(value: float, dtype: DType) -> str:
    if dtype.is_float:
        with np.errstate(over="ignore"):
            return "0x" + struct.pack(">d", float(dtype.numpy.type(value))).hex()
    assert value == int(value), f"{value} is not an integer"
    half = 1 << (bits(dtype) - 1)
    return str((int(value) + half) % (2 * half) - half)


def const(value: float | Sequence[float], dtype: DType, lanes: int = 1) -> Value:
    """A constant. A sequence gives each lane its own value."""
    literals = (
        [_literal(v, dtype) for v in value]
        if isinstance(value, Sequence)
        else [_literal(value, dtype)] * lanes
    )
    if len(literals) == 1:
        return Value(literals[0], dtype)
    scalar = spell(dtype)
    return Value(f"<{scalar} {f', {scalar} '.join(literals)}>", dtype, len(literals))


def integer(value: Value | int) -> Value:
    """A count or an index as a value."""
    return value if isinstance(value, Value) else Value(_literal(value, DType.int64), DType.int64)


def splat(value: Value, lanes: int) -> Value:
    if value.lanes == lanes:
        return value
    assert value.lanes == 1, f"{value.lanes} lanes cannot become {lanes}"
    vector = spell(value.dtype, lanes)
    first = assign(f"insertelement {vector} poison, {value}, i32 0")
    spread = assign(f"shufflevector {vector} {first}, {vector} poison, <{lanes} x i32> zeroinitializer")
    return Value(spread, value.dtype, lanes)


def alike(*operands: Operand, lanes: int = 1) -> list[Value]:
    """The operands as values of one type and width."""
    values = [operand for operand in operands if isinstance(operand, Value)]
    dtype, lanes = values[0].dtype, max(lanes, *(value.lanes for value in values))
    assert all(value.dtype is dtype for value in values), f"mixed types: {[v.dtype for v in values]}"
    return [splat(x, lanes) if isinstance(x, Value) else const(x, dtype, lanes) for x in operands]


def _opcode(dtype: DType, floating: str, signed: str, unsigned: str) -> str:
    opcode = floating if dtype.is_float else signed if dtype.kind == "signed" else unsigned or signed
    assert opcode, f"no such operation on {dtype}"
    return opcode


def _binary(left: Operand, right: Operand, floating: str, signed: str, unsigned: str = "") -> Value:
    a, b = alike(left, right)
    return Value(assign(f"{_opcode(a.dtype, floating, signed, unsigned)} {a}, {b.ref}"), a.dtype, a.lanes)


def _compare(left: Operand, right: Operand, floating: str, signed: str, unsigned: str) -> Value:
    a, b = alike(left, right)
    opcode = _opcode(a.dtype, f"fcmp {floating}", f"icmp {signed}", f"icmp {unsigned}")
    return Value(assign(f"{opcode} {a}, {b.ref}"), DType.bool, a.lanes)


def select(condition: Value, then: Operand, otherwise: Operand) -> Value:
    a, b = alike(then, otherwise, lanes=condition.lanes)
    return Value(assign(f"select {condition}, {a}, {b}"), a.dtype, a.lanes)


def named_intrinsic(name: str, dtype: DType, lanes: int, *arguments: Value) -> Value:
    """A call of `llvm.<name>`. Check `has_feature` first for one that belongs to a target."""
    declare(f"llvm.{name}", spell(dtype, lanes), [argument.type for argument in arguments])
    listed = ", ".join(map(str, arguments))
    return Value(assign(f"call {spell(dtype, lanes)} @llvm.{name}({listed})"), dtype, lanes)


def intrinsic(name: str, *operands: Operand) -> Value:
    """A generic intrinsic whose operands and result have one type, such as `sqrt`."""
    values = alike(*operands)
    dtype, lanes = values[0].dtype, values[0].lanes
    return named_intrinsic(f"{name}.{mangle(dtype, lanes)}", dtype, lanes, *values)


def fma(a: Operand, b: Operand, c: Operand) -> Value:
    """`a * b + c`, with one rounding wherever the target has the instruction."""
    return intrinsic("fmuladd", a, b, c)


def lesser(a: Operand, b: Operand) -> Value:
    """The minimum in one instruction: `b` if either is NaN."""
    x, y = alike(a, b)
    return select(x < y, x, y)


def greater(a: Operand, b: Operand) -> Value:
    """The maximum in one instruction: `b` if either is NaN."""
    x, y = alike(a, b)
    return select(x > y, x, y)
