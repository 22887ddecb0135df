"""Walks a variant's nodes, and returns its straight runs with the script that joins them."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from firebrick.errors import CompileError
from firebrick.graph import Argument, Block, DType, Graph, Node, Ref, Symbol, TensorType, Variant, script
from firebrick.ops.blocks import Closure
from firebrick.ops.complex import is_complex, lower_complex
from firebrick.ops.fallbacks import fall_back, handed_out, received
from firebrick.ops.recorder import Recorder, recorder, recording
from firebrick.ops.registry import OPERATORS, Unsupported, lower_node
from firebrick.ops.selection import has_masks, without_masks
from firebrick.ops.values import PARTS, Complex, Truth, Value, packed, parted
from firebrick.tensor import Function, Origin, Tensor, tracing
from firebrick.tensor.forms import Weight


@dataclass(frozen=True)
class Lowered:
    """Takes the inputs and the state, and returns what the variant's body does.

    With no script, that is the one function. `fallbacks` are the nodes that torch runs.
    """

    functions: tuple[Function, ...]
    script: script.Script | None
    fallbacks: tuple[Node, ...]


@dataclass(frozen=True)
class _Scope:
    names: ChainMap[str, Value]
    fallbacks: list[Node] = field(default_factory=list)


def lower(graph: Graph, variant: Variant) -> Lowered:
    kinds = [TensorType(spec.dtype, shape) for spec, shape in zip(graph.signature.inputs, variant.shapes)]
    kinds += [TensorType(_dtype(graph, name), graph.weights[name].shape) for name in graph.state]
    scope = _Scope(ChainMap({name: _weight(graph, name) for name in graph.weights}))
    steps = Recorder(len(kinds))
    with recording(steps), tracing(Origin("the model"), steps.requirements):
        arguments = [received(slot, kind) for slot, kind in enumerate(kinds)]
        parameters = [tensor for tensor in steps.slots if isinstance(tensor, Tensor)]
        values = _lower_block(variant.body, arguments, scope)
        slots = steps.finish([packed(value) for value in values])
        results = tuple(map(handed_out, slots, values))
        measures = _measure_inputs(variant, steps)
        functions, wirings = steps.functions(parameters, variant.guards)
    functions = tuple(replace(function, precision=graph.precision) for function in functions)
    if steps.steps == [script.Run(0)]:
        return Lowered(functions, None, ())
    # Sizes are read from the inputs only once the first function has accepted those.
    after_entry = steps.steps.index(script.Run(0)) + 1
    main = script.Routine((*steps.steps[:after_entry], *measures, *steps.steps[after_entry:]), results)
    return Lowered(functions, script.Script(main, wirings), tuple(scope.fallbacks))


def _dtype(graph: Graph, weight: str) -> DType:
    return DType[graph.weights[weight].dtype.name]


def _weight(graph: Graph, name: str) -> Tensor | Complex:
    shape, dtype = graph.weights[name].shape, _dtype(graph, name)
    if dtype in PARTS:
        return parted(Tensor((*shape, 2), PARTS[dtype], Weight(name)))
    return Tensor(shape, dtype, Weight(name))


def _measure_inputs(variant: Variant, steps: Recorder) -> list[script.Measure]:
    measures = []
    for position, shape in enumerate(variant.shapes):
        for dimension, size in enumerate(shape):
            if isinstance(size, Symbol) and size not in steps.slots:
                steps.slots[size] = steps.new_slot()
                measures.append(script.Measure(steps.slots[size], position, dimension))
    return measures


def _lower_block(block: Block, arguments: Sequence[Value], outer: _Scope) -> list[Value]:
    scope = _Scope(outer.names.new_child(_named(block.parameters, arguments, "parameters")), outer.fallbacks)
    for node in block.nodes:
        origin = Origin(node.op, node.source)
        try:
            with tracing(origin, recorder().requirements):
                values = _lower_node(node, scope)
                recorder().vet(map(packed, values))
                scope.names.update(_named(node.results, values, "results"))
        except CompileError as error:
            raise CompileError(str(error) if str(origin) in str(error) else f"{origin}: {error}") from error
        except Exception as error:  # a file's nodes are not trusted to make sense
            raise CompileError(f"{origin}: its arguments are not valid ({error!r})") from error
    return [_resolved(result, scope) for result in block.results]


def _named(names: Sequence[str], values: Sequence[Value], what: str) -> dict[str, Value]:
    if len(names) != len(values):
        raise CompileError(f"expected {len(names)} {what}, but there are {len(values)}")
    return dict(zip(names, values))


def _lower_node(node: Node, scope: _Scope) -> Sequence[Value]:
    arguments = {name: _resolved(argument, scope) for name, argument in node.arguments.items()}
    requirements = recorder().requirements
    earlier = len(requirements)
    try:
        return _lower_natively(node.op, _plain(node.op, arguments))
    except Unsupported:
        if not node.types:
            raise
    del requirements[earlier:]  # those of a lowering that gave up do not bind torch
    scope.fallbacks.append(node)
    return fall_back(node.op, arguments, node.types)


def _lower_natively(op: str, arguments: dict[str, Any]) -> Sequence[Value]:
    lowering = (
        lower_complex if op.startswith("aten.") and is_complex(tuple(arguments.values())) else lower_node
    )
    try:
        return lowering(op, arguments)
    except Unsupported:
        if op not in OPERATORS or not has_masks(arguments):
            raise
    # Only now, since counting cuts the straight run, and writing one value under a mask needs no count.
    return lowering(op, arguments | {"indices": without_masks(arguments["self"].shape, arguments["indices"])})


def _plain(op: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Operators see a bool as 0 or 1. Only the values that pass through blocks keep their kind."""

    def plain(value: Any) -> Any:
        if isinstance(value, tuple) and not op.startswith("control."):
            return tuple(map(plain, value))
        return value.condition if isinstance(value, Truth) else value

    return {name: plain(value) for name, value in arguments.items()}


def _resolved(argument: Argument, scope: _Scope) -> Any:
    if isinstance(argument, tuple):
        return tuple(_resolved(item, scope) for item in argument)
    if isinstance(argument, Block):
        captured = tuple(scope.names[name] for name in _mentioned(argument) if name in scope.names)
        return Closure(lambda values: _lower_block(argument, values, scope), captured)
    if not isinstance(argument, Ref):
        return argument
    if argument.name not in scope.names:
        raise CompileError(f"nothing is named {argument.name!r}")
    return scope.names[argument.name]


def _mentioned(argument: Argument) -> Iterator[str]:
    if isinstance(argument, Ref):
        yield argument.name
    elif isinstance(argument, tuple):
        for item in argument:
            yield from _mentioned(item)
    elif isinstance(argument, Block):
        yield from _mentioned((*(tuple(n.arguments.values()) for n in argument.nodes), argument.results))
