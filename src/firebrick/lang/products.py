"""The multiply-add of 16-bit integers."""

from __future__ import annotations

from firebrick.graph import DType
from firebrick.lang.emitter import has_feature
from firebrick.lang.values import Value, named_intrinsic

# By lanes of the result: the feature, and the instruction that multiplies and adds neighbours.
_PAIRWISE = {
    16: ("avx512bw", "x86.avx512.pmaddw.d.512"),
    8: ("avx2", "x86.avx2.pmadd.wd"),
    4: ("sse2", "x86.sse2.pmadd.wd"),
}


def has_pair_products(features: frozenset[str], lanes: int) -> bool:
    return _PAIRWISE[lanes][0] in features


def add_pair_products(a: Value, b: Value, total: Value) -> Value:
    """`total` plus, in each int32 lane, the products of the two int16 halves of `a` with those of `b`."""
    if has_feature("avx512vnni" if total.lanes == 16 else "avxvnni"):
        return named_intrinsic(
            f"x86.avx512.vpdpwssd.{32 * total.lanes}", DType.int32, total.lanes, total, a, b
        )
    halves = a.bitcast(DType.int16), b.bitcast(DType.int16)
    return total + named_intrinsic(_PAIRWISE[total.lanes][1], DType.int32, total.lanes, *halves)
