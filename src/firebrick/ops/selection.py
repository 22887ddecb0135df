"""Operators whose result has a size that the data defines. Each counts, and the driver reads the count."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from firebrick.graph import DType, Shape, Size, sizes
from firebrick.ops.creation import full
from firebrick.ops.indexing import index_select
from firebrick.ops.joining import stack
from firebrick.ops.limits import MAX_ELEMENTS
from firebrick.ops.promotion import cast
from firebrick.ops.recorder import recorder
from firebrick.ops.reductions import scan
from firebrick.ops.registry import operator
from firebrick.ops.shapes import broadcast_shape, conform, require_rank
from firebrick.ops.sorting import sort
from firebrick.ops.views import expand, reshape
from firebrick.tensor import Expr, Tensor, apply, as_expr, choose, compute, reduce, require, where
from firebrick.tensor.expr import Combine
from firebrick.tensor.forms import Scatter


def _flat(x: Tensor) -> Tensor:
    return reshape(x, (x.numel,))


def _placed(length: Size, positions: Tensor, values: Tensor, combine: Combine | None = None) -> Tensor:
    """Zeros, with each value at its position. Those outside are dropped."""
    return Tensor(
        (length,), values.dtype, Scatter(full((length,), 0, values.dtype), positions, values, combine)
    )


def _tally(length: Size, positions: Tensor) -> Tensor:
    return _placed(length, positions, full(positions.shape, 1), "add")


def ranks(flags: Tensor) -> Tensor:
    """For each element of a vector, the number of the last true one so far, counted from 0."""
    counts = scan(cast(flags, DType.int64), 0, "add")
    return compute(flags.shape, lambda at: counts[at] - 1)


def _count(flags: Tensor) -> Tensor:
    return compute((), lambda _: reduce("add", flags.shape, lambda at: flags[at].to(DType.int64)))


def _compacted(flags: Tensor, length: Size) -> Tensor:
    """The positions of the first so many true elements of a vector."""
    numbers = ranks(flags)
    targets = compute(flags.shape, lambda at: where(flags[at], numbers[at], -1))
    return _placed(length, targets, compute(flags.shape, lambda at: as_expr(at[0], DType.int64)))


def _true_positions(mask: Tensor) -> Tensor:
    """The row-major positions of the nonzero elements. One mask has one count, however often it is used."""
    memo, key = recorder().memo, (_true_positions, mask)
    if key not in memo:
        flags, most = _flat(cast(mask, DType.bool)), min(sizes.high(mask.numel), MAX_ELEMENTS)
        memo[key] = _compacted(flags, recorder().size_from(_count(flags)[()], 0, most))
    positions: Tensor = memo[key]
    return positions


def _coordinates(positions: Tensor, shape: Shape) -> list[Tensor]:
    """For each dimension, the index along it of each row-major position."""

    def along(d: int, position: Expr) -> Expr:
        steps = position / sizes.strides(shape)[d]
        return steps - steps / shape[d] * shape[d] if d else steps

    return [compute(positions.shape, lambda at: along(d, positions[at])) for d in range(len(shape))]


@operator("aten.nonzero")
def nonzero(x: Tensor) -> Tensor:
    positions = _true_positions(x)
    return stack(_coordinates(positions, x.shape), 1) if x.rank else full((positions.numel, 0), 0)


@operator("aten.nonzero_static")
def nonzero_padded(x: Tensor, size: Size, fill_value: Size) -> Tensor:
    flags = _flat(cast(x, DType.bool))
    columns, count = _coordinates(_compacted(flags, size), x.shape), _count(flags)
    rows = stack(columns, 1) if x.rank else full((size, 0), 0)
    return compute(rows.shape, lambda at: where(count[()] > at[0], rows[at], fill_value))


def _is_mask(index: Any) -> bool:
    return isinstance(index, Tensor) and index.dtype in (DType.bool, DType.uint8) and index.rank > 0


def has_masks(arguments: Mapping[str, Any]) -> bool:
    indices = arguments.get("indices")
    return isinstance(indices, tuple) and any(map(_is_mask, indices))


def without_masks(shape: Shape, indices: Sequence[Any]) -> tuple[Any, ...]:
    """Advanced indices into a shape, with each mask spelled out as a vector per dimension that it covers."""
    spelled: list[Any] = []
    for mask in indices:
        if _is_mask(mask):
            conform(mask, shape[len(spelled) : len(spelled) + mask.rank])
            spelled += _coordinates(_true_positions(mask), mask.shape)
        else:
            spelled.append(mask)
    return tuple(spelled)


@operator("aten.masked_select")
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    shape = broadcast_shape(x.shape, mask.shape)
    return index_select(_flat(expand(x, shape)), 0, _true_positions(expand(mask, shape)))


def _counted(counts: Tensor, combine: Combine, offset: int) -> Size:
    """The sum or the maximum of natural numbers. If one is negative or huge, the call fails."""
    require_rank(counts, 1)
    require(counts.dtype.is_integer, f"counts must be integers, not {counts.dtype}")
    wide = cast(counts, DType.float64)  # cannot wrap
    least = reduce("minimum", wide.shape, lambda at: wide[at])
    result = apply("maximum", reduce(combine, wide.shape, lambda at: wide[at] + offset), 0)
    return recorder().size_from(where((least >= 0) & (result <= MAX_ELEMENTS), result, -1), 0, MAX_ELEMENTS)


@operator("aten.repeat_interleave.Tensor")
def repeated_positions(repeats: Tensor, output_size: Size | None = None) -> Tensor:
    length = _counted(repeats, "add", 0)
    ends = _tally(length, scan(cast(repeats, DType.int64), 0, "add"))
    positions = cast(scan(ends, 0, "add"), repeats.dtype)
    return positions if output_size is None else conform(positions, (output_size,))


@operator("aten.bincount")
def bincount(x: Tensor, weights: Tensor | None, minlength: Size) -> Tensor:
    length, bins = sizes.maximum(_counted(x, "maximum", 1), minlength), cast(x, DType.int64)
    if weights is None:
        return _tally(length, bins)
    dtype = DType.float32 if weights.dtype is DType.float32 else DType.float64
    return _placed(length, bins, conform(cast(weights, dtype), x.shape), "add")


@operator("aten.unique_consecutive")
def unique_consecutive(x: Tensor, dim: None = None, **_wanted: bool) -> tuple[Tensor, Tensor, Tensor]:
    flat = _flat(cast(x, x.dtype.computed_as))
    starts = compute(flat.shape, lambda at: choose(at[0] > 0, flat[at].ne(flat[at[0] - 1]), True))
    firsts, groups = _true_positions(starts), ranks(starts)
    return index_select(_flat(x), 0, firsts), reshape(groups, x.shape), _tally(firsts.numel, groups)


@operator("aten._unique2")
def unique(x: Tensor, **_wanted: bool) -> tuple[Tensor, Tensor, Tensor]:
    ordered, order = sort(_flat(x), 0, descending=False)
    values, groups, counts = unique_consecutive(ordered)
    return values, reshape(_placed(x.numel, order, groups), x.shape), counts
