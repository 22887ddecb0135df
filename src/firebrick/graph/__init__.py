"""The stored form of a model: nodes, blocks, symbolic sizes, the call signature and the `.brick` file."""

from firebrick.graph.dtypes import DType
from firebrick.graph.nodes import Argument, Block, Graph, Node, Ref, TensorType, Variant
from firebrick.graph.signature import Signature
from firebrick.graph.sizes import Axis, Shape, Size, Sym, Symbol

__all__ = [
    "Argument",
    "Axis",
    "Block",
    "DType",
    "Graph",
    "Node",
    "Ref",
    "Shape",
    "Signature",
    "Size",
    "Sym",
    "Symbol",
    "TensorType",
    "Variant",
]
