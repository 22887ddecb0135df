"""What `compile` is given, as something to call: a module, a function, a program or its file."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from firebrick.capture import script
from firebrick.capture.calls import Call
from firebrick.capture.tensors import resized
from firebrick.errors import CompileError


def opened(source: Any) -> Any:
    """The source, or the program in its file."""
    if not isinstance(source, str | os.PathLike):
        return source
    try:
        if script.is_script_file(source):
            return script.load(source)
        with open(source, "rb") as file:
            return torch.export.load(file)
    except CompileError:
        raise
    except OSError as error:
        raise CompileError(
            f"{os.fspath(source)} cannot be read: {error.strerror}. Check the path."
        ) from error
    except Exception as error:
        raise CompileError(
            f"{os.fspath(source)} is not a program that torch {torch.__version__} can load ({error}). "
            "Write it with torch.export.save or torch.jit.save."
        ) from error


def callable_of(source: Any) -> Callable[..., Any]:
    if isinstance(source, script.Script):
        return script.interpreted(source)
    if isinstance(source, ExportedProgram):
        return source.module()
    if isinstance(source, torch._dynamo.OptimizedModule):
        return callable_of(source._orig_mod)
    if isinstance(source, type) or not callable(source):
        raise CompileError(
            f"Cannot compile a {type(source).__name__}. Pass an instance of a module, a function, an "
            "ExportedProgram, or the path of a .pt2 or TorchScript file."
        )
    model: Callable[..., Any] = source
    return model


def is_exported(source: Any) -> bool:
    """Whether it is a program that has left Python."""
    return isinstance(source, ExportedProgram | script.Script)


def own_calls(source: Any) -> list[Call]:
    """The calls that span the program's ranges."""
    if isinstance(source, script.Script) or source.example_inputs is None:
        raise CompileError("The program holds no example call. Give one, or an `Input` for each tensor.")
    nodes = {node.name: node for node in source.graph.find_nodes(op="placeholder")}
    leaves, nesting = pytree.tree_flatten(source.example_inputs)
    specs = source.graph_signature.input_specs
    names = [
        spec.arg.name for spec in specs if spec.kind == torch.export.graph_signature.InputKind.USER_INPUT
    ]

    def at_end(name: str, leaf: Any, largest: bool) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return leaf
        sizes = [_end(source, name, size, largest) for size in nodes[name].meta["val"].shape]
        return resized(leaf, tuple(sizes))

    ends = [[at_end(name, leaf, largest) for name, leaf in zip(names, leaves)] for largest in (False, True)]
    args, kwargs = source.example_inputs
    calls = (pytree.tree_unflatten(end, nesting) for end in ends)
    return [Call(args, kwargs, typical=True), *(Call(a, k, synthetic=True) for a, k in calls)]


def _end(program: ExportedProgram, name: str, size: int | torch.SymInt, largest: bool) -> int:
    if isinstance(size, int):
        return size
    ends = {}
    for symbol in size.node.expr.free_symbols:
        bounds = program.range_constraints[symbol]
        if not isinstance(bounds.upper, sympy.Integer):
            raise CompileError(
                f"`{name}` was exported with a size that has no upper bound. Give its range with an `Input`, "
                "or export it with `Dim(..., max=...)`."
            )
        ends[symbol] = bounds.upper if largest else max(bounds.lower, 1)
    return int(size.node.expr.subs(ends))
