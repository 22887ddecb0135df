"""Calling a compiled model with flat inputs, for an outcome in the same form as eager's."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Protocol

import numpy as np

from firebrick.capture.calls import Inputs
from firebrick.capture.tensors import private, to_tensor
from firebrick.graph import Graph
from firebrick.graph.signature import Fixed, Leaf, Tree


class Compiled(Protocol):
    @property
    def graph(self) -> Graph: ...

    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

    def reset(self) -> None: ...


def run(model: Compiled, inputs: Inputs, repeats: int = 1) -> list[Any]:
    """From fresh state, each call's flat results and then its inputs as it leaves them."""
    signature = model.graph.signature
    outcome: list[Any] = []
    try:
        for _ in range(repeats):
            copies = [private(x) for x in inputs]
            result = model(**{p.name: _nested(p.tree, copies) for p in signature.parameters})
            outcome += [*_leaves(signature.result, result), *copies]
    finally:
        model.reset()
    return outcome


def _nested(tree: Tree, inputs: list[Any]) -> Any:
    if isinstance(tree, Leaf):
        return inputs[tree.position]
    if isinstance(tree, Fixed):
        return tree.value
    items = [_nested(item, inputs) for item in tree.items]
    return items if tree.kind in ("tuple", "list") else dict(zip(tree.keys, items))


def _leaves(tree: Tree, value: Any) -> Iterator[Any]:
    if isinstance(tree, Leaf):
        yield to_tensor(value) if isinstance(value, np.ndarray) else value
    elif not isinstance(tree, Fixed):
        for key, item in zip(tree.keys or range(len(tree.items)), tree.items):
            by_key = tree.kind != "record" or isinstance(value, Mapping)
            yield from _leaves(item, value[key] if by_key else getattr(value, str(key)))
