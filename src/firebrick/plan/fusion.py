"""Builds kernels: inlines maps into their readers, and joins a map to the kernel that feeds it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from firebrick.graph import Axis, Shape, Size, sizes
from firebrick.graph.terms import Term, rewrite, substitute, walk
from firebrick.plan.dataflow import Dataflow, Phase
from firebrick.plan.layout import Layout
from firebrick.plan.program import Kernel, Repeat, Routine, Step, Store
from firebrick.tensor import Expr, Origin, Tensor
from firebrick.tensor.expr import new_axes
from firebrick.tensor.forms import Given, History, Map

# LLVM's time grows faster than a function's length, so a kernel stops taking in maps here.
MAX_KERNEL_TERMS = 1500


@dataclass(eq=False)
class _Draft:
    """A kernel that later maps may still join, if it is `open`."""

    position: int
    axes: tuple[Axis, ...]
    open: bool
    stores: list[Store] = field(default_factory=list)
    origins: dict[Origin, None] = field(default_factory=dict)
    routine: Routine | None = None
    operands: dict[Tensor, Map] = field(default_factory=dict)
    terms: int = 0
    repeats: Axis | None = None  # set if this stands for a whole recurrence


class Fusion:
    """Turns the stored tensors into kernels, in order. `buffers` gives the flat memory of each."""

    def __init__(self, flow: Dataflow, layouts: Mapping[Tensor, Layout], inlined: set[Tensor]) -> None:
        self.buffers: dict[Tensor, Tensor] = {}
        self._flow, self._layouts, self._inlined = flow, layouts, inlined
        self._drafts: dict[Phase, list[_Draft]] = defaultdict(list)
        self._writer: dict[Tensor, _Draft] = {}
        self._shared: set[Tensor] = set()  # buffers that a kernel other than their writer reads
        for tensor, form in flow.forms.items():
            if isinstance(form, Routine):
                self._add_routine(tensor, form)
            elif isinstance(form, History):
                self._add_recurrence(tensor, form)
            elif isinstance(form, Map) and tensor not in inlined:
                self._add_map(tensor, form)
        self._shared.update(self._buffer(tensor) for tensor in flow.pinned)

    def steps(self, phase: Phase) -> tuple[Step, ...]:
        return tuple(
            self._kernel(draft)
            if draft.repeats is None
            else Repeat(draft.repeats, tuple(map(self._kernel, self._drafts[draft.repeats])))
            for draft in self._drafts[phase]
        )

    def _kernel(self, draft: _Draft) -> Kernel:
        stores = tuple(Store(s.target, s.value, s.buffer in self._shared) for s in draft.stores)
        return Kernel(draft.axes, stores, tuple(draft.origins), draft.routine, draft.operands)

    def _buffer(self, tensor: Tensor) -> Tensor:
        if tensor in self._flow.rows:
            tensor = self._flow.rows[tensor][0]
        if tensor not in self.buffers:
            numel = self._layouts[tensor].numel if tensor in self._layouts else tensor.numel
            self.buffers[tensor] = Tensor((numel,), tensor.dtype, Given(), tensor.origin)
        return self.buffers[tensor]

    def _element(self, tensor: Tensor, index: Shape) -> Expr:
        row = self._flow.rows[tensor][1] if tensor in self._flow.rows else 0
        return self._buffer(tensor)[row * tensor.numel + self._layouts[tensor].offset(index)]

    def _expand(self, body: Expr, origins: dict[Origin, None]) -> Expr:
        """The body with inlined maps written out, and every other read made from a buffer."""
        done: dict[Term, object] = {}

        def replace(term: Term) -> Expr | None:
            if term.op != "read" or term.args[0] not in self._layouts:
                return None
            source = term.args[0]
            index = self._layouts[source].narrow(term.args[1:])
            form = self._flow.forms[source]
            if source in self._inlined and isinstance(form, Map):
                element: Expr = rewrite(form.at(index), replace, done)
                origins.setdefault(source.origin)
                return element
            return self._element(source, tuple(rewrite(i, replace, done) for i in index))

        expanded: Expr = rewrite(body, replace, done)
        return expanded

    def _start(self, tensor: Tensor, axes: tuple[Axis, ...], *, open: bool) -> _Draft:
        drafts = self._drafts[self._flow.phases[tensor]]
        drafts.append(_Draft(len(drafts), axes, open))
        return drafts[-1]

    def _record(self, draft: _Draft, store: Store, *read: Expr) -> None:
        terms = list(walk(store.value, *read))
        sources = (term.args[0] for term in terms if term.op == "read")
        self._shared.update(source for source in sources if self._writer.get(source) is not draft)
        self._writer[store.buffer] = draft
        draft.stores.append(store)
        draft.terms += len(terms)

    def _add_routine(self, tensor: Tensor, routine: Routine) -> None:
        axes, index = new_axes(tensor.shape)
        draft = self._start(tensor, axes, open=routine.has_epilogue)
        draft.routine = routine
        for operand in routine.operands:
            operand_axes, at = new_axes(operand.shape)
            draft.operands[operand] = Map(operand_axes, self._expand(operand[at], draft.origins))
        draft.origins.setdefault(tensor.origin)
        target = self._element(tensor, index)
        if not routine.has_epilogue:
            self._shared.add(target.args[0])
        self._writer[target.args[0]] = draft
        self._record(draft, Store(target, target), *(operand.body for operand in draft.operands.values()))

    def _add_recurrence(self, tensor: Tensor, form: History) -> None:
        step = form.recurrence.step
        draft = next((d for d in self._drafts["run"] if d.repeats is step), None)
        draft = draft or self._start(tensor, (), open=False)
        draft.repeats = step
        self._writer[self._buffer(tensor)] = draft

    def _add_map(self, tensor: Tensor, form: Map) -> None:
        layout = self._layouts[tensor]
        index = layout.narrow(form.axes)
        axes = tuple(form.axes[d] for d in layout.order if layout.extents[d] != 1)
        origins: dict[Origin, None] = {}
        store = Store(self._element(tensor, index), self._expand(form.at(index), origins))
        draft, joined = self._join(store, axes, self._drafts[self._flow.phases[tensor]])
        draft = draft or self._start(tensor, axes, open=True)
        draft.origins |= {**origins, tensor.origin: None}
        self._record(draft, joined)

    def _join(
        self, store: Store, axes: tuple[Axis, ...], drafts: list[_Draft]
    ) -> tuple[_Draft | None, Store]:
        """The last kernel that the store reads from, and the store over its axes, if it can run there."""
        terms = list(walk(store.value))
        reads = [term for term in terms if term.op == "read" and term.args[0] in self._writer]
        writers = [
            w for w in (self._writer[r.args[0]] for r in reads) if w in drafts[w.position : w.position + 1]
        ]
        if not writers or any(term.op == "reduce" for term in terms):
            return None, store
        draft = max(writers, key=lambda writer: writer.position)
        if not draft.open or draft.terms + len(terms) > MAX_KERNEL_TERMS:
            return None, store
        fresh = [term for term in reads if self._writer[term.args[0]] is draft]
        targets = {earlier.buffer: earlier.target for earlier in draft.stores}
        buffer, offset = fresh[0].args
        if sizes.product(axis.extent for axis in axes) != buffer.numel:
            return None, store
        binding = _solve(offset, axes, targets[buffer].args[1])
        if binding is None or any(substitute(r, binding) is not targets[r.args[0]] for r in fresh):
            return None, store
        return draft, Store(substitute(store.target, binding), substitute(store.value, binding))


def _solve(offset: Size, axes: tuple[Axis, ...], position: Size) -> dict[Axis, Size] | None:
    """The axes' values at which `offset` is `position`, if it counts through them in some order."""
    ordered = sorted(
        axes, key=lambda axis: (-sizes.high(sizes.split(offset, axis)[0]), sizes.high(axis.extent))
    )
    extents = [axis.extent for axis in ordered]
    if sizes.flatten(ordered, extents) != offset:
        return None
    return dict(zip(ordered, sizes.unflatten(position, extents)))
