"""Turns whatever a caller passes for a tensor into the array that native code reads, or says why not."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firebrick.errors import InputError
from firebrick.graph import DType
from firebrick.graph.signature import InputSpec
from firebrick.runtime import tensors

# The kinds of array that may stand for each kind of input. Floats and bools are never taken for one another,
# because a mask means one thing as bools and the opposite as numbers to be added.
SOURCES = {"bool": "biu", "signed": "biuf", "unsigned": "biuf", "float": "iuf", "complex": "iufc"}


def as_array(value: Any, spec: InputSpec) -> NDArray[Any]:
    """The value as it lies in memory, whatever its type and layout."""
    if type(value) is np.ndarray:
        return value
    if tensors.is_tensor(value):
        return tensors.to_array(value, spec.name)
    if isinstance(value, np.ndarray) and np.ma.is_masked(value):
        raise InputError(
            f"`{spec.name}` has masked elements, which have no value.\nPass `.filled(...)` of it."
        )
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"`{spec.name}` cannot be read as an array: {error}\n"
            f"Pass a NumPy array or a tensor of {spec.dtype}."
        ) from None
    if array.dtype == np.uint16 and hasattr(value, "numpy"):
        array = value.numpy()  # NumPy's array interface has no bfloat16, so Warp shows those as their bits
    if array.dtype.kind in "OSU":
        raise InputError(
            f"`{spec.name}` is of type {type(value).__name__}, and does not hold plain numbers.\n"
            f"Pass a NumPy array or a tensor of {spec.dtype}."
        )
    return array


def normalise(array: NDArray[Any], spec: InputSpec, dtype: np.dtype[Any]) -> NDArray[Any]:
    """The same values, contiguous and aligned, with exactly the type `dtype`, which is the spec's."""
    if array.dtype is not dtype:
        array = (array if array.dtype == dtype else _converted(array, spec)).view(dtype)
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else array.copy("C")


def _converted(array: NDArray[Any], spec: InputSpec) -> NDArray[Any]:
    given, wanted = array.dtype.name, spec.dtype
    if given == DType.bfloat16.name:
        array = array.astype(np.float32)
    if array.dtype.kind not in SOURCES[wanted.kind] and (array.size or array.dtype.kind != "f"):
        raise InputError(
            f"`{spec.name}` has type {given}, but the model takes {wanted} there.\n"
            f"Convert it to {wanted} in the way that you mean."
        )
    with np.errstate(all="ignore"):
        converted = array.astype(wanted.numpy, "C")
        changed = _changed(array, converted, wanted)
    if changed.any():
        raise InputError(
            f"`{spec.name}` holds {array[changed][0]}, which its type in the model, {wanted}, cannot hold.\n"
            f"Round or clip the values and convert them to {wanted}."
        )
    return converted


def _changed(array: NDArray[Any], converted: NDArray[Any], wanted: DType) -> NDArray[np.bool_]:
    """Where a conversion did more than round to the nearest float."""
    if wanted.kind in ("float", "complex"):
        return np.asarray(np.isfinite(array) & ~np.isfinite(converted))
    changed = (converted.astype(array.dtype) != array) | ((converted < 0) != (array < 0))
    if array.dtype.kind == "f":  # a cast that saturates can round back to the float that it came from
        changed |= array >= np.float64(wanted.limits[1] + 1)
    return np.asarray(changed)


def check_writable(
    position: int, arrays: Sequence[NDArray[Any]], value: Any, specs: Sequence[InputSpec]
) -> None:
    """Refuse an argument that the model's writes would not reach as they do in PyTorch."""
    array, spec = arrays[position], specs[position]
    aliases = [
        specs[n].name for n, other in enumerate(arrays) if n != position and np.shares_memory(array, other)
    ]
    if not isinstance(value, np.ndarray) and not tensors.is_tensor(value):
        fault = f"it is of type {type(value).__name__}"
    elif array.dtype.name != spec.dtype.name:
        fault = f"it has type {array.dtype.name}"
    elif isinstance(value, np.ndarray) and not value.flags.writeable:
        fault = "it is read-only"
    elif array.size and any(size > 1 and not step for size, step in zip(array.shape, array.strides)):
        fault = "it is broadcast"
    elif aliases:
        fault = f"it shares memory with `{aliases[0]}`"
    else:
        return
    raise unwritable(spec, fault)


def unwritable(spec: InputSpec, fault: str) -> InputError:
    return InputError(
        f"The model writes to `{spec.name}`, but {fault}.\n"
        f"Pass a writable array or tensor of {spec.dtype} with memory of its own."
    )


def write_back(value: Any, new: NDArray[Any]) -> None:
    if isinstance(value, np.ndarray):
        np.copyto(value, new)
    else:
        value.detach().copy_(tensors.from_array(new))


def clean_copy(array: NDArray[Any]) -> NDArray[Any]:
    """An array of a supported type, as native code takes it."""
    return np.array(array, order="C").view(DType[array.dtype.name].numpy)
