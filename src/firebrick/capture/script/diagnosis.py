"""Why a step fails. A trace holds as constants the sizes that passed through Python, the usual suspects."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from firebrick.capture import places
from firebrick.capture.script.language import ScriptError
from firebrick.capture.script.program import Block, Step

# The arguments of operators that are counts of elements.
_SIZES = {"size", "sizes", "shape", "output_size", "split_size", "split_sizes", "length", "index", "k", "pad"}


class FrozenSize(ScriptError):
    """The program fails at these sizes because of a constant that the trace holds."""


def failure(body: Block, step: Step, values: Mapping[str, Any], error: Exception) -> ScriptError:
    shapes = [str(tuple(x.shape)) for name in step.inputs for x in _tensors(values[name])]
    text = f"`{step.kind}` fails on shapes {', '.join(shapes)}: {error}"
    for suspect in (step, *_one_sided(body, step, values)):
        if suspect.traced and (constants := ", ".join(_constant_sizes(body, suspect, values))):
            return FrozenSize(
                f"{text}\nThe trace holds {constants} for `{suspect.kind}`{places.at(suspect.line)}. A trace "
                "freezes any size that passes through Python, as with `int` or `len`. If this one should "
                "vary, trace the model without that. If it should not, script the model."
            )
    return ScriptError(text)


def _tensors(value: Any) -> list[torch.Tensor]:
    return [x for x in (value if isinstance(value, list) else [value]) if isinstance(x, torch.Tensor)]


def _constant_sizes(body: Block, step: Step, values: Mapping[str, Any]) -> Iterator[str]:
    for argument, name in zip(step.schema.arguments if step.schema else (), step.inputs):
        is_number = isinstance(values.get(name), int | list)
        if argument.name in _SIZES and is_number and body.ancestors(name).isdisjoint(body.parameters):
            yield f"{argument.name}={values[name]}"


def _one_sided(body: Block, step: Step, values: Mapping[str, Any]) -> list[Step]:
    """Where operands that come from the same inputs disagree, the steps that lead to only some of them."""
    names = [name for name in step.inputs if _tensors(values[name])]
    if len(names) == 1 and (maker := body.makers.get(names[0])) and maker.kind == "prim::ListConstruct":
        names = list(maker.inputs)
    lines = [line for name in names if not (line := body.ancestors(name)).isdisjoint(body.parameters)]
    if len({frozenset(line.intersection(body.parameters)) for line in lines}) != 1:
        return []
    apart = set.union(*lines) - set.intersection(*lines)
    return [each for each in reversed(body.steps) if not apart.isdisjoint(each.outputs)]
