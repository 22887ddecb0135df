"""Finds the branches on data that only guard a `raise`. These can be compiled, as checks on each call."""

from __future__ import annotations

import dis
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

import torch

Site = tuple[CodeType, int]  # one instruction of one function


def site_of(frame: FrameType) -> Site:
    return frame.f_code, frame.f_lasti


def find_assertions(call: Callable[[], object]) -> dict[Site, bool]:
    """The truth that each assertion needs. A branch is one if, taken the other way, it raises."""
    with _Branches() as branches:
        call()
    return {site: truth for site, truth in branches.taken.items() if _raises_at_once(call, site)}


def _raises_at_once(call: Callable[[], object], site: Site) -> bool:
    """Whether a `raise` in the same function follows the flipped branch, with no other branch between."""
    branches = _Branches(flipped=site)
    try:
        with branches:
            call()
    except Exception as error:
        trace = error.__traceback__
        while trace and trace.tb_next:
            trace = trace.tb_next
        if trace and trace.tb_frame.f_code is site[0] and branches.last == site:
            return dis.opname[site[0].co_code[trace.tb_lasti]] == "RAISE_VARARGS"
    return False


class _Branches(torch.overrides.TorchFunctionMode):
    """Notes which way each branch on a tensor goes, and sends one of them the other way."""

    def __init__(self, flipped: Site | None = None) -> None:
        self.flipped = flipped
        self.taken: dict[Site, bool] = {}
        self.last: Site | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is torch.Tensor.__bool__:
            site = self.last = site_of(sys._getframe(1))
            self.taken[site] = result
            return result != (site == self.flipped)
        return result
