"""Traces become variants: state is gathered, equal traces are joined, and ranges are narrowed by guards."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from firebrick import ops
from firebrick.capture.habits import are_caches
from firebrick.capture.space import Space, evaluate, exhaustible, spread
from firebrick.capture.subject import Subject
from firebrick.capture.tensors import overlap, to_array
from firebrick.capture.trace import Trace
from firebrick.capture.translate import Names, pruned, references
from firebrick.errors import CompileError
from firebrick.graph import Argument, Block, Graph, Node, Ref, Signature, Size, Sym, Symbol, Variant, sizes
from firebrick.graph.terms import substitute
from firebrick.ops.registry import OPERATORS


@dataclass(frozen=True)
class _Draft:
    trace: Trace
    body: Block
    written: tuple[int, ...]
    guards: tuple[Size, ...]


def assemble(subject: Subject, space: Space, traces: Sequence[Trace]) -> Graph:
    if any(trace.result != traces[0].result for trace in traces):
        raise CompileError(
            "The model returns differently nested results at different sizes. Return the same structure at "
            "every size, or compile a model for each part of the range."
        )
    state = _state(subject, traces)
    drafts: list[_Draft] = []
    for trace in traces:
        drafts = _joined(drafts, _draft(trace, state))
    variants = tuple(_variant(space, draft) for draft in drafts)

    read = {name for variant in variants for name in _reads(variant.body)}
    weights = {name: array for trace in traces for name, array in trace.constants.items() if name in read}
    weights |= {n: to_array(w) for n, w in subject.weights.items() if n in read and n not in state}
    names = Names(read)
    starts = {names.fresh(f"{name}.start"): to_array(subject.weights[name]) for name in state}
    signature = Signature(subject.calls.parameters, subject.calls.inputs, traces[0].result)
    graph = Graph(signature, variants, weights | starts, tuple(starts))
    return replace(graph, variants=tuple(_typed_where_needed(graph, variant) for variant in variants))


def _reads(block: Block) -> set[str]:
    return references((*(a for node in block.nodes for a in node.arguments.values()), *block.results))


def _state(subject: Subject, traces: Sequence[Trace]) -> list[str]:
    """The weights that calls change, and whose old values matter. The others are caches."""
    reshaped = {name for trace in traces for name in trace.reshaped}
    changed = [name for name in subject.weights if any(name in trace.updates for trace in traces)]
    state: list[str] = []
    while True:
        read = {name for trace in traces for name in _reads(_draft(trace, state).body)}
        if state == (state := [name for name in changed if name in read]):
            break
    if growing := [name for name in state if name in reshaped]:
        if not are_caches(subject, reshaped):
            raise CompileError(
                f"The model gives `{growing[0]}` a new shape or type, but state must keep both. "
                "Update a buffer of a fixed size, or pass it in and return it."
            )
        state = [name for name in state if name not in reshaped]
    for name in state:
        weight = subject.weights[name]
        for other, tensor in subject.weights.items():
            if (
                (other in read or other in subject.settings)
                and tensor is not weight
                and overlap(weight, tensor)
            ):
                raise CompileError(
                    f"The model changes `{name}`, which shares memory with `{other}`. Give each its own "
                    "memory, or take the view inside the call."
                )
    return state


def _draft(trace: Trace, state: Sequence[str]) -> _Draft:
    written = tuple(i for i, name in enumerate(trace.inputs) if name in trace.updates)
    updated = [trace.updates.get(name, Ref(name)) for name in (*(trace.inputs[i] for i in written), *state)]
    body = Block((*trace.inputs, *state), trace.nodes, (*trace.results, *updated))
    return _Draft(trace, pruned(body), written, tuple(trace.guards))


def _joined(drafts: Sequence[_Draft], new: _Draft) -> list[_Draft]:
    """Many guards only choose strides or kernels, and leave the nodes alone. Such traces share a variant."""
    ties = new.trace.ties
    for i, old in enumerate(drafts):
        within = all(
            substitute(size, ties) == ties.get(symbol, symbol) for symbol, size in old.trace.ties.items()
        )
        # Operators may rely on an equality, as broadcasting does, so none is ever given up.
        equalities = (g for g in old.guards if isinstance(g, Sym) and g.op == "zero")
        within &= all(g in new.guards or sizes.holds(substitute(g, ties)) for g in equalities)
        if within and old.written == new.written and _meaning(old, ties) == _meaning(new, ties):
            shared = [guard for guard in old.guards if guard in new.guards]
            own = (reduce(sizes.minimum, [1, *(g for g in d.guards if g not in shared)]) for d in (old, new))
            return [*drafts[:i], replace(old, guards=(*shared, sizes.maximum(*own))), *drafts[i + 1 :]]
    return [*drafts, new]


def _meaning(draft: _Draft, ties: Mapping[Symbol, Size]) -> object:
    """The body with its size arithmetic worked out under these ties, and its names replaced by positions."""
    values = {name: substitute(number, ties) for name, number in draft.trace.numbers.items()}

    def meaning(item: Argument) -> Any:
        if isinstance(item, Ref):
            return repr(values.get(item.name, item))
        if isinstance(item, tuple):
            return [meaning(each) for each in item]
        return of_block(item) if isinstance(item, Block) else repr(item)

    def of_block(block: Block) -> Any:
        nodes = [node for node in block.nodes if draft.trace.numbers.keys().isdisjoint(node.results)]
        defined = [*block.parameters, *(name for node in nodes for name in node.results)]
        values.update({name: f"#{position}" for position, name in enumerate(defined)})
        calls = [(node.op, meaning(tuple(node.arguments.values())), _recorded(node, ties)) for node in nodes]
        return calls, meaning(block.results)

    return of_block(draft.body)


def _recorded(node: Node, ties: Mapping[Symbol, Size]) -> object:
    """The result sizes of a node that has no lowering, which it will be held to."""
    return node.op in OPERATORS or [substitute(size, ties) for kind in node.types for size in kind.shape]


def _variant(space: Space, draft: _Draft) -> Variant:
    """The draft over symbols of its own, whose ranges are as narrow as its guards allow."""
    ties = draft.trace.ties
    guards = [substitute(guard, ties) for guard in draft.guards]
    guards += [sizes.nonnegative(gap) for s, size in ties.items() for gap in (size - s.low, s.high - size)]
    own = {symbol: _narrowed(symbol, guards) for symbol in space.symbols if symbol not in ties}
    values = own | {symbol: substitute(size, own) for symbol, size in ties.items()}

    def typed(node: Node) -> Node:
        types = (replace(t, shape=tuple(substitute(size, values) for size in t.shape)) for t in node.types)
        return replace(node, types=tuple(types))

    return Variant(
        tuple(tuple(substitute(size, values) for size in shape) for shape in space.dimensions),
        tuple(guard for guard in dict.fromkeys(substitute(g, own) for g in guards) if not _always(guard)),
        _map_nodes(draft.body, typed),
        draft.written,
    )


def _narrowed(symbol: Symbol, guards: Sequence[Size]) -> Size:
    if not exhaustible([symbol]):
        return symbol
    allowed = spread([symbol])[:, 0]
    for guard in guards:
        if sizes.symbols(guard) == {symbol}:
            allowed = allowed[evaluate(guard, {symbol: allowed}) != 0]
    low, high = int(allowed[0]), int(allowed[-1])
    return low if low == high else Symbol(symbol.name, low, high, min(high, max(low, symbol.typical)))


def _always(guard: Size) -> bool:
    symbols = list(sizes.symbols(guard))
    if not symbols or not exhaustible(symbols):
        return sizes.holds(guard)
    return bool(evaluate(guard, dict(zip(symbols, spread(symbols).T))).all())


def _typed_where_needed(graph: Graph, variant: Variant) -> Variant:
    """Operators infer their own result types. Only the nodes that torch runs need them recorded."""
    fallbacks = {node.results for node in ops.lower(graph, variant).fallbacks}
    body = _map_nodes(
        variant.body, lambda node: node if node.results in fallbacks else replace(node, types=())
    )
    return replace(variant, body=body)


def _map_nodes(block: Block, change: Callable[[Node], Node]) -> Block:
    def changed(node: Node) -> Node:
        arguments = {
            k: _map_nodes(v, change) if isinstance(v, Block) else v for k, v in node.arguments.items()
        }
        return change(replace(node, arguments=arguments))

    return replace(block, nodes=tuple(map(changed, block.nodes)))
