"""Reads a traced or scripted module into a program, and the attributes that the program uses."""

from __future__ import annotations

import contextlib
import inspect
import re
import warnings
from collections import namedtuple
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch.utils._pytree import tree_map

from firebrick.capture.places import Line
from firebrick.capture.script.program import Block, Step
from firebrick.capture.trees import is_ordinary
from firebrick.errors import CompileError

Script = torch.jit.ScriptModule | torch.jit.ScriptFunction  # type: ignore[type-arg]

# Scripted code gives its place as Python does, and traced code as `model.py(12): forward`.
_PLACE = re.compile(r'File "([^"]+)", line (\d+)|^(\S.*?)\((\d+)\): ', re.MULTILINE)
# A file that was stripped of its places has only its own `code/`, which may have been traced.
_SCRIPTED = re.compile(r'\s*File "(?!code/)')

_schema = cache(torch._C.parse_schema)


@dataclass(frozen=True)
class Program:
    body: Block
    signature: inspect.Signature
    integers: dict[str, Any]  # the values of the small integer constants, which may be sizes


class _HoldsObject(Exception):
    """The module holds an instance of this class, whose fields Python may be unable to see."""


def read(script: Any) -> tuple[Program, dict[str, Any]]:
    """The program, and the values that it starts with: its tensor constants, and `self` as nested dicts."""
    try:
        return _read(script, opens_objects=False)
    except _HoldsObject:
        if getattr(script, "training", False):
            raise CompileError(
                "The module is in training mode. Call .eval() on it before compiling."
            ) from None
    # Freezing puts the fields into the graph, but for those of an attribute that `forward` assigns.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*deprecated")
        frozen = torch.jit.freeze(script, optimize_numerics=False) if hasattr(script, "training") else script
    try:
        return _read(frozen, opens_objects=True)
    except _HoldsObject as held:
        raise CompileError(
            f"The TorchScript module holds a `{held}`, which is not supported. Keep tensors as attributes, "
            "and use floating point in place of quantised layers."
        ) from None


def _read(script: Any, opens_objects: bool) -> tuple[Program, dict[str, Any]]:
    is_module = isinstance(script, torch.jit.ScriptModule)
    if is_module and not script._c._has_method("forward"):
        raise CompileError("The TorchScript module has no `forward`. Script or trace one that calls it.")
    if is_module and (script._forward_hooks or script._forward_pre_hooks):
        raise CompileError("The TorchScript module has forward hooks. Move their work into `forward`.")
    function = script._c._get_method("forward") if is_module else script
    graph, reader = function.inlined_graph, _Reader(opens_objects)
    if is_module:
        this = next(graph.inputs()).debugName()
        reader.modules[this] = script._c, reader.held.setdefault(this, {})
    body = reader.block(graph)
    parameters = [
        inspect.Parameter(
            a.name,
            inspect.Parameter.KEYWORD_ONLY if a.kwarg_only else inspect.Parameter.POSITIONAL_OR_KEYWORD,
            default=a.default_value if a.has_default_value() else inspect.Parameter.empty,
        )
        for a in function.schema.arguments[is_module:]
    ]
    integers = {
        name: value.tolist()
        for name, value in reader.held.items()
        if isinstance(value, torch.Tensor) and value.dtype == torch.int64 and value.numel() <= 8
    }
    body = Block(body.parameters[is_module:], body.steps, body.results)
    return Program(body, inspect.Signature(parameters), integers), reader.held


class _Reader:
    def __init__(self, opens_objects: bool) -> None:
        self.opens_objects = opens_objects
        self.held: dict[str, Any] = {}
        self.modules: dict[str, tuple[Any, dict[str, Any]]] = {}  # each with the dict that stands for it

    def block(self, block: Any) -> Block:
        steps = (self.step(node) for node in block.nodes())
        return Block(_names(block.inputs()), tuple(filter(None, steps)), _names(block.outputs()))

    def step(self, node: Any) -> Step | None:
        kind, inputs, outputs, detail = node.kind(), _names(node.inputs()), _names(node.outputs()), None
        if kind == "prim::Constant":
            if not node.output().uses() or node.output().type().kind() == "FunctionType":
                return None
            _require_plain(node.output())
            detail = _on_host(node.output().toIValue())
            if isinstance(detail, torch.Tensor | list | dict | tuple):
                self.held[outputs[0]] = detail
                return None
        elif kind in ("prim::GetAttr", "prim::SetAttr"):
            detail = node.s("name")
            self.attribute(inputs[0], detail, node.output() if outputs else node.inputsAt(1))
        elif kind == "prim::isinstance":
            detail = node.tys("types")
        elif kind == "prim::TupleConstruct":
            detail = _named_tuple(node.output().type())
        text = node.schema()
        schema = None if text == "(no schema)" else _schema(text)
        blocks = tuple(map(self.block, node.blocks()))
        source = node.sourceRange()
        return Step(kind, inputs, outputs, blocks, schema, detail, _line(source), not _SCRIPTED.match(source))

    def attribute(self, owner: str, name: str, value: Any) -> None:
        if owner not in self.modules:
            return
        module, attributes = self.modules[owner]
        if torch._C.ModuleDict(module).contains(name):  # type: ignore[attr-defined]
            self.modules[value.debugName()] = module.getattr(name), attributes.setdefault(name, {})
        elif self.opens_objects and "__torch__" in str(value.type()):
            attributes[name] = _on_host(_fields(module, name, value))
        else:
            _require_plain(value)
            attributes[name] = _on_host(module.getattr(name))


def _fields(module: Any, name: str, value: Any) -> Any:
    """An attribute that holds an object or None. Python sees the fields if it has the object's class."""
    with contextlib.suppress(RuntimeError):
        held = module.getattr(name)
        if held is None or isinstance(held, tuple):
            return held
        if is_ordinary(held):
            return dict(vars(held))
    _require_plain(value)


def _require_plain(value: Any) -> None:
    if "__torch__" in str(value.type()):
        raise _HoldsObject(str(value.type()).removeprefix("__torch__."))


def _named_tuple(kind: Any) -> Any:
    """The class for a tuple whose type reads `NamedTuple(a : Tensor, b : int)`."""
    if not (text := kind.str()).startswith("NamedTuple("):
        return None
    fields = re.match(
        ".*?".join(rf"(\w+) : {re.escape(each.str())}" for each in kind.elements()), text.partition("(")[2]
    )
    return namedtuple(
        kind.annotation_str.rpartition(".")[2], fields.groups() if fields else (), module="__torch__"
    )


def _names(values: Any) -> tuple[str, ...]:
    return tuple(value.debugName() for value in values)


def _on_host(value: Any) -> Any:
    def moved(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            return leaf.cpu()
        return torch.device("cpu") if isinstance(leaf, torch.device) else leaf

    return tree_map(moved, value)


def _line(source: str) -> Line | None:
    """The innermost line that is not torch's own."""
    found = ((a or c, int(b or d)) for a, b, c, d in _PLACE.findall(source))
    return next((line for line in found if not re.search(r"[/\\]torch[/\\]", line[0])), None)
