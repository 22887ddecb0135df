"""`Input`: the shape or range of shapes of an argument, in place of an example of it."""

from __future__ import annotations

import operator
from collections.abc import Sequence

import numpy as np

from firebrick.errors import CompileError
from firebrick.graph import DType


class Input:
    """A tensor of one `shape`, or of any shape from `min_shape` to `max_shape`, tuned for `opt_shape`.

    `dtype` is a torch or NumPy type, or its name.
    """

    def __init__(
        self,
        shape: Sequence[int] | None = None,
        *,
        min_shape: Sequence[int] | None = None,
        opt_shape: Sequence[int] | None = None,
        max_shape: Sequence[int] | None = None,
        dtype: object = "float32",
    ) -> None:
        if shape is not None and min_shape is opt_shape is max_shape is None:
            min_shape = max_shape = shape
        elif shape is not None or min_shape is None or max_shape is None:
            raise CompileError("An Input takes either `shape`, or both `min_shape` and `max_shape`.")
        least, most = _sizes(min_shape), _sizes(max_shape)
        best = None if opt_shape is None else _sizes(opt_shape)
        shapes = [least, most] if best is None else [least, best, most]
        if len(set(map(len, shapes))) > 1 or any(list(sizes) != sorted(sizes) for sizes in zip(*shapes)):
            raise CompileError(
                "An Input's shapes must have one rank, and each size must grow or stay from min_shape "
                f"through opt_shape to max_shape. These do not: {', '.join(map(str, shapes))}."
            )
        self.min_shape, self.opt_shape, self.max_shape, self.dtype = least, best, most, _dtype(dtype)

    def __repr__(self) -> str:
        return f"Input({', '.join(f'{name}={value}' for name, value in vars(self).items())})"


def _sizes(shape: Sequence[int]) -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, shape))
    except TypeError:
        sizes = (-1,)
    if any(size < 0 for size in sizes):
        raise CompileError(
            f"An Input's shape is a sequence of sizes, not {shape!r}. For a size that varies, give "
            "`min_shape` and `max_shape`."
        )
    return sizes


def _dtype(dtype: object) -> DType:
    name = np.dtype(dtype).name if isinstance(dtype, type | np.dtype) else str(dtype).removeprefix("torch.")
    if name not in DType.__members__:
        raise CompileError(
            f"An Input's dtype cannot be {dtype!r}. Use one of: {', '.join(DType.__members__)}."
        )
    return DType[name]
