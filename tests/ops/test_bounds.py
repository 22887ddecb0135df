"""A file may give an operator any arguments. It must refuse them, or read only inside its operands."""

import itertools
import random
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

import pytest

from firebrick.graph import DType, Sym, Symbol
from firebrick.graph.terms import Term, rewrite, substitute
from firebrick.ops import families
from firebrick.ops.recorder import Recorder, recording
from firebrick.ops.registry import OPERATORS, contract, lower_node
from firebrick.tensor import Origin, Tensor, forms, tracing

TRIES = 1200  # for each family
FAMILIES = [module for name, module in vars(families).items() if not name.startswith("_")]
RANKS = {"bias": 1, "params": 2, "hx": 3, "offsets": 1, "running_mean": 1, "running_var": 1}
DTYPES = [DType.float32] * 4 + [DType.int64] * 2 + [DType.bool, DType.float16]


class Arguments:
    """Random values for annotations. Tensors often share a rank, sizes and a type, so that some calls fit."""

    def __init__(self, rng):
        self.rng, self.values = rng, {}
        self.tame = rng.random() < 0.3  # then the settings are the usual ones
        self.rank, self.dtype = rng.randrange(6), rng.choice(DTYPES)
        self.sizes = [self.size(rng.choice([0, 1, 1, 2, 2, 2, 3, 3, 4])) for _ in range(rng.randint(1, 3))]

    def size(self, value):
        if self.rng.random() < 0.6:
            return value
        symbol = Symbol("n", min(value, self.rng.choice([-3, 0, 1]) if value < 0 else 0), 6)
        self.values[symbol] = value
        return symbol

    def draw(self, hint, name):
        rng, origin, members = self.rng, get_origin(hint), get_args(hint)
        if origin in (Union, UnionType):
            return self.draw(rng.choice(members), name)
        if origin is Literal:
            return rng.choice(members)
        if origin is not None:
            count = 1 + (name == "params") if self.tame else rng.choice([0, 1, 1, 1, 2, 2, 3, 4])
            return tuple(self.draw(members[0], name) for _ in range(count))
        if name == "rois":
            return Tensor((rng.choice(self.sizes), 5), self.dtype, forms.Given())
        if hint is Tensor:
            rank = RANKS.get(name, self.rank) if self.tame or rng.random() < 0.6 else rng.randrange(4)
            usual = DType.int64 if name in ("index", "indices", "offsets") else self.dtype
            dtype = usual if rng.random() < 0.9 else rng.choice(DTYPES)
            return Tensor(tuple(rng.choices(self.sizes, k=rank)), dtype, forms.Given())
        number = rng.choice([0, 1, 1, 1, 2] if self.tame else [-3, -2, -1, -1, 0, 0, 1, 1, 1, 1, 2, 2, 3, 5])
        plain = {
            int: number,
            bool: number > 0,
            float: number / 2,
            DType: rng.choice(DTYPES),
            type(None): None,
        }
        return self.size(number) if hint is Sym else plain.get(hint, number)


def evaluated(size, values):
    """An index from data is taken to be the last that `lookup` lets through."""

    def replace(term):
        if term.op == "lookup":
            return max(evaluated(term.args[1], values) - 1, 0)
        return values.get(term)

    return rewrite(size, replace)


def check_reads(term, values, seen):
    if not isinstance(term, Term) or term in seen:
        return
    seen.add(term)
    if term.op == "choose":
        return check_reads(term.args[1 if evaluated(term.args[0], values) else 2], values, seen)
    if term.op == "reduce":
        return check_loops(term.args[2:], term.args[1], values)
    if term.op == "read":
        for index, extent in zip(term.args[1:], term.args[0].shape, strict=True):
            assert 0 <= evaluated(index, values) < evaluated(extent, values)
    for argument in term.args:
        check_reads(argument, values, seen)


def check_loops(axes, body, values):
    """At both ends of each axis and in its middle."""
    extents = [evaluated(axis.extent, values) for axis in axes]
    assert min(extents, default=0) >= 0
    for index in itertools.product(*({0, n // 2, n - 1} if n else () for n in extents)):
        check_reads(body, values | dict(zip(axes, index)), set())


def check_form(tensor, values):
    def shape(x):
        return tuple(substitute(n, values) for n in x.shape)

    form, result = tensor.form, shape(tensor)
    assert min(result, default=0) >= 0
    match form:
        case forms.Map():
            check_loops(form.axes, form.body, values)
        case forms.Matmul():
            left, (*batch, depth, width) = shape(form.left), shape(form.right)
            assert (left[-1], (*left[:-1], width)) == (depth, result) and tuple(batch) in ((), left[:-2])
        case forms.Convolution():
            image, filters = shape(form.image), shape(form.filters)
            assert image[1] == filters[1] * form.groups and filters[0] % form.groups == 0
        case forms.Attention():
            query, key, value = shape(form.query), shape(form.key), shape(form.value)
            assert query[:-2] == key[:-2] and query[-1] == key[-1] and key[:-1] == value[:-1]
            assert form.bias is None or shape(form.bias) == (*query[:-1], key[-2])
        case forms.Scatter():
            assert shape(form.positions) == shape(form.values) and form.values.dtype is form.base.dtype
        case forms.History():
            values[form.recurrence.step] = result[0] - 2  # the last step, for the tensors inside the loop
        case forms.Scan() | forms.Sort():
            assert result


def made_by(results):
    found = dict.fromkeys(results)
    for tensor in (pending := list(found)):
        pending += [found.setdefault(x, x) for x in tensor.form.operands if x not in found]
    return found


def lowerings(family):
    """One name for each distinct lowering."""
    own = (item for item in OPERATORS.items() if item[1].func.__module__ == family.__name__)
    return {(lowering.func, lowering.keywords.get("method")): name for name, lowering in own}.values()


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_any_arguments_are_refused_or_read_in_bounds(family):
    accepted, names = 0, lowerings(family)
    for name, seed in itertools.product(names, range(TRIES // len(names))):
        source, requirements, lowering = Arguments(random.Random(seed)), [], OPERATORS[name]
        hints = contract(lowering.func)[1]
        free = [key for key in hints if key not in ("return", *lowering.keywords) and hints[key] is not Any]
        arguments = {key: source.draw(hints[key], key) for key in free}
        try:
            with recording(steps := Recorder(0)), tracing(Origin(name), requirements):
                results = lower_node(name, arguments)
        except Exception:  # the walk over the nodes reports each as a CompileError
            continue
        source.values |= {
            size: max(size.low, min(size.high, 2)) for size in steps.slots if type(size) is Symbol
        }
        if all(substitute(requirement.condition, source.values) for requirement in requirements):
            accepted += 1
            for tensor in made_by(results):
                try:
                    check_form(tensor, source.values)
                except AssertionError as error:
                    raise AssertionError(f"{name}({arguments}) where {source.values}") from error
    assert accepted
