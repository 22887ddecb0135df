"""From a function of tensors to a program of kernels and buffers."""

from __future__ import annotations

from firebrick.graph import sizes
from firebrick.plan.dataflow import order
from firebrick.plan.fusion import Fusion
from firebrick.plan.inlining import choose_inlined
from firebrick.plan.layout import choose_layouts
from firebrick.plan.memory import buffers_of, byte_size, lay_end_to_end, place_scratch
from firebrick.plan.program import Location, Program, Schedule, kernels_in
from firebrick.tensor import Function, Tensor
from firebrick.tensor.forms import Weight


def plan(function: Function, schedule: Schedule) -> Program:
    flow = order(function, schedule)
    layouts = choose_layouts(flow)
    fusion = Fusion(flow, layouts, choose_inlined(flow, layouts))
    prepare, run, buffers = fusion.steps("prepare"), fusion.steps("run"), fusion.buffers

    arguments = [*(p for p in function.parameters if isinstance(p, Tensor)), *flow.results]
    locations = {buffers[t]: Location("argument", n) for n, t in enumerate(arguments) if t in buffers}
    weights = {buffer: t.form.name for t, buffer in buffers.items() if isinstance(t.form, Weight)}
    positions = {name: n for n, name in enumerate(dict.fromkeys(weights.values()))}
    locations |= {buffer: Location("weight", positions[name]) for buffer, name in weights.items()}

    # Constants lie in the order of their use, so fetching past one layer's weights fetches the next one's.
    prepared = {store.buffer for kernel in kernels_in(prepare) for store in kernel.stores}
    constants = dict.fromkeys(b for kernel in kernels_in(run) for b in buffers_of(kernel) if b in prepared)
    offsets, constant_bytes = lay_end_to_end(map(byte_size, constants))
    locations |= {buffer: Location("constant", offset) for buffer, offset in zip(constants, offsets)}

    early, early_bytes = place_scratch(prepare, locations)
    late, late_bytes = place_scratch(run, locations)
    locations |= {buffer: Location("scratch", offset) for buffer, offset in (early | late).items()}
    return Program(
        prepare,
        run,
        locations,
        tuple(positions),
        sizes.high(constant_bytes),
        sizes.high(early_bytes),
        late_bytes,
    )
