"""What planning produces: kernels that read and write flat buffers, and where those buffers lie."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal, TypeAlias

from firebrick.graph import Axis, Size
from firebrick.plan.nests import Nest
from firebrick.tensor import Expr, Origin, Tensor
from firebrick.tensor.forms import Form, Map


@dataclass(frozen=True, eq=False)
class Routine(Form):
    """A device's own way to compute a tensor. It reads its operands through loop nests, so maps fuse in."""

    # Whether it hands each element to its kernel's stores. If not, it writes its row-major result itself.
    has_epilogue: ClassVar[bool] = True

    @property
    def packed(self) -> tuple[Tensor, ...]:
        """The operands that it reads by address, and that must therefore be stored in row-major order."""
        return ()


@dataclass(frozen=True, eq=False)
class Stored(Map):
    """A map that a schedule wants in memory, in row-major order, however cheap it would be to inline."""


# Gives a tensor's form on one device: a `Map` or a `Routine`, over new tensors if need be.
Schedule: TypeAlias = Callable[[Tensor], Form]


@dataclass(frozen=True)
class Store:
    """`target`, an element of a buffer, takes `value`. Later stores of the same kernel may read it.

    One that is not `kept` only names its value, and its buffer does not exist.
    """

    target: Expr
    value: Expr
    kept: bool = True

    @property
    def buffer(self) -> Tensor:
        buffer: Tensor = self.target.args[0]
        return buffer


@dataclass(frozen=True)
class Kernel:
    """Stores made at every index of `axes`, outermost first. Buffers are one-dimensional tensors.

    With a `routine`, the first store's value is the routine's element: `operands` tells it how to read each
    of its own, and the axes are its result's dimensions.
    """

    axes: tuple[Axis, ...]
    stores: tuple[Store, ...]
    origins: tuple[Origin, ...]
    routine: Routine | None
    operands: Mapping[Tensor, Map]

    @property
    def label(self) -> str:
        return f"{self.routine or 'map'} {[axis.extent for axis in self.axes]}"

    @property
    def nest(self) -> Nest:
        """Each store's target, then its value."""
        return Nest(self.axes, tuple(expr for store in self.stores for expr in (store.target, store.value)))


@dataclass(frozen=True)
class Repeat:
    """Kernels that run once for each value of `step`."""

    step: Axis
    kernels: tuple[Kernel, ...]


Step: TypeAlias = "Kernel | Repeat"


def kernels_in(steps: tuple[Step, ...]) -> Iterator[Kernel]:
    for step in steps:
        yield from step.kernels if isinstance(step, Repeat) else (step,)


@dataclass(frozen=True)
class Location:
    """For `argument` (tensor parameters, then results) and `weight`, a position. Otherwise a byte offset."""

    space: Literal["argument", "weight", "constant", "scratch"]
    at: Size


@dataclass(frozen=True)
class Program:
    prepare: tuple[Step, ...]  # once, at load: folds constants and packs weights
    run: tuple[Step, ...]
    locations: Mapping[Tensor, Location]
    weights: tuple[str, ...]
    constant_bytes: int
    prepare_scratch_bytes: int
    scratch_bytes: Size
