"""The structural rules of a graph. What each operator accepts is checked later, when it is lowered."""

from __future__ import annotations

import math
import re
from collections import ChainMap
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firebrick.graph import limits
from firebrick.graph.nodes import Argument, Block, Graph, Node, Probe, Ref, Variant, flattened
from firebrick.graph.plain import require
from firebrick.graph.signature import Leaf, Nest, Signature, Tree
from firebrick.graph.sizes import Shape, Symbol, high, low, symbols

OPERATOR_NAME = re.compile(r"\w+(\.\w+)+")


def verify(graph: Graph) -> None:
    """Raise a `ValueError` that names the first rule that the graph breaks."""
    require(graph.precision in ("float32", "half"), "its precision is neither float32 nor half")
    require(1 <= len(graph.variants) <= limits.VARIANTS, f"it needs 1 to {limits.VARIANTS} variants")
    nodes = sum(1 for variant in graph.variants for _ in variant.body.walk())
    require(nodes <= limits.NODES, f"it has {nodes} nodes, over the limit of {limits.NODES}")
    require(_distinct(graph.state) and set(graph.state) <= set(graph.weights), "its state is not its weights")
    for name, weight in graph.weights.items():
        _array(weight, f"the weight {name!r}")
    _signature(graph.signature)
    for variant in graph.variants:
        _variant(variant, graph)
    if graph.probe:
        _probe(graph.probe, graph.signature)


def _distinct(items: Sequence[Hashable]) -> bool:
    return len(set(items)) == len(items)


def _shape(shape: Shape, owner: str) -> None:
    require(len(shape) <= limits.RANK, f"{owner} has over {limits.RANK} dimensions")
    elements = math.prod(max(high(size), 1) for size in shape)
    require(elements <= limits.ELEMENTS, f"{owner} can have over {limits.ELEMENTS} elements")
    require(all(high(size) >= 0 for size in shape), f"{owner} has a negative size")


def _array(array: NDArray[Any], owner: str) -> None:
    _shape(array.shape, owner)
    require(array.dtype.isnative, f"{owner} has the wrong byte order")
    if array.dtype == np.bool_:
        require(array.view(np.uint8).max(initial=0) <= 1, f"{owner} has booleans other than 0 and 1")


def _leaves(tree: Tree) -> Iterable[Leaf]:
    if isinstance(tree, Nest):
        keys = len(tree.items) if tree.kind in ("dict", "record") else 0
        require(len(tree.keys) == keys and _distinct(tree.keys), f"a {tree.kind} has the wrong keys")
        return [leaf for item in tree.items for leaf in _leaves(item)]
    return [tree] if isinstance(tree, Leaf) else []


def _signature(signature: Signature) -> None:
    require(_distinct([p.name for p in signature.parameters]), "two parameters have the same name")
    positions = sorted(leaf.position for p in signature.parameters for leaf in _leaves(p.tree))
    require(positions == list(range(len(signature.inputs))), "its parameters do not match its inputs")
    for spec in signature.inputs:
        _shape(tuple(span.high for span in spec.spans), f"the input {spec.name!r}")
        ordered = all(0 <= span.low <= span.typical <= span.high for span in spec.spans)
        require(ordered, f"the input {spec.name!r} has a range that is out of order")


def _variant(variant: Variant, graph: Graph) -> None:
    inputs, body = graph.signature.inputs, variant.body
    ranks = [len(shape) for shape in variant.shapes]
    require(ranks == [len(spec.spans) for spec in inputs], "a variant's shapes do not match its inputs")
    for spec, shape in zip(inputs, variant.shapes):
        _shape(shape, f"the input {spec.name!r}")

    dimensions = [size for shape in variant.shapes for size in shape]
    known = {size for size in dimensions if isinstance(size, Symbol)}
    require(all(symbol.low >= 0 for symbol in known), "a dimension can be negative")
    require(_distinct([symbol.name for symbol in known]), "two sizes have the same name")
    result_sizes = [n for node in body.walk() for result in node.types for n in result.shape if n is not None]
    for size in (*dimensions, *variant.guards, *result_sizes):
        require(symbols(size) <= known, "a size depends on a symbol that is no dimension of an input")
    require(all(low(size) >= 0 or symbols(size) for size in result_sizes), "a result has a negative size")

    written = variant.written
    require(_distinct(written) and set(written) <= set(range(len(inputs))), "it writes to an unknown input")
    results = {leaf.position for leaf in _leaves(graph.signature.result)}
    require(results == set(range(len(results))), "its results are not numbered in turn")
    state = len(graph.state)
    _arity(body, len(inputs) + state, len(results) + len(written) + state, "a variant's body")
    _block(body, ChainMap(dict.fromkeys(graph.weights)))


def _arity(block: Argument, parameters: int, results: int, owner: str) -> None:
    fits = isinstance(block, Block) and (len(block.parameters), len(block.results)) == (parameters, results)
    require(fits, f"{owner} should take {parameters} values and return {results}")


def _block(block: Block, outer: ChainMap[str, None]) -> None:
    """Each name is defined once in its block, before its uses. It may hide a name from outside."""
    scope = outer.new_child()

    def define(names: Sequence[str]) -> None:
        for name in names:
            require(name not in scope.maps[0], f"{name!r} is defined twice")
            scope[name] = None

    def use(arguments: Iterable[Argument], blocks_allowed: bool = False) -> None:
        for argument in flattened(arguments):
            if isinstance(argument, Ref):
                require(argument.name in scope, f"{argument.name!r} is used before it is defined")
            elif isinstance(argument, Block):
                require(blocks_allowed, "a block stands outside control flow")
                _block(argument, scope)

    define(block.parameters)
    for node in block.nodes:
        require(OPERATOR_NAME.fullmatch(node.op), f"{node.op!r} is not the name of an operator")
        for result in node.types:
            _shape(tuple(1 if size is None else size for size in result.shape), f"a result of {node.op}")
        if is_control := node.op.startswith("control."):
            _control(node)
        use(node.arguments.values(), blocks_allowed=is_control)
        define(node.results)
    use(block.results)


def _control(node: Node) -> None:
    def count(name: str) -> int:
        values = node.arguments[name]
        if not isinstance(values, tuple):
            raise ValueError(f"the {name} of {node.op} are not a list")
        return len(values)

    results = len(node.results)
    if node.op == "control.if" and set(node.arguments) == {"condition", "then", "otherwise", "operands"}:
        for branch in "then", "otherwise":
            _arity(node.arguments[branch], count("operands"), results, "a branch")
    elif node.op == "control.loop" and set(node.arguments) == {"condition", "body", "carried", "operands"}:
        require(count("carried") == results, "a loop does not return what it carries")
        _arity(node.arguments["condition"], results + count("operands"), 1, "a loop's condition")
        _arity(node.arguments["body"], results + count("operands"), results, "a loop's body")
    else:
        raise ValueError(f"there is no {node.op} with the arguments {sorted(node.arguments)}")


def _probe(probe: Probe, signature: Signature) -> None:
    require(len(probe.inputs) == len(signature.inputs), "its probe does not match its inputs")
    require(len(probe.expected) == len(probe.tolerances), "its probe needs one tolerance for each result")
    for array in (*probe.inputs, *probe.expected):
        _array(array, "its probe")
