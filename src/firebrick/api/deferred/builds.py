"""The builds for one form of a call: static at first, then over ranges of the sizes that have varied."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import torch

from firebrick.api.compilation import compile
from firebrick.api.deferred import ranges
from firebrick.api.deferred.flat import Flat
from firebrick.api.model import Model
from firebrick.capture import undisturbed
from firebrick.capture.calls import Inputs, Shapes, shapes_of
from firebrick.capture.tensors import private, resized
from firebrick.errors import CompileError
from firebrick.verify.trials import variant_for

REMEMBERED_SHAPES = 1024


@dataclass(frozen=True)
class Options:
    device: str | None = None
    precision: Literal["float32", "half"] = "float32"
    threads: int | None = None


@dataclass(frozen=True)
class Builds:
    models: tuple[Model, ...] = ()
    seen: tuple[Shapes, ...] = ()  # the call that each was built for
    can_vary: bool = True
    lone: Callable[..., Any] | None = None  # while there is one build, its own check of the shapes is enough
    chosen: dict[tuple[torch.Size, ...], Model] = field(default_factory=dict)

    def fitting(self, tensors: Sequence[torch.Tensor]) -> Model | None:
        """The earliest build that takes these shapes, since it is the most specialised."""
        shapes = tuple([tensor.shape for tensor in tensors])
        if model := self.chosen.get(shapes):
            return model
        for model, built in zip(self.models, self.seen):
            if _ranks(shapes) == _ranks(built) and variant_for(model.graph, shapes):
                if len(self.chosen) >= REMEMBERED_SHAPES:
                    self.chosen.clear()
                self.chosen[shapes] = model
                return model
        return None

    def extended(self, flat: Flat, options: Options) -> Builds:
        """These builds, and one that takes this call."""
        model, can_vary = None, self.can_vary
        if can_vary and (examples := self._spanning(flat)):
            try:
                model = _compile(flat, examples, options)
            except CompileError:  # such as a Python loop over a size, which is fine when the size is fixed
                can_vary = False
        model = model or _compile(flat, [flat.tensors], options)
        lone = None if self.models else model.__call__
        return Builds((*self.models, model), (*self.seen, shapes_of(flat.tensors)), can_vary, lone)

    def _spanning(self, flat: Flat) -> list[Inputs]:
        """Examples that span a range round this call and the earlier ones like it, if there were any."""

        def example(shapes: Shapes) -> Inputs:
            return tuple(resized(tensor.detach(), shape) for tensor, shape in zip(flat.tensors, shapes))

        def accepts(shapes: Shapes) -> bool:
            try:
                with undisturbed():
                    flat(*map(private, example(shapes)))
            except Exception:
                return False
            return True

        now = shapes_of(flat.tensors)
        seen = [now, *(shapes for shapes in self.seen if _ranks(shapes) == _ranks(now) and accepts(shapes))]
        return list(map(example, dict.fromkeys(seen + ranges.ends(seen, accepts)))) if seen[1:] else []


def _compile(flat: Flat, examples: list[Inputs], options: Options) -> Model:
    return compile(flat, examples, **vars(options))


def _ranks(shapes: Sequence[Sequence[int]]) -> list[int]:
    return list(map(len, shapes))
