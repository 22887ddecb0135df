"""The schedule of a kernel that is only a loop nest: cut into tasks along an outer axis."""

from __future__ import annotations

from firebrick.cpu.machine import CYCLES_PER_NANOSECOND, TASK_NANOSECONDS, Machine
from firebrick.cpu.nest import write_stores
from firebrick.cpu.site import Site
from firebrick.cpu.vectorise import loops_around, point_cost
from firebrick.graph import Axis, DType, Size, sizes
from firebrick.graph.terms import walk
from firebrick.plan import Store
from firebrick.plan.nests import Nest, simplified

# Enough tasks for several threads to finish together.
ENOUGH_TASKS = 32


def operations(nest: Nest) -> Size:
    """The scalar instructions that the nest stands for."""
    count = sizes.product(axis.extent for axis in nest.axes) * point_cost(nest.exprs)
    for term in walk(*nest.exprs):
        if term.op == "reduce":
            loops = (*loops_around(term, nest.axes), *term.args[2:])
            count += sizes.product(axis.extent for axis in loops) * point_cost([term.args[1]])
    return count


def nanoseconds(machine: Machine, operations: Size) -> Size:
    return operations // (machine.lanes(DType.float32) * CYCLES_PER_NANOSECOND)


def write_map(site: Site) -> None:
    nest, machine = simplified(site.kernel.nest), site.scope.machine
    # Below a reduction's own loops, every task would compute it again.
    depth = min(
        (len(loops_around(term, nest.axes)) for term in walk(*nest.exprs) if term.op == "reduce"),
        default=len(nest.axes),
    )
    if not site.shared or depth == 0:
        write_stores(site.scope, site.kernel.axes, site.kernel.stores)
        return
    extents = [axis.extent for axis in nest.axes]
    steps = [max(sizes.typical(sizes.product(extents[: d + 1])), 1) for d in range(depth)]
    cut = next((d for d in range(depth) if steps[d] >= ENOUGH_TASKS), depth - 1)
    while (
        cut > 0 and sizes.typical(nanoseconds(machine, operations(nest))) < TASK_NANOSECONDS * steps[cut - 1]
    ):
        cut -= 1
    grain = TASK_NANOSECONDS * steps[cut] // (sizes.typical(nanoseconds(machine, operations(nest))) + 1) + 1
    if grain > 4 or cut == len(extents) - 1:
        grain = sizes.high(sizes.round_up(grain, machine.lanes(DType.float32)))
    with site.tasks([*extents[:cut], sizes.ceildiv(extents[cut], grain)]) as (scope, (*outer, chunk)):
        part = Axis(scope.part(extents[cut], grain * chunk, grain))
        task = nest.substituted(
            (part, *nest.axes[cut + 1 :]), dict(zip(nest.axes, (*outer, grain * chunk + part)))
        )
        kept = (store.kept for store in site.kernel.stores)
        write_stores(scope, task.axes, list(map(Store, task.exprs[::2], task.exprs[1::2], kept)))
