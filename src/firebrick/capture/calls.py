"""The example calls: bound to the model's parameters, flattened, and compared to find each size's range."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from firebrick.capture import trees
from firebrick.capture.tensors import dtype_of, private, to_tensor
from firebrick.errors import CompileError
from firebrick.graph.signature import Fixed, InputSpec, Parameter, Span

Inputs = tuple[torch.Tensor, ...]
Shapes = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Call:
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    typical: bool = False  # its sizes are the ones to tune for
    synthetic: bool = False  # only its shapes and types mean anything
    weights: int = 0  # how many of its last tensors are weights, whose values are never made up


@dataclass(frozen=True)
class Calls:
    """What all the examples have in common, and private copies of their tensors."""

    parameters: tuple[Parameter, ...]
    inputs: tuple[InputSpec, ...]
    shapes: tuple[Shapes, ...]  # of every call, from the fewest elements to the most
    examples: tuple[Inputs, ...]  # of the calls that are not synthetic
    template: Call

    def arguments(self, inputs: Sequence[torch.Tensor]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The examples' arguments, in new containers that hold these tensors."""
        supply = iter(inputs)
        args, kwargs = trees.map_leaves(
            (self.template.args, self.template.kwargs),
            lambda leaf: next(supply) if isinstance(leaf, torch.Tensor | np.ndarray) else leaf,
        )
        return args, kwargs

    def apply(self, target: Callable[..., Any], inputs: Sequence[torch.Tensor]) -> Any:
        args, kwargs = self.arguments(inputs)
        return target(*args, **kwargs)


def gather(target: Callable[..., Any], calls: Sequence[Call]) -> Calls:
    signature = _signature(target)
    bound = [_bind(signature, call) for call in calls]
    model = bound[0].args, bound[0].kwargs
    flat = [_flatten(signature, *trees.reordered((each.args, each.kwargs), model)) for each in bound]
    parameters, leaves = flat[0]
    for others, _ in flat[1:]:
        _check_alike(parameters, others)
    examples = tuple(
        tuple(to_tensor(x) if isinstance(x, np.ndarray) else private(x) for _, x in each) for _, each in flat
    )
    typical = next((inputs for call, inputs in zip(calls, examples) if call.typical), None)
    inputs = tuple(
        _spec(name, [example[i] for example in examples], typical[i] if typical else None)
        for i, (name, _) in enumerate(leaves)
    )
    shapes = sorted(dict.fromkeys(map(shapes_of, examples)), key=lambda each: sum(map(math.prod, each)))
    real = tuple(example for call, example in zip(calls, examples) if not call.synthetic)
    return Calls(parameters, inputs, tuple(shapes), real, _in_order(signature, calls[0]))


def _in_order(signature: inspect.Signature, call: Call) -> Call:
    """The call with its keywords in the order of the parameters, which is the order of the flat inputs."""
    declared = [name for name in signature.parameters if name in call.kwargs]
    return replace(call, kwargs={name: call.kwargs[name] for name in (*declared, *call.kwargs)})


def shapes_of(inputs: Inputs) -> Shapes:
    return tuple(tuple(x.shape) for x in inputs)


def _signature(target: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(target.forward if isinstance(target, torch.nn.Module) else target)
    except ValueError:  # torch's built-in functions have none
        return inspect.signature(lambda *args, **kwargs: None)


def _bind(signature: inspect.Signature, call: Call) -> inspect.BoundArguments:
    try:
        return signature.bind(*call.args, **call.kwargs)
    except TypeError as error:
        raise CompileError(
            f"The example does not fit the parameters ({', '.join(signature.parameters)}): {error}. "
            "Give one call as a tuple of arguments, or several as a list of tuples."
        ) from None


def _flatten(
    signature: inspect.Signature, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[tuple[Parameter, ...], list[tuple[str, Any]]]:
    given = signature.bind(*args, **kwargs).arguments
    parameters: list[Parameter] = []
    leaves: list[tuple[str, Any]] = []
    by_name = False
    for name, parameter in signature.parameters.items():
        by_name |= parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD)
        if parameter.kind == parameter.VAR_POSITIONAL:
            values = {f"{name}[{i}]": value for i, value in enumerate(given.get(name, ()))}
        elif parameter.kind == parameter.VAR_KEYWORD:
            values = given.get(name, {})
        elif name in given:
            values = {name: given[name]}
        elif isinstance(parameter.default, bool | int | float | str | None):
            values = {name: parameter.default}
        else:
            values, by_name = {}, True
        parameters += [Parameter(key, trees.flatten(v, key, leaves), by_name) for key, v in values.items()]
    return tuple(parameters), leaves


def _check_alike(first: Sequence[Parameter], other: Sequence[Parameter]) -> None:
    for one, two in zip(first, other):
        if one != two and isinstance(one.tree, Fixed) and isinstance(two.tree, Fixed):
            raise CompileError(
                f"`{one.name}` is {one.tree.value!r} in one example and {two.tree.value!r} in another, but "
                "a plain value is fixed at compile time. Pass it as a tensor, or compile a model for each."
            )
    if first != other:
        name = next(p.name for p in (*first, *other) if p not in first or p not in other)
        raise CompileError(
            f"The examples differ in `{name}`, beyond the sizes and values of its tensors. "
            "Compile a model for each form of the call."
        )


def _spec(name: str, tensors: Sequence[torch.Tensor], typical: torch.Tensor | None) -> InputSpec:
    forms = list(dict.fromkeys(f"{dtype_of(x.dtype)} with {x.ndim} dimensions" for x in tensors))
    if len(forms) > 1:
        raise CompileError(
            f"`{name}` is {forms[0]} in one example and {forms[1]} in another. Only sizes may differ."
        )
    spans = []
    for dim, sizes in enumerate(zip(*(x.shape for x in tensors))):
        low, high = min(sizes), max(sizes)
        spans.append(
            Span(low, high, math.isqrt(max(low, 1) * high) if typical is None else typical.shape[dim])
        )
    return InputSpec(name, dtype_of(tensors[0].dtype), tuple(spans))
