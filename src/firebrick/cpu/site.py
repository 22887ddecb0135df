"""What a schedule works with while it writes one kernel: operands, local memory, tasks and the epilogue."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum

from firebrick import lang
from firebrick.cpu.nest import write_stores
from firebrick.cpu.scope import Scope
from firebrick.graph import Axis, DType, Shape, Size, Symbol, sizes
from firebrick.graph.terms import Term, substitute
from firebrick.lang import Pointer, Value
from firebrick.plan import Kernel, Routine, Store
from firebrick.runtime.body import MAX_THREADS
from firebrick.tensor import Expr, Tensor
from firebrick.tensor.expr import new_axes
from firebrick.tensor.forms import Given

# Each thread's count of claimed tasks has a cache line to itself.
COUNTER_WORDS = lang.CACHE_LINE // 8


class Job(IntEnum):
    """The int64 words that a kernel is called with. Its buffers' addresses and the symbols' values follow."""

    FRAME = 0
    THREADS = 1
    COUNTERS = 2
    LOCAL = 3
    LOCAL_BYTES = 4
    VALUES = 5


@dataclass(frozen=True, eq=False)
class CpuRoutine(Routine):
    @abstractmethod
    def write(self, site: Site) -> None: ...

    @abstractmethod
    def flops(self, shape: Shape) -> Size:
        """The plain count of operations for a result of this shape."""

    def __str__(self) -> str:
        return type(self).__name__.lower()


@dataclass(frozen=True)
class Array:
    """A strided view of a buffer."""

    buffer: Tensor
    strides: Shape

    def __getitem__(self, index: Sequence[Size]) -> Expr:
        """Missing inner indices are 0."""
        return self.buffer[sizes.total(i * stride for i, stride in zip(index, self.strides))]


class Site:
    def __init__(
        self,
        kernel: Kernel,
        module: lang.Module,
        functions: dict[Hashable, lang.Callee],
        scope: Scope,
        job: Pointer,
        worker: Value,
        shared: bool,
    ) -> None:
        self.kernel, self.module, self.scope = kernel, module, scope
        self.shape = tuple(axis.extent for axis in kernel.axes)
        self.shared = shared  # whether several threads may run it
        self.has_tasks = False
        self.local_bytes: Size = 0
        self.threads = Symbol("threads", 1, MAX_THREADS)
        scope.bind(self.threads, job[Job.THREADS])
        self._functions, self._job, self._worker = functions, job, worker
        self._local = lang.pointer(job[Job.LOCAL] + worker * job[Job.LOCAL_BYTES], DType.uint8)

    def operand(self, tensor: Tensor, index: Sequence[Size]) -> Expr:
        return self.kernel.operands[tensor].at(index)

    def function(
        self,
        key: Hashable,
        name: str,
        parameters: Sequence[DType | lang.PointerTo],
        body: Callable[..., None],
    ) -> lang.Callee:
        """A function that other kernels may share. It is written once for each key."""
        if key not in self._functions:
            self._functions[key] = self.module.define(name, parameters, body)
        return self._functions[key]

    def local(self, dtype: DType, shape: Sequence[Size], order: Sequence[int] | None = None) -> Array:
        """Uninitialised memory of this thread's own, with its dimensions in this order. Take it first."""
        order = range(len(shape)) if order is None else order
        strides = dict(zip(order, sizes.strides([shape[d] for d in order])))
        buffer = Tensor((sizes.product(shape),), dtype, Given())
        self.scope.memory[buffer] = (self._local + self.scope.size(self.local_bytes)).cast(dtype)
        self.local_bytes += sizes.round_up(buffer.numel * dtype.itemsize, lang.CACHE_LINE)
        return Array(buffer, tuple(strides[d] for d in range(len(shape))))

    @contextmanager
    def tasks(self, shape: Sequence[Size]) -> Iterator[tuple[Scope, Shape]]:
        """A loop over every index of the shape, shared among the threads.

        Each takes its own stretch in order, which keeps its data in its cache, then helps the others.
        """
        count = sizes.product(shape)
        if not self.shared or sizes.high(count) <= 1:
            with self.scope.over(count) as (scope, task):
                yield scope, scope.unflatten(task, shape)
            return
        self.has_tasks = True
        threads, total = self.scope.size(self.threads), self.scope.size(count)
        with lang.loop(threads) as turn:
            owner = (self._worker + turn) % threads
            counter = lang.pointer(self._job[Job.COUNTERS], DType.int64) + owner * COUNTER_WORDS
            start, stop = owner * total // threads, (owner + 1) * total // threads
            with lang.repeat() as proceed_if:
                claimed = start + counter.atomic_update("add", 1)
                proceed_if(claimed < stop)
                scope, axis = self.scope.child(), Axis(count)
                scope.bind(axis, claimed)
                yield scope, scope.unflatten(axis, shape)

    def finish(self, scope: Scope, axes: Sequence[Axis], index: Sequence[Size], value: Expr) -> None:
        """Hand the result's elements at `index`, over these axes, to the kernel's epilogue."""
        binding = dict(zip(self.kernel.axes, index))
        done: dict[Term, object] = {}
        stores = [
            Store(
                substitute(s.target, binding, done),
                substitute(s.value, binding, done) if n else value,
                s.kept,
            )
            for n, s in enumerate(self.kernel.stores)
        ]
        write_stores(scope, axes, stores)


def fill(scope: Scope, array: Array, shape: Sequence[Size], element: Callable[[Shape], Expr]) -> None:
    """Set the array's elements at every index of the shape, in the order that they lie in memory."""
    axes, index = new_axes(shape)
    order = sorted(range(len(shape)), key=lambda d: -sizes.high(array.strides[d]))
    write_stores(scope, [axes[d] for d in order], [Store(array[index], element(index))])
