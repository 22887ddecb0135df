"""An FX graph of ATen calls as the graph's nodes."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import sympy
import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._pytree import tree_leaves, tree_map

from firebrick.capture import places, stand_ins
from firebrick.capture.symbols import SYMBOLIC, Inexpressible, number_of, size_of
from firebrick.capture.tensors import dtype_of
from firebrick.errors import CompileError
from firebrick.graph import Argument, Block, Node, Ref, Size, TensorType
from firebrick.graph.nodes import flattened
from firebrick.graph.reals import Number

_PLACEMENT = {"device", "layout", "memory_format", "pin_memory", "non_blocking"}

_ASSERTIONS = ("aten._assert_scalar.", "aten._assert_async.", "aten._linalg_check_errors.")
# Values have no strides and never change, so a copy is the value itself.
_COPIES = (torch.ops.aten.clone.default, torch.ops.aten.alias.default, torch.ops.aten.detach.default)
_SPELLINGS = {**stand_ins.ORIGINALS, torch.ops.aten._unsafe_view.default: torch.ops.aten.view.default}
_SCALAR_TYPES = {4: torch.int64, 6: torch.float32}  # a schema gives a default type by its number
_SCALARS = """
    add sub mul floordiv truediv mod pow neg eq ne lt le gt ge and or not min max floor ceil trunc round sqrt
    float int abs ite
""".split()  # noqa: SIM905


class Names:
    """Hands out names that are all different."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)

    def fresh(self, name: str) -> str:
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name


class Translator:
    def __init__(self, names: Names, symbols: Mapping[sympy.Symbol, Size]) -> None:
        self.names, self.symbols = names, symbols
        self.numbers: dict[str, Number] = {}  # the scalar results that follow from the input sizes alone

    def nodes(self, module: fx.GraphModule, inputs: Sequence[Argument]) -> tuple[list[Node], list[Argument]]:
        """The nodes of a graph whose placeholders stand for these inputs, and its results."""
        values: dict[fx.Node, Any] = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
        nodes: list[Node] = []
        for node in module.graph.nodes:
            args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
            if node.op == "get_attr":
                values[node] = getattr(module, node.target)
            elif node.target is operator.getitem:
                values[node] = args[0][args[1]]
            elif node.target in _COPIES:
                values[node] = args[0]
            elif node.op == "call_function" and not _is_size_assertion(node):
                values[node] = self.call(node, args, kwargs, nodes)
        return nodes, [_argument(value) for value in tree_leaves(args[0])]

    def block(self, module: fx.GraphModule) -> Block:
        parameters = [self.names.fresh(node.name) for node in module.graph.find_nodes(op="placeholder")]
        nodes, results = self.nodes(module, [Ref(name) for name in parameters])
        return pruned(Block(tuple(parameters), tuple(nodes), tuple(results)))

    def call(self, node: fx.Node, args: Any, kwargs: Any, nodes: list[Node]) -> Any:
        """Add the node, and return references to its results, nested as torch nests them."""
        source = places.text(places.in_trace(node.meta.get("stack_trace") or ""))
        try:
            op, arguments = self.operation(node.target, args, kwargs)
            examples = [x for x in tree_leaves(node.meta.get("val")) if x is not None]
            types = tuple(self.type(x) for x in examples if isinstance(x, torch.Tensor))
        except CompileError as error:
            raise CompileError(f"The model cannot be captured{places.at(source)}: {error}") from None
        suffixes = [""] if len(examples) == 1 else [f".{i}" for i in range(len(examples))]
        results = tuple(self.names.fresh(node.name + suffix) for suffix in suffixes)
        for name, example in zip(results, examples):
            if isinstance(example, (*SYMBOLIC, int, float)):
                try:
                    self.numbers[name] = number_of(_expression(example), self.symbols)
                except Inexpressible:
                    continue
        nodes.append(Node(op, arguments, results, source, types))
        supply = iter(results)
        return tree_map(lambda x: None if x is None else Ref(next(supply)), node.meta.get("val"))

    def operation(self, target: Any, args: Any, kwargs: Any) -> tuple[str, dict[str, Argument]]:
        if isinstance(target, torch._ops.OpOverload):
            overload = _SPELLINGS.get(target, target)
            return str(overload), dict(_named(overload._schema, args, kwargs))
        if target is torch.ops.higher_order.cond:
            condition, then, otherwise, operands = args
            blocks = {"then": self.block(then), "otherwise": self.block(otherwise)}
            return "control.if", {"condition": condition, **blocks, "operands": _argument(operands)}
        if target is torch.ops.higher_order.while_loop:
            condition, body, carried, operands = args
            blocks = {"condition": self.block(condition), "body": self.block(body)}
            return "control.loop", {**blocks, "carried": _argument(carried), "operands": _argument(operands)}
        name = target.__name__.strip("_").removeprefix("sym_")
        if name not in _SCALARS or (name == "round" and any(arg is not None for arg in args[1:])):
            raise CompileError(
                f"`{target.__name__}` is not supported. Write it with ordinary tensor operators."
            )
        return f"scalar.{name}", dict(zip("abc", args))

    def type(self, example: torch.Tensor) -> TensorType:
        return TensorType(dtype_of(example.dtype), tuple(map(self.size, example.shape)))

    def size(self, size: int | torch.SymInt) -> Size | None:
        try:
            return size if isinstance(size, int) else size_of(size.node.expr, self.symbols)
        except Inexpressible:
            return None


def _expression(number: Any) -> Any:
    return number.node.expr if isinstance(number, SYMBOLIC) else number


def _is_size_assertion(node: fx.Node) -> bool:
    """Whether the node only repeats a guard, or concerns strides. Assertions about data have to stay."""
    if node.target is not torch.ops.aten._assert_scalar.default:
        return False
    condition = node.args[0]
    if not isinstance(condition, fx.Node):
        return True
    return not free_unbacked_symbols(condition.meta["val"]) or _is_about_layout(condition)


def _is_about_layout(node: fx.Node) -> bool:
    if str(node.target).startswith(("aten.sym_storage_offset.", "aten.sym_stride.")):
        return True
    return any(isinstance(x.meta.get("val"), SYMBOLIC) and _is_about_layout(x) for x in node.all_input_nodes)


def _named(schema: Any, args: Any, kwargs: Any) -> Iterator[tuple[str, Argument]]:
    for position, parameter in enumerate(schema.arguments):
        if parameter.name not in _PLACEMENT:
            value = (
                args[position]
                if position < len(args)
                else kwargs.get(parameter.name, parameter.default_value)
            )
            if isinstance(value, int) and "ScalarType" in str(parameter.real_type):
                value = _SCALAR_TYPES[value]
            if isinstance(value, int) and parameter.N:
                value = [value] * parameter.N
            yield parameter.name, _argument(value)


def _argument(value: Any) -> Argument:
    if isinstance(value, list | tuple):
        return tuple(map(_argument, value))
    if isinstance(value, torch.dtype):
        return dtype_of(value)
    if value is None or isinstance(value, bool | int | float | complex | str | Ref):
        return value
    raise CompileError(f"an operator's argument cannot be a {type(value).__name__}. Leave that argument out.")


def references(arguments: Iterable[Argument]) -> set[str]:
    """The names that these arguments read. Torch's blocks read only their own parameters."""
    return {argument.name for argument in flattened(arguments) if isinstance(argument, Ref)}


def _asserts(node: Node) -> bool:
    return any(inner.op.startswith(_ASSERTIONS) for inner in Block((), (node,), ()).walk())


def pruned(block: Block) -> Block:
    """The block without the nodes that neither its results nor an assertion depend on."""
    needed = references(block.results)
    kept: list[Node] = []
    for node in reversed(block.nodes):
        if not needed.isdisjoint(node.results) or _asserts(node):
            needed.update(references(node.arguments.values()))
            kept.append(node)
    return replace(block, nodes=tuple(reversed(kept)))
