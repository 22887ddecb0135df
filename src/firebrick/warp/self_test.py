"""Checks that the installed Warp is built as this package expects, since it relies on Warp's internals."""

# Warp evaluates the annotations of kernels, and types their bodies by rules of its own.
# mypy: ignore-errors

import numpy as np
import warp as wp

from firebrick.runtime.cores import usable_cores
from firebrick.warp import launching

SHAPE = (6, 5, 40, 30)


@wp.kernel(enable_backward=False)
def _number(
    cells: wp.array4d(dtype=wp.int32), last: wp.array(dtype=wp.int32), sums: wp.array(dtype=wp.int32)
):
    i, j, k, n = wp.tid()
    cells[i, j, k, n] += ((i * cells.shape[1] + j) * cells.shape[2] + k) * cells.shape[3] + n
    last[n] = cells[i, j, k, n]
    wp.atomic_add(sums, j, 1)


@wp.kernel(enable_backward=False)
def _accumulate(source: wp.array(dtype=wp.int32), target: wp.array(dtype=wp.int32)):
    i = wp.tid()
    target[i] += source[wp.max(i - 1, 0)]


def passes() -> bool:
    """Whether split launches give the answers of serial ones, and order is noticed where it matters."""
    cpu, count = wp.get_device("cpu"), int(np.prod(SHAPE))
    numbers = np.arange(count).reshape(SHAPE)
    cells, last, sums = (wp.zeros(shape, wp.int32, cpu) for shape in (SHAPE, SHAPE[3], SHAPE[1]))
    ones, copies = wp.ones(count, wp.int32, cpu), wp.zeros(count, wp.int32, cpu)

    scattering = launching.launch(_number, SHAPE, [cells, last, sums], cpu)
    copying = launching.launch(_accumulate, count, [ones, copies], cpu)
    copying.nanoseconds = launching.WORTH_SPLITTING_NANOSECONDS
    launching.launch(_accumulate, count, [ones, ones], cpu)
    return (
        scattering.effects.doubt is None
        and len(scattering.effects.postponed) == 2
        and scattering.takes_turns
        and (scattering.twin is not None or usable_cores() == 1)
        and np.array_equal(cells.numpy(), numbers)
        and np.array_equal(last.numpy(), numbers[-1, -1, -1])
        and (sums.numpy() == count // SHAPE[1]).all()
        and (copies.numpy() == 1).all()
        and np.array_equal(ones.numpy(), np.arange(count) + 2)
    )
