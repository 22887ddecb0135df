"""A model's loaded code, and the chain of callables that leads a call to it.

    native entries ─▶ flatten ─▶ state ─▶ native entries ─▶ convert ─▶ each variant ─▶ explain

Every link does what it can and hands on the rest. The first is there only if nothing is nested and there is
no state, and then most calls end in it.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firebrick.graph import Graph, Signature, script
from firebrick.graph.frozen import frozen
from firebrick.graph.signature import Fixed, Leaf, Nest
from firebrick.runtime import arguments, misfit, nesting, tensors
from firebrick.runtime.driver import Driver, HostMemory
from firebrick.runtime.function import Manifest, NativeFunction, load_functions
from firebrick.runtime.state import State

Call = Callable[..., Any]


@frozen
class LoadedVariant:
    functions: Sequence[Any]  # each a `NativeFunction`, or its like on another device
    script: script.Script | None  # without one, there is a single function


@frozen
class Executable:
    graph: Graph
    variants: Sequence[LoadedVariant]

    @property
    def functions(self) -> list[NativeFunction]:
        return [function for variant in self.variants for function in variant.functions]

    @property
    def fallbacks(self) -> tuple[str, ...]:
        scripts = [variant.script for variant in self.variants if variant.script]
        return tuple(dict.fromkeys(name for steps in scripts for name in steps.fallbacks))

    @property
    def initial_state(self) -> list[Any]:
        return self.held([self.graph.weights[name] for name in self.graph.state])

    def held(self, arrays: Sequence[NDArray[Any]]) -> list[Any]:
        """Copies of the arrays, as this device keeps state."""
        return list(map(arguments.clean_copy, arrays))

    def exported(self, values: Sequence[Any]) -> list[NDArray[Any]]:
        """The reverse of `held`."""
        return list(values)

    def caller(self, threads: int, state: State, clocks: Mapping[Any, Any] | None = None) -> Caller:
        return Caller(self, threads, state, clocks)


def load_executable(graph: Graph, image: bytes, listing: Sequence[Any]) -> Executable:
    """`listing` holds each variant's manifests and script, as JSON values."""
    manifests = [Manifest(**fields) for variant in listing for fields in variant["functions"]]
    functions = iter(load_functions(image, manifests, graph.weights))
    variants = [
        LoadedVariant([next(functions) for _ in variant["functions"]], script.decode(variant["script"]))
        for variant in listing
    ]
    return Executable(graph, variants)


@frozen
class Caller:
    """Makes the callables of one model. None of them refers back to it, so dropping it frees them at once."""

    executable: Executable
    threads: int
    state: State
    clocks: Mapping[NativeFunction, NDArray[np.int64]] | None = None

    def call(self) -> Call:
        """Called as the module was."""
        signature = self.executable.graph.signature
        flatten, flat, build = (
            nesting.flattener(signature),
            self.flat_call(),
            nesting.builder(signature.result),
        )

        def nested(*args: Any, **kwargs: Any) -> Any:
            return build(flat(*flatten(args, kwargs)))

        if self.state.values or not _is_flat(signature, self._result_count):
            return nested
        return self._natively(nested, bare=isinstance(signature.result, Leaf))

    def flat_call(self) -> Call:
        """Takes the flat inputs, and returns a tuple that starts with the flat results."""
        return self.state.threaded_through(self._natively(self._converting()))

    @property
    def _result_count(self) -> int:
        graph = self.executable.graph
        variant = graph.variants[0]
        return len(variant.body.results) - len(variant.written) - len(graph.state)

    def _entry(self, function: NativeFunction, *args: Any, **options: Any) -> Call:
        return function.entry(
            self.threads, *args, clocks=self.clocks[function] if self.clocks else None, **options
        )

    def _natively(self, otherwise: Call, *, bare: bool = False) -> Call:
        """The first variant that fits must run, so the chain stops at the first that needs Python's help."""
        pairs = zip(self.executable.variants, self.executable.graph.variants)
        direct = itertools.takewhile(lambda pair: not pair[0].script and not pair[1].written, pairs)
        for loaded, _ in reversed(list(direct)):
            otherwise = self._direct(loaded.functions[0], otherwise, bare)
        return otherwise

    def _direct(self, function: Any, otherwise: Call, bare: bool) -> Call:
        return self._entry(function, otherwise, exposed=self._result_count, bare=bare)

    def _driver(self, program: script.Script, entries: Sequence[Call]) -> Call:
        return Driver(program, entries, self.executable.graph.weights, HostMemory())

    def _runs(self) -> list[tuple[Call, Sequence[int]]]:
        """For each variant, what runs it on clean arguments, and the positions of those that it writes."""
        runs: list[tuple[Call, Sequence[int]]] = []
        for loaded, variant in zip(self.executable.variants, self.executable.graph.variants):
            entries = [self._entry(function) for function in loaded.functions]
            runs.append(
                (self._driver(loaded.script, entries) if loaded.script else entries[0], variant.written)
            )
        return runs

    def _converting(self) -> Call:
        graph, count = self.executable.graph, self._result_count
        specs = graph.signature.inputs
        dtypes = [spec.dtype.numpy for spec in specs]
        runs = self._runs()

        def convert(*values: Any) -> tuple[Any, ...]:
            given = list(map(arguments.as_array, values, specs))
            clean = [*map(arguments.normalise, given, specs, dtypes), *values[len(specs) :]]
            for run, written in runs:
                results = run(*clean)
                if results is None:
                    continue
                for position in written:
                    arguments.check_writable(position, given, values[position], specs)
                for position, new in zip(written, results[count:]):
                    arguments.write_back(values[position], new)
                exposed = results[:count]
                if any(map(tensors.is_tensor, values)):
                    exposed = map(tensors.from_array, exposed)
                return (*exposed, *results[count + len(written) :])
            raise misfit.explain(graph, [array.shape for array in given])

        return convert


def _is_flat(signature: Signature, result_count: int) -> bool:
    """Whether a call may pass just the flat inputs, in order, and gets just the flat results."""
    count = len(signature.inputs)
    leading, rest = signature.parameters[:count], signature.parameters[count:]
    results = tuple(map(Leaf, range(result_count)))
    return (
        [(parameter.tree, parameter.keyword_only) for parameter in leading]
        == [(Leaf(n), False) for n in range(count)]
        and all(isinstance(parameter.tree, Fixed) for parameter in rest)
        and ((signature.result,) == results or signature.result == Nest("tuple", results))
    )
