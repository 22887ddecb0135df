"""Runs a graph's nodes in torch, one by one."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from firebrick.capture.tensors import torch_dtype
from firebrick.graph import Argument, Block, DType, Graph, Node, Ref

_SCALARS: dict[str, Callable[..., Any]] = {
    **vars(math),
    **vars(operator),
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.not_,
    "ite": torch.sym_ite,
    **{function.__name__: function for function in (min, max, round, float, int)},
}


def replay(block: Block, arguments: Sequence[Any], outer: Mapping[str, Any]) -> dict[str, Any]:
    """The value of every name, once the block has run."""
    values = {**outer, **dict(zip(block.parameters, arguments))}
    for node in block.nodes:
        values.update(zip(node.results, apply(node, values)))
    return values


def resolved(argument: Argument, values: Mapping[str, Any]) -> Any:
    if isinstance(argument, Ref):
        return values[argument.name]
    if isinstance(argument, tuple):
        return [resolved(item, values) for item in argument]
    if isinstance(argument, Block):
        return lambda *arguments: resolved(argument.results, replay(argument, arguments, values))
    return torch_dtype(argument) if isinstance(argument, DType) else argument


def apply(node: Node, values: Mapping[str, Any]) -> list[Any]:
    """The node's flat results."""
    given = {name: resolved(argument, values) for name, argument in node.arguments.items()}
    if node.op == "control.if":
        result = given["then" if given["condition"] else "otherwise"](*given["operands"])
    elif node.op == "control.loop":
        result = given["carried"]
        while given["condition"](*result, *given["operands"])[0]:
            result = given["body"](*result, *given["operands"])
    elif node.op.startswith("scalar."):
        result = _SCALARS[node.op.removeprefix("scalar.")](*given.values())
    else:
        # A graph has no strides, and some operators accept only contiguous tensors.
        given = {name: x.contiguous() if isinstance(x, torch.Tensor) else x for name, x in given.items()}
        result = _overload(node)(**given)
    return [value for value in tree_leaves(result) if value is not None]


def _overload(node: Node) -> Any:
    return operator.attrgetter(node.op)(torch.ops)


def is_arbitrary(node: Node) -> bool:
    """Whether two right runs of the node may give different values."""
    for inner in Block((), (node,), ()).walk():
        if not inner.op.startswith(("control.", "scalar.")):
            # Attention and recurrent layers are marked as random for their dropout, which is rarely on.
            rates = [rate for name, rate in inner.arguments.items() if name in ("dropout", "dropout_p")]
            active = all(rates) and inner.arguments.get("train", inner.arguments.get("training")) is not False
            if "empty" in inner.op or (torch.Tag.nondeterministic_seeded in _overload(inner).tags and active):
                return True
    return False


def is_random(graph: Graph) -> bool:
    nodes = (node for variant in graph.variants for node in variant.body.nodes)
    return any(is_arbitrary(node) and "empty" not in node.op for node in nodes)
