"""The stored form of a model: variants of a graph of ATen nodes, with the weights that they share."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import field
from typing import Any, Literal, TypeAlias

from numpy.typing import NDArray

from firebrick.graph.dtypes import DType
from firebrick.graph.frozen import frozen
from firebrick.graph.signature import Signature
from firebrick.graph.sizes import Shape, Size


@frozen
class Ref:
    """A weight, a parameter of an enclosing block, or an earlier node's result."""

    name: str


Argument: TypeAlias = "bool | int | float | complex | str | DType | Ref | Block | tuple[Argument, ...] | None"


@frozen
class TensorType:
    """What a node that torch runs is expected to return. `None` is a size defined by data."""

    dtype: DType
    shape: tuple[Size | None, ...]


@frozen
class Node:
    """One operation. Its arguments have the names of the operator's schema, with defaults written out.

    `op` is one of:
    - an ATen overload, such as `aten.add.Tensor`, less its device, layout and memory format arguments;
    - `scalar.<name>`, arithmetic on sizes and Python numbers, with arguments `a` and `b`;
    - `control.if(condition, then, otherwise, operands)`, where both blocks take the operands;
    - `control.loop(condition, body, carried, operands)`, where both blocks take the carried values and then
      the operands.
    """

    op: str
    arguments: Mapping[str, Argument]
    results: tuple[str, ...]  # one name per value; tuples and lists are flattened
    source: str = ""  # the user's line, as `file.py:12`, with no directory
    types: tuple[TensorType, ...] = ()  # only where the operator has no lowering


@frozen
class Block:
    parameters: tuple[str, ...]
    nodes: tuple[Node, ...]
    results: tuple[Argument, ...]

    def walk(self) -> Iterator[Node]:
        """Every node, those of inner blocks included."""
        for node in self.nodes:
            yield node
            for argument in flattened(node.arguments.values()):
                if isinstance(argument, Block):
                    yield from argument.walk()


def flattened(arguments: Iterable[Argument]) -> Iterator[Argument]:
    """The arguments, with each tuple replaced by its items."""
    for argument in arguments:
        if isinstance(argument, tuple):
            yield from flattened(argument)
        else:
            yield argument


@frozen
class Variant:
    """A graph that is valid for inputs of these shapes, when every guard holds.

    Each symbol stands alone as some dimension. The body takes the inputs, then the state. It returns the
    model's results, then the new value of each written input, then the new state.
    """

    shapes: tuple[Shape, ...]
    guards: tuple[Size, ...]
    body: Block
    written: tuple[int, ...] = ()  # the positions of the inputs that the model writes to


@frozen
class Probe:
    """Synthetic flat inputs with PyTorch's results, to check code that is built where torch is absent."""

    inputs: tuple[NDArray[Any], ...]
    expected: tuple[NDArray[Any], ...]
    tolerances: tuple[float, ...]  # the absolute error allowed in each result


@frozen
class Graph:
    signature: Signature
    variants: tuple[Variant, ...]  # a call runs the first that fits
    weights: Mapping[str, NDArray[Any]] = field(repr=False)  # contiguous, and never written
    state: tuple[str, ...] = ()  # the weights that are the starting values of mutated buffers
    precision: Literal["float32", "half"] = "float32"
    probe: Probe | None = field(default=None, repr=False)
