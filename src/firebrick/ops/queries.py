"""Operators that ask about a tensor, and give a Python number or assert something."""

from __future__ import annotations

from typing import Any

from firebrick.graph import Size, sizes
from firebrick.ops.registry import operator
from firebrick.ops.scalars import Number, decided, nonzero, sole_element
from firebrick.ops.values import Complex, Value, item
from firebrick.tensor import Tensor, reduce, require


@operator("aten.sym_size.int")
def size_along(x: Tensor | Complex, dim: int) -> Size:
    return x.shape[dim]


@operator("aten.sym_numel")
def element_count(x: Tensor | Complex) -> Size:
    return sizes.product(x.shape)


@operator("aten._local_scalar_dense", "aten.item")
def to_number(x: Tensor) -> Value:
    return item(sole_element(x))


@operator("aten._assert_scalar", "aten._assert_async", "aten._assert_async.msg")
def check(x: Number | Tensor, assert_msg: str = "an assertion of the model failed") -> None:
    require(nonzero(x), assert_msg)


@operator("aten.sym_constrain_range", "aten.sym_constrain_range_for_size")
def check_range(size: Size, min: int | None = None, max: int | None = None) -> None:
    if min is not None:
        require(sizes.nonnegative(size - min), f"a value must be at least {min}")
    if max is not None:
        require(sizes.nonnegative(max - size), f"a value must be at most {max}")


@operator("aten._linalg_check_errors")
def check_factorisation(info: Tensor, api_name: str, is_matrix: bool) -> None:
    failed = reduce("maximum", info.shape, lambda at: info[at].ne(0))
    require(1 - decided(failed), f"{api_name} failed, as the matrix is singular or not positive definite")


@operator("aten._assert_tensor_metadata")
def check_metadata(**_: Any) -> None:
    """Types and ranks are fixed in a graph, and it has no strides or devices."""
