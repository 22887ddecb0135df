"""Computes expressions at one point of a loop nest, as scalars or as vectors along one axis."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, TypeAlias

from firebrick import lang
from firebrick.graph import Axis, DType, Shape, Size, Sym, Symbol, sizes
from firebrick.lang import Pointer, Value, Variable, elementwise, half
from firebrick.tensor import Expr, Tensor

if TYPE_CHECKING:
    from typing_extensions import Self

# Records a message, a bad index and its extent, or a negative extent if what failed is a condition.
Fail: TypeAlias = Callable[[str, Value, Value], None]


class Scope(lang.Sizes, ABC):
    """The values known at a point in the code. An expression is a vector if it depends on `lane`.

    Loops bind symbols in a new scope, which must not be used after its block ends.
    """

    def __init__(self, symbols: dict[Symbol, Value], memory: dict[Tensor, Pointer], fail: Fail) -> None:
        super().__init__(dict(symbols))
        self.memory = memory
        self.bound = frozenset(symbols)
        self.lane: Axis | None = None
        self.mask: Value | None = None  # the lanes that count, if not all do; never none of them
        self._fail = fail

    @abstractmethod
    def reduce(self, reduction: Expr) -> Value:
        """The value of a reduction, in the device's own way."""

    def child(self) -> Self:
        scope = copy.copy(self)
        scope.known = dict(self.known)
        return scope

    def bind(self, symbol: Symbol, value: Value) -> None:
        self.known[symbol] = value
        self.bound |= {symbol}

    def name(self, size: Size, least: int, most: int) -> Size:
        """A size as one symbol with a known range, which keeps the expressions that use it small."""
        least, most = max(least, sizes.low(size)), min(most, sizes.high(size))
        if least >= most:
            return most
        symbol = Symbol("n", least, most, most)
        self.bind(symbol, self.size(size))
        return symbol

    def part(self, extent: Size, start: Size, most: Size) -> Size:
        """The length of the piece at `start`, when an extent is cut into pieces of `most`."""
        return (
            most
            if extent % most == 0
            else self.name(sizes.minimum(most, extent - start), 1, sizes.high(most))
        )

    def unflatten(self, position: Size, shape: Sequence[Size]) -> Shape:
        """The index of a position, as axes of its own."""
        index: list[Size] = []
        for part, extent in zip(sizes.unflatten(position, shape), shape):
            index.append(0 if sizes.high(extent) <= 1 else Axis(extent))
            if isinstance(index[-1], Axis):
                self.bind(index[-1], self.size(part))
        return tuple(index)

    @contextmanager
    def over(self, extent: Size) -> Iterator[tuple[Self, Size]]:
        """A loop over `range(extent)`."""
        if extent == 1:
            yield self.child(), 0
            return
        with lang.loop(self.size(extent)) as value:
            scope, axis = self.child(), Axis(extent)
            scope.bind(axis, value)
            yield scope, axis

    @contextmanager
    def over_all(self, shape: Sequence[Size]) -> Iterator[tuple[Self, Shape]]:
        """Nested loops over every index of the shape."""
        scope, index = self, []
        with ExitStack() as loops:
            for extent in shape:
                scope, i = loops.enter_context(scope.over(extent))
                index.append(i)
            yield scope.child(), tuple(index)

    @contextmanager
    def given(self, condition: Size) -> Iterator[Self]:
        """A block that runs if the condition holds."""
        if sizes.holds(condition):
            yield self.child()
            return
        with lang.when(self.condition(condition)):
            yield self.child()

    @property
    def lanes(self) -> int:
        return 1 if self.lane is None else sizes.high(self.lane.extent)

    def address(self, element: Expr) -> Pointer:
        buffer, offset = element.args
        return self.memory[buffer] + self.size(offset)

    def value(self, expr: Expr) -> Value:
        if expr not in self.known:
            self.known[expr] = self._evaluate(expr)
        return self.known[expr]

    def store(self, target: Expr, value: Value) -> None:
        buffer, offset = target.args
        start, stride = self._progression(offset)
        if stride == 0:
            self.address(target).store(lang.extract(value, 0))
        elif stride == 1:
            (self.memory[buffer] + self.size(start)).store(lang.splat(value, self.lanes), self.mask)
        else:
            self.memory[buffer].scatter(self.size(offset), value, self._active())

    def _evaluate(self, expr: Expr) -> Value:
        op, args, dtype = expr.op, expr.args, expr.dtype
        match op:
            case "constant":
                return lang.const(args[0], dtype.computed_as)
            case "size":
                return self.size(args[0]) if isinstance(args[0], Sym) else self.real(args[0])
            case "read":
                return self._load(*args)
            case "checked":
                for index in args[1:]:
                    self.size(index)
                return self.value(args[0])
            case "ensure":
                with self._if_any(~self.value(args[1])):
                    self._fail(args[2], lang.integer(0), lang.integer(-1))
                return self.value(args[0])
            case "cast":
                return elementwise.cast(self.value(args[0]), dtype)
            case "bitcast":
                value = self.value(args[0])
                bits = half.narrow(value, args[0].dtype) if args[0].dtype.is_half else value
                return half.widen(bits.bitcast(DType.uint16), dtype) if dtype.is_half else bits.bitcast(dtype)
            case "where":
                return lang.select(*map(self.value, args))
            case "choose":
                return self._choose(expr)
            case "reduce":
                return self.reduce(expr)
        return elementwise.OPERATIONS[op](*map(self.value, args))

    def _active(self) -> Value:
        return lang.const(True, DType.bool, self.lanes) if self.mask is None else self.mask

    @contextmanager
    def _if_any(self, condition: Value) -> Iterator[Value]:
        """A block that runs if the condition holds in a lane that counts. It is given those lanes."""
        counted = condition & self._active() if condition.lanes > 1 else condition
        with lang.when(lang.any_lane(counted)):
            yield counted

    def _progression(self, offset: Size) -> tuple[Size, Size | None]:
        """The offset in lane 0 and the step between lanes, which is `None` if it is uneven."""
        if self.lane is None or self.lane not in sizes.symbols(offset):
            return offset, 0
        stride, start = sizes.split(offset, self.lane)
        return start, None if self.lane in sizes.symbols(stride) | sizes.symbols(start) else stride

    def _load(self, buffer: Tensor, offset: Size) -> Value:
        start, stride = self._progression(offset)
        if stride is None or (self.mask is not None and stride not in (0, 1)):
            return self.memory[buffer].gather(self.size(offset), self._active())
        first, lanes = self.memory[buffer] + self.size(start), self.lanes
        if stride in (0, 1):
            return first.load(lanes, self.mask) if stride else first.load()
        if stride == 2:
            # The second vector overlaps the first, so as not to read past the last element.
            picks = [2 * lane + (2 * lane >= lanes) for lane in range(lanes)]
            return lang.shuffle(first.load(lanes), (first + (lanes - 1)).load(lanes), picks)
        # Separate loads beat the gather instruction on most cores.
        return lang.assemble([first[self.size(stride) * lane] for lane in range(lanes)])

    def _choose(self, expr: Expr) -> Value:
        condition = self.condition(expr.args[0])
        result = Variable(
            lang.const(0, expr.dtype.computed_as, self.lanes if self.lane in expr.symbols else 1)
        )
        for taken, arm in zip((condition, ~condition), expr.args[1:]):
            with self._if_any(taken) as counted:
                scope = self.child()
                scope.mask = counted if counted.lanes > 1 else self.mask
                result.set(lang.select(counted, scope.value(arm), result.get()))
        return result.get()

    def _compute(self, size: Sym) -> Value:
        if size.op != "lookup":
            return super()._compute(size)
        index, extent = self.value(size.args[0]), self.size(size.args[1])
        outside = index.to(DType.uint64) >= extent.to(DType.uint64)
        with self._if_any(outside) as counted:
            self._fail(size.args[2], lang.fold(lang.select(counted, index, -(2**63)), lang.greater), extent)
        return lang.select(outside, 0, index)
