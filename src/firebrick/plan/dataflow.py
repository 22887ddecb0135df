"""Orders a function's tensors, gives each its device's form, and says when each is computed."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

from firebrick.graph import Axis, Size
from firebrick.plan.program import Routine, Schedule, Stored
from firebrick.tensor import Function, Tensor, compute, constant, tracing
from firebrick.tensor.expr import new_axes
from firebrick.tensor.forms import Form, Given, History, Map, Recurrence, Scatter, Weight

# At load, in each call, or at each step of a recurrence.
Phase: TypeAlias = 'Literal["prepare", "run"] | Axis'


@dataclass
class Dataflow:
    forms: dict[Tensor, Form] = field(default_factory=dict)  # operands first
    phases: dict[Tensor, Phase] = field(default_factory=dict)
    results: list[Tensor] = field(default_factory=list)
    # Tensors that must be stored whole and row-major, whatever reads them.
    pinned: set[Tensor] = field(default_factory=set)
    # Tensors that live in one row of a recurrence's history.
    rows: dict[Tensor, tuple[Tensor, Size]] = field(default_factory=dict)


def _copy(tensor: Tensor) -> Tensor:
    """A tensor of its own, unlike one from `compute`."""
    axes, index = new_axes(tensor.shape)
    return Tensor(tensor.shape, tensor.dtype, Map(axes, tensor[index]), tensor.origin)


def _has_nothing_to_do(tensor: Tensor) -> bool:
    """A scatter of no values still has its base to copy."""
    operands = () if isinstance(tensor.form, Scatter) else tensor.form.operands
    return any(0 in x.shape for x in (tensor, *operands))


def _zeros(tensor: Tensor) -> Form:
    return compute(tensor.shape, lambda _: constant(0, tensor.dtype)).form


def order(function: Function, schedule: Schedule) -> Dataflow:
    flow = Dataflow(results=[_copy(result) for result in function.results])
    flow.pinned.update(flow.results)
    histories: dict[Recurrence, list[Tensor]] = {}

    def open_recurrence(old: Recurrence) -> list[Tensor]:
        """Histories whose states are copied straight into their rows."""
        new = replace(old, initial=tuple(map(_copy, old.initial)), updated=tuple(map(_copy, old.updated)))
        kept = []
        for n, (initial, carried, updated) in enumerate(zip(new.initial, new.carried, new.updated)):
            history = Tensor((new.step.extent + 1, *carried.shape), carried.dtype, History(new, n))
            flow.rows |= {
                initial: (history, 0),
                carried: (history, new.step),
                updated: (history, new.step + 1),
            }
            flow.phases |= {initial: "run", carried: new.step, updated: new.step, history: "run"}
            flow.pinned |= {initial, updated, history}
            kept.append(history)
        return kept

    def form_of(tensor: Tensor) -> Form:
        form = tensor.form
        if isinstance(form, History) and tensor not in flow.pinned:
            if form.recurrence not in histories:
                histories[form.recurrence] = open_recurrence(form.recurrence)
            return _copy(histories[form.recurrence][form.state]).form
        if not isinstance(form, Given | Weight | Map | History | Routine):
            with tracing(tensor.origin, []):
                form = _zeros(tensor) if _has_nothing_to_do(tensor) else schedule(tensor)
        if isinstance(form, Routine):
            flow.pinned.update(form.packed)
        if isinstance(form, Stored):
            flow.pinned.add(tensor)
        return form

    flow.phases |= dict.fromkeys(flow.results, "run")
    stack: list[tuple[Tensor, Form | None]] = [(result, None) for result in reversed(flow.results)]
    while stack:
        tensor, form = stack.pop()
        if tensor in flow.forms:
            continue
        if form is None:
            form = form_of(tensor)
            stack += [(tensor, form), *((operand, None) for operand in reversed(form.operands))]
        else:
            flow.forms[tensor] = form
            flow.phases.setdefault(tensor, _phase(tensor, form, flow))
    return flow


def _phase(tensor: Tensor, form: Form, flow: Dataflow) -> Phase:
    outer = form.body.symbols.difference(form.axes) if isinstance(form, Map) else ()
    steps = {p for p in (*outer, *(flow.phases[operand] for operand in form.operands)) if isinstance(p, Axis)}
    assert len(steps) < 2, "recurrences do not nest"
    return steps.pop() if steps else "prepare" if tensor.is_constant else "run"
