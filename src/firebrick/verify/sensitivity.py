"""Eager's own rounding error: how far its results move when its inputs move in their last bits."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from firebrick.capture.closeness import distance, is_inexact, rounding
from firebrick.capture.tensors import resized

Jitter = Callable[[Any], Any]

_ULPS = 4  # how far each value is moved, at most
_RUNS = 4
_PERIOD = 8191  # noise repeats at a prime, as drawing it for every weight would take longer than the run
_MARGIN = 8  # another order of operations may be this much worse than the runs that were seen


def allowances(
    compute: Callable[[Jitter], Sequence[Any]], expected: Sequence[Any], half: bool
) -> list[float]:
    """The error to allow in each result. `compute` makes the results again from values that it jitters."""
    generator = torch.Generator().manual_seed(0)

    def jitter(value: Any) -> Any:
        if not isinstance(value, torch.Tensor) or not is_inexact(value):
            return value
        step = _ULPS * max(torch.finfo(value.dtype).eps, torch.finfo(torch.float16).eps if half else 0.0)
        noise = torch.empty(min(value.numel(), _PERIOD)).uniform_(-1, 1, generator=generator).to(value.dtype)
        return value.addcmul(value, resized(noise, (value.numel(),)).view(value.shape), value=step)

    allowed = [rounding(value, half=half) for value in expected]
    for _ in range(_RUNS):
        try:
            moved = compute(jitter)
        except Exception:  # the values were at the edge of what is accepted, as a singular matrix is
            continue
        allowed = [max(least, _MARGIN * distance(a, b)) for least, a, b in zip(allowed, moved, expected)]
    return allowed
