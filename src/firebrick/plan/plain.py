"""Parts of forms as plain expressions, for any device's schedules to use."""

from __future__ import annotations

import math

from firebrick.graph import DType, Shape
from firebrick.tensor import Expr, Tensor, apply, choose, compute, reduce, where
from firebrick.tensor.forms import Attention


def attention_by_rows(form: Attention) -> Tensor:
    """As plain reductions. A decoder's single query would fill one lane, and not repay staging its cache."""
    query, key, value = form.query, form.key, form.value
    rows, count = query.shape[:-1], key.shape[-2]

    def score(at: Shape) -> Expr:
        *head, row, column = at
        total = reduce("add", key.shape[-1:], lambda d: query[(*head, row, *d)] * key[(*head, column, *d)])
        total = total if form.bias is None else total + form.bias[at]
        return choose(column <= row, total, -math.inf) if form.causal else total

    scores = compute((*rows, count), score)
    peak = compute(rows, lambda at: reduce("maximum", (count,), lambda s: scores[at + s]))
    weights = compute(
        scores.shape,
        lambda at: apply("exp", scores[at] - where(peak[at[:-1]].eq(-math.inf), 0, peak[at[:-1]])),
    )
    total = compute(rows, lambda at: reduce("add", (count,), lambda s: weights[at + s]))

    def blended(at: Shape) -> Expr:
        mixed = reduce("add", (count,), lambda s: weights[at[:-1] + s] * value[(*at[:-2], *s, at[-1])])
        return mixed * where(total[at[:-1]].eq(0), 0, 1 / total[at[:-1]])

    return compute((*rows, value.shape[-1]), blended)


def sort_rank(key: Expr, descending: bool) -> Expr:
    """An int64 that rises in the order of a sort's result."""
    if key.dtype.is_float:
        whole = DType[f"int{8 * key.dtype.itemsize}"]
        magnitude = abs(key).bitcast(whole)
        key = where(key.ne(key), whole.limits[1], where(key < 0, -magnitude, magnitude))
    rank = key.to(DType.int64) ^ (-(2**63) if key.dtype is DType.uint64 else 0)
    return ~rank if descending else rank
