"""The safetensors layout: the header's length, a JSON header, then the arrays' bytes with no gaps.

The safetensors library is not used. It maps the file, so a process dies if the file is cut short under it,
and it holds a second copy of the arrays while it writes them.
"""

from __future__ import annotations

import json
import math
import os
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from firebrick.graph import limits
from firebrick.graph.dtypes import DType
from firebrick.graph.frozen import frozen
from firebrick.graph.plain import Json, each, expect, integer, require

ALIGNMENT = 64  # bytes: a cache line
LENGTH_BYTES = 8
METADATA = "__metadata__"


@frozen
class Header:
    metadata: Mapping[str, Json]
    table: Mapping[str, Json]
    data_bytes: int


def raw(array: NDArray[Any]) -> NDArray[np.uint8]:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _entry(dtype: DType, shape: tuple[int, ...], start: int) -> Json:
    """Complex numbers are stored as pairs of floats, since safetensors lacks complex128."""
    offsets = [start, start + math.prod(shape) * dtype.itemsize]
    if dtype.kind == "complex":
        return {"dtype": f"F{4 * dtype.itemsize}", "shape": [*shape, 2], "data_offsets": offsets}
    letter = "BF" if dtype is DType.bfloat16 else dtype.name[0].upper()
    name = "BOOL" if dtype is DType.bool else f"{letter}{8 * dtype.itemsize}"
    return {"dtype": name, "shape": list(shape), "data_offsets": offsets}


def write(file: BinaryIO, metadata: Mapping[str, str], arrays: Mapping[str, NDArray[Any]]) -> None:
    # Gaps are not allowed, but in this order each array starts as well aligned as its length is.
    names = sorted(arrays, key=lambda name: -math.gcd(arrays[name].nbytes, ALIGNMENT))
    header: Json = {METADATA: metadata}
    start = 0
    for name in names:
        header[name] = _entry(DType[arrays[name].dtype.name], arrays[name].shape, start)
        start += arrays[name].nbytes
    encoded = json.dumps(header, separators=(",", ":")).encode()
    encoded += b" " * (-(LENGTH_BYTES + len(encoded)) % ALIGNMENT)
    require(len(encoded) <= limits.HEADER_BYTES, f"its graph takes over {limits.HEADER_BYTES} bytes")
    file.write(len(encoded).to_bytes(LENGTH_BYTES, "little") + encoded)
    for name in names:
        file.write(raw(arrays[name]).data)


def read_header(file: BinaryIO) -> Header:
    length = int.from_bytes(file.read(LENGTH_BYTES), "little")
    data_bytes = os.fstat(file.fileno()).st_size - LENGTH_BYTES - length
    require(data_bytes >= 0 and length <= limits.HEADER_BYTES, "its header is missing or cut short")
    table = expect(dict, json.loads(file.read(length).decode()))
    return Header(expect(dict, table.pop(METADATA, {})), table, data_bytes)


def read_arrays(
    file: BinaryIO, header: Header, types: Mapping[str, tuple[DType, tuple[int, ...]]]
) -> dict[str, NDArray[Any]]:
    """The arrays, which must have these types, as views of one private copy of the file's data."""
    require(header.table.keys() == types.keys(), "it does not hold the arrays that its graph lists")
    spans = {name: each(integer, entry["data_offsets"]) for name, entry in header.table.items()}
    end = 0
    for name in sorted(spans, key=spans.__getitem__):
        dtype, shape = types[name]
        in_place = header.table[name] == _entry(dtype, shape, end) and end % dtype.itemsize == 0
        require(in_place, f"the array {name!r} has the wrong type or place")
        end = spans[name][1]
    require(end == header.data_bytes, f"it holds {header.data_bytes} bytes of arrays, and should hold {end}")

    memory = np.empty(end + ALIGNMENT, np.uint8)
    data = memory[-memory.__array_interface__["data"][0] % ALIGNMENT :][:end]
    require(file.readinto(data.data) == end, "it was cut short while it was read")  # type: ignore[attr-defined]
    data.flags.writeable = False
    return {
        name: data[slice(*spans[name])].view(dtype.numpy).reshape(shape)
        for name, (dtype, shape) in types.items()
    }
