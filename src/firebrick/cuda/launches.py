"""Divides a program's steps among launches. Small steps share one block, with barriers between them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from firebrick.cuda import machine
from firebrick.cuda.maps import Mapper
from firebrick.cuda.products import LibraryCall
from firebrick.cuda.routines import GridRoutine
from firebrick.cuda.scope import Stage, work_of
from firebrick.graph import Axis, Size, sizes
from firebrick.plan import Kernel, Repeat, Step
from firebrick.plan.memory import buffers_of, byte_size, lay_end_to_end
from firebrick.plan.program import Location, kernels_in
from firebrick.tensor import Tensor


@dataclass(frozen=True)
class Looped:
    """Stages that one block runs for each value of `step`."""

    step: Axis
    stages: tuple[Stage, ...]


@dataclass(frozen=True)
class Launch:
    parts: tuple[Stage | Looped, ...]
    kernels: tuple[Kernel, ...]  # those that it is a part of
    width: int
    blocks: Size


@dataclass(frozen=True)
class HostLoop:
    step: Axis
    actions: tuple[Action, ...]


# A kernel stands for its call of a library.
Action: TypeAlias = "Launch | Kernel | HostLoop"


def _work(kernel: Kernel) -> Size:
    if isinstance(kernel.routine, LibraryCall):
        return 2 * machine.BLOCK_CALL_WORK
    if isinstance(kernel.routine, GridRoutine):
        return kernel.routine.work()
    return work_of(kernel.axes, kernel.nest.exprs)


def _step_work(step: Step) -> Size:
    return sizes.total(map(_work, kernels_in((step,))))


@dataclass
class Divider:
    """`locations` gains the stages' temporary buffers, which lie after the plan's own scratch memory."""

    locations: dict[Tensor, Location]
    planned_bytes: Size
    scratch_bytes: Size = field(init=False)

    def __post_init__(self) -> None:
        self.scratch_bytes = self.planned_bytes

    def divide(self, steps: Sequence[Step]) -> tuple[Action, ...]:
        whole = sum(sizes.largest(_step_work(step)) for step in steps) <= machine.BLOCK_CALL_WORK
        actions: list[Action] = []
        for small, run in itertools.groupby(steps, lambda step: whole or _is_small(step)):
            if small:
                actions += map(self._in_one_block, _within_word_limit(list(run), self.locations))
            else:
                actions += (action for step in run for action in self._on_card(step))
        return tuple(actions)

    def _in_one_block(self, steps: tuple[Step, ...]) -> Launch:
        width = machine.BLOCK_WIDTH
        parts: list[Stage | Looped] = []
        for step in steps:
            stages = tuple(s for kernel in kernels_in((step,)) for s in self._stages(kernel, width, width))
            parts += [Looped(step.step, stages)] if isinstance(step, Repeat) else stages
        return Launch(tuple(parts), tuple(kernels_in(steps)), width, 1)

    def _on_card(self, step: Step) -> Iterator[Action]:
        if isinstance(step, Repeat):
            yield HostLoop(step.step, self.divide(step.kernels))
        elif isinstance(step.routine, LibraryCall):
            yield step
        else:
            for stage in self._stages(step, machine.GRID_WIDTH, machine.CARD_THREADS):
                blocks = sizes.minimum(sizes.ceildiv(stage.threads, machine.GRID_WIDTH), machine.MOST_BLOCKS)
                yield Launch((stage,), (step,), machine.GRID_WIDTH, sizes.maximum(blocks, 1))

    def _stages(self, kernel: Kernel, width: int, threads: int) -> list[Stage]:
        if isinstance(kernel.routine, GridRoutine):
            return kernel.routine.stages(kernel)
        mapper = Mapper(width, threads)
        stages = list(mapper.stages(kernel))
        offsets, total = lay_end_to_end(map(byte_size, mapper.temporaries))
        for buffer, offset in zip(mapper.temporaries, offsets):
            self.locations[buffer] = Location("scratch", self.planned_bytes + offset)
        self.scratch_bytes = sizes.maximum(self.scratch_bytes, self.planned_bytes + total)
        return stages


def _is_small(step: Step) -> bool:
    if isinstance(step, Repeat):
        return sizes.typical(_step_work(step)) <= machine.BLOCK_STEP_WORK
    return sizes.largest(_work(step)) <= machine.BLOCK_KERNEL_WORK


def _within_word_limit(steps: list[Step], places: Mapping[Tensor, Location]) -> Iterator[tuple[Step, ...]]:
    """Each argument and each weight takes a word of a launch's parameters. Half are left for sizes."""
    taken: list[Step] = []
    words: set[Location] = set()
    for step in steps:
        touched = (places[buffer] for kernel in kernels_in((step,)) for buffer in buffers_of(kernel))
        needed = {place for place in touched if place.space in ("argument", "weight")}
        if taken and len(words | needed) > machine.MOST_WORDS // 2:
            yield tuple(taken)
            taken, words = [], set()
        taken.append(step)
        words |= needed
    yield tuple(taken)
