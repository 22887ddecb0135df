"""A graph and a device in, loaded code out.

The compiler is imported inside the functions that need it, so that a load from the cache never pays for it.
"""

from __future__ import annotations

import dataclasses
import gc
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from firebrick.errors import CompileError, DeviceError
from firebrick.graph import Graph, Variant, script, sizes
from firebrick.graph.file import fingerprint
from firebrick.runtime import cache
from firebrick.runtime.cache import Code
from firebrick.runtime.executable import Executable, load_executable
from firebrick.runtime.function import Manifest, load_functions
from firebrick.runtime.library import toolchain
from firebrick.runtime.probe import check_probe
from firebrick.runtime.target import Target, host

if TYPE_CHECKING:
    from firebrick.cuda.card import Card
    from firebrick.lang import Module
    from firebrick.tensor import Function

# Passes recurse over expressions, and the caller may be deep already. Python 3.10 spends C stack on every
# frame, and this many fit in a thread's usual 8 MiB.
EXTRA_RECURSION = 8000


def check_device(device: object) -> str:
    """The name of a device, which may be given as a string or a `torch.device`. No driver is asked."""
    kind, colon, number = str(device).partition(":")
    if kind not in ("cpu", "cuda") or (colon and not number.isdecimal()):
        raise DeviceError(f'Firebrick has no device called {str(device)!r}.\nUse "cpu", "cuda" or "cuda:1".')
    return kind if kind == "cpu" else str(device)


def located(device: object) -> str:
    """The full name of a device that is there and can be used, such as `cuda:0`."""
    name = check_device(device)
    return name if name == "cpu" else str(_card(name).device)


def build(graph: Graph, target: Target | None = None, device: str = "cpu") -> Executable:
    """Every variant, ready to call, so that no call ever waits for the compiler."""
    if device != "cpu":
        return _build_for_card(graph, _card(device))
    target = target or host()
    return _proven(
        graph,
        cache.key(fingerprint(graph), target),
        f"CPU ({target.cpu})",
        lambda: _compile(graph, target),
        lambda code: load_executable(graph, code.image, code.manifest["variants"]),
    )


def _card(device: str) -> Card:
    from firebrick.cuda import driver

    driver.api()  # a missing driver is the first thing to say, and the quickest to find
    try:
        from firebrick.cuda.card import card_named
    except ModuleNotFoundError as error:
        raise DeviceError(
            f"Running on a GPU needs PyTorch ({error}).\nInstall it with: pip install 'firebrick[torch]'"
        ) from None
    return card_named(device)


def _build_for_card(graph: Graph, card: Card) -> Executable:
    from firebrick.cuda import executable, libraries, machine

    target = machine.target_for(card.info.capability)
    return _proven(
        graph,
        cache.key(fingerprint(graph), f"{target} {card.description}"),
        f"GPU ({card.description})",
        lambda: _compile_ptx(graph, target),
        lambda code: executable.load_executable(graph, code.image, code.manifest["variants"], card),
        libraries.in_full_precision,
    )


def _proven(
    graph: Graph,
    key: str,
    processor: str,
    compile: Callable[[], Code],
    load: Callable[[Code], Executable],
    checking: Callable[[], AbstractContextManager[None]] = nullcontext,
) -> Executable:
    """Code must reproduce the graph's probe before it is used.

    The cache remembers whether it has, since it also holds code that was built for a graph with no probe
    yet, and that may then have failed its check.
    """
    with toolchain():
        cached = cache.fetch(key)
        code = cached or compile()
    executable = load(code)
    if graph.probe and not code.manifest["proven"]:
        with checking():
            check_probe(executable, graph.probe, processor)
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


def ptx_text(graph: Graph, capability: int) -> str:
    """The one module that a card of this compute capability would be given. It needs no card."""
    from firebrick.cuda.machine import target_for

    return _compile_ptx(graph, target_for(capability)).image.decode()


def _compile(graph: Graph, target: Target) -> Code:
    from firebrick.lang import codegen

    with _compiling():
        module, variants = _write(graph, target)
        image = codegen.object_code(module, target.triple, target.cpu)
    return Code(image, {"variants": variants, "proven": False})


def _compile_ptx(graph: Graph, target: Target) -> Code:
    from firebrick.cuda import program
    from firebrick.lang import codegen

    foreseen = {
        s for v in graph.variants for shape in v.shapes for size in shape for s in sizes.symbols(size)
    }

    def emit(functions: Sequence[Function], _prefix: str, module: Module, target: Target) -> list[Any]:
        return [program.emit(function, module, target, foreseen) for function in functions]

    with _compiling():
        module, variants = _write(graph, target, emit)
        ptx = codegen.assembly(module, target.triple, target.cpu)
    return Code(ptx.encode(), {"variants": variants, "proven": False})


def _emit(functions: Sequence[Function], prefix: str, module: Module, target: Target) -> list[Manifest]:
    from firebrick import cpu
    from firebrick.runtime.native import export_function

    return [
        export_function(module, f"{prefix}_{position}", function, cpu.emit(function, module, target))
        for position, function in enumerate(functions)
    ]


def _write(graph: Graph, target: Target, emit: Callable[..., list[Any]] = _emit) -> tuple[Module, list[Any]]:
    """One module for the whole model, so that its variants share their equal kernels."""
    from firebrick import ops
    from firebrick.lang import Module

    module = Module(target.features)
    variants = []
    for position, variant in enumerate(graph.variants):
        lowered = ops.lower(graph, _within_signature(graph, variant))
        functions = emit(lowered.functions, f"variant{position}", module, target)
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


@contextmanager
def _compiling() -> Iterator[None]:
    """The toolchain's lock also keeps builds from undoing one another's recursion limit."""
    with toolchain():
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(limit + EXTRA_RECURSION)
        collecting = gc.isenabled()
        gc.disable()  # passes make few cycles, and each collection holds up every thread
        try:
            yield
        except RecursionError:
            raise CompileError(
                "The model has an expression that is too deep to compile.\n"
                "Write its longest unrolled Python loop as `torch.while_loop`, or compile one step of it."
            ) from None
        finally:
            sys.setrecursionlimit(limit)
            if collecting:
                gc.enable()
