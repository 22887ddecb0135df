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

    @property
    def tensors(self) -> list[Tensor]:
        return [parameter for parameter in self.parameters if isinstance(parameter, Tensor)]

    @property
    def symbols(self) -> tuple[Symbol, ...]:
        """Those whose values a call gives: the integer parameters, then the dimensions of the others."""
        given = (*self.parameters, *(extent for tensor in self.tensors for extent in tensor.shape))
        return tuple(dict.fromkeys(value for value in given if isinstance(value, Symbol)))
