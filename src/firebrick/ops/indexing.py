"""Reads at indices that come from data. Each index is checked, and one out of range fails the call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from firebrick.graph import DType, Shape, Size, sizes
from firebrick.ops.registry import Unsupported, operator
from firebrick.ops.shapes import axis, broadcast, broadcast_shape, either, replaced, require_rank
from firebrick.ops.views import reshape
from firebrick.tensor import Expr, Tensor, compute, constant, lookup, require, where
from firebrick.tensor.context import current_origin

# A shape, and for each of its indices, an index into some tensor.
Selection = tuple[Shape, Callable[[Shape], Shape]]


def checked(index: Expr, extent: Size, shape: Shape) -> Size:
    """An index from data, to be used at each element of a shape."""
    require(index.dtype.is_integer, f"indices must be integers, not {index.dtype}")
    require(either(extent > 0, sizes.zero(sizes.product(shape))), "an empty dimension cannot be indexed")
    return lookup(index, extent, str(current_origin()))


def wrapped(index: Expr, extent: Size) -> Expr:
    """An index, with negative ones counted from the end."""
    require(index.dtype.is_integer, f"indices must be integers, not {index.dtype}")
    wide = index.to(DType.int64)
    return where(wide < 0, wide + extent, wide)


def ranked(x: Tensor) -> Tensor:
    """A scalar as a vector, which is how torch indexes one."""
    return x if x.rank else reshape(x, (1,))


def gathered(x: Tensor, selection: Selection) -> Tensor:
    shape, source = selection
    result = compute(shape, lambda at: x[source(at)])
    # An index that is the same everywhere is checked once, even if nothing is read with it.
    return compute(shape, lambda _: constant(0, x.dtype)) if 0 in shape else result


def select_slices(x: Tensor, dim: int, index: Tensor) -> Selection:
    """Whole slices along a dimension, one for each element of a vector."""
    require_rank(index, 0, 1)
    d, vector = axis(dim, x.rank), ranked(index)
    shape = replaced(x.shape, d, *vector.shape)
    return shape, lambda at: replaced(at, d, checked(vector[at[d]], x.shape[d], shape))


def select_elements(x: Tensor, dim: int, index: Tensor) -> Selection:
    """One element for each of `index`, which gives its place along a dimension."""
    d = axis(dim, x.rank)
    if index.numel == 0:
        return index.shape, lambda _: (0,) * x.rank
    require_rank(index, x.rank)
    for other in replaced(range(x.rank), d):
        require(index.shape[other] <= x.shape[other], f"indices of shape {index.shape} overhang {x.shape}")
    return index.shape, lambda at: replaced(at, d, checked(index[at], x.shape[d], index.shape))


def select_advanced(x: Tensor, indices: Sequence[Tensor | None]) -> Selection:
    """NumPy's advanced indexing."""
    given = {d: index for d, index in enumerate(indices) if index is not None}
    if any(index.dtype in (DType.bool, DType.uint8) for index in given.values()):
        raise Unsupported("a mask selects a number of elements that only the data tells")
    require(
        len(given) > 0 and len(indices) <= x.rank, f"{len(indices)} indices do not fit the shape {x.shape}"
    )
    joint = broadcast_shape(*(index.shape for index in given.values()))
    others = [d for d in range(x.rank) if d not in given]
    # The indices' dimensions take the place of adjacent indexed ones, and otherwise go first.
    start = min(given) if max(given) - min(given) < len(given) else 0
    shape = (*(x.shape[d] for d in others[:start]), *joint, *(x.shape[d] for d in others[start:]))

    def source(at: Shape) -> Shape:
        inner, plain = at[start : start + len(joint)], iter((*at[:start], *at[start + len(joint) :]))
        return tuple(
            checked(wrapped(broadcast(given[d], joint)(inner), n), n, shape) if d in given else next(plain)
            for d, n in enumerate(x.shape)
        )

    return shape, source


@operator("aten.embedding")
def embedding(weight: Tensor, indices: Tensor, **_gradient_options: Any) -> Tensor:
    require_rank(weight, 2)
    rows, width = weight.shape
    shape = (*indices.shape, width)
    return compute(shape, lambda at: weight[checked(indices[at[:-1]], rows, shape), at[-1]])


@operator("aten.index_select")
def index_select(x: Tensor, dim: int, index: Tensor) -> Tensor:
    result = gathered(ranked(x), select_slices(ranked(x), dim, index))
    return result if x.rank else reshape(result, ())


@operator("aten.gather")
def gather(x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    return reshape(gathered(ranked(x), select_elements(ranked(x), dim, ranked(index))), index.shape)


@operator("aten.index.Tensor", "aten._unsafe_index.Tensor")
def index(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    return gathered(x, select_advanced(x, indices))
