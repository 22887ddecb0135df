"""Nodes with complex arguments, as the real operators on each part. What is not listed here falls back."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from firebrick.graph import DType
from firebrick.ops import complex_math
from firebrick.ops.creation import full_like
from firebrick.ops.promotion import cast, pointwise
from firebrick.ops.registry import Unsupported, lower_node, operator
from firebrick.ops.shapes import conform
from firebrick.ops.values import PARTS, Complex, interleaved, parted
from firebrick.tensor import Expr, Tensor, require

# Operators that are linear in their data, and so act on each part alone.
LINEAR = """
    _to_copy _unsafe_view add alias cat clone constant_pad_nd copy cumsum detach diagonal diagonal_scatter
    embedding empty empty_like expand fill flip full full_like gather index index_add index_copy index_put
    index_select lift_fresh masked_fill masked_select mean neg new_empty new_full new_zeros pad permute
    reflection_pad1d repeat replication_pad1d reshape roll rsub scalar_tensor select select_scatter slice
    slice_scatter split_with_sizes squeeze stack sub sum t transpose tril triu unfold unsqueeze view where
    zero zeros zeros_like
""".split()  # noqa: SIM905
_DATA = ("self", "other", "tensors", "src", "source", "values", "value", "fill_value", "s", "weight")

# Operators that make real values of a complex type.
_REAL_VALUED = ("ones", "ones_like", "new_ones", "eye")

# Operators that are linear in each of their two arguments.
_BILINEAR = ("mul", "matmul", "mm", "bmm", "mv", "dot")


def is_complex(argument: Any) -> bool:
    if isinstance(argument, tuple):
        return any(map(is_complex, argument))
    return isinstance(argument, Complex | complex) or (isinstance(argument, DType) and argument in PARTS)


def lower_complex(op: str, arguments: Mapping[str, Any]) -> tuple[Any, ...]:
    name = op.split(".")[1]
    if {name, name.removesuffix("_copy")} & {*LINEAR, *_REAL_VALUED} and not op.endswith(".dtype"):
        return _by_parts(op, name, arguments)
    if name in _BILINEAR:
        return (bilinear(lambda *pair: lower_node(op, dict(zip(arguments, pair)))[0], *arguments.values()),)
    if name in complex_math.FUNCTIONS:
        return (complex_math.evaluate(name, arguments),)
    return lower_node(op, arguments)


def _joined(real: Tensor, imag: Tensor) -> Complex:
    if real.dtype not in PARTS.values():
        raise Unsupported(f"complex numbers cannot have parts of {real.dtype}")
    return Complex(real, conform(cast(imag, real.dtype), real.shape))


def _by_parts(op: str, name: str, arguments: Mapping[str, Any]) -> tuple[Tensor | Complex, ...]:
    reals = lower_node(op, _arguments_for(0, arguments))
    if name in _REAL_VALUED:
        imags = tuple(full_like(real, 0) for real in reals)
    else:
        imags = lower_node(op, _arguments_for(1, arguments))
    wanted = arguments["self"].dtype if name == "copy" else arguments.get("dtype")
    if wanted is None or wanted in PARTS:
        return tuple(map(_joined, reals, imags))
    # A real type discards the imaginary part, except that any nonzero number is true.
    return (pointwise(Expr.__or__, *reals, *imags),) if wanted is DType.bool else reals


def _arguments_for(part: int, arguments: Mapping[str, Any]) -> dict[str, Any]:
    def of(name: str, argument: Any) -> Any:
        if isinstance(argument, DType):
            return PARTS.get(argument, argument)
        if name not in _DATA or argument is None:
            return argument
        if isinstance(argument, tuple):
            return tuple(of(name, item) for item in argument)
        real, imag = complex_math.parts(argument)
        if part and imag is None:
            return full_like(real, 0) if isinstance(real, Tensor) else 0
        return (real, imag)[part]

    return {name: of(name, argument) for name, argument in arguments.items()}


def bilinear(product: Callable[[Any, Any], Tensor], left: Any, right: Any) -> Complex:
    """A product of two values, of which one may be real."""
    (a, b), (c, d) = complex_math.parts(left), complex_math.parts(right)
    if b is None or d is None:
        return _joined(product(a, c), product(a, d) if b is None else product(b, c))
    real = pointwise(Expr.__sub__, product(a, c), product(b, d))
    return _joined(real, pointwise(Expr.__add__, product(a, d), product(b, c)))


@operator("aten.view_as_real", "aten.view_as_real_copy")
def view_as_real(x: Complex) -> Tensor:
    return interleaved(x)


@operator("aten.view_as_complex", "aten.view_as_complex_copy")
def view_as_complex(x: Tensor) -> Complex:
    require(x.rank > 0, "a complex number needs a pair of reals")
    pair = parted(conform(x, (*x.shape[:-1], 2)))
    return _joined(pair.real, pair.imag)


@operator("aten.complex")
def from_parts(real: Tensor, imag: Tensor) -> Complex:
    return _joined(pointwise(lambda a, _: a, real, imag), pointwise(lambda _, b: b, real, imag))


@operator("aten.polar")
def polar(abs: Tensor, angle: Tensor) -> Complex:
    return _joined(*(pointwise(lambda r, t: complex_math.turned(r, t)[part], abs, angle) for part in (0, 1)))


@operator("aten._conj", "aten._conj_copy", "aten._conj_physical")
def conjugate(x: Tensor | Complex) -> Tensor | Complex:
    return Complex(x.real, negated(x.imag)) if isinstance(x, Complex) else x


@operator("aten._neg_view", "aten._neg_view_copy")
def negated(x: Tensor) -> Tensor:
    return pointwise(Expr.__neg__, x)
