"""Memory that belongs to one call: on the stack if it is small, else a spare block of the model's.

Blocks are NumPy arrays. They are taken and put back under the GIL, which is all the locking that they need.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from firebrick.graph import DType
from firebrick.lang import CACHE_LINE, Module, Value, Variable, leave, loop, stack, when
from firebrick.runtime.layout import ENTRY, PROCESS, SPARE_BLOCKS
from firebrick.runtime.native.foreign import ARRAY, WORD, Record, call, perform, round_up, words
from firebrick.runtime.native.values import IMPOSSIBLE_BYTES, new_array


@contextmanager
def borrowed(module: Module, entry: Record, size: Value, stack_bytes: int) -> Iterator[Value]:
    """The address of `size` bytes on a cache line. Out of memory, it sets an error and skips the body."""
    memory, block = Variable(stack(DType.uint8, stack_bytes).address), Variable(0)
    with when(size.to(DType.uint64) > stack_bytes):
        block.set(module.define("take_block", [WORD, WORD], _take, WORD)(entry.address, size))
        memory.set(0)
        with when(block.get().ne(0)):
            memory.set(round_up(Record(block.get(), ARRAY)["data"], CACHE_LINE))
    with when(memory.get().ne(0)):
        yield memory.get()
    with when(block.get().ne(0)):
        module.define("put_back_block", [WORD, WORD], _put_back)(entry.address, block.get())


def _take(address: Value, size: Value) -> Value:
    entry = Record(address, ENTRY)
    process, spares = entry.follow("process", PROCESS), words(entry["spares"])
    with when(size.to(DType.uint64) >= IMPOSSIBLE_BYTES):
        leave(call("PyErr_NoMemory"))
    needed = stack(WORD, 1)
    needed[0] = size + CACHE_LINE
    with loop(SPARE_BLOCKS) as position:
        block = spares[position]
        with when(block.ne(process["none"])):
            perform("Py_IncRef", process["none"])
            spares[position] = process["none"]
            with when(words(Record(block, ARRAY)["shape"])[0] >= needed[0]):
                leave(block)
            perform("Py_DecRef", block)
    return new_array(process, process["byte_dtype"], 1, needed)


def _put_back(address: Value, block: Value) -> None:
    entry = Record(address, ENTRY)
    none, spares = entry.follow("process", PROCESS)["none"], words(entry["spares"])
    with loop(SPARE_BLOCKS) as position:
        with when(spares[position].eq(none)):
            spares[position] = block
            perform("Py_DecRef", none)
            leave()
    perform("Py_DecRef", block)
