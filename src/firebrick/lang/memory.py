"""Pointers, variables and stack memory."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from firebrick.graph import DType
from firebrick.lang import half
from firebrick.lang.emitter import allocate, assign, declare, emit
from firebrick.lang.values import Operand, Value, const, integer, mangle, spell, splat

CACHE_LINE = 64


def _stored_as(dtype: DType) -> DType:
    return DType.uint8 if dtype is DType.bool else DType.uint16 if dtype.is_half else dtype


def _typed(value: Operand, dtype: DType, lanes: int = 1) -> Value:
    typed = splat(value, max(lanes, value.lanes)) if isinstance(value, Value) else const(value, dtype, lanes)
    assert typed.dtype is dtype, f"expected {dtype}, not {typed.dtype}"
    return typed


@dataclass(frozen=True, eq=False)
class Pointer:
    """The address of elements. 16-bit floats load as float32, and are rounded when stored."""

    ref: str
    dtype: DType
    type = "ptr"

    def __str__(self) -> str:
        return f"ptr {self.ref}"

    def __add__(self, elements: Value | int) -> Pointer:
        if isinstance(elements, int) and elements == 0:
            return self
        return Pointer(self._offset(integer(elements)), self.dtype)

    def __getitem__(self, index: Value | int) -> Value:
        return (self + index).load()

    def __setitem__(self, index: Value | int, value: Operand) -> None:
        (self + index).store(value)

    def cast(self, dtype: DType) -> Pointer:
        return Pointer(self.ref, dtype)

    @property
    def address(self) -> Value:
        return Value(assign(f"ptrtoint {self} to i64"), DType.int64)

    def load(self, lanes: int = 1, mask: Value | None = None) -> Value:
        """Consecutive elements. Lanes that the mask leaves out are not touched, and read as zero."""
        if mask is not None:
            return self._masked_read("load", str(self), "p0", mask)
        stored = _stored_as(self.dtype)
        loaded = assign(f"load {spell(stored, lanes)}, {self}, align {stored.itemsize}")
        return self._decode(Value(loaded, stored, lanes))

    def store(self, value: Operand, mask: Value | None = None) -> None:
        if mask is not None:
            self._masked_write("store", str(self), "p0", value, mask)
        else:
            emit(f"store {self._encode(value)}, {self}, align {self.dtype.itemsize}")

    def gather(self, offsets: Value, mask: Value) -> Value:
        return self._masked_read("gather", self._spread(offsets), f"v{mask.lanes}p0", mask)

    def scatter(self, offsets: Value, value: Value, mask: Value) -> None:
        self._masked_write("scatter", self._spread(offsets), f"v{mask.lanes}p0", value, mask)

    def prefetch(self, level: Literal[1, 2], write: bool = False) -> None:
        """Start fetching this cache line. Any address is allowed."""
        declare("llvm.prefetch.p0", "void", ["ptr", "i32", "i32", "i32"])
        emit(f"call void @llvm.prefetch.p0({self}, i32 {int(write)}, i32 {4 - level}, i32 1)")

    def atomic_load(self) -> Value:
        """All atomic operations are sequentially consistent."""
        return Value(assign(f"load atomic {spell(self.dtype)}, {self} {self._ordering}"), self.dtype)

    def atomic_update(self, operation: Literal["add", "xchg"], value: Operand) -> Value:
        """Add or store atomically, and return the old value."""
        updated = assign(f"atomicrmw {operation} {self}, {_typed(value, self.dtype)} {self._ordering}")
        return Value(updated, self.dtype)

    def atomic_replace(self, expected: Operand, new: Operand) -> Value:
        """Store `new` if `expected` is there, and return whether it was."""
        old, value = _typed(expected, self.dtype), _typed(new, self.dtype)
        pair = assign(f"cmpxchg {self}, {old}, {value} seq_cst {self._ordering}")
        return Value(assign(f"extractvalue {{{old.type}, i1}} {pair}, 1"), DType.bool)

    @property
    def _ordering(self) -> str:
        return f"seq_cst, align {self.dtype.itemsize}"

    def _offset(self, elements: Value) -> str:
        return assign(f"getelementptr {spell(_stored_as(self.dtype))}, {self}, {elements}")

    def _spread(self, offsets: Value) -> str:
        return f"<{offsets.lanes} x ptr> {self._offset(offsets)}"

    # These spell the masked intrinsics with an alignment argument, which newer LLVMs upgrade as they parse.
    def _masked_read(self, kind: str, where: str, space: str, mask: Value) -> Value:
        zeros = const(0, _stored_as(self.dtype), mask.lanes)
        name = f"llvm.masked.{kind}.{mangle(zeros.dtype, mask.lanes)}.{space}"
        declare(name, zeros.type, [where.rpartition(" ")[0], "i32", mask.type, zeros.type])
        loaded = assign(f"call {zeros.type} @{name}({where}, i32 {self.dtype.itemsize}, {mask}, {zeros})")
        return self._decode(Value(loaded, zeros.dtype, mask.lanes))

    def _masked_write(self, kind: str, where: str, space: str, value: Operand, mask: Value) -> None:
        stored = self._encode(value, mask.lanes)
        name = f"llvm.masked.{kind}.{mangle(stored.dtype, mask.lanes)}.{space}"
        declare(name, "void", [stored.type, where.rpartition(" ")[0], "i32", mask.type])
        emit(f"call void @{name}({stored}, {where}, i32 {self.dtype.itemsize}, {mask})")

    def _decode(self, stored: Value) -> Value:
        return half.widen(stored, self.dtype) if self.dtype.is_half else stored.to(self.dtype)

    def _encode(self, value: Operand, lanes: int = 1) -> Value:
        typed = _typed(value, self.dtype.computed_as, lanes)
        return half.narrow(typed, self.dtype) if self.dtype.is_half else typed.to(_stored_as(self.dtype))


def pointer(address: Value, dtype: DType) -> Pointer:
    return Pointer(assign(f"inttoptr {address} to ptr"), dtype)


def stack(dtype: DType, count: int) -> Pointer:
    """Uninitialised memory that lasts until the function returns."""
    return Pointer(allocate(f"[{max(count, 1) * dtype.itemsize} x i8]", CACHE_LINE), dtype)


class Variable:
    """A register that can be assigned again, to carry a value round a loop or out of a branch."""

    def __init__(self, initial: Value | int) -> None:
        initial = integer(initial)
        self.dtype, self.lanes = initial.dtype, initial.lanes
        self._slot = allocate(initial.type, CACHE_LINE)
        self.set(initial)

    def get(self) -> Value:
        return Value(
            assign(f"load {spell(self.dtype, self.lanes)}, ptr {self._slot}"), self.dtype, self.lanes
        )

    def set(self, value: Operand) -> None:
        typed = _typed(value, self.dtype, self.lanes)
        assert typed.lanes == self.lanes
        emit(f"store {typed}, ptr {self._slot}")
