"""Branches and loops that data decides, as torch's `cond` and `while_loop`.

Those take every tensor as an operand and allow no aliasing or writing. So a block works on copies, and what
it changes in place is returned with its results and copied back.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from firebrick.capture.script.operators import item
from firebrick.capture.script.program import Block

Values = dict[str, Any]
Run = Callable[[Block, Sequence[Any], Values], list[Any]]

_NUMBERS = (bool, int, float, torch.SymBool, torch.SymInt, torch.SymFloat)


def is_plain(blocks: Sequence[Block], values: Mapping[str, Any], carried: Sequence[Any]) -> bool:
    """Whether the blocks carry only tensors and numbers, and change nothing outside but tensors."""
    written = (values[name] for block in blocks for name in block.writes)
    return all(map(torch.is_tensor, written)) and all(
        isinstance(x, (torch.Tensor, *_NUMBERS)) for x in carried
    )


def branch(run: Run, condition: Any, blocks: Sequence[Block], values: Values) -> list[Any]:
    outside = _Outside(blocks, values)
    samples: list[Any] = []

    def traced(block: Block) -> Callable[..., Any]:
        def arm(*operands: Any) -> Any:
            inner = outside.rebuilt(operands)
            inner |= {name: packed(inner[name]) for name in outside.written}
            samples[:] = run(block, (), inner)
            return tuple(map(packed, [*samples, *(inner[name] for name in outside.written)]))

        return arm

    results = torch.ops.higher_order.cond(condition, *map(traced, blocks), outside.operands)
    outside.write_back(results[len(samples) :])
    return list(map(_unpacked, results, samples))


def loop(run: Run, course: Sequence[Any], carried: Sequence[Any], body: Block, values: Values) -> list[Any]:
    """`course` is the index of the next turn, the most turns, and whether to go on."""
    outside = _Outside([body], values)
    start = [*course, *carried, *(values[name] for name in outside.written)]

    def test(index: Any, count: Any, proceed: Any, *_: Any) -> Any:
        return (index < count) & proceed

    def update(index: Any, count: Any, _proceed: Any, *rest: Any) -> Any:
        state = [packed(x) for x in rest[: len(start) - 3]]
        inner = outside.rebuilt(rest[len(state) :]) | dict(zip(outside.written, state[len(carried) :]))
        position = item(index)
        torch._check(position >= 0)
        results = run(body, [position, *map(_unpacked, state, carried)], inner)
        return tuple(map(packed, [index + 1, count, *results, *state[len(carried) :]]))

    final = torch.ops.higher_order.while_loop(test, update, tuple(map(packed, start)), outside.operands)
    outside.write_back(final[3 + len(carried) :])
    return list(map(_unpacked, final[3:], carried))


class _Outside:
    """The values that some blocks take from the enclosing one."""

    def __init__(self, blocks: Sequence[Block], values: Values) -> None:
        self.values = {name: values[name] for block in blocks for name in block.reads}
        self.written = list(dict.fromkeys(name for block in blocks for name in block.writes))
        self.leaves, self.nesting = pytree.tree_flatten(self.values)
        self.operands = tuple(
            x if isinstance(x, torch.SymInt) else packed(x) for x in self.leaves if _varies(x)
        )
        tensors = [x.untyped_storage() for x in self.leaves if isinstance(x, torch.Tensor)]
        if any(sum(s is values[name].untyped_storage() for s in tensors) > 1 for name in self.written):
            raise NotImplementedError("a block that data decides writes to a tensor that has another name")

    def rebuilt(self, operands: Sequence[Any]) -> Values:
        supply = iter(operands)
        leaves = [_unpacked(next(supply), x) if _varies(x) else x for x in self.leaves]
        values: Values = pytree.tree_unflatten(leaves, self.nesting)
        return values

    def write_back(self, results: Sequence[torch.Tensor]) -> None:
        for name, result in zip(self.written, results, strict=True):
            self.values[name].copy_(result)


def _varies(value: Any) -> bool:
    return isinstance(value, torch.Tensor | torch.SymInt | torch.SymFloat | torch.SymBool)


def packed(value: Any) -> torch.Tensor:
    """A tensor of its own that holds the value."""
    if isinstance(value, torch.Tensor):
        return value.clone(memory_format=torch.contiguous_format)
    if not isinstance(value, _NUMBERS):
        raise NotImplementedError(f"a block that data decides cannot yield a {type(value).__name__}")
    return torch.full((), value, dtype=torch.float64 if isinstance(value, float | torch.SymFloat) else None)


def _unpacked(value: Any, like: Any) -> Any:
    return item(value) if isinstance(value, torch.Tensor) and not isinstance(like, torch.Tensor) else value
