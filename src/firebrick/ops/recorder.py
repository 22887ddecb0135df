"""Records the driver's steps while a graph is lowered, and cuts a straight run wherever one needs a value."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from firebrick.graph import DType, Shape, Size, Symbol, script
from firebrick.ops.limits import MAX_ELEMENTS, require_sane
from firebrick.ops.runs import Homes, StraightRun, free_symbols, substituted, unit, upstream
from firebrick.tensor import Expr, Function, Requirement, Tensor, compute
from firebrick.tensor.context import current_origin
from firebrick.tensor.forms import Given, Weight

# What schedules are tuned for where data defines a size.
TYPICAL_COUNT = 256


class Recorder:
    def __init__(self, arguments: int) -> None:
        self.steps: list[script.Step] = []  # of the block being lowered
        self.requirements: list[Requirement] = []  # since the last cut
        self.memo: ChainMap[Hashable, Any] = ChainMap()  # what is known on the way to this point
        self.runs: list[StraightRun] = []
        self.slots: dict[Tensor | Symbol, int] = {}
        self._numbers = itertools.count(arguments)
        self._homes: Homes = ChainMap()
        self._vetted_requirements = 0

    def new_slot(self) -> int:
        return next(self._numbers)

    def given(self, slot: int, shape: Shape, dtype: DType) -> Tensor:
        """The array in a slot, as a tensor."""
        tensor = Tensor(shape, dtype, Given())
        self.slots[tensor] = slot
        return tensor

    def vet(self, tensors: Iterable[Tensor]) -> None:
        """Require sane sizes of whatever is new among these tensors, their sources and the requirements."""
        new = list(upstream(tensors, lambda tensor: tensor in self.memo))
        self.memo.update(dict.fromkeys(new))
        require_sane(new, [r.condition for r in self.requirements[self._vetted_requirements :]])
        self._vetted_requirements = len(self.requirements)

    def cut(self, wanted: Sequence[Tensor], kept: Iterable[Tensor] = ()) -> script.Slots:
        """End the straight run, and return the slots of the wanted tensors. It computes the kept too."""
        run = self._close(wanted)
        claims = self._claim([*wanted, *kept], run)
        slots = tuple(self._slot_of(tensor, run) for tensor in wanted)
        if claims or run.results or run.requirements or not self.runs:
            self._add(run)
        return slots

    def finish(self, results: Sequence[Tensor]) -> script.Slots:
        """End the last run, which returns each result as an array of its own."""
        run = self._close(results)
        run.results += [(tensor, self.new_slot()) for tensor in results]
        self._claim(results, run)
        self._add(run)
        return tuple(slot for _, slot in run.results)

    def routine(self, lower: Callable[[], Sequence[Tensor]]) -> script.Routine:
        """The steps that compute the tensors which `lower` returns. Cut just before."""
        outer = self.steps, self.memo, self._homes
        self.steps, self.memo, self._homes = [], self.memo.new_child(), self._homes.new_child()
        results = self.cut(lower())
        steps = tuple(self.steps)
        self.steps, self.memo, self._homes = outer
        return script.Routine(steps, results)

    def read(self, slot: int, low: int, high: int) -> Size:
        """The integer in a slot's array, as a size."""
        symbol = self._new_symbol(low, high)
        self.steps.append(script.Read(self.slots[symbol], slot, low, high, str(current_origin())))
        return low if low == high else symbol

    def size_from(self, value: Expr, low: int, high: int) -> Size:
        """A size that data defines. A call fails if it lies outside `low..high`."""
        whole = value.to(DType.int64)
        is_tensor = whole.op == "read" and not whole.args[0].rank  # then it may be in a slot already
        (slot,) = self.cut([whole.args[0] if is_tensor else compute((), lambda _: whole)])
        return self.read(slot, low, high)

    def beside(self, view: Tensor, source: Tensor) -> Tensor:
        """The view, which an earlier run that computes its source will return in the view's own order."""
        if home := self._homes.get(unit(source)):
            self._homes.setdefault(view, home)
        return view

    def measured(self, slot: int, shape: Sequence[Size | None], dtype: DType) -> Tensor:
        """The array in a slot, with a new symbol for each size that is not known."""
        dimensions = list(shape)
        for d, size in enumerate(shape):
            if size is None:
                dimensions[d] = symbol = self._new_symbol(0, MAX_ELEMENTS)
                self.steps.append(script.Measure(self.slots[symbol], slot, d))
        return self.given(slot, tuple(size for size in dimensions if size is not None), dtype)

    def seed(self) -> Expr:
        """Random bits that are new each time that this point is reached."""
        slot = self.new_slot()
        self.steps.append(script.Seed(slot))
        return self.given(slot, (), DType.int64)[()]

    def functions(
        self, parameters: Sequence[Tensor], guards: tuple[Size, ...]
    ) -> tuple[tuple[Function, ...], tuple[script.Wiring, ...]]:
        """Each run as a function. The first takes all the variant's parameters, and checks its guards."""
        functions: list[Function] = []
        # Last first, since a run may add to the results of earlier ones.
        for run in reversed(self.runs):
            entry = (parameters, guards) if run is self.runs[0] else ((), ())
            functions.insert(0, self._function(run, *entry))
        wirings = (
            script.Wiring(tuple(self.slots[p] for p in f.parameters), tuple(slot for _, slot in run.results))
            for f, run in zip(functions, self.runs)
        )
        return tuple(functions), tuple(wirings)

    def _function(self, run: StraightRun, parameters: Sequence[Tensor], guards: tuple[Size, ...]) -> Function:
        stand_ins: dict[Tensor, Tensor] = {}

        def is_foreign(tensor: Tensor) -> bool:
            home = run.homes.get(unit(tensor))
            if home and home is not run:
                stand_ins[tensor] = self._exported(tensor, home)
            return tensor in stand_ins

        results = [tensor for tensor, _ in run.results]
        inside = list(upstream(results, is_foreign))
        given = [*parameters, *(tensor for tensor in inside if tensor in self.slots), *stand_ins.values()]
        alone = {size for tensor in given for size in tensor.shape}
        used = free_symbols([*given, *inside], *guards, *(r.condition for r in run.requirements))
        return Function(
            (*dict.fromkeys(given), *(symbol for symbol in used if symbol not in alone)),
            tuple(substituted(results, stand_ins) if stand_ins else results),
            guards,
            run.requirements,
        )

    def _close(self, wanted: Sequence[Tensor]) -> StraightRun:
        self.vet(wanted)
        distinct: dict[Size, Requirement] = {}
        for requirement in self.requirements:
            distinct.setdefault(requirement.condition, requirement)
        self.requirements.clear()
        self._vetted_requirements = 0
        return StraightRun(tuple(distinct.values()), self._homes)

    def _add(self, run: StraightRun) -> None:
        self.steps.append(script.Run(len(self.runs)))
        self.runs.append(run)

    def _claim(self, roots: Sequence[Tensor], run: StraightRun) -> bool:
        """Make the run the home of all that the roots need and that has none, and say if there was any."""
        claims = False
        for tensor in upstream(roots, lambda t: unit(t) in self._homes or t in self.slots):
            operands = tensor.form.operands
            varies = any(isinstance(t.form, Given) or self._homes[unit(t)] for t in operands)
            self._homes.setdefault(unit(tensor), run if varies else None)
            claims |= varies
        return claims

    def _slot_of(self, tensor: Tensor, run: StraightRun) -> int:
        if tensor in self.slots:
            return self.slots[tensor]
        if home := self._homes[unit(tensor)]:
            return self.slots[self._exported(tensor, home)]
        slot = self.new_slot()
        if isinstance(tensor.form, Weight):
            self.steps.append(script.Load(slot, tensor.form.name))
        else:
            run.results.append((tensor, slot))
        return slot

    def _exported(self, tensor: Tensor, home: StraightRun) -> Tensor:
        """What stands for a tensor after its home has returned it."""
        if tensor not in home.stand_ins:
            slot = self.new_slot()
            home.results.append((tensor, slot))
            home.stand_ins[tensor] = self.given(slot, tensor.shape, tensor.dtype)
        return home.stand_ins[tensor]

    def _new_symbol(self, low: int, high: int) -> Symbol:
        slot = self.new_slot()
        symbol = Symbol(f"u{slot}", low, high, max(low, min(high, TYPICAL_COUNT)))
        self.slots[symbol] = slot
        return symbol


_current: ContextVar[Recorder] = ContextVar("recorder")
recorder = _current.get


@contextmanager
def recording(new: Recorder) -> Iterator[None]:
    token = _current.set(new)
    try:
        yield
    finally:
        _current.reset(token)
