"""`torch.compile(module, backend="firebrick")`: each of Dynamo's graphs is compiled at its first call."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import torch

from firebrick.api.deferred import Options, defer

_OPTIONS = frozenset(field.name for field in dataclasses.fields(Options))


def backend(
    graph: torch.fx.GraphModule,
    examples: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """`options` may hold those of `firebrick.compile`. The others, and `mode`, are Inductor's, and unused."""
    ours = Options(**{name: value for name, value in (options or {}).items() if name in _OPTIONS})
    _fold_settled_numbers(graph)
    sources = _sources(graph)
    compiled: Callable[..., Any] = defer(_Graph(graph, sources), ours)
    held = (*graph.parameters(), *graph.buffers())
    if not held and not any(isinstance(example, torch.SymInt) for example in examples):
        return compiled
    passed = [(n, isinstance(each, torch.SymInt)) for n, each in enumerate(examples) if n not in sources]

    def run(*args: Any) -> Any:
        return compiled(*[_as_size(args[n]) if is_integer else args[n] for n, is_integer in passed], *held)

    return run


def _fold_settled_numbers(graph: torch.fx.GraphModule) -> None:
    """Dynamo passes a float in a tensor, even where an operator made it guard the value, as of an `eps`."""
    numbers = {node: node.meta.get("example_value") for node in graph.graph.nodes}
    settled = {
        node: float(number.node.expr)
        for node, number in numbers.items()
        if isinstance(number, torch.SymFloat) and number.node.expr.is_number
    }
    for node in numbers:
        node.args, node.kwargs = torch.fx.map_arg((node.args, node.kwargs), lambda n: settled.get(n, n))
    for node in settled:
        graph.graph.erase_node(node)
    graph.recompile()


def _as_size(integer: int) -> torch.Tensor | int:
    """An integer that is no tensor's size becomes one, so that it too can vary within a build."""
    return torch.empty(integer, 0, device="cpu") if integer >= 0 else integer


def _values(graph: torch.fx.GraphModule) -> list[Any]:
    return [node.meta["example_value"] for node in graph.graph.find_nodes(op="placeholder")]


def _sources(graph: torch.fx.GraphModule) -> dict[int, tuple[int, int]]:
    """For each integer argument that is a tensor's size, the tensor's position and the dimension."""
    values = _values(graph)
    sizes: dict[Any, tuple[int, int]] = {
        size.node.expr: (position, dim)
        for position, value in enumerate(values)
        if isinstance(value, torch.Tensor)
        for dim, size in enumerate(cast(Sequence[Any], value.shape))
        if isinstance(size, torch.SymInt)
    }
    return {
        position: sizes[value.node.expr]
        for position, value in enumerate(values)
        if isinstance(value, torch.SymInt) and value.node.expr in sizes
    }


class _Graph:
    """The graph as a function of tensors. Dynamo guards what it assumes, so a survey need not look inside."""

    __slots__ = ("graph", "integers", "sources")

    def __init__(self, graph: torch.fx.GraphModule, sources: Mapping[int, tuple[int, int]]) -> None:
        self.graph, self.sources = graph, sources
        self.integers = [isinstance(value, torch.SymInt) for value in _values(graph)]

    def __call__(self, *passed: Any) -> Any:
        positions = [n for n in range(len(self.integers)) if n not in self.sources]
        args: dict[int, Any] = {
            n: value.shape[0] if self.integers[n] and isinstance(value, torch.Tensor) else value
            for n, value in zip(positions, passed)
        }
        args |= {n: args[position].shape[dim] for n, (position, dim) in self.sources.items()}
        return self.graph.forward(*(args[n] for n in sorted(args)))
