"""Finds the node that is wrong. Each is compared with torch on the inputs that the compiled model gave it, so
neither accumulated error nor a choice that rounding flipped earlier can be taken for a fault."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from firebrick.capture import places
from firebrick.capture.calls import Inputs
from firebrick.capture.closeness import agree, as_tensor, distance, rounding
from firebrick.capture.translate import references
from firebrick.errors import CompileError
from firebrick.graph import Graph, Node, Ref, Variant
from firebrick.graph.signature import Leaf, Nest
from firebrick.verify.compiled import Compiled, run
from firebrick.verify.replay import apply, is_arbitrary
from firebrick.verify.sensitivity import Jitter, allowances

# These return values and their positions, and may take equal values in any order.
_SELECTIONS = ("aten.topk.", "aten.sort.", "aten.kthvalue.", "aten.median.", "aten.nanmedian.", "aten.mode.")


def observed(
    graph: Graph,
    variant: Variant,
    build: Callable[[Graph], Compiled],
    inputs: Inputs,
    replayed: Sequence[Mapping[str, Any]],
) -> list[dict[str, Any]]:
    """For each call, every value in the variant, from a build that returns them all."""
    body = variant.body
    names = [*body.parameters[len(inputs) :], *(name for node in body.nodes for name in node.results)]
    updates = body.results[len(body.results) - len(variant.written) - len(graph.state) :]
    leaves = (Leaf(i, scalar=not torch.is_tensor(replayed[0][name])) for i, name in enumerate(names))
    exposed = replace(
        graph,
        signature=replace(graph.signature, result=Nest("tuple", tuple(leaves))),
        variants=(replace(variant, body=replace(body, results=(*map(Ref, names), *updates))),),
    )
    outcome = run(build(exposed), inputs, len(replayed))
    each = len(names) + len(inputs)
    return [{**values, **dict(zip(names, outcome[i * each :]))} for i, values in enumerate(replayed)]


def check_node(node: Node, values: Mapping[str, Any], half: bool) -> None:
    if is_arbitrary(node):
        return
    ours = [values[name] for name in node.results]
    expected = apply(node, values)
    if node.op.startswith(_SELECTIONS) and len(ours) == 2 and _selects(node, values, *ours):
        expected[1] = ours[1]
    if agree(ours, expected, [rounding(value, half=half) for value in expected]):
        return

    def again(jitter: Jitter) -> list[Any]:
        return apply(node, {name: jitter(values[name]) for name in references(node.arguments.values())})

    # A single operator has no earlier rounding to blame for a choice, unless it has blocks inside it.
    sensitive = allowances(again, expected, half)
    for mine, theirs, allowed in zip(ours, expected, sensitive):
        exact = not rounding(theirs) and not node.op.startswith("control.")
        if distance(mine, theirs) > (0 if exact else allowed):
            raise CompileError(
                f"The compiled `{node.op}`{places.at(node.source)} does not match PyTorch: "
                f"{difference(mine, theirs)}. This is a fault in Firebrick. Until it is fixed, write that "
                "step with other operators."
            )


def _selects(node: Node, values: Mapping[str, Any], chosen: torch.Tensor, positions: torch.Tensor) -> bool:
    """Whether the positions are different ones that hold the chosen values."""
    source, dim = (node.arguments["self"], node.arguments["dim"])
    assert isinstance(source, Ref) and isinstance(dim, int)
    tensor = values[source.name]
    if positions.ndim < tensor.ndim:
        chosen, positions = chosen.unsqueeze(dim), positions.unsqueeze(dim)
    if not tensor.ndim or ((positions < 0) | (positions >= tensor.shape[dim])).any():
        return False
    distinct = bool(positions.sort(dim).values.diff(dim=dim).all())
    return distinct and not distance(tensor.gather(dim, positions), chosen)


def difference(ours: Any, theirs: Any) -> str:
    a, b = as_tensor(ours), as_tensor(theirs)
    if a.dtype != b.dtype or a.shape != b.shape:
        return f"it gives {a.dtype} {tuple(a.shape)} for {b.dtype} {tuple(b.shape)}"
    gap = distance(a, b)
    return f"values differ by up to {gap:.3g}" if gap < torch.inf else "NaNs or infinities differ"
