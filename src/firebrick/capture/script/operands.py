"""The values that a block takes from outside, as the operands of torch's `cond` and `while_loop`.

Those take every tensor as an operand and allow no aliasing or writing. So a block works on copies, and what
it changes in place is returned with its results and copied back.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from firebrick.capture.script.operators import item
from firebrick.capture.script.program import Block
from firebrick.capture.symbols import SYMBOLIC
from firebrick.capture.trees import NUMBERS

Values = dict[str, Any]


class Outside:
    def __init__(self, blocks: Sequence[Block], values: Values) -> None:
        self.values = {name: values[name] for block in blocks for name in block.reads}
        writes = dict.fromkeys(name for block in blocks for name in block.writes)
        self.written = [name for name in writes if torch.is_tensor(values[name])]
        leaves = _varying(self.values)
        self._distinct = {_identity(x): x for x in leaves}
        self.operands = tuple(
            x if isinstance(x, torch.SymInt) else packed(x) for x in self._distinct.values()
        )
        storages = [x.untyped_storage() for x in leaves if isinstance(x, torch.Tensor)]
        if any(sum(s is values[name].untyped_storage() for s in storages) > 1 for name in self.written):
            raise NotImplementedError("a block that data decides writes to a tensor that has another name")

    def rebuilt(self, operands: Sequence[Any]) -> Values:
        new = {key: unpacked(operand, x) for (key, x), operand in zip(self._distinct.items(), operands)}
        return changed(self.values, lambda x: new[_identity(x)])

    def write_back(self, results: Sequence[torch.Tensor]) -> None:
        for name, result in zip(self.written, results, strict=True):
            self.values[name].copy_(result)


def changed(values: Values, change: Callable[[Any], Any]) -> Values:
    """A copy with other tensors and symbolic numbers. Two names for one list are still names for one list."""
    return copy.deepcopy(values, {id(x): change(x) for x in _varying(values)})


def _varying(values: Values) -> list[Any]:
    return [x for x in tree_leaves(values) if isinstance(x, (torch.Tensor, *SYMBOLIC))]


def _identity(value: Any) -> object:
    return id(value) if isinstance(value, torch.Tensor) else (type(value), value.node.expr)


def is_packable(value: Any) -> bool:
    return isinstance(value, (torch.Tensor, *NUMBERS))


def packed(value: Any) -> torch.Tensor:
    """A tensor of its own that holds the value."""
    if isinstance(value, torch.Tensor):
        return value.clone(memory_format=torch.contiguous_format)
    if not isinstance(value, NUMBERS):
        raise NotImplementedError(f"a block that data decides cannot yield a {type(value).__name__}")
    return torch.full((), value, dtype=torch.float64 if isinstance(value, float | torch.SymFloat) else None)


def unpacked(value: Any, like: Any) -> Any:
    return item(value) if isinstance(value, torch.Tensor) and not isinstance(like, torch.Tensor) else value
