"""Operators over sliding windows of the last dimensions: pooling, and patches as columns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from firebrick.graph import DType, Shape, Size, sizes
from firebrick.ops.joining import read_or
from firebrick.ops.promotion import cast, number_type, widened
from firebrick.ops.reductions import attains
from firebrick.ops.registry import operator
from firebrick.ops.shapes import per_axis, require_rank, valid_shape
from firebrick.ops.views import reshape
from firebrick.tensor import Expr, Tensor, as_expr, choose, compute, constant, reduce, require, where
from firebrick.tensor.expr import Combine, neutral


@dataclass(frozen=True)
class Window:
    """Along one dimension, output `i` pools at most `taps` inputs, from `start(i)` to `end(i)`."""

    outputs: Size
    taps: Size
    start: Callable[[Size], Size]
    end: Callable[[Size], Size]
    dilation: int = 1


def _sliding_windows(
    space: Shape,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    ceil_mode: bool = False,
) -> list[Window]:
    def window(n: Size, taps: int, step: int, border: int, spacing: int) -> Window:
        span = spacing * (taps - 1) + 1
        # Rounding up never adds a window that starts past the input.
        slack = min(2 * border - span, border - step) + step - 1 if ceil_mode else 2 * border - span
        require((n + slack >= 0) * (n > 0), f"the sizes {space} are too small for the window")
        return Window(
            (n + slack) // step + 1,
            taps,
            lambda i: i * step - border,
            lambda i: sizes.minimum(i * step - border + span, n + border),
            spacing,
        )

    rank = len(space)
    kernel, steps = (
        per_axis(kernel_size, rank, "kernel_size"),
        per_axis(stride or kernel_size, rank, "stride"),
    )
    borders, spacings = per_axis(padding, rank, "padding", 0), per_axis(dilation, rank, "dilation")
    return list(map(window, space, kernel, steps, borders, spacings))


def _adaptive_windows(space: Shape, output_size: Shape) -> list[Window]:
    def window(n: Size, m: Size) -> Window:
        require(n > 0, f"the sizes {space} have nothing to pool")
        taps = sizes.ceildiv(n, m) + (0 if n % sizes.maximum(m, 1) == 0 else 1)
        return Window(m, taps, lambda i: i * n // m, lambda i: sizes.ceildiv((i + 1) * n, m))

    require(len(output_size) == len(space), f"the output size must have {len(space)} values")
    return list(map(window, space, valid_shape(output_size)))


def _space(x: Tensor, rank: int) -> Shape:
    require_rank(x, rank + 1, rank + 2)
    return x.shape[-rank:]


def _pool(
    x: Tensor, windows: list[Window], combine: Combine, element: Callable[[Shape, Shape], Expr]
) -> Tensor:
    """`element(output index, input index)` combined over the part of each window that lies inside `x`."""
    outer = x.rank - len(windows)

    def term(at: Shape, taps: Shape) -> Expr:
        index = [w.start(i) + tap * w.dilation for w, i, tap in zip(windows, at[outer:], taps)]
        inside = sizes.product(
            sizes.within(source, n) * (source < w.end(i))
            for w, i, source, n in zip(windows, at[outer:], index, x.shape[outer:])
        )
        value = element(at, (*at[:outer], *index))
        return choose(inside, value, neutral(combine, value.dtype))

    shape = (*x.shape[:outer], *(w.outputs for w in windows))
    return compute(shape, lambda at: reduce(combine, [w.taps for w in windows], lambda taps: term(at, taps)))


def _maxima(x: Tensor, windows: list[Window]) -> tuple[Tensor, Tensor]:
    values, rank = cast(x, number_type(x).computed_as), len(windows)
    best = _pool(x, windows, "maximum", lambda _, source: values[source])

    def position(source: Shape) -> Expr:
        return as_expr(sizes.flatten(source[-rank:], x.shape[-rank:]), DType.int64)

    def candidate(at: Shape, source: Shape) -> Expr:
        """Torch takes the first of equal maxima, but the last NaN, whose position is negated here."""
        value = values[source]
        ranked = where(value.ne(value), -position(source), position(source))
        return where(attains(value, best[at]), ranked, neutral("minimum", DType.int64))

    chosen = _pool(x, windows, "minimum", candidate)
    return cast(best, x.dtype), compute(chosen.shape, lambda at: abs(chosen[at]))


def _averages(x: Tensor, windows: list[Window], divisor: Callable[[Shape], Size]) -> Tensor:
    values = widened(x)
    sums = _pool(x, windows, "add", lambda _, source: values[source])
    return compute(sums.shape, lambda at: (sums[at] / divisor(at[-len(windows) :])).to(x.dtype))


def max_pool(
    x: Tensor,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    ceil_mode: bool,
    rank: int,
    results: int,
) -> tuple[Tensor, ...]:
    windows = _sliding_windows(_space(x, rank), kernel_size, stride, padding, dilation, ceil_mode)
    return _maxima(x, windows)[:results]


def avg_pool(
    x: Tensor,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    ceil_mode: bool,
    count_include_pad: bool,
    rank: int,
    divisor_override: int | None = None,
) -> Tensor:
    space = _space(x, rank)
    windows = _sliding_windows(space, kernel_size, stride, padding, [1], ceil_mode)

    def count(window: Window, i: Size, n: Size) -> Size:
        start, end = window.start(i), window.end(i)
        return end - start if count_include_pad else sizes.minimum(end, n) - sizes.maximum(start, 0)

    return _averages(x, windows, lambda at: divisor_override or sizes.product(map(count, windows, at, space)))


def adaptive_max_pool(x: Tensor, output_size: Shape, rank: int) -> tuple[Tensor, Tensor]:
    return _maxima(x, _adaptive_windows(_space(x, rank), output_size))


def adaptive_avg_pool(x: Tensor, output_size: Shape, rank: int) -> Tensor:
    windows = _adaptive_windows(_space(x, rank), output_size)
    return _averages(x, windows, lambda at: sizes.product(w.end(i) - w.start(i) for w, i in zip(windows, at)))


for _rank in (1, 2, 3):
    operator(f"aten.max_pool{_rank}d", rank=_rank, results=1)(max_pool)
    operator(f"aten.max_pool{_rank}d_with_indices", rank=_rank, results=2)(max_pool)
    operator(f"aten.avg_pool{_rank}d", rank=_rank)(avg_pool)
    operator(f"aten.adaptive_max_pool{_rank}d", rank=_rank)(adaptive_max_pool)
    operator(f"aten.adaptive_avg_pool{_rank}d", rank=_rank)(adaptive_avg_pool)
for _rank in (2, 3):
    operator(f"aten._adaptive_avg_pool{_rank}d", rank=_rank)(adaptive_avg_pool)


@operator("aten.im2col")
def im2col(
    x: Tensor,
    kernel_size: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
    stride: Sequence[int],
) -> Tensor:
    rows, columns = windows = _sliding_windows(_space(x, 2), kernel_size, stride, padding, dilation)

    def element(at: Shape) -> Expr:
        index = (w.start(i) + tap * w.dilation for w, tap, i in zip(windows, at[-4:-2], at[-2:]))
        return read_or(x, (*at[:-4], *index), constant(0, x.dtype))

    patches = compute((*x.shape[:-2], rows.taps, columns.taps, rows.outputs, columns.outputs), element)
    return reshape(
        patches, (*x.shape[:-3], sizes.product(patches.shape[-5:-2]), rows.outputs * columns.outputs)
    )


@operator("aten.col2im")
def col2im(
    x: Tensor,
    output_size: Shape,
    kernel_size: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
    stride: Sequence[int],
) -> Tensor:
    rows, columns = windows = _sliding_windows(output_size, kernel_size, stride, padding, dilation)
    taps, steps = (rows.taps, columns.taps), per_axis(stride, 2, "stride")
    planes = (*x.shape[:-2], x.shape[-2] // sizes.product(taps))
    patches = reshape(cast(x, x.dtype.computed_as), (*planes, *taps, rows.outputs, columns.outputs))

    def term(at: Shape, tap: Shape) -> Expr:
        offsets = [i - w.start(0) - k * w.dilation for w, i, k in zip(windows, at[-2:], tap)]
        aligned = sizes.product(sizes.zero(offset % step) for offset, step in zip(offsets, steps))
        patch = (offset // step for offset, step in zip(offsets, steps))
        return choose(aligned, read_or(patches, (*at[:-2], *tap, *patch), constant(0, patches.dtype)), 0)

    return compute(
        (*planes, *output_size), lambda at: reduce("add", taps, lambda tap: term(at, tap)).to(x.dtype)
    )
