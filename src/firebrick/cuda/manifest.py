"""The contract between the code generated for a GPU and the `function` that runs it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any


class Base(IntEnum):
    """The blocks of memory that a call has, by their place in its list.

    From `VALUES` on come the tensor parameters, the results, the weights, and then what libraries return.
    """

    CONSTANTS = 0
    SCRATCH = 1
    FAILURE = 2  # three words that start at 0: 1 + the message's position, the bad index, and its extent
    VALUES = 3


@dataclass(frozen=True)
class Manifest:
    """How to call one function of a PTX module, in values that JSON can hold.

    `source` is Python, and holds numbers only. It defines three functions:

    - `measure(*arguments)` gives `None` if they miss a shape or a guard, a negative number for an unmet
      requirement, or else the symbols' values, the bytes of scratch memory and each result's shape.
    - `prepare` and `run` take `launch`, `library`, the address of each base, and for `run` the symbols.
      They call `launch(step, blocks, *words)` and `library(step, base, count, *views)` for each step.
    """

    source: str
    parameters: Sequence[str | None]  # the type of each tensor, or `None` for an integer
    results: Sequence[str]
    weights: Sequence[str]
    weights_in_run: Sequence[bool]
    library_results: int
    constant_bytes: int
    prepare_scratch_bytes: int
    # A kernel's name, its block's width and its count of words; or a library's function and its options.
    steps: Sequence[Sequence[Any]]
    kernels: Sequence[tuple[str, Sequence[str]]]  # the label and the origins of each step
    may_fail: bool  # whether `run` checks data, so that a call must wait for the outcome
    failures: Sequence[str]
    requirements: Sequence[str]
    # The arguments, as shapes and integers, of the one call that is worth a CUDA graph, if there is one.
    replayed: Sequence[Any] | None
