"""The table of operators. A lowering's annotations are its contract: other arguments never reach it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from functools import cache, partial
from types import UnionType
from typing import Any, Literal, TypeAlias, TypeVar, Union, get_args, get_origin, get_type_hints

from firebrick.errors import CompileError
from firebrick.graph import DType, Sym
from firebrick.graph.reals import Real
from firebrick.tensor import Expr, Tensor

Known: TypeAlias = float | Sym | Real  # a number that follows from sizes alone
Scalar: TypeAlias = "Known | Expr"  # an `Expr` is a Python float that comes from data
Value: TypeAlias = "Tensor | Scalar"
Lowering = TypeVar("Lowering", bound=Callable[..., Any])

OPERATORS: dict[str, partial[Any]] = {}

# The aliases that annotations use, as types that can be inspected.
_ALIASES = {
    "Size": int | Sym,
    "Shape": tuple[int | Sym, ...],
    "Scalar": float | Sym | Real | Expr,
    "Value": Tensor | float | Sym | Real | Expr,
}


class Unsupported(CompileError):
    """The node is sound, but has no lowering for these arguments, so torch has to run it."""


def operator(*names: str, **fixed: Any) -> Callable[[Lowering], Lowering]:
    """Register a lowering for some overloads; `aten.flip` is short for `aten.flip.default`.

    Its parameters have the schema's names, except that `x` may stand for `self` or `input`. It returns a
    value, or nested sequences of them. `fixed` supplies the parameters that tell one overload from another.
    """

    def register(lowering: Lowering) -> Lowering:
        for name in names:
            overload = name if name.count(".") > 1 or not name.startswith("aten.") else f"{name}.default"
            assert overload not in OPERATORS, f"{overload} has two lowerings"
            OPERATORS[overload] = partial(lowering, **fixed)
        return lowering

    return register


def lower_node(op: str, arguments: Mapping[str, Any]) -> tuple[Any, ...]:
    """The flat results of a node, from its arguments by schema name, with references resolved."""
    if op not in OPERATORS:
        raise Unsupported(f"{op} has no lowering")
    lowering = OPERATORS[op]
    signature, hints = contract(lowering.func)
    named = {"x" if key in ("self", "input") and "x" in hints else key: v for key, v in arguments.items()}
    try:
        signature.bind(**lowering.keywords, **named)
    except TypeError as error:
        raise Unsupported(f"{op} has no lowering for these arguments: {error}") from None
    for name, value in named.items():
        if not _fits(value, hints.get(name, Any)):
            raise Unsupported(f"{op} has no lowering for {name}={value!r}")
    return _flat(lowering(**named))


@cache
def contract(lowering: Callable[..., Any]) -> tuple[inspect.Signature, dict[str, Any]]:
    return inspect.signature(lowering), get_type_hints(lowering, localns=_ALIASES)


def _fits(value: object, hint: Any) -> bool:
    origin, members = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return any(_fits(value, member) for member in members)
    if origin is Literal:
        return isinstance(value, str | int | None) and value in members
    if origin is not None:
        return isinstance(value, tuple | list) and all(_fits(item, members[0]) for item in value)
    if hint in (Tensor, DType) and isinstance(value, hint):
        return (value.dtype if isinstance(value, Tensor) else value).kind != "complex"
    return hint is Any or isinstance(value, int | float if hint is float else hint)


def _flat(result: object) -> tuple[Any, ...]:
    if isinstance(result, tuple | list):
        return tuple(value for item in result for value in _flat(item))
    return () if result is None else (result,)
