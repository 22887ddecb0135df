"""A call as a pure function of its tensors, weights included. It runs on a copy of the user's objects."""

from __future__ import annotations

import collections
from collections.abc import Callable, Mapping, Sequence
from types import CellType
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from firebrick.api.deferred.guard import Guard
from firebrick.api.deferred.survey import BOOKKEEPING, Survey, is_filled
from firebrick.capture.calls import Inputs
from firebrick.capture.replica import replicate
from firebrick.capture.tensors import private
from firebrick.errors import CompileError

Place = tuple[str, Any]  # a holder's path, and a key in it


class Flat:
    """Returns the call's result and, if the call assigns anything, the new value for each of `places`."""

    # Without a `__dict__`, capture does not look inside for weights.
    __slots__ = ("call", "guard", "places", "survey", "tensors")

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.call = function, args, kwargs
        self.survey = Survey(*self.call)
        self.guard = self.survey.writer.guard(self.survey.tensors)
        self.tensors: Inputs = tuple(found.value for found in self.survey.tensors)
        self.places: tuple[Place, ...] | None = None

    def changed(self) -> str:
        """The path of something of the user's that is no longer as it was found, if there is any."""
        now = self.guard(*self.call)
        if isinstance(now, str):
            return now
        return next(
            (found.path for found, new in zip(self.survey.tensors, now) if new is not found.value), ""
        )

    def rehearse(self) -> str:
        """Run on copies, which sets `places`. Returns what the run changed beyond the reach of the copies."""
        self(*map(private, self.tensors))
        return self.changed()

    def holders(self) -> Guard:
        """A guard that collects the holder of each place."""
        return self.survey.writer.guard([self.survey.holders[path] for path, _ in self.places or ()])

    def __call__(self, *tensors: torch.Tensor) -> Any:
        stand_ins = dict(zip(map(id, self.tensors), tensors))
        function, args, kwargs = replicate(self.call, lambda _, leaf: stand_ins.get(id(leaf), leaf))
        own = self.survey.holders
        copies = {
            path: holder.value
            for path, holder in Survey(function, args, kwargs).holders.items()
            if path in own and holder.value is not own[path].value
        }
        before = {path: _contents(holder) for path, holder in copies.items()}
        with _Substituting(stand_ins):
            result = function(*args, **kwargs)
        assigned = {
            (path, key): value
            for path, holder in copies.items()
            for key, value in _changes(path, holder, before[path]).items()
        }
        if self.places is None:
            self.places = tuple(assigned)
        if assigned.keys() != set(self.places):
            raise CompileError("The function assigns different attributes in different calls. Return them.")
        outcome = (result, [assigned[place] for place in self.places]) if assigned else result
        return _substituted(outcome, stand_ins)


def assign(holder: Any, key: Any, value: Any) -> None:
    if isinstance(holder, CellType):
        holder.cell_contents = value
    else:
        holder[key] = value


def _contents(holder: Any) -> dict[Any, Any]:
    if isinstance(holder, CellType):
        return {None: holder.cell_contents} if is_filled(holder) else {}
    if isinstance(holder, np.ndarray):
        return {holder.tobytes(): None}
    return dict(holder if isinstance(holder, dict) else enumerate(holder))


def _changes(path: str, holder: Any, before: Mapping[Any, Any]) -> dict[Any, Any]:
    after = _contents(holder)
    grows = isinstance(holder, list | set | collections.deque) and len(after) > len(before)
    if grows or before.keys() - after.keys():
        raise CompileError(
            f"The function changes `{path}` in place, which compiled code cannot do. "
            "Return the value, and make that change outside the compiled function."
        )
    return {
        key: value
        for key, value in after.items()
        if key not in BOOKKEEPING and not (key in before and _same(value, before[key]))
    }


def _same(new: Any, old: Any) -> bool:
    if isinstance(new, Sequence) and type(new) in (list, tuple) and type(new) is type(old):
        return len(new) == len(old) and all(map(_same, new, old))
    return new is old


def _substituted(value: Any, stand_ins: Mapping[int, torch.Tensor]) -> Any:
    return tree_map_only(torch.Tensor, lambda tensor: stand_ins.get(id(tensor), tensor), value)


class _Substituting(torch.overrides.TorchFunctionMode):
    """Reaches the tensors that a copy shares with the original, such as those of classes and helpers."""

    def __init__(self, stand_ins: Mapping[int, torch.Tensor]) -> None:
        self.stand_ins = stand_ins

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not torch.compiler.is_dynamo_compiling():
            args, kwargs = _substituted((args, kwargs), self.stand_ins)
        return func(*args, **(kwargs or {}))
