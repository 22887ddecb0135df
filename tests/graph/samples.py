"""A graph that uses every feature of the format, and tools to take its file apart."""

import json
import math
import zlib

import numpy as np
from hypothesis import strategies as st

from firebrick.graph import Block, DType, Graph, Node, Ref, Signature, Symbol, TensorType, Variant
from firebrick.graph.nodes import Probe
from firebrick.graph.reals import floor, real
from firebrick.graph.signature import Fixed, InputSpec, Leaf, Nest, Parameter, Span
from firebrick.graph.sizes import equal, minimum

LITERALS = (None, True, -(2**63), 2**64 - 1, 1.0, -0.0, 1e-310, math.nan, -math.inf, 2j, "x", DType.bfloat16)


def sample_graph() -> Graph:
    n = Symbol("n", 1, 64, 8)
    scaled = floor(real("mul", real("sqrt", n), 1.5))
    negate = Block(("v",), (Node("aten.neg.default", {"self": Ref("v")}, ("r",)),), (Ref("r"),))
    branches = {"then": negate, "otherwise": Block(("v",), (), (Ref("scale"),))}
    nodes = (
        Node("aten.mul.Tensor", {"self": Ref("x"), "other": Ref("scale")}, ("a",), "módel.py:3"),
        Node("control.if", {"condition": Ref("flag"), **branches, "operands": (Ref("a"),)}, ("b",)),
        Node(
            "aten.odd.default",
            {"self": Ref("b"), "literals": LITERALS},
            ("c",),
            types=(TensorType(DType.float32, (scaled, None, minimum(n // 3, 5))),),
        ),
    )
    body = Block(("x", "mask", "count"), nodes, (Ref("c"), 3, Ref("a"), Ref("count")))
    inputs = (
        InputSpec("x", DType.float32, (Span(1, 64, 8), Span(4, 4, 4))),
        InputSpec("extra['mask']", DType.bool, (Span(3, 129, 17),)),
    )
    parameters = (
        Parameter("x", Leaf(0)),
        Parameter("extra", Nest("dict", (Leaf(1), Fixed(math.inf)), ("mask", 7)), keyword_only=True),
    )
    result = Nest("record", (Leaf(0), Leaf(1, scalar=True)), ("y", "steps"), "models:Output")
    weights = {
        "scale": np.arange(4, dtype=np.float32),
        "flag": np.array(True),
        "count": np.zeros((), np.int64),
    }
    probe = Probe((np.ones((1, 4), np.float32), np.ones(3, bool)), (np.ones(2, np.float32),), (1e-5,))
    variant = Variant(((n, 4), (2 * n + 1,)), (equal(n % 2, 0), n * n >= 4), body, written=(0,))
    return Graph(Signature(parameters, inputs, result), (variant,), weights, ("count",), "half", probe)


def split(content: bytes) -> tuple[dict, bytes]:
    end = 8 + int.from_bytes(content[:8], "little")
    return json.loads(content[8:end]), content[end:]


def join(header: dict, data: bytes) -> bytes:
    encoded = json.dumps(header).encode()
    return len(encoded).to_bytes(8, "little") + encoded + data


def document_of(content: bytes) -> dict:
    return json.loads(split(content)[0]["__metadata__"]["graph"])


def with_document(content: bytes, document: object) -> bytes:
    """The file with another graph, under a valid checksum."""
    header, data = split(content)
    stored = json.dumps(document)
    header["__metadata__"] |= {"graph": stored, "crc32": str(zlib.crc32(stored.encode()))}
    return join(header, data)


def places(data):
    """Every container in some JSON, with each of its keys."""
    if isinstance(data, dict | list):
        for key in data if isinstance(data, dict) else range(len(data)):
            yield data, key
            yield from places(data[key])


ODD_VALUES = [None, True, -1, 0, 1, 2, 3, 2**31, 2**62, 2**70, -(2**63), 0.5, 1e308, "", "x", [], {}, [[]]]


@st.composite
def mutations(draw, document):
    """A copy of the JSON with up to three values replaced, moved or removed."""
    document = json.loads(json.dumps(document))
    for _ in range(draw(st.integers(1, 3))):
        everywhere = list(places(document))
        holder, key = draw(st.sampled_from(everywhere))
        action = draw(st.sampled_from(["replace", "copy", "remove"]))
        if action == "remove":
            del holder[key]
        else:
            source, source_key = draw(st.sampled_from(everywhere))
            value = source[source_key] if action == "copy" else draw(st.sampled_from(ODD_VALUES))
            holder[key] = json.loads(json.dumps(value))
    return document
