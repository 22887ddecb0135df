"""Branches and loops that data decides, as torch's `cond` and `while_loop`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from firebrick.capture.script.counts import Counts, counts_in, is_open, tested_count
from firebrick.capture.script.operands import Outside, Values, is_packable, packed, unpacked
from firebrick.capture.script.operators import item
from firebrick.capture.script.program import Block, Step
from firebrick.capture.trees import contents

Run = Callable[[Block, Sequence[Any], Values], list[Any]]


class Unlike(NotImplementedError):
    """The sides of a branch yield values that one name cannot stand for."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        super().__init__("the sides of a branch that data decides yield different ranks, types or nestings")
        self.blocks = blocks


def is_plain(blocks: Sequence[Block], values: Mapping[str, Any], carried: Sequence[Any]) -> bool:
    """Whether the blocks carry only tensors and numbers, and change nothing outside but tensors."""
    written = (values[name] for block in blocks for name in block.writes)
    return all(map(torch.is_tensor, written)) and all(map(is_packable, carried))


def branch(
    run: Run, condition: Any, blocks: Sequence[Block], values: Values, absent: Any = None
) -> list[Any]:
    """`absent` is a count that is 0 on the second side."""
    outside = Outside(blocks, values)
    sides: list[tuple[Counts, list[Any]]] = []  # each one's results, and last the tensors that it wrote

    def traced(block: Block, absent: Any) -> Callable[..., Any]:
        def arm(*operands: Any) -> Any:
            counts = Counts(absent)
            inner = counts.inside(outside.rebuilt(operands))
            inner |= {name: packed(inner[name]) for name in outside.written}
            yielded = [*run(block, (), inner), [inner[name] for name in outside.written]]
            sides.append((counts, yielded))
            if _kinds(yielded) != _kinds(sides[0][1]):
                raise Unlike(blocks)
            return tuple(map(packed, filter(is_packable, pytree.tree_leaves(yielded))))

        return arm

    supply = iter(
        torch.ops.higher_order.cond(condition, *map(traced, blocks, (None, absent)), outside.operands)
    )
    (first, ones), (second, others) = sides[:2]
    known = counts_in(list(filter(torch.is_tensor, outside.operands)))

    def joined(one: Any, other: Any) -> Any:
        if not isinstance(one, torch.Tensor):
            return item(next(supply)) if is_packable(one) else one
        result = next(supply)
        # Torch forgets a size that comes from data, even one that both sides keep.
        for d, (m, n) in enumerate(zip(one.shape, other.shape)):
            if first.outside(m) == second.outside(n) in known:
                result = result.narrow(d, 0, known[first.outside(m)])
        return result

    *results, written = pytree.tree_map(joined, ones, others)
    outside.write_back(written)
    return list(results)


def _kinds(values: Any) -> object:
    """What must be the same on both sides of a branch."""
    leaves, nesting = pytree.tree_flatten(values)
    return nesting, [(x.dtype, x.ndim) if torch.is_tensor(x) else (is_packable(x) or [x]) for x in leaves]


def ending(run: Run, condition: Any, blocks: Sequence[Block], values: Values, held: Values) -> list[Any]:
    """A branch with nothing after it. It may change lists and objects, but for the tensors that are held."""
    lasting = set(map(id, contents(held)))

    def side(block: Block, arguments: Sequence[Any], inner: Values) -> list[Any]:
        def tensors() -> list[torch.Tensor]:
            owners = [inner[name] for name in block.writes if id(values[name]) in lasting]
            return list(filter(torch.is_tensor, pytree.tree_leaves(owners)))

        before, results = tensors(), run(block, arguments, inner)
        if list(map(id, tensors())) != list(map(id, before)):
            raise NotImplementedError("state cannot be assigned after a branch whose sides differ in rank")
        return results

    return branch(side, condition, blocks, values, tested_count(condition))


def loop(run: Run, course: Sequence[Any], carried: Sequence[Any], body: Block, values: Values) -> list[Any]:
    """`course` is the index of the next turn, the most turns, and whether to go on.

    A loop that may take no turn goes inside a branch, so that what its body assumes stays there.
    """
    index, count, proceed = course
    if not is_open(starts := (index < count) & proceed):
        return _turns(run, course, carried, body, values)
    given = {"the course": list(course), "the carried": list(carried)}
    looping, skipping = Block((), (Step("prim::Loop", tuple(given), (), (body,)),), ()), Block((), (), ())

    def side(block: Block, _: Sequence[Any], inner: Values) -> list[Any]:
        course, carried = (inner[name] for name in given)
        return _turns(run, course, carried, body, inner) if block is looping else list(carried)

    return branch(side, starts, (looping, skipping), {name: values[name] for name in body.reads} | given)


def _turns(run: Run, course: Sequence[Any], carried: Sequence[Any], body: Block, values: Values) -> list[Any]:
    outside = Outside([body], values)
    start = [*course, *carried, *(values[name] for name in outside.written)]

    def test(index: Any, count: Any, proceed: Any, *_: Any) -> Any:
        return (index < count) & proceed

    def update(index: Any, count: Any, _proceed: Any, *rest: Any) -> Any:
        state = [packed(x) for x in rest[: len(start) - 3]]
        inner = outside.rebuilt(rest[len(state) :]) | dict(zip(outside.written, state[len(carried) :]))
        position = item(index)
        torch._check(position >= 0)
        results = run(body, [position, *map(unpacked, state, carried)], inner)
        return tuple(map(packed, [index + 1, count, *results, *state[len(carried) :]]))

    final = torch.ops.higher_order.while_loop(test, update, tuple(map(packed, start)), outside.operands)
    outside.write_back(final[3 + len(carried) :])
    return list(map(unpacked, final[3:], carried))
