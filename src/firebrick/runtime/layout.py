"""The records that Python fills in and native code reads. Every field is one 64-bit word.

They are NumPy structures, whose object fields own what they point to. The garbage collector cannot see into
one, so nothing that a record holds is finalised while the record can still be reached, even from `__del__`.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

WORD, OBJECT = np.int64, object

# One per process.
PROCESS = np.dtype(
    [
        ("none", OBJECT),
        ("false", OBJECT),
        ("array_type", OBJECT),
        ("byte_dtype", OBJECT),
        ("new_array", WORD),  # PyArray_NewFromDescr
        # Set once a caller has passed a tensor.
        ("tensor_type", OBJECT),
        ("parameter_type", OBJECT),
        ("is_negated", OBJECT),
        ("view_tensor", WORD),  # DLPack's dltensor_from_py_object_no_sync
        ("wrap_tensor", WORD),  # DLPack's managed_tensor_to_py_object_no_sync
        # The pool.
        ("start_pool", OBJECT),
        ("share", WORD),
        ("mailboxes", WORD),
        ("cores", WORD),  # 0 until the pool has started
        ("callers", WORD),  # how many threads are in a long call, and so occupy a core
    ]
)

# One per parameter, then one per result.
SLOT = np.dtype(
    [
        ("dtype", OBJECT),
        ("rank", WORD),  # or INTEGER
        ("itemsize", WORD),
        ("dlpack_dtype", WORD),
    ]
)
INTEGER = -1

# One per callable.
ENTRY = np.dtype(
    [
        ("process", WORD),
        ("slots", WORD),
        ("parameters", WORD),
        ("results", WORD),
        ("exposed", WORD),  # how many results, from the first, are tensors if any argument is
        ("bare", WORD),  # whether the one result is returned without a tuple
        ("measure", WORD),
        ("run", WORD),
        ("results_at", WORD),  # where the results' data goes in the frame
        ("frame_words", WORD),
        ("work_words", WORD),
        ("constants", WORD),
        ("weights", WORD),
        ("threads", WORD),
        ("clocks", WORD),
        ("spares", WORD),  # SPARE_BLOCKS references, each to a block of scratch memory or to None
        ("otherwise", OBJECT),  # the function that takes the call when the arguments do not fit
        ("fail", OBJECT),  # raises the error for the bytes of three words: failure, index and extent
        ("owners", OBJECT),  # keeps all of the addresses above valid
    ]
)

# More blocks than this are in use only when more threads than this call at once. The extra ones are freed.
SPARE_BLOCKS = 64


def record(layout: np.dtype[Any], **fields: Any) -> NDArray[Any]:
    made = np.zeros(1, layout)
    for name, value in fields.items():
        made[name][0] = value
    return made


def address(array: NDArray[Any]) -> int:
    return array.ctypes.data
