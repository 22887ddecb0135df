"""Our own math on float32 and float64 values of any width. It calls no library, and needs no `fma`."""

from collections.abc import Callable

from firebrick.lang.math.error_functions import erf, erfc
from firebrick.lang.math.exponentials import exp, exp2, expm1, sigmoid, tanh
from firebrick.lang.math.logarithms import log, log1p, log2, power
from firebrick.lang.math.rounding import ceil, floor, fmod, round_to_even, trunc
from firebrick.lang.math.trigonometry import atan, atan2, cos, sin, tan
from firebrick.lang.values import Value

FUNCTIONS: dict[str, Callable[..., Value]] = {
    "exp": exp,
    "exp2": exp2,
    "expm1": expm1,
    "log": log,
    "log2": log2,
    "log1p": log1p,
    "pow": power,
    "sin": sin,
    "cos": cos,
    "tan": tan,
    "atan": atan,
    "atan2": atan2,
    "tanh": tanh,
    "sigmoid": sigmoid,
    "erf": erf,
    "erfc": erfc,
    "floor": floor,
    "ceil": ceil,
    "trunc": trunc,
    "round": round_to_even,
    "fmod": fmod,
}

__all__ = ["FUNCTIONS", "exp"]
