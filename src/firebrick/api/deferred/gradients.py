"""Marks the results that PyTorch would track, so that a backward pass fails instead of losing a gradient."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import torch

from firebrick.capture import trees, undisturbed
from firebrick.capture.tensors import private
from firebrick.errors import Error


class CompiledByFirebrick(torch.autograd.Function):
    """It has an edge to every input, so `autograd.grad` runs into it too, whichever it is asked about."""

    @staticmethod
    def forward(context: Any, boxed: list[torch.Tensor], *inputs: torch.Tensor) -> torch.Tensor:
        return boxed[0]  # in a box, since autograd would make a view of an input that is returned

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> NoReturn:
        raise Error(
            "A backward pass reached a result of Firebrick, which compiles for inference only.\n"
            "Train with the uncompiled function, or call .detach() on the result if it needs no gradient."
        )


# `Function.apply` spends longer on functorch's preliminaries than a small model takes to run.
_mark = super(torch.autograd.Function, CompiledByFirebrick).apply


@dataclass(frozen=True)
class Tracked:
    """What would have a history after the call in eager PyTorch."""

    leaves: tuple[bool, ...]  # for each leaf of the result
    written: tuple[int, ...]  # the positions of inputs

    def mark(self, result: Any, inputs: Sequence[torch.Tensor]) -> Any:
        for position in self.written:
            inputs[position].copy_(_mark([inputs[position].detach().clone()], *inputs))
        if not any(self.leaves):
            return result
        if type(result) is torch.Tensor:
            return _mark([result], *inputs)
        tracked = iter(self.leaves)
        return trees.map_leaves(result, lambda leaf: _mark([leaf], *inputs) if next(tracked) else leaf)


def tracked_by(function: Callable[..., Any], inputs: Sequence[torch.Tensor]) -> Tracked:
    leaves: list[Any] = []
    with undisturbed(), torch.enable_grad():
        copies = [private(x).requires_grad_(x.requires_grad).clone() for x in inputs]
        histories = [x.grad_fn for x in copies]
        trees.map_leaves(function(*copies), leaves.append)
    return Tracked(
        tuple(isinstance(leaf, torch.Tensor) and leaf.requires_grad for leaf in leaves),
        tuple(n for n, (x, history) in enumerate(zip(copies, histories)) if x.grad_fn is not history),
    )
