"""A straight run of tensor computations, which becomes one native function."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from firebrick.graph.sizes import Size, Symbol
from firebrick.tensor.context import Requirement
from firebrick.tensor.forms import Tensor


@dataclass(frozen=True)
class Function:
    """A pure function from contiguous arrays and integers to new contiguous arrays.

    Tensor parameters have the form `Given`. Every symbol in use is a parameter, or stands alone as a
    dimension of one. Arguments that miss a shape or a guard are meant for some other function; those that
    miss a requirement are an error.
    """

    parameters: tuple[Tensor | Symbol, ...]
    results: tuple[Tensor, ...]
    guards: tuple[Size, ...] = ()
    requirements: tuple[Requirement, ...] = ()
    precision: Literal["float32", "half"] = "float32"
