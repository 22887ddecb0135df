"""A stable merge sort of each row, which keeps only as many elements as the result asks for.

Elements collect in a buffer. Whenever that fills, it is sorted and cut to the count, and from then on only
what beats its last element is let in. So the best few of a long row cost one comparison each.
"""

from __future__ import annotations

from dataclasses import dataclass

from firebrick import lang
from firebrick.cpu.sequential import Sequential, result_of
from firebrick.cpu.site import Site, fill
from firebrick.graph import DType, Shape, Size, sizes
from firebrick.lang import Pointer, PointerTo, Value, Variable
from firebrick.plan.plain import sort_rank
from firebrick.tensor import Tensor

# The buffer has room for twice the count, and this many more.
SPARE_ELEMENTS = 16
# Up to this count, the buffer is kept sorted by insertion instead.
INSERTED_ELEMENTS = 32


@dataclass(frozen=True, eq=False)
class Sorting(Sequential):
    keys: Tensor
    descending: bool

    def flops(self, shape: Shape) -> Size:
        return (
            super().flops(shape) * sizes.typical(shape[-1]).bit_length() + super().flops(self.keys.shape) // 4
        )

    def write(self, site: Site) -> None:
        length, count = self.keys.shape[-1], site.shape[-1]
        room = sizes.minimum(2 * count + SPARE_ELEMENTS, length)
        ranks, buffer = site.local(DType.int64, (length,)), site.local(DType.int64, (2, room, 2))
        sort = site.module.define("merge_sort", [PointerTo(DType.int64)] * 2 + [DType.int64], _merge_sort)
        with site.tasks(site.shape[:-1]) as (outer, row), outer.given(count > 0) as scope:
            fill(
                scope,
                ranks,
                (length,),
                lambda at: sort_rank(site.operand(self.keys, (*row, *at)), self.descending),
            )
            pairs, spare, kept = scope.address(buffer[(0,)]), scope.address(buffer[(1,)]), scope.size(count)
            filled, admitted = Variable(0), Variable(2**63 - 1)

            def admit_below_last() -> None:
                admitted.set(lang.greater(pairs[2 * kept - 2], 1 - 2**63) - 1)

            def append(rank: Value, index: Value) -> None:
                with lang.when(filled.get().eq(scope.size(room))):
                    sort(pairs, spare, filled.get())
                    filled.set(kept)
                    admit_below_last()
                pairs[2 * filled.get()], pairs[2 * filled.get() + 1] = rank, index
                filled.set(filled.get() + 1)

            def insert(rank: Value, index: Value) -> None:
                _insert(pairs, filled.get(), rank, index)
                filled.set(lang.lesser(filled.get() + 1, kept))
                with lang.when(filled.get().eq(kept)):
                    admit_below_last()

            few = sizes.high(count) <= INSERTED_ELEMENTS
            with scope.over(length) as (inside, i):
                rank = inside.value(ranks[(i,)])
                with lang.when(rank <= admitted.get()):
                    (insert if few else append)(rank, inside.size(i))
            if not few:
                sort(pairs, spare, filled.get())
            with lang.loop(kept) as place:
                scope.address(result_of(site)[row])[place] = pairs[2 * place + 1]


def _insert(pairs: Pointer, count: Value, rank: Value, index: Value) -> None:
    """Into so many sorted pairs, after its equals. There must be room for one more."""
    place = Variable(2 * count)
    with lang.repeat() as proceed_if:
        proceed_if(place.get() > 0)
        proceed_if(pairs[place.get() - 2] > rank)
        (pairs + place.get()).store((pairs + (place.get() - 2)).load(2))
        place.set(place.get() - 2)
    (pairs + place.get()).store(lang.assemble([rank, index]))


def _merge_sort(pairs: Pointer, spare: Pointer, count: Value) -> None:
    """Sort pairs of words by their first. Passes go two at a time, there and back."""
    words, run = 2 * count, Variable(2)
    with lang.repeat() as proceed_if:
        proceed_if(run.get() < words)
        for source, target in ((pairs, spare), (spare, pairs)):
            start = Variable(0)
            with lang.repeat() as next_runs_if:
                next_runs_if(start.get() < words)
                middle = lang.lesser(start.get() + run.get(), words)
                stop = lang.lesser(middle + run.get(), words)
                _merge(source, target, start.get(), middle, stop)
                start.set(stop)
            run.set(2 * run.get())


def _merge(source: Pointer, target: Pointer, start: Value, middle: Value, stop: Value) -> None:
    left, right = Variable(start), Variable(middle)
    with lang.repeat() as proceed_if:
        i, j = left.get(), right.get()
        proceed_if((i < middle) & (j < stop))
        # Arithmetic, since LLVM would turn a choice into a branch that cannot be predicted.
        right_step = 2 * (source[j] < source[i]).to(DType.int64)
        (target + (i + j - middle)).store((source + (i + (j - i) * (right_step >> 1))).load(2))
        left.set(i + 2 - right_step)
        right.set(j + right_step)
    with lang.loop(middle, start=left.get(), step=2) as i:
        (target + (i + right.get() - middle)).store((source + i).load(2))
    with lang.loop(stop, start=right.get(), step=2) as j:
        (target + j).store((source + j).load(2))
