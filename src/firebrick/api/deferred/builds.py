"""The builds for one form of a call: static at first, then over ranges of the sizes that have varied."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from firebrick.api.compilation import Precision, compile_calls
from firebrick.api.deferred import ranges
from firebrick.api.deferred.flat import Flat
from firebrick.api.deferred.gradients import Tracked
from firebrick.api.model import Model
from firebrick.capture import Call, undisturbed
from firebrick.capture.calls import Inputs, Shapes, shapes_of
from firebrick.capture.space import space_of
from firebrick.capture.subject import found_in
from firebrick.capture.tensors import private, resized
from firebrick.capture.trace import trace
from firebrick.errors import CompileError
from firebrick.verify.trials import variant_for

REMEMBERED_SHAPES = 1024


@dataclass(frozen=True)
class Options:
    device: str | None = None
    precision: Precision = "float32"
    threads: int | None = None


@dataclass(frozen=True, slots=True)
class Route:
    """The way into one variant of one build, with what autograd tracks there, by which tensors need it."""

    run: Callable[..., Any]
    tracked: dict[tuple[bool, ...], Tracked] = field(default_factory=dict)


@dataclass(frozen=True)
class Builds:
    models: tuple[Model, ...] = ()
    seen: tuple[Shapes, ...] = ()  # the call that each was built for
    can_vary: bool = True
    lone: Route | None = None  # while there is one build, its own check of the shapes is enough
    routes: dict[int, Route] = field(default_factory=dict)  # by the variant's identity
    chosen: dict[tuple[torch.Size, ...], Route] = field(default_factory=dict)

    def fitting(self, tensors: Sequence[torch.Tensor]) -> Route | None:
        """Into the earliest build that takes these shapes, since it is the most specialised."""
        shapes = tuple([tensor.shape for tensor in tensors])
        if route := self.chosen.get(shapes):
            return route
        for model, built in zip(self.models, self.seen):
            if _ranks(shapes) == _ranks(built) and (variant := variant_for(model.graph, shapes)):
                if len(self.chosen) >= REMEMBERED_SHAPES:
                    self.chosen.clear()
                route = self.chosen[shapes] = self.routes.setdefault(id(variant), Route(model.__call__))
                return route
        return None

    def extended(self, flat: Flat, options: Options) -> Builds:
        """These builds, and one that takes this call."""
        now, model, can_vary = shapes_of(flat.tensors), None, self.can_vary
        alike = [shapes for shapes in self.seen if can_vary and _ranks(shapes) == _ranks(now)]
        try:
            if earlier := _joinable(flat, [shapes for shapes in alike if _accepts(flat, shapes)]):
                ends = ranges.ends([now, *earlier], partial(_accepts, flat))
                model = _compile(flat, [now, *earlier, *ends], options)
        except CompileError:  # the function may yet compile for fixed sizes
            can_vary = False
        model = model or _compile(flat, [now], options)
        lone = None if self.models else Route(model.__call__)
        return Builds((*self.models, model), (*self.seen, now), can_vary, lone)


def _compile(flat: Flat, shapes: Sequence[Shapes], options: Options) -> Model:
    return compile_calls(flat, _calls(flat, shapes), **vars(options))


def _calls(flat: Flat, shapes: Sequence[Shapes]) -> list[Call]:
    """The call at each of these shapes, tuned for the first."""
    return [
        Call(_example(flat, each), {}, typical=each == shapes[0], weights=flat.survey.weights)
        for each in dict.fromkeys(shapes)
    ]


def _example(flat: Flat, shapes: Shapes) -> Inputs:
    return tuple(resized(tensor.detach(), shape) for tensor, shape in zip(flat.tensors, shapes))


def _accepts(flat: Flat, shapes: Shapes) -> bool:
    try:
        with undisturbed():
            flat(*map(private, _example(flat, shapes)))
    except Exception:
        return False
    return True


def _joinable(flat: Flat, earlier: Sequence[Shapes]) -> list[Shapes]:
    """The earlier calls that differ from this one in no size that Python fixes, as by looping over it.

    One trace at a small size tells. Capture would find out too, but by unrolling the largest ones.
    """
    if not earlier:
        return []
    now = shapes_of(flat.tensors)
    with undisturbed():
        subject = found_in(flat, _calls(flat, [now, *earlier]))
        space = space_of(subject.calls)
        point = space.point(subject.calls.shapes[-1])
        ties = trace(subject, space, point, oblivious=False).ties
    fixed = [n for n, own in enumerate(space.symbols) if point[n] > 1 and isinstance(ties.get(own), int)]
    return [each for each in earlier if all(space.point(each)[n] == space.point(now)[n] for n in fixed)]


def _ranks(shapes: Sequence[Sequence[int]]) -> list[int]:
    return list(map(len, shapes))
