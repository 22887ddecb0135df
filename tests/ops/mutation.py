"""Damages graphs as a hostile file could, and audits their lowerings for reads outside a tensor."""

import math
from dataclasses import replace

from firebrick.graph import Block, DType, Ref, Symbol
from firebrick.graph.terms import rewrite, walk
from firebrick.ops.runs import free_symbols, upstream
from firebrick.tensor import forms
from firebrick.tensor.expr import Lookup

INTEGERS = [0, 1, 2, 3, 5, -1, -2, -3, -7, 64, 2**24 - 1, 2**31, 2**32 + 1, 2**62, 2**63 - 1, -(2**63)]
STRANGERS = [None, True, False, 0.5, -1.0, math.nan, math.inf, 1e300, 1j, "", (), (0,), *DType, *INTEGERS]


def mutated(block, random, outer=()):
    """The block with one argument of one node changed, and cut off soon after, so that the damage shows."""
    position = random.randrange(len(block.nodes))
    node = block.nodes[position]
    names = [
        *outer,
        *block.parameters,
        *(name for earlier in block.nodes[:position] for name in earlier.results),
    ]

    def changed(argument):
        if isinstance(argument, Block) and argument.nodes:
            return replace(mutated(argument, random, names), results=argument.results)
        if random.random() < 0.1:
            return random.choice([*STRANGERS, Ref(random.choice(names))])
        if isinstance(argument, tuple) and argument:
            n = random.randrange(len(argument))
            new = random.choices([[changed(argument[n])], [], [argument[n]] * 2], [6, 1, 1])[0]
            return (*argument[:n], *new, *argument[n + 1 :])
        if isinstance(argument, Ref):
            return Ref(random.choice(names))
        if isinstance(argument, bool):
            return not argument
        return random.choice(INTEGERS if isinstance(argument, int) else STRANGERS)

    keys = random.sample(list(node.arguments), min(len(node.arguments), random.choice([1, 1, 2])))
    node = replace(node, arguments={**node.arguments, **{key: changed(node.arguments[key]) for key in keys}})
    if outer:
        return replace(block, nodes=(*block.nodes[:position], node, *block.nodes[position + 1 :]))
    return Block(block.parameters, (*block.nodes[:position], node), tuple(map(Ref, node.results)))


def audit(function, random):
    """At sizes that the function accepts, assert that sampled reads and each form's operands fit."""
    tensors = list(upstream(function.results))
    conditions = [*function.guards, *(requirement.condition for requirement in function.requirements)]
    for _ in range(4):
        point = {s: _pick(s.low, s.high, random) for s in free_symbols(tensors, *conditions)}
        if all(_value(condition, point) for condition in conditions):
            for tensor in tensors:
                _audit_tensor(tensor, point, random)


def _pick(low, high, random):
    return random.choice([low, high, random.randint(low, high), max(low, min(high, random.randrange(9)))])


def _value(size, point):
    def known(term):
        if isinstance(term, Lookup):
            return max(_value(term.args[1], point) - 1, 0)
        return point.get(term, 0) if isinstance(term, Symbol) else None

    return rewrite(size, known)


def _inside(axes, point, random):
    extents = [_value(axis.extent, point) for axis in axes]
    if all(extent > 0 for extent in extents):
        for _ in range(4):
            yield point | {axis: _pick(0, extent - 1, random) for axis, extent in zip(axes, extents)}


def _audit_tensor(tensor, point, random):
    def shape(t):
        return [_value(size, point) for size in t.shape]

    form, own = tensor.form, shape(tensor)
    assert all(size >= 0 for size in own) and math.prod(own) <= 2**48, (tensor, own)
    if isinstance(form, forms.Map):
        steps = [s for s in form.body.symbols if getattr(s, "name", "") == "step"]
        for inner in _inside([*form.axes, *steps], point, random):
            _audit_reads(form.body, inner, random, set(), tensor)
    elif isinstance(form, forms.Matmul):
        left, right = shape(form.left), shape(form.right)
        assert left[-1] == right[-2] and own == [*left[:-1], right[-1]], tensor
        assert len(right) == 2 or left[:-2] == right[:-2], tensor
    elif isinstance(form, forms.Convolution):
        image, filters = shape(form.image), shape(form.filters)
        assert image[1] == filters[1] * form.groups and filters[0] % form.groups == 0, tensor
        assert own[:2] == [image[0], filters[0]] and len(own) == len(image) == len(filters), tensor
    elif isinstance(form, forms.Attention):
        query, key, value = shape(form.query), shape(form.key), shape(form.value)
        assert key == [*query[:-2], value[-2], query[-1]] and key[:-1] == value[:-1], tensor
        assert form.bias is None or shape(form.bias) == [*query[:-1], key[-2]], tensor
    elif isinstance(form, forms.Scatter):
        assert own == shape(form.base) and shape(form.positions) == shape(form.values), tensor
        assert form.base.dtype is form.values.dtype and form.positions.dtype is DType.int64, tensor
    elif isinstance(form, forms.Scan):
        assert own and own == shape(form.source), tensor
    elif isinstance(form, forms.Sort):
        *rows, length = shape(form.keys)
        assert own[:-1] == rows and own[-1] <= length, tensor


def _audit_reads(expr, point, random, seen, tensor):
    if expr in seen:
        return
    seen.add(expr)
    if expr.op == "reduce":
        for inner in _inside(expr.args[2:], point, random):
            _audit_reads(expr.args[1], inner, random, set(), tensor)
        return
    parts = expr.args
    if expr.op == "choose":
        parts = (expr.args[0], expr.args[1 if _value(expr.args[0], point) else 2])
    if expr.op == "read":
        source, *index = expr.args
        spans = [(_value(i, point), _value(size, point)) for i, size in zip(index, source.shape, strict=True)]
        assert all(0 <= i < size for i, size in spans), (tensor, spans)
    for part in parts:
        nested = (
            [part] if hasattr(part, "dtype") else [t.args[0] for t in walk(part) if isinstance(t, Lookup)]
        )
        for inner in nested:
            if hasattr(inner, "op"):
                _audit_reads(inner, point, random, seen, tensor)
