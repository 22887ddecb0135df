"""One run of torch.export. The model is traced as a flat function of its inputs and its weights."""

from __future__ import annotations

import contextlib
import logging
import sys
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import sympy
import torch
from torch.export import Dim, ExportedProgram
from torch.export._remove_effect_tokens_pass import _remove_effect_tokens
from torch.fx import traceback as fx_traceback
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from firebrick.capture import conversions, patches, places, trees
from firebrick.capture.assertions import Site, site_of
from firebrick.capture.decompositions import decomposition_table
from firebrick.capture.replica import holdings
from firebrick.capture.space import Point, Space
from firebrick.capture.subject import Subject
from firebrick.capture.tensors import torch_dtype
from firebrick.graph import Symbol
from firebrick.graph.signature import Fixed, Tree


class Unsettled(Exception):
    """The model changes these weights, which had been taken for settings."""


class _Abandoned(Exception):
    """The model raised an error, which its findings hold."""


@dataclass
class Findings:
    """What tracing learns that the exported program does not say."""

    result: Tree = field(default_factory=lambda: Fixed(None))
    assigned: list[str] = field(default_factory=list)  # the weights whose new values follow the results
    symbols: dict[sympy.Symbol, Symbol] = field(default_factory=dict)
    shape_env: ShapeEnv | None = None
    error: Exception | None = None

    def guards(self) -> list[tuple[Any, places.Line | None]]:
        """The conditions on sizes that the trace relies on, each with the line that branched on it."""
        if self.shape_env is None:
            return []
        deferred = self.shape_env.deferred_runtime_asserts.get(None, ())
        branches = [(guard.expr, places.of_guard(guard)) for guard in self.shape_env.guards]
        return branches + [(assertion.expr, None) for assertion in deferred]


def export(
    subject: Subject, space: Space, point: Point, *, oblivious: bool
) -> tuple[ExportedProgram, Findings]:
    """Trace at this point. Sizes of 0 and 1 are fixed, and unless `oblivious` the others are above them."""
    converting: set[ModuleType] = set()
    best = None
    while True:
        try:
            best = _export(subject, space, point, oblivious, converting)
            more = conversions.converting(line for _, line in best[1].guards()) - converting
        except Unsettled:
            raise
        except Exception as error:
            more = conversions.converting([places.of_error(error)]) - converting
            if not more and not best:
                raise
        if best and not more:
            return best
        # `int` or `float` froze a size there, so trace again with conversions that do not.
        converting |= more


def _export(
    subject: Subject, space: Space, point: Point, oblivious: bool, converting: set[ModuleType]
) -> tuple[ExportedProgram, Findings]:
    shapes = space.shapes(point)
    inputs = [torch.empty(s, dtype=torch_dtype(spec.dtype)) for s, spec in zip(shapes, subject.calls.inputs)]
    weights = [torch.empty(w.shape, dtype=w.dtype) for w in subject.weights.values()]
    dynamic = [
        {dim: Dim.AUTO for dim, size in enumerate(shape) if size > 1 and isinstance(own[dim], Symbol)}
        for shape, own in zip(shapes, space.dimensions)
    ]
    marks = (dynamic, [None] * len(weights)) if any(dynamic) else None
    findings = Findings()

    class Flat(torch.nn.Module):
        def forward(self, inputs: list[torch.Tensor], weights: list[torch.Tensor]) -> list[Any]:
            _declare(space, inputs, findings)
            try:
                with conversions.kept_symbolic(converting):
                    return _run(subject, inputs, dict(zip(subject.weights, weights)), findings)
            except Exception as error:
                # If torch saw this error, it would print the part of the graph that it had made.
                findings.error = error
                raise _Abandoned from None

    with _quiet(), patches.symbolic_sizes(oblivious):
        with contextlib.suppress(_Abandoned):
            program = torch.export.export(Flat(), (inputs, weights), dynamic_shapes=marks, strict=False)
        if findings.error:
            raise findings.error from None  # its context is one of torch's own handlers
        # With examples, torch writes code to check them, in time that is quadratic in the number of weights.
        program.example_inputs = None
        return _remove_effect_tokens(program.run_decompositions(decomposition_table())), findings


def _declare(space: Space, inputs: list[torch.Tensor], findings: Findings) -> None:
    """Tell torch each size's range, and which sizes are one, so that it does not guard on those."""
    first: dict[Symbol, torch.SymInt] = {}
    for tensor, shape in zip(inputs, space.dimensions):
        for size, own in zip(tensor.shape, shape):
            if isinstance(size, torch.SymInt) and isinstance(own, Symbol):
                findings.symbols[size.node.expr] = own
                findings.shape_env = size.node.shape_env
                size.node.shape_env.constrain_symbol_range(size.node.expr, own.low, own.high)
                torch._check(size == first.setdefault(own, size))


def _run(
    subject: Subject, inputs: list[torch.Tensor], weights: dict[str, torch.Tensor], findings: Findings
) -> list[Any]:
    # Torch knows the value of a one-element tensor that is made during the trace.
    weights |= {n: torch.tensor(subject.settings[n], dtype=weights[n].dtype) for n in subject.settings}
    versions = {name: weights[name]._version for name in subject.settings}
    model = subject.replica(weights)
    with fx_traceback.preserve_node_meta(), _Tracing(subject.assertions, findings.symbols):
        result = subject.calls.apply(model, inputs)
    leaves: list[tuple[str, Any]] = []
    findings.result = trees.flatten(result, "result", leaves, numbers=True)
    assigned = {
        subject.names[path]: value
        for path, value in holdings(model).items()
        if path in subject.names
        and isinstance(value, torch.Tensor)
        and value is not weights[subject.names[path]]
    }
    if changed := {n for n, version in versions.items() if n in assigned or weights[n]._version != version}:
        raise Unsettled(changed)
    findings.assigned = list(assigned)
    return [*(value for _, value in leaves), *assigned.values()]


class _Tracing(torch.overrides.TorchFunctionMode):
    """Marks each node with the user's line, and steps in where torch would trace a call wrongly."""

    def __init__(self, assertions: Mapping[Site, bool], symbols: Mapping[sympy.Symbol, Symbol]) -> None:
        self.assertions, self.symbols = assertions, symbols

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not torch.compiler.is_dynamo_compiling():
            line = places.running(sys._getframe(1))
            fx_traceback.set_stack_trace(['  File "{}", line {}, in forward\n'.format(*line) if line else ""])
            if func is torch.Tensor.__bool__ and (site := site_of(sys._getframe(1))) in self.assertions:
                truth = self.assertions[site]
                torch._assert_async(args[0].bool() == truth, "an assertion about data does not hold")
                return truth
            if func is torch.sym_max:
                return patches.proven_max(self.symbols, *args)
        if func in patches.PREPARATIONS:
            return patches.PREPARATIONS[func](func, *args, **(kwargs or {}))
        return func(*args, **(kwargs or {}))


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Torch reports on traces that fail, some of which are expected to. Real failures are raised."""
    disabled = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(disabled)
