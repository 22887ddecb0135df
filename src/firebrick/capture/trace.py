"""One trace of the model in the graph's terms, with the conditions under which it holds."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from numpy.typing import NDArray
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from firebrick.capture import places
from firebrick.capture.export import Findings, Unsettled, export
from firebrick.capture.failures import uncapturable
from firebrick.capture.space import Point, Space
from firebrick.capture.subject import Subject
from firebrick.capture.symbols import Inexpressible, size_of
from firebrick.capture.tensors import to_array
from firebrick.capture.translate import Names, Translator
from firebrick.errors import CompileError
from firebrick.graph import Argument, Node, Ref, Size, Symbol, sizes
from firebrick.graph.reals import Number
from firebrick.graph.signature import Tree


@dataclass(frozen=True)
class Trace:
    """Its nodes refer to the inputs and the weights by name. Its sizes are over the space's symbols."""

    inputs: tuple[str, ...]
    nodes: tuple[Node, ...]
    results: tuple[Argument, ...]
    result: Tree
    updates: Mapping[str, Argument]  # the new values of inputs and weights
    reshaped: frozenset[str]  # the weights whose new value has another shape or type
    constants: Mapping[str, NDArray[Any]]
    numbers: Mapping[str, Number]  # the scalar results that follow from the input sizes alone
    ties: Mapping[Symbol, Size]  # the dimensions that follow from others
    guards: Mapping[Size, str]  # in the order that the model met them, each with the user's line


def trace(subject: Subject, space: Space, point: Point, *, oblivious: bool) -> Trace:
    try:
        program, findings = export(subject, space, point, oblivious=oblivious)
    except (CompileError, Unsettled):
        raise
    except Exception as error:
        # Torch may fail to decide a question about sizes that it can answer from the example.
        if oblivious and any(size > 1 for size in point):
            return trace(subject, space, point, oblivious=False)
        raise uncapturable(error) from error
    symbols = findings.symbols
    names = Names(subject.weights)
    inputs = tuple(names.fresh(spec.name) for spec in subject.calls.inputs)
    placeholders, constants = _placeholders(program, iter((*inputs, *subject.weights)))
    translator = Translator(names, symbols)
    nodes, outputs = translator.nodes(program.graph_module, [Ref(name) for name in placeholders.values()])

    specs = list(zip(program.graph_signature.output_specs, outputs))
    results = [value for spec, value in specs if spec.kind == OutputKind.USER_OUTPUT]
    count = len(results) - len(findings.assigned)
    updates = {placeholders[str(s.target)]: value for s, value in specs if s.kind != OutputKind.USER_OUTPUT}
    examples = program.graph.output_node().args[0][len(outputs) - len(findings.assigned) :]
    reshaped = frozenset(
        name
        for name, node in zip(findings.assigned, examples)
        if _form(node.meta["val"]) != _form(subject.weights[name])
    )
    updates.update(zip(findings.assigned, results[count:]))
    ties = _ties(program, space, symbols)
    guards = dict(_guards(findings, symbols, dict(zip(space.symbols, point)), oblivious))
    for symbol, size in ties.items():
        guards.setdefault(sizes.equal(symbol, size), "")
    guards.pop(1, None)
    return Trace(
        inputs,
        tuple(nodes),
        tuple(results[:count]),
        findings.result,
        updates,
        reshaped,
        constants,
        translator.numbers,
        ties,
        guards,
    )


def _form(tensor: torch.Tensor) -> tuple[object, ...]:
    return tensor.dtype, *(size if isinstance(size, int) else size.node.expr for size in tensor.shape)


def _placeholders(
    program: ExportedProgram, own: Iterator[str]
) -> tuple[dict[str, str], dict[str, NDArray[Any]]]:
    """Our name for each placeholder, and the tensors that torch found by itself, named for their content."""
    names, constants, found = {}, {}, {**program.state_dict, **program.constants}
    for spec in program.graph_signature.input_specs:
        if spec.kind == InputKind.USER_INPUT:
            names[spec.arg.name] = next(own)
            continue
        value = found.get(spec.target or "")
        if not isinstance(value, torch.Tensor):
            raise CompileError("The model uses an operator with side effects or a custom class. Remove it.")
        array = to_array(value)
        digest = hashlib.sha256(f"{array.dtype}{array.shape}".encode() + array.tobytes()).hexdigest()
        names[spec.arg.name] = f"constant.{digest[:16]}"
        constants[names[spec.arg.name]] = array
    return names, constants


def _ties(program: ExportedProgram, space: Space, symbols: Mapping[sympy.Symbol, Size]) -> dict[Symbol, Size]:
    placeholders = {node.name: node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")}
    ties = {}
    for name, dimensions in zip(program.graph_signature.user_inputs, space.dimensions):
        for size, own in zip(placeholders[name].shape, dimensions):
            if isinstance(own, Symbol):
                try:
                    ties[own] = size if isinstance(size, int) else size_of(size.node.expr, symbols)
                except Inexpressible:  # the guards say as much
                    continue
    return {symbol: size for symbol, size in ties.items() if size is not symbol}


def _guards(
    findings: Findings, symbols: Mapping[sympy.Symbol, Size], traced: Mapping[Symbol, int], oblivious: bool
) -> Iterator[tuple[Size, str]]:
    if not oblivious:
        yield from ((sizes.nonnegative(symbol - 2), "") for symbol, size in traced.items() if size >= 2)
    for condition, line in findings.guards():
        place = places.text(line)
        try:
            yield size_of(condition, symbols), place
        except Inexpressible:
            # The sizes that were traced certainly meet it.
            involved = [symbols[theirs] for theirs in condition.free_symbols if theirs in symbols]
            yield from ((sizes.equal(own, traced[own]), place) for own in traced if own in involved)
