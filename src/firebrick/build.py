"""A graph and a device in, loaded code out.

The compiler is imported inside the functions that need it, so that a load from the cache never pays for it.
"""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from firebrick.errors import CompileError, DeviceError
from firebrick.graph import Graph, Variant, script
from firebrick.graph.file import fingerprint
from firebrick.runtime import cache
from firebrick.runtime.cache import Code
from firebrick.runtime.executable import Executable, load_executable
from firebrick.runtime.function import Manifest, load_functions
from firebrick.runtime.library import toolchain
from firebrick.runtime.probe import check_probe
from firebrick.runtime.target import Target, host

if TYPE_CHECKING:
    from firebrick.lang import Module
    from firebrick.tensor import Function

# Passes recurse over expressions, and the caller may be deep already. Python 3.10 spends C stack on every
# frame, and this many fit in a thread's usual 8 MiB.
EXTRA_RECURSION = 8000


def check_device(device: object) -> str:
    """The plain name of a device, which may be given as a string or a `torch.device`."""
    name = str(device).partition(":")[0]
    if name == "cuda":
        raise DeviceError('This release of Firebrick has no CUDA back end.\nUse device="cpu".')
    if name != "cpu":
        raise DeviceError(f'Firebrick has no device called {str(device)!r}.\nUse device="cpu".')
    return name


def build(graph: Graph, target: Target | None = None) -> Executable:
    """Every variant, ready to call, so that no call ever waits for the compiler.

    Code must reproduce the graph's probe before it is used. The cache remembers whether it has, since it also
    holds code that was built for a graph with no probe yet, and that may then have failed its check.
    """
    with toolchain():
        target = target or host()
        key = cache.key(fingerprint(graph), target)
        cached = cache.fetch(key)
        code = cached or _compile(graph, target)
    executable = load_executable(graph, code.image, code.manifest["variants"])
    if graph.probe and not code.manifest["proven"]:
        check_probe(executable, graph.probe, target.cpu)
        code = Code(code.image, code.manifest | {"proven": True})
    if code is not cached:
        cache.store(key, code)
    return executable


def build_function(
    function: Function,
    weights: Mapping[str, NDArray[Any]] | None = None,
    target: Target | None = None,
    threads: int = 1,
) -> Callable[..., tuple[NDArray[Any], ...] | None]:
    """One function, uncached. It takes clean arrays and integers, and gives None if they do not fit."""
    from firebrick.lang import Module, codegen

    with _compiling():
        target = target or host()
        module = Module(target.features)
        manifests = _emit([function], "function", module, target)
        image = codegen.object_code(module, target.triple, target.cpu)
    return load_functions(image, manifests, weights or {})[0].entry(threads)


def kernels_text(graph: Graph, target: Target | None = None) -> str:
    from firebrick import cpu, ops

    with _compiling():
        return "\n\n".join(
            f"variant {v}, function {f}\n{cpu.describe(function, target or host())}"
            for v, variant in enumerate(graph.variants)
            for f, function in enumerate(ops.lower(graph, variant).functions)
        )


def assembly_text(graph: Graph, target: Target | None = None) -> str:
    from firebrick.lang import codegen

    with _compiling():
        target = target or host()
        return codegen.assembly(_write(graph, target)[0], target.triple, target.cpu)


def _compile(graph: Graph, target: Target) -> Code:
    from firebrick.lang import codegen

    with _compiling():
        module, variants = _write(graph, target)
        image = codegen.object_code(module, target.triple, target.cpu)
    return Code(image, {"variants": variants, "proven": False})


def _write(graph: Graph, target: Target) -> tuple[Module, list[Any]]:
    """One module for the whole model, so that its variants share their equal kernels."""
    from firebrick import ops
    from firebrick.lang import Module

    module = Module(target.features)
    variants = []
    for position, variant in enumerate(graph.variants):
        lowered = ops.lower(graph, _within_signature(graph, variant))
        functions = _emit(lowered.functions, f"variant{position}", module, target)
        variants.append({"functions": list(map(vars, functions)), "script": script.encode(lowered.script)})
    return module, variants


def _within_signature(graph: Graph, variant: Variant) -> Variant:
    """The variant, guarded by whichever of the signature's ranges its own symbols do not imply."""
    bounds = [
        int(bound) if isinstance(bound, bool) else bound
        for spec, shape in zip(graph.signature.inputs, variant.shapes)
        for span, size in zip(spec.spans, shape)
        for bound in (size >= span.low, size <= span.high)
    ]
    return dataclasses.replace(variant, guards=(*variant.guards, *(bound for bound in bounds if bound != 1)))


def _emit(functions: Sequence[Function], prefix: str, module: Module, target: Target) -> list[Manifest]:
    from firebrick import cpu
    from firebrick.runtime.native import export_function

    return [
        export_function(module, f"{prefix}_{position}", function, cpu.emit(function, module, target))
        for position, function in enumerate(functions)
    ]


@contextmanager
def _compiling() -> Iterator[None]:
    """The toolchain's lock also keeps builds from undoing one another's recursion limit."""
    with toolchain():
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(limit + EXTRA_RECURSION)
        try:
            yield
        except RecursionError:
            raise CompileError(
                "The model has an expression that is too deep to compile.\n"
                "Write its longest unrolled Python loop as `torch.while_loop`, or compile one step of it."
            ) from None
        finally:
            sys.setrecursionlimit(limit)
