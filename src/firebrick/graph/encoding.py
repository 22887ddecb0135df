"""The JSON form of the parts of a graph, which docs/format.md defines. A misfit raises `ValueError`."""

from __future__ import annotations

from collections.abc import Sequence

from firebrick.graph.dtypes import DType
from firebrick.graph.nodes import Argument, Block, Node, Ref, TensorType, Variant
from firebrick.graph.plain import (
    Json,
    decode_plain,
    deeper,
    dtype,
    each,
    encode_plain,
    expect,
    integer,
    real_number,
    require,
    tagged,
    text,
)
from firebrick.graph.signature import Fixed, InputSpec, Leaf, Nest, Parameter, Signature, Span, Tree
from firebrick.graph.size_tables import SizeReader, SizeWriter
from firebrick.graph.sizes import Size


def encode_sizes(sizes: Sequence[Size]) -> Json:
    writer = SizeWriter(sizes)
    return {"terms": writer.table, "sizes": [writer.encode(size) for size in sizes]}


def decode_sizes(data: Json) -> tuple[Size, ...]:
    """The sizes, over new symbols of the same names and ranges."""
    return each(SizeReader(data["terms"]).decode, data["sizes"])


def encode_signature(signature: Signature) -> Json:
    return {
        "parameters": [
            {"name": p.name, "tree": _encode_tree(p.tree), "keyword_only": p.keyword_only}
            for p in signature.parameters
        ],
        "inputs": [
            {"name": i.name, "dtype": i.dtype.name, "spans": [[s.low, s.high, s.typical] for s in i.spans]}
            for i in signature.inputs
        ],
        "result": _encode_tree(signature.result),
    }


def decode_signature(data: Json) -> Signature:
    def parameter(p: Json) -> Parameter:
        return Parameter(text(p["name"]), _decode_tree(p["tree"], 0), expect(bool, p["keyword_only"]))

    def spec(i: Json) -> InputSpec:
        spans = each(lambda span: Span(*each(integer, span)), i["spans"])
        return InputSpec(text(i["name"]), dtype(i["dtype"]), spans)

    result = _decode_tree(data["result"], 0)
    return Signature(each(parameter, data["parameters"]), each(spec, data["inputs"]), result)


def _encode_tree(tree: Tree) -> Json:
    if isinstance(tree, Leaf):
        return {"number" if tree.scalar else "tensor": tree.position}
    if isinstance(tree, Fixed):
        return {"fixed": encode_plain(tree.value)}
    items = [_encode_tree(item) for item in tree.items]
    return {tree.kind: {"items": items, "keys": list(tree.keys), "name": tree.name}}


def _decode_tree(data: Json, depth: int) -> Tree:
    tag, content = tagged(data)
    if tag in ("tensor", "number"):
        return Leaf(integer(content), scalar=tag == "number")
    if tag == "fixed":
        return Fixed(decode_plain(content))
    require(tag in ("tuple", "list", "dict", "record"), f"there is no container {tag!r}")
    items = each(lambda item: _decode_tree(item, deeper(depth)), content["items"])
    keys = each(lambda key: key if isinstance(key, int) else text(key), content["keys"])
    return Nest(tag, items, keys, text(content["name"]))  # type: ignore[arg-type]


def encode_variant(variant: Variant) -> Json:
    result_shapes = [result.shape for node in variant.body.walk() for result in node.types]
    sizes = SizeWriter(size for shape in (*variant.shapes, variant.guards, *result_shapes) for size in shape)
    return {
        "terms": sizes.table,
        "shapes": [[sizes.encode(size) for size in shape] for shape in variant.shapes],
        "guards": [sizes.encode(guard) for guard in variant.guards],
        "body": _encode_block(variant.body, sizes),
        "written": list(variant.written),
    }


def decode_variant(data: Json) -> Variant:
    sizes = SizeReader(data["terms"])
    return Variant(
        shapes=each(lambda shape: each(sizes.decode, shape), data["shapes"]),
        guards=each(sizes.decode, data["guards"]),
        body=_decode_block(data["body"], sizes, 0),
        written=each(integer, data["written"]),
    )


def _encode_block(block: Block, sizes: SizeWriter) -> Json:
    return {
        "parameters": list(block.parameters),
        "nodes": [_encode_node(node, sizes) for node in block.nodes],
        "results": _encode_argument(block.results, sizes),
    }


def _decode_block(data: Json, sizes: SizeReader, depth: int) -> Block:
    return Block(
        parameters=each(text, data["parameters"]),
        nodes=each(lambda node: _decode_node(node, sizes, depth), data["nodes"]),
        results=each(lambda result: _decode_argument(result, sizes, depth), data["results"]),
    )


def _encode_node(node: Node, sizes: SizeWriter) -> Json:
    arguments = {name: _encode_argument(value, sizes) for name, value in node.arguments.items()}
    data: Json = {"op": node.op, "arguments": arguments, "results": list(node.results), "source": node.source}
    if node.types:
        data["types"] = [
            {"dtype": t.dtype.name, "shape": [None if n is None else sizes.encode(n) for n in t.shape]}
            for t in node.types
        ]
    return data


def _decode_node(data: Json, sizes: SizeReader, depth: int) -> Node:
    def tensor_type(t: Json) -> TensorType:
        return TensorType(
            dtype(t["dtype"]), each(lambda n: None if n is None else sizes.decode(n), t["shape"])
        )

    named = expect(dict, data["arguments"])
    return Node(
        op=text(data["op"]),
        arguments={name: _decode_argument(value, sizes, depth) for name, value in named.items()},
        results=each(text, data["results"]),
        source=text(data["source"]),
        types=each(tensor_type, data.get("types", [])),
    )


def _encode_argument(value: Argument, sizes: SizeWriter) -> Json:
    match value:
        case Ref(name):
            return name
        case tuple():
            return [_encode_argument(item, sizes) for item in value]
        case str():
            return {"text": value}
        case DType():
            return {"dtype": value.name}
        case complex():
            return {"complex": [encode_plain(value.real), encode_plain(value.imag)]}
        case Block():
            return {"block": _encode_block(value, sizes)}
    return encode_plain(value)


def _decode_argument(data: Json, sizes: SizeReader, depth: int) -> Argument:
    if type(data) is str:
        return Ref(data)
    if type(data) is list:
        return each(lambda item: _decode_argument(item, sizes, deeper(depth)), data)
    match tagged(data) if type(data) is dict else None:
        case "text", content:
            return text(content)
        case "dtype", content:
            return dtype(content)
        case "complex", content:
            real, imaginary = each(real_number, content)
            return complex(real, imaginary)
        case "block", content:
            return _decode_block(content, sizes, deeper(depth))
    return decode_plain(data)
