"""How a model is called: its parameters, their ranges, and the nesting of arguments and results."""

from __future__ import annotations

from typing import Literal, TypeAlias

from firebrick.graph.dtypes import DType
from firebrick.graph.frozen import frozen


@frozen
class Leaf:
    """The tensor at this position of the flat inputs or results. A `scalar` result is a Python number."""

    position: int
    scalar: bool = False


@frozen
class Fixed:
    """A plain value that the model was compiled for, or always returns."""

    value: bool | int | float | str | None


@frozen
class Nest:
    """A container. Dicts and records (named tuples, dataclasses, `ModelOutput`s) have a key per item."""

    kind: Literal["tuple", "list", "dict", "record"]
    items: tuple[Tree, ...]
    keys: tuple[str | int, ...] = ()
    name: str = ""  # a record's class, as `module:qualified.name`


Tree: TypeAlias = "Leaf | Fixed | Nest"


@frozen
class Parameter:
    """One argument, to be passed by position or by name. A `Fixed` one may be left out."""

    name: str
    tree: Tree
    keyword_only: bool = False


@frozen
class Span:
    """The sizes that one dimension may take, and the one to tune for."""

    low: int
    high: int
    typical: int


@frozen
class InputSpec:
    name: str  # as the caller would write it: `batch['text']`
    dtype: DType
    spans: tuple[Span, ...]


@frozen
class Signature:
    parameters: tuple[Parameter, ...]
    inputs: tuple[InputSpec, ...]
    result: Tree
