"""Explains why arrays of the right types fit none of a model's variants."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from firebrick.errors import InputError
from firebrick.graph import Graph, Size, Sym, Symbol, Variant
from firebrick.graph.signature import InputSpec, Span
from firebrick.graph.terms import substitute

Shapes = Sequence[tuple[int, ...]]


def explain(graph: Graph, shapes: Shapes) -> InputError:
    specs = graph.signature.inputs
    for spec, shape in zip(specs, shapes):
        for reason in _out_of_range(spec, shape):
            return InputError(reason)
    for variant in graph.variants:
        for reason in _disagreements(variant, specs, shapes):
            return InputError(reason)
    listed = ", ".join(f"`{spec.name}` {shape}" for spec, shape in zip(specs, shapes))
    return InputError(
        f"The model was not compiled for this combination of shapes: {listed}.\n"
        "If PyTorch accepts it, compile the model again with such a call among the examples."
    )


def _span_text(span: Span) -> str:
    return str(span.low) if span.low == span.high else f"{span.low} to {span.high}"


def _out_of_range(spec: InputSpec, shape: tuple[int, ...]) -> Iterator[str]:
    if len(shape) != len(spec.spans):
        yield (
            f"`{spec.name}` has shape {shape}, of rank {len(shape)}, but the model takes rank "
            f"{len(spec.spans)}: ({', '.join(map(_span_text, spec.spans))}).\n"
            "Add or remove dimensions to match."
        )
    for dimension, (size, span) in enumerate(zip(shape, spec.spans)):
        if not span.low <= size <= span.high:
            remedy = "a larger max_shape" if size > span.high else "a smaller min_shape"
            if span.low == span.high:
                remedy = "examples or an Input that cover both lengths, or pass the length that it takes"
            yield (
                f"`{spec.name}` has length {size} in dimension {dimension}, but the model was compiled for "
                f"{_span_text(span)}.\nCompile it again with {remedy}."
            )


def _disagreements(variant: Variant, specs: Sequence[InputSpec], shapes: Shapes) -> Iterator[str]:
    """The sizes that contradict one another, if this variant is the one for such sizes."""
    dimensions: list[tuple[Size, int, str]] = [
        (size, length, f"dimension {dimension} of `{spec.name}`")
        for spec, expected, shape in zip(specs, variant.shapes, shapes)
        for dimension, (size, length) in enumerate(zip(expected, shape))
    ]
    if any(isinstance(size, int) and size != length for size, length, _ in dimensions):
        return
    values: dict[Symbol, int] = {}
    places: dict[Symbol, str] = {}
    for size, length, place in dimensions:
        if isinstance(size, Symbol) and size not in values:
            values[size], places[size] = length, f"{place} has length {length}"
    if any(not symbol.low <= value <= symbol.high for symbol, value in values.items()):
        return

    def because(size: Sym) -> str:
        return " and ".join(place for symbol, place in places.items() if symbol in size.symbols)

    for size, length, place in dimensions:
        if isinstance(size, Sym) and (needed := substitute(size, values)) != length:
            yield (
                f"The length in {place} is {length}, but it must be {needed}, because {because(size)}.\n"
                "Pass sizes that agree."
            )
