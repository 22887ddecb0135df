"""What only a GPU's kernels use: the grid of threads, barriers, shuffles, and its kinds of memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

from firebrick.graph import DType
from firebrick.lang.control import repeat
from firebrick.lang.emitter import assign, current, declare, emit
from firebrick.lang.memory import CACHE_LINE, Pointer, Variable
from firebrick.lang.values import UNSIGNED, Value, const, named_intrinsic

WARP = 32


def register(name: Literal["tid", "ctaid", "nctaid"]) -> Value:
    """The thread's number in its block, the block's number, or the count of blocks."""
    return named_intrinsic(f"nvvm.read.ptx.sreg.{name}.x", DType.uint32, 1).to(DType.int64)


def barrier() -> None:
    """Wait for every thread of the block, and see what they have written. All of them must get here."""
    declare("llvm.nvvm.barrier0", "void", [])  # newer LLVMs upgrade this name as they parse
    emit("call void @llvm.nvvm.barrier0()")


def exchanged(value: Value, distance: int) -> Value:
    """The value that the thread `lane ^ distance` of this warp has. All of the warp must get here."""
    if value.dtype.is_float:
        return exchanged(value.bitcast(UNSIGNED[value.dtype.itemsize]), distance).bitcast(value.dtype)
    if value.dtype.itemsize == 8:
        low, high = (exchanged(part.to(DType.uint32), distance) for part in (value, value >> 32))
        return low.to(value.dtype) | high.to(value.dtype) << 32
    every_lane, other, last_lane = (const(number, DType.uint32) for number in (-1, distance, WARP - 1))
    arguments = (every_lane, value.to(DType.uint32), other, last_lane)
    return named_intrinsic("nvvm.shfl.sync.bfly.i32", DType.uint32, 1, *arguments).to(value.dtype)


def global_memory(address: Value, dtype: DType) -> Pointer:
    """A pointer that is known to lie in the card's main memory, which saves deciding that at each access."""
    typed = assign(f"inttoptr {address} to ptr addrspace(1)")
    return Pointer(assign(f"addrspacecast ptr addrspace(1) {typed} to ptr"), dtype)


def shared_memory(purpose: str, size: int) -> Pointer:
    """Uninitialised bytes that the threads of one block share. The same arguments give the same bytes."""
    name = f"{purpose}_{size}"
    text = f"@{name} = internal addrspace(3) global [{max(size, 1)} x i8] undef, align {CACHE_LINE}"
    current().declarations.setdefault(name, text)
    return Pointer(assign(f"addrspacecast ptr addrspace(3) @{name} to ptr"), DType.uint8)


def atomic_add(target: Pointer, value: Value) -> None:
    """Like all atomic operations here, it orders nothing else: a barrier or the kernel's end does that."""
    assign(f"atomicrmw {'fadd' if value.dtype.is_float else 'add'} {target}, {value} monotonic")


def compare_and_swap(target: Pointer, expected: Value, new: Value) -> Value:
    """Store the integer `new` if `expected` is there, and return what was."""
    pair = assign(f"cmpxchg {target}, {expected}, {new} monotonic monotonic")
    return Value(assign(f"extractvalue {{{new.type}, i1}} {pair}, 0"), new.dtype)


def atomic_update(target: Pointer, update: Callable[[Value], Value]) -> None:
    """Replace an element of 4 or 8 bytes by a function of it."""
    word = UNSIGNED[target.dtype.itemsize]
    guess = Variable(const(0, word))
    with repeat() as proceed_if:
        expected = guess.get()
        guess.set(compare_and_swap(target, expected, update(expected.bitcast(target.dtype)).bitcast(word)))
        proceed_if(guess.get().ne(expected))
