"""A scope that knows which CPU its code is for."""

from __future__ import annotations

from collections.abc import Callable

from firebrick.cpu.machine import Machine
from firebrick.graph import Symbol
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
