"""A scope that knows which CPU its code is for."""

from __future__ import annotations

from collections.abc import Callable

from firebrick.cpu.machine import Machine
from firebrick.cpu.patterns import find_pattern
from firebrick.graph import Size, Symbol
from firebrick.graph.terms import substitute
from firebrick.lang import Pointer, Value, scope
from firebrick.tensor import Expr, Tensor


class Scope(scope.Scope):
    def __init__(
        self,
        machine: Machine,
        symbols: dict[Symbol, Value],
        memory: dict[Tensor, Pointer],
        fail: scope.Fail,
        reduce: Callable[[Scope, Expr], Value],
    ) -> None:
        super().__init__(symbols, memory, fail)
        self.machine, self._reduce = machine, reduce

    def reduce(self, reduction: Expr) -> Value:
        return self._reduce(self, reduction)

    def _load(self, buffer: Tensor, offset: Size) -> Value:
        if self.lane is not None and self._progression(offset)[1] not in (0, 1):
            pattern = find_pattern(offset, self.lane, self.lanes)
            if pattern:
                return pattern.load(
                    self.memory[buffer] + self.size(substitute(offset, {self.lane: 0})), self.mask
                )
        return super()._load(buffer, offset)
