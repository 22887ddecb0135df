"""Reads arguments and makes results: NumPy arrays through their structure, tensors through DLPack."""

from __future__ import annotations

from enum import IntEnum

from firebrick.graph import DType
from firebrick.lang import (
    CACHE_LINE,
    Pointer,
    Value,
    Variable,
    external,
    function_at,
    greater,
    integer,
    leave,
    loop,
    select,
    stack,
    when,
)
from firebrick.runtime.layout import INTEGER
from firebrick.runtime.native.foreign import (
    ARRAY,
    ARRAY_DTYPE,
    DL_MANAGED,
    DL_TENSOR,
    OBJECT,
    WORD,
    Record,
    c_int,
    call,
    perform,
    round_up,
    vectorcall,
    words,
)

CONTIGUOUS_AND_ALIGNED = 0x1 | 0x100  # NumPy's flags
DL_CPU = 1
# No result can be this large, and nothing that is added to it overflows.
IMPOSSIBLE_BYTES = 2.0**62


class Seen(IntEnum):
    """What an argument turned out to be."""

    UNFIT = 0
    PLAIN = 1
    TENSOR = 2


def read_argument(process: Record, slot: Record, argument: Pointer, given: Pointer) -> Value:
    """The body of a function that puts an argument's data and shape in `given`, and returns a `Seen`."""
    value = argument.load()
    kind = Record(value, OBJECT)["type"]
    with when(kind.eq(process["array_type"])):
        leave(_read_array(slot, Record(value, ARRAY), given))
    with when(slot["rank"].eq(INTEGER)):
        leave(_read_integer(value, given))
    _refuse_if(kind.ne(process["tensor_type"]) & kind.ne(process["parameter_type"]))
    return _read_tensor(process, slot, argument, given)


def _refuse_if(condition: Value, *, clearing_error: bool = False) -> None:
    with when(condition):
        if clearing_error:
            perform("PyErr_Clear")
        leave(integer(Seen.UNFIT))


def _read_array(slot: Record, array: Record, given: Pointer) -> Value:
    given[0], given[1] = array["data"], array["shape"]
    fits = (
        array.follow("dtype", ARRAY_DTYPE)["identity"].eq(slot.follow("dtype", ARRAY_DTYPE)["identity"])
        & array["rank"].eq(slot["rank"])
        & (array["flags"] & CONTIGUOUS_AND_ALIGNED).eq(CONTIGUOUS_AND_ALIGNED)
    )
    return select(fits, integer(Seen.PLAIN), Seen.UNFIT)


def _read_integer(value: Value, given: Pointer) -> Value:
    given[0] = call("PyLong_AsLongLong", value)
    _refuse_if(call("PyErr_Occurred").ne(0), clearing_error=True)
    return integer(Seen.PLAIN)


def _read_tensor(process: Record, slot: Record, argument: Pointer, given: Pointer) -> Value:
    # DLPack describes a lazily negated view as the memory under it.
    negated = vectorcall(process["is_negated"], argument, 1)
    perform("Py_DecRef", negated)
    _refuse_if(negated.ne(process["false"]), clearing_error=True)

    tensor = Record(stack(DType.uint8, DL_TENSOR.itemsize).address, DL_TENSOR)
    status = function_at(process["view_tensor"], DType.int32)(argument.load(), tensor.address)
    _refuse_if(status.ne(0), clearing_error=True)
    rank = slot["rank"]
    _refuse_if(
        tensor["device_type"].ne(DL_CPU) | tensor["rank"].ne(rank) | tensor["dtype"].ne(slot["dlpack_dtype"])
    )

    shape, strides = words(tensor["shape"]), words(tensor["strides"])
    elements = Variable(1)
    with loop(rank) as step:
        dimension = rank - 1 - step
        _refuse_if(shape[dimension].ne(1) & strides[dimension].ne(elements.get()))
        elements.set(elements.get() * shape[dimension])
    data = tensor["data"] + tensor["byte_offset"]
    _refuse_if(tensor["data"].eq(0) | (data & slot["itemsize"] - 1).ne(0))
    given[0], given[1] = data, tensor["shape"]
    return integer(Seen.TENSOR)


def new_array(process: Record, dtype: Value, rank: Value | int, shape: Pointer) -> Value:
    """An uninitialised array, or 0 with an error set."""
    perform("Py_IncRef", dtype)  # NumPy takes this reference over
    make = function_at(process["new_array"], WORD)
    array: Value = make(process["array_type"], dtype, c_int(rank), shape, 0, 0, c_int(0), 0)
    return array


def make_result(process: Record, slot: Record, shape: Pointer, data: Pointer, as_tensor: Value) -> Value:
    """The body of a function that returns a new result, or 0 with an error set, and stores its `data`."""
    elements = Variable(integer(1).to(DType.float64))  # which cannot wrap round
    with loop(slot["rank"]) as dimension:
        elements.set(elements.get() * shape[dimension].to(DType.float64))
    size = elements.get() * slot["itemsize"].to(DType.float64)
    with when(size >= IMPOSSIBLE_BYTES):
        leave(call("PyErr_NoMemory"))
    with when(as_tensor):
        leave(_new_tensor(process, slot, shape, size.to(WORD), data))
    array = new_array(process, slot["dtype"], slot["rank"], shape)
    with when(array.ne(0)):
        data.store(Record(array, ARRAY)["data"])
    return array


def _new_tensor(process: Record, slot: Record, shape: Pointer, size: Value, data: Pointer) -> Value:
    """One block holds the description and the elements, so that `free` is the deleter, and needs no GIL."""
    rank = slot["rank"]
    header = rank * (2 * WORD.itemsize) + DL_MANAGED.itemsize
    managed = Record(call("malloc", header + CACHE_LINE + size), DL_MANAGED)
    with when(managed.address.eq(0)):
        leave(call("PyErr_NoMemory"))
    own_shape = words((managed + 1).address)
    strides = own_shape + rank
    stride = Variable(1)
    with loop(rank) as step:
        dimension = rank - 1 - step
        own_shape[dimension], strides[dimension] = shape[dimension], stride.get()
        stride.set(stride.get() * greater(shape[dimension], 1))
    data.store(round_up(managed.address + header, CACHE_LINE))
    managed.update(major=1, minor=0, context=0, deleter=external("free").address, flags=0)
    managed.inner("tensor").update(
        data=data.load(),
        device_type=DL_CPU,
        device_id=0,
        rank=rank,
        dtype=slot["dlpack_dtype"],
        shape=own_shape.address,
        strides=strides.address,
        byte_offset=0,
    )
    tensor = stack(WORD, 1)
    status = function_at(process["wrap_tensor"], DType.int32)(managed.address, tensor)
    return select(status.eq(0), tensor.load(), 0)
