"""Leads each call to the build that fits it, and makes one if there is none."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch._C import (
    _is_any_autocast_enabled,
    _is_torch_function_mode_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
    is_grad_enabled,
)
from torch.compiler import is_dynamo_compiling
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext

from firebrick.api.deferred.builds import Builds, Options
from firebrick.api.deferred.flat import Flat, Place, assign
from firebrick.api.deferred.gradients import tracked_by
from firebrick.api.deferred.guard import Guard
from firebrick.api.deferred.survey import TENSORS
from firebrick.build import located
from firebrick.capture.hosting import home_of, hosted
from firebrick.capture.subject import is_capturing, undisturbed
from firebrick.errors import CompileError, DeviceError, InputError
from firebrick.runtime import tensors as placing

# For one function. Past this, a call that fits no build runs in PyTorch.
MOST_BUILDS = 16

_requires_grad = operator.attrgetter("requires_grad")


@dataclass(slots=True)
class Form:
    """All the calls that differ only in the values and shapes of their tensors."""

    tensors: Guard
    places: tuple[Place, ...]  # what such a call assigns
    holders: Guard  # of each place
    builds: Builds
    home: str  # where those tensors are

    def takes(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        tensors = self.tensors(function, args, kwargs)
        return type(tensors) is tuple and home_of(tensors) == self.home


class Dispatcher:
    """It is given the function with each call, and holds neither that nor any argument or weight."""

    __slots__ = ("builds", "forms", "has_moved", "options", "warned")

    def __init__(self, options: Options) -> None:
        self.options = options
        self.forms: tuple[Form, ...] = ()
        self.builds = 0
        self.warned = False
        self.has_moved = False  # until it has, a build's own check of its tensors' device is enough

    def call(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if is_dynamo_compiling() or _is_watched():
            return function(*args, **kwargs)
        for form in self.forms:
            tensors: Any = form.tensors(function, args, kwargs)
            if type(tensors) is tuple and not (self.has_moved and home_of(tensors) != form.home):
                break
        else:
            return self._miss(function, args, kwargs)

        builds = form.builds
        route = builds.lone or builds.fitting(tensors)
        holders = form.holders(function, args, kwargs) if form.places else ()
        if route is None or type(holders) is str:
            return self._miss(function, args, kwargs)
        tracked = None
        if is_grad_enabled() and True in (needs := tuple(map(_requires_grad, tensors))):
            tracked = route.tracked.get(needs)
            if tracked is None and builds.fitting(tensors):
                with hosted(home_of(tensors)):
                    tracked = route.tracked[needs] = tracked_by(Flat(function, args, kwargs), tensors)
        try:
            result = route.run(*tensors)
        except InputError:
            if builds.fitting(tensors) and home_of(tensors) == form.home:
                if form.home != "cpu":  # a tensor that was left behind is best named by its path
                    _checked_home(Flat(function, args, kwargs), self.options.device)
                raise
        else:
            if tracked:
                result = tracked.mark(result, tensors)
            if holders:
                result, values = result
                for holder, (_, key), value in zip(holders, form.places, values):
                    assign(holder, key, value)
            return result
        return self._miss(function, args, kwargs)

    def _miss(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.builds < MOST_BUILDS:
            with undisturbed():  # which lets in one thread at a time
                compiled = self._provide(function, args, kwargs)
            return self.call(function, args, kwargs) if compiled else function(*args, **kwargs)
        if not self.warned:
            self.warned = True
            self._warn(function, args, kwargs)
        return function(*args, **kwargs)

    def _provide(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """Build for this call, unless another thread just has. False if the call is for PyTorch to run."""
        flat = Flat(function, args, kwargs)
        if not _is_plain(flat):
            return False
        home = _checked_home(flat, self.options.device)
        self.has_moved |= any(form.home != home for form in self.forms)
        with hosted(home, self.options.device or home):
            self._build(flat, home)
        return True

    def _build(self, flat: Flat, home: str) -> None:
        function, args, kwargs = flat.call
        form = next((each for each in self.forms if each.takes(*flat.call)), None)
        if self.builds >= MOST_BUILDS or (form and form.builds.fitting(flat.tensors)):
            return
        # Once may be the doing of another thread.
        if flat.rehearse() and (changed := (flat := Flat(function, args, kwargs)).rehearse()):
            raise CompileError(
                f"The function changes `{changed}`, which compiled code cannot do. Keep state in a module's "
                "attributes, or make that change outside the compiled function."
            )
        if form is None or not form.takes(*flat.call):
            form = Form(flat.guard, flat.places or (), flat.holders(), Builds(), home)
        flat.places = form.places
        builds = form.builds.extended(flat, self.options)
        self.builds += 1
        if not flat.changed():  # or else there is no telling which values the trace saw
            form.builds = builds
            self.forms = (form, *(other for other in self.forms if other is not form))

    def _warn(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        verdicts = [form.tensors(function, args, kwargs) for form in self.forms]
        paths = [verdict for verdict in verdicts if isinstance(verdict, str)]
        cause = f"`{paths[0]}`" if paths and len(paths) == len(verdicts) else "the shapes of its tensors"
        warnings.warn(
            f"Firebrick has compiled this function {MOST_BUILDS} times, and now finds a change in {cause}. "
            "Calls that fit no build run in PyTorch from here on. Hold a number that varies in a tensor, and "
            "avoid Python loops over a size that varies.",
            RuntimeWarning,
            stacklevel=5,
        )


def _is_watched() -> bool:
    """Whether capture, a tracer, a mode or autocast has to see the function's operators."""
    if _is_torch_function_mode_enabled():
        modes = _get_current_function_mode_stack()  # type: ignore[no-untyped-call]
        if is_capturing() or not all(isinstance(mode, DeviceContext) for mode in modes):
            return True
    return bool(_len_torch_dispatch_stack() or _is_tracing() or _is_any_autocast_enabled())


def _is_plain(flat: Flat) -> bool:
    """Subclasses of tensors, the parameters of a lazy module among them, have to see the operators too."""
    if any(isinstance(argument, np.ndarray) for argument in (*flat.call[1], *flat.call[2].values())):
        raise InputError(
            "A function that is compiled at its first call takes tensors, but was given a NumPy array.\n"
            "Pass torch.from_numpy(array), or give `compile` an example: that model takes arrays."
        )
    return all(type(tensor) in TENSORS for tensor in flat.tensors)


def _checked_home(flat: Flat, wanted: str | None) -> str:
    """The device that all of the call's tensors are on, but for lone numbers."""
    home = home_of(flat.tensors)
    device = located(wanted or home)
    for found in flat.survey.tensors:
        place = placing.device_of(found.value)
        if place.type not in ("cpu", "cuda"):
            raise DeviceError(
                f"`{found.path}` is on {place}, but Firebrick runs on the CPU and on CUDA.\n"
                "Move the module and its arguments to one of those."
            )
        if str(place) != device and not (place.type == "cpu" and placing.travels_freely(found.value)):
            raise InputError(
                f"`{found.path}` is on {place}, but the call runs on {device}.\n"
                f'Move the module and its arguments there with .to("{device}").'
            )
    return home
