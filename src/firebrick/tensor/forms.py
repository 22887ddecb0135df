"""Tensors, and the handful of forms that say how one is computed from others."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property

from firebrick.graph import sizes
from firebrick.graph.dtypes import DType
from firebrick.graph.sizes import Axis, Shape, Size
from firebrick.graph.terms import intern, substitute, walk
from firebrick.tensor.context import Origin, current_origin
from firebrick.tensor.expr import Combine, Expr, checked, new_axes, read


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value with a shape, and no layout yet. Indexing it with sizes gives an expression."""

    shape: Shape
    dtype: DType
    form: Form = field(repr=False)
    origin: Origin = field(default_factory=current_origin)
    is_constant: bool = field(init=False)  # whether it depends on weights alone

    def __post_init__(self) -> None:
        static = all(isinstance(extent, int) for extent in self.shape)
        object.__setattr__(self, "is_constant", static and self.form.is_constant)

    def __getitem__(self, index: Sequence[Size] | Size) -> Expr:
        index = index if isinstance(index, Sequence) else (index,)
        element = read(self, index)
        if isinstance(self.form, Map) and self.form.body.op in ("constant", "size"):
            element = self.form.at(index)
        return checked(element, index)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def numel(self) -> Size:
        return sizes.product(self.shape)


@dataclass(frozen=True, eq=False)
class Form:
    @cached_property
    def operands(self) -> tuple[Tensor, ...]:
        values = (getattr(self, member.name) for member in fields(self))
        return tuple(value for value in values if isinstance(value, Tensor))

    @property
    def is_constant(self) -> bool:
        return all(operand.is_constant for operand in self.operands)


@dataclass(frozen=True, eq=False)
class Given(Form):
    """Supplied from outside: an argument of a function, or the state that a recurrence carries."""

    @property
    def is_constant(self) -> bool:
        return False


@dataclass(frozen=True, eq=False)
class Weight(Form):
    name: str


@dataclass(frozen=True, eq=False)
class Map(Form):
    """Each element is `body` at its index. The body may hold reductions."""

    axes: tuple[Axis, ...]
    body: Expr

    @cached_property
    def operands(self) -> tuple[Tensor, ...]:
        return tuple(dict.fromkeys(term.args[0] for term in walk(self.body) if term.op == "read"))

    @property
    def is_constant(self) -> bool:
        return self.body.symbols.issubset(self.axes) and super().is_constant

    def at(self, index: Sequence[Size]) -> Expr:
        element: Expr = substitute(self.body, dict(zip(self.axes, index)))
        return element


@dataclass(frozen=True, eq=False)
class Matmul(Form):
    """`[..., M, K]` times `[..., K, N]` with the same batch dimensions, or `[..., K]` times `[K, N]`.

    Here and in `Convolution` and `Attention`, operands and result are all float32 or all float64.
    """

    left: Tensor
    right: Tensor


@dataclass(frozen=True, eq=False)
class Convolution(Form):
    """`[N, C, *space]` with filters `[K, C / groups, *taps]`, whose shape is static, and no bias.

    `padding` is the count of zeros before each dimension. The result's shape implies those after it.
    """

    image: Tensor
    filters: Tensor
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int


@dataclass(frozen=True, eq=False)
class Attention(Form):
    """`softmax(query @ key.T + bias) @ value`, with zeros for a row whose every score is minus infinity.

    The shapes are `[..., L, D]`, `[..., S, D]`, `[..., S, E]` and `[..., L, S]`, with the same batch
    dimensions. The query is already scaled. With `causal`, query `i` sees the keys up to `i`.
    """

    query: Tensor
    key: Tensor
    value: Tensor
    bias: Tensor | None
    causal: bool


@dataclass(frozen=True, eq=False)
class Scan(Form):
    """The running combination along the last dimension, the current element included."""

    source: Tensor
    combine: Combine


@dataclass(frozen=True, eq=False)
class Scatter(Form):
    """`base`, with each of `values` written or combined, in order, at its row-major position.

    `positions` is int64 and has the shape of `values`. A position outside `base` is skipped.
    """

    base: Tensor
    positions: Tensor
    values: Tensor
    combine: Combine | None


@dataclass(frozen=True, eq=False)
class Sort(Form):
    """The int64 indices that sort the last dimension, stably, with NaN as the greatest value.

    A result whose last dimension is shorter than that of the keys holds the first of them.
    """

    keys: Tensor
    descending: bool


@dataclass(frozen=True, eq=False)
class Recurrence:
    """At each `step`, `updated` is computed from `carried`, which is `initial` or the last update."""

    step: Axis
    initial: tuple[Tensor, ...]
    carried: tuple[Tensor, ...]
    updated: tuple[Tensor, ...]


@dataclass(frozen=True, eq=False)
class History(Form):
    """Every value of one state of a recurrence, the initial one first: `[steps + 1, *shape]`."""

    recurrence: Recurrence
    state: int

    @cached_property
    def operands(self) -> tuple[Tensor, ...]:
        return self.recurrence.initial + self.recurrence.updated

    @property
    def is_constant(self) -> bool:
        return False


def compute(shape: Sequence[Size], element: Callable[[Shape], Expr]) -> Tensor:
    """The tensor whose element at each index is `element(index)`."""
    axes, index = new_axes(shape)
    body = element(index)
    # Models repeat themselves, as with one attention mask for every layer. Equal maps are one tensor.
    places = {axis: intern((Axis, d, axis.extent), lambda: Axis(axis.extent)) for d, axis in enumerate(axes)}
    key = (Tensor, tuple(places.values()), substitute(body, places))
    return intern(key, lambda: Tensor(tuple(shape), body.dtype, Map(axes, body)))


def recur(
    steps: Size, initial: Sequence[Tensor], update: Callable[[Axis, list[Tensor]], Sequence[Tensor]]
) -> list[Tensor]:
    """The history of each state under `update(step, states)`, as one native loop. These do not nest."""
    step = Axis(steps, "step")
    carried = [Tensor(state.shape, state.dtype, Given()) for state in initial]
    updated = tuple(update(step, carried))
    assert [(t.shape, t.dtype) for t in updated] == [(t.shape, t.dtype) for t in initial]
    recurrence = Recurrence(step, tuple(initial), tuple(carried), updated)
    return [Tensor((steps + 1, *t.shape), t.dtype, History(recurrence, n)) for n, t in enumerate(initial)]
