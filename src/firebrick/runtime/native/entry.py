"""The native entry: one built-in function, shared by all models, whose `self` is an `ENTRY` record.

It reads and checks the arguments, makes the results and runs the kernels. A call that it cannot take goes to
the record's `otherwise`, unchanged: the entry of the next variant, and in the end Python.
"""

from __future__ import annotations

from dataclasses import dataclass

from firebrick.graph import DType
from firebrick.lang import (
    Module,
    Pointer,
    PointerTo,
    Value,
    Variable,
    branch,
    function_at,
    integer,
    leave,
    loop,
    stack,
    when,
)
from firebrick.lang.values import named_intrinsic
from firebrick.runtime.body import Frame
from firebrick.runtime.layout import ENTRY, PROCESS, SLOT
from firebrick.runtime.native.exports import FITS, GIVEN_WORDS, MISSES, Need
from firebrick.runtime.native.foreign import ARRAY, WORD, Record, call, perform, vectorcall, words
from firebrick.runtime.native.scratch import borrowed
from firebrick.runtime.native.values import Seen, make_result, read_argument

# A call shorter than this keeps the GIL, since winning it back from a busy thread takes 5 ms or more.
LONG_CALL_NANOSECONDS = 300_000

# Both together fit easily in the smallest stack that a thread is given by default, musl's 128 KiB.
STACK_WORK_BYTES = 2 * 1024
STACK_SCRATCH_BYTES = 16 * 1024

# In place of a result: the arguments do not fit. No object has this address.
DECLINED = 1


@dataclass(frozen=True, eq=False)
class Call:
    """The records that a call reads, and the words that it works in."""

    entry: Record
    process: Record
    slots: Record
    frame: Pointer
    given: Pointer
    needs: Pointer

    @staticmethod
    def at(address: Value, frame: Pointer) -> Call:
        entry = Record(address, ENTRY)
        given = frame + entry["frame_words"]
        needs = given + entry["parameters"] * GIVEN_WORDS
        return Call(entry, entry.follow("process", PROCESS), entry.follow("slots", SLOT), frame, given, needs)


def write_entry(module: Module) -> list[str]:
    array = PointerTo(WORD)

    def enter(self: Value, arguments: Pointer, count: Value, keywords: Value) -> Value:
        entry = Record(self, ARRAY).follow("data", ENTRY)
        result = Variable(DECLINED)
        with when(count.eq(entry["parameters"]) & keywords.eq(0)):
            result.set(0)
            with borrowed(module, entry, entry["work_words"] * WORD.itemsize, STACK_WORK_BYTES) as work:
                result.set(attempt(entry.address, work, arguments))
        with when(result.get().eq(DECLINED)):
            leave(vectorcall(entry["otherwise"], arguments, count, keywords))
        return result.get()

    def try_call(entry: Value, work: Value, arguments: Pointer) -> Value:
        return _attempt(module, Call.at(entry, words(work)), arguments)

    attempt = module.define("attempt", [WORD, WORD, array], try_call, WORD, inline=True)
    module.define("call", [WORD, array, WORD, WORD], enter, WORD, exported=True)
    module.define("ticks", [], lambda: named_intrinsic("readcyclecounter", WORD, 1), WORD, exported=True)
    return ["call", "ticks"]


def _attempt(module: Module, this: Call, arguments: Pointer) -> Value:
    """The result, `DECLINED`, or 0 with an error set."""
    any_tensor = _read_arguments(module, this, arguments)
    verdict = function_at(this.entry["measure"], WORD)(this.given, this.frame, this.needs)
    with when(verdict.eq(MISSES)):
        leave(integer(DECLINED))
    this.frame[Frame.FAILURE], this.frame[Frame.BAD_INDEX], this.frame[Frame.BAD_EXTENT] = verdict, 0, 0
    with when(verdict.ne(FITS)):
        leave(_fail(this))
    _ensure_workers(this)

    result = _make_results(module, this, any_tensor)
    ran = Variable(0)
    size = this.needs[Need.SCRATCH_BYTES] + this.entry["threads"] * this.needs[Need.LOCAL_BYTES]
    with borrowed(module, this.entry, size, STACK_SCRATCH_BYTES) as scratch:
        _run(this, scratch)
        ran.set(1)
    with when(ran.get().eq(0)):
        perform("Py_DecRef", result)
        leave(integer(0))
    with when(this.frame[Frame.FAILURE].ne(0)):
        perform("Py_DecRef", result)
        leave(_fail(this))
    return result


def _read_arguments(module: Module, this: Call, arguments: Pointer) -> Value:
    """Whether any of them is a tensor."""

    def body(process: Value, slot: Value, argument: Pointer, given: Pointer) -> Value:
        return read_argument(Record(process, PROCESS), Record(slot, SLOT), argument, given)

    read = module.define("read", [WORD, WORD, PointerTo(WORD), PointerTo(WORD)], body, WORD, inline=True)
    kinds = Variable(0)
    with loop(this.entry["parameters"]) as n:
        seen = read(
            this.process.address, (this.slots + n).address, arguments + n, this.given + n * GIVEN_WORDS
        )
        with when(seen.eq(Seen.UNFIT)):
            leave(integer(DECLINED))
        kinds.set(kinds.get() | seen)
    return (kinds.get() & Seen.TENSOR).ne(0)


def _make_results(module: Module, this: Call, any_tensor: Value) -> Value:
    def body(process: Value, slot: Value, shape: Pointer, data: Pointer, as_tensor: Value) -> Value:
        return make_result(Record(process, PROCESS), Record(slot, SLOT), shape, data, as_tensor)

    array = PointerTo(WORD)
    make = module.define("make", [WORD, WORD, array, array, DType.bool], body, WORD, inline=True)
    entry, bare = this.entry, this.entry["bare"].ne(0)
    result, shape_at = Variable(0), Variable(Need.SHAPES)
    with when(~bare):
        result.set(call("PyTuple_New", entry["results"]))
        with when(result.get().eq(0)):
            leave(integer(0))
    with loop(entry["results"]) as n:
        slot, data = this.slots + (entry["parameters"] + n), this.frame + (entry["results_at"] + n)
        as_tensor = any_tensor & (n < entry["exposed"])
        made = make(this.process.address, slot.address, this.needs + shape_at.get(), data, as_tensor)
        with when(made.eq(0)):
            perform("Py_DecRef", result.get())
            leave(integer(0))
        branch(bare, lambda: result.set(made), lambda: perform("PyTuple_SetItem", result.get(), n, made))
        shape_at.set(shape_at.get() + slot["rank"])
    return result.get()


def _ensure_workers(this: Call) -> None:
    """Only in a forked child can a model that shares its work find no pool."""
    with when((this.entry["threads"] > 1) & this.process["cores"].eq(0)):
        outcome = call("PyObject_CallNoArgs", this.process["start_pool"])
        with when(outcome.eq(0)):
            leave(integer(0))
        perform("Py_DecRef", outcome)


def _run(this: Call, scratch: Value) -> None:
    entry, process, frame = this.entry, this.process, this.frame
    frame[Frame.CONSTANTS], frame[Frame.WEIGHTS] = entry["constants"], entry["weights"]
    frame[Frame.SCRATCH], frame[Frame.THREADS] = scratch, entry["threads"]
    frame[Frame.SHARE], frame[Frame.POOL] = process["share"], process.address
    frame[Frame.CLOCKS] = entry["clocks"]
    run = function_at(entry["run"])

    def without_gil() -> None:
        callers = process.field("callers")
        thread = call("PyEval_SaveThread")
        callers.atomic_update("add", 1)
        run(frame)
        callers.atomic_update("add", -1)
        perform("PyEval_RestoreThread", thread)

    branch(this.needs[Need.NANOSECONDS] < LONG_CALL_NANOSECONDS, lambda: run(frame), without_gil)


def _fail(this: Call) -> Value:
    """Have Python raise the error that the frame describes."""
    description = stack(WORD, 1)
    description[0] = call("PyBytes_FromStringAndSize", this.frame + Frame.FAILURE, 3 * WORD.itemsize)
    with when(description[0].ne(0)):
        vectorcall(this.entry["fail"], description, 1)
        perform("Py_DecRef", description[0])
    return integer(0)
