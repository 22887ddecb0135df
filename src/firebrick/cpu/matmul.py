"""Chooses how to multiply matrices: plainly, in pairs or in 16 bits, and in how many slices."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from firebrick.cpu.direct import Direct, direct_block, plain
from firebrick.cpu.machine import Machine
from firebrick.cpu.paired import paired
from firebrick.cpu.quantised import can_quantise, quantised
from firebrick.cpu.sliding import Problem, Window
from firebrick.cpu.tile import MAX_ROWS, Tile, choose_tile, cycles
from firebrick.graph import DType, Shape, Size, sizes
from firebrick.ops.views import narrow
from firebrick.tensor import Tensor, compute, reduce

# With no more rows than this, packing a right operand that changes in every call costs more than it saves.
UNPACKED_ROWS = 2
# The rows and columns that the second-level cache should hold at the full depth, with room to spare.
SLICE_ELEMENTS = 160
# Each slice is a kernel to build.
MOST_SLICES = 64
# To rewrite a row for a scaled product: each of its vectors, and the scalar work between the passes.
REWRITE_VECTOR_CYCLES, REWRITE_ROW_CYCLES = 3, 40
# To take the scales out of a vector of sums.
UNSCALE_CYCLES = 1.5
# Below this, a row has too few channels to be spread over.
LEAST_SCALED_DEPTH = 32
# A scaled product takes longer to build and to prepare, so it has to be this much faster.
LEAST_GAIN = 1.05


@dataclass(frozen=True)
class Method:
    build: Callable[[Problem, Tile, tuple[int, ...]], Direct]
    tile: Tile
    cycles: float  # for each row
    weight_bytes: float


def choose_method(machine: Machine, rows: Size, right: Tensor, packs: bool = True) -> Method:
    """For runs of so many rows. `right` has the depth and the columns as its last dimensions."""
    depth, columns = right.shape[-2:]
    count, width, steps = (max(sizes.typical(size), 1) for size in (rows, columns, depth))

    def scaled(build: Callable[..., Direct], dtype: DType, steps: int, in_pairs: bool) -> Method:
        tile = choose_tile(machine, dtype, rows, columns, steps, paired=in_pairs)
        total = scaled_cycles(machine, tile, count, width, sizes.high(depth), steps)
        return Method(build, tile, total / count, 4 * steps / sizes.high(depth))

    tile = choose_tile(machine, right.dtype, rows, columns, depth, depth if packs else 1)
    methods = [Method(plain, tile, cycles(machine, tile, count, width, steps) / count, right.dtype.itemsize)]
    if right.is_constant and right.dtype is DType.float32 and steps >= LEAST_SCALED_DEPTH:
        pairings = (False, True) if machine.adders else (False,)
        if machine.halves and can_quantise(steps):
            methods += [scaled(quantised, DType.int32, steps // 2, in_pairs) for in_pairs in pairings]
        if machine.adders:
            methods.append(scaled(paired, DType.float32, steps, True))
    return min(methods, key=lambda method: method.cycles)


def scaled_cycles(machine: Machine, tile: Tile, rows: int, columns: int, depth: int, steps: int) -> float:
    """With rows of `depth` elements, which are rewritten to so many steps."""
    each_row = REWRITE_ROW_CYCLES + (REWRITE_VECTOR_CYCLES * depth + UNSCALE_CYCLES * columns) / tile.lanes
    return LEAST_GAIN * (cycles(machine, tile, rows, columns, steps) + rows * each_row)


def deepest_slice(machine: Machine, dtype: DType) -> int:
    """A deeper product is summed in slices, so that a band of many rows and two panels fit in the cache."""
    return machine.level2_bytes // (SLICE_ELEMENTS * dtype.itemsize)


def matmul(machine: Machine, shape: Shape, left: Tensor, right: Tensor) -> Tensor:
    """Batch dimensions become groups, and the rows one dimension of space."""
    *batch, depth, columns = right.shape
    rows, split = shape[len(batch) : -1], len(batch)
    count, groups = sizes.product(rows), sizes.product(batch)
    if not right.is_constant and sizes.high(count) <= UNPACKED_ROWS:
        return compute(
            shape,
            lambda at: reduce(
                "add", (depth,), lambda k: left[(*at[:-1], *k)] * right[(*at[:split], *k, at[-1])]
            ),
        )
    most = deepest_slice(machine, left.dtype)
    if isinstance(depth, int) and most < depth <= MOST_SLICES * most and sizes.high(count) > MAX_ROWS:
        halves = [(0, depth // 32 * 16), (depth // 32 * 16, depth - depth // 32 * 16)]
        first, second = (
            matmul(machine, shape, narrow(left, left.rank - 1, *h), narrow(right, split, *h)) for h in halves
        )
        return compute(shape, lambda at: first[at] + second[at])
    image = compute(
        (count, groups, depth),
        lambda at: left[(*sizes.unflatten(at[1], batch), *sizes.unflatten(at[0], rows), at[2])],
    )
    filters = compute(
        (groups, 1, depth, columns), lambda at: right[(*sizes.unflatten(at[0], batch), *at[2:])]
    )
    problem, method = Problem(image, filters, (Window(),), (count,)), choose_method(machine, count, filters)
    product = method.build(problem, method.tile, direct_block(machine, problem, method.tile)).result
    return compute(
        shape, lambda at: product[sizes.flatten(at[split:-1], rows), sizes.flatten(at[:split], batch), at[-1]]
    )
