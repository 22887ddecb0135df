"""Signatures and graphs as text for people to read."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from firebrick.graph.dtypes import DType
from firebrick.graph.nodes import Argument, Block, Graph, Node, Ref, Variant
from firebrick.graph.signature import Fixed, InputSpec, Leaf, Signature, Span, Tree
from firebrick.graph.sizes import Symbol

INDENT = "    "


def span_text(span: Span) -> str:
    return str(span.low) if span.low == span.high else f"{span.low}..{span.high}"


def type_text(dtype: DType, shape: Iterable[object]) -> str:
    """As in `float32[1, 3, 32..480]`. A size that data defines is `?`."""
    return f"{dtype}[{', '.join('?' if size is None else str(size) for size in shape)}]"


def input_text(spec: InputSpec) -> str:
    return type_text(spec.dtype, map(span_text, spec.spans))


def tree_text(tree: Tree, leaf_text: Callable[[Leaf], str]) -> str:
    if isinstance(tree, Leaf):
        return leaf_text(tree)
    if isinstance(tree, Fixed):
        return repr(tree.value)
    items = [tree_text(item, leaf_text) for item in tree.items]
    if tree.kind == "record":
        fields = ", ".join(f"{key}={item}" for key, item in zip(tree.keys, items))
        return f"{tree.name.rpartition(':')[2]}({fields})"
    if tree.kind == "dict":
        return "{" + ", ".join(f"{key!r}: {item}" for key, item in zip(tree.keys, items)) + "}"
    if tree.kind == "list":
        return f"[{', '.join(items)}]"
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def signature_text(signature: Signature) -> str:
    """As in `(x: float32[1..8, 48], *, scale=2.0) -> (tensor, tensor)`."""
    parts: list[str] = []
    for parameter in signature.parameters:
        if parameter.keyword_only and "*" not in parts:
            parts.append("*")
        value = tree_text(parameter.tree, lambda leaf: input_text(signature.inputs[leaf.position]))
        parts.append(f"{parameter.name}{'=' if isinstance(parameter.tree, Fixed) else ': '}{value}")
    result = tree_text(signature.result, lambda leaf: "number" if leaf.scalar else "tensor")
    return f"({', '.join(parts)}) -> {result}"


def graph_text(graph: Graph) -> str:
    lines = [
        f"{'state' if name in graph.state else 'weight'} %{name}: {type_text(DType[w.dtype.name], w.shape)}"
        for name, w in graph.weights.items()
    ]
    for number, variant in enumerate(graph.variants):
        lines += ["", f"variant {number}:", *_indented(_variant_lines(variant, graph.signature))]
    return "\n".join(lines).lstrip("\n")


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (INDENT + line for line in lines)


def _variant_lines(variant: Variant, signature: Signature) -> Iterator[str]:
    for symbol in dict.fromkeys(n for shape in variant.shapes for n in shape if isinstance(n, Symbol)):
        yield f"size {symbol}: {symbol.low}..{symbol.high}"
    for guard in variant.guards:
        yield f"guard {guard}"
    parameters = variant.body.parameters
    for position, (name, spec, shape) in enumerate(zip(parameters, signature.inputs, variant.shapes)):
        written = ", written" if position in variant.written else ""
        yield f"input %{name}: {type_text(spec.dtype, shape)}{written}"
    for name in parameters[len(signature.inputs) :]:
        yield f"state %{name}"
    yield from _block_lines(variant.body)


def _block_lines(block: Block) -> Iterator[str]:
    for node in block.nodes:
        yield from _node_lines(node)
    yield f"return {', '.join(map(_argument_text, block.results))}"


def _node_lines(node: Node) -> Iterator[str]:
    blocks = {name: value for name, value in node.arguments.items() if isinstance(value, Block)}
    arguments = (f"{name}={_argument_text(v)}" for name, v in node.arguments.items() if name not in blocks)
    line = f"{_names(node.results)} = " * bool(node.results) + f"{node.op}({', '.join(arguments)})"
    if node.types:
        line += " -> " + ", ".join(type_text(result.dtype, result.shape) for result in node.types)
    yield f"{line}  # {node.source}" if node.source else line
    for name, block in blocks.items():
        yield from _indented([f"{name}({_names(block.parameters)}):", *_indented(_block_lines(block))])


def _names(names: Iterable[str]) -> str:
    return ", ".join(f"%{name}" for name in names)


def _argument_text(argument: Argument) -> str:
    if isinstance(argument, tuple):
        return f"[{', '.join(map(_argument_text, argument))}]"
    return f"%{argument.name}" if isinstance(argument, Ref) else repr(argument)
