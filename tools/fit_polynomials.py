"""Fits the polynomials of the vector math: `python tools/fit_polynomials.py`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from mpmath import mp, mpf

mp.dps = 60
TARGET = Path(__file__).parents[1] / "src/firebrick/lang/math/polynomials.py"
SAMPLES, ROUNDS = 120, 10


@dataclass(frozen=True)
class Fit:
    """`weight` turns an error of the polynomial into a relative error of the function that uses it."""

    meaning: str
    exact: Callable[[mpf], mpf]
    weight: Callable[[mpf], mpf]
    span: tuple[float, float]
    terms: dict[str, int]


def minimax(fit: Fit, terms: int, dtype: str) -> list[float]:
    """Lawson's reweighted least squares. Leading terms are rounded in turn, and the rest make up for it."""
    low, high = map(mpf, fit.span)
    points = [low + (high - low) * (1 - mp.cospi((n + 0.5) / SAMPLES)) / 2 for n in range(SAMPLES)]
    rows = [[fit.weight(x) * x**k for k in range(terms)] + [fit.weight(x) * fit.exact(x)] for x in points]
    system, emphasis = np.array(rows, dtype=object), np.full(SAMPLES, mpf(1))
    found: list[float] = []
    for done in range(terms):
        basis, wanted = system[:, done:-1], system[:, -1] - system[:, :done] @ np.array(found)
        for _ in range(ROUNDS if done < 3 else 1):
            scaled = basis.T * emphasis
            solution = np.array(list(mp.lu_solve((scaled @ basis).tolist(), list(scaled @ wanted))))
            emphasis = emphasis * abs(basis @ solution - wanted)
            emphasis = emphasis / emphasis.max()
        found.append(float(np.dtype(dtype).type(solution[0])))
    return found


def both(single: int, double: int) -> dict[str, int]:
    return {"float32": single, "float64": double}


def of_root(function: Callable[[mpf], mpf]) -> Callable[[mpf], mpf]:
    return lambda z: function(mp.sqrt(z))


def erf_roots(a: mpf) -> list[mpf]:
    """`u`, `u + u*u`, and that once more, which is `erf / erfc / 4`."""
    chain = [mp.erf(a) / mp.erfc(a) / 4]
    for _ in range(2):
        chain.insert(0, (mp.sqrt(1 + 4 * chain[0]) - 1) / 2)
    return chain


def erf_weight(a: mpf) -> mpf:
    u, v, odds = erf_roots(a)
    return a * (1 + 2 * u) * (1 + 2 * v) * mp.erfc(a) / odds


def scaled_erfc(t: mpf) -> mpf:
    a = 4 * (1 + t) / (1 - t)
    return (1 + 2 * a) * mp.erfc(a) * mp.exp(a * a)


REDUCED, OCTANT, ATANH = (-0.3467, 0.3467), (0, 0.64), (0, 0.02944)
FITS = {
    "EXP": Fit(
        "exp(r) = 1 + r*P(r)", lambda r: mp.expm1(r) / r, lambda r: r / mp.exp(r), REDUCED, both(5, 11)
    ),
    "EXPM1": Fit(
        "expm1(r) = r + r*r*P(r)",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: r * r / mp.expm1(r),
        REDUCED,
        both(5, 11),
    ),
    "LOG": Fit(
        "2*atanh(s) = 2*s + s**3*P(s*s)",
        of_root(lambda s: 2 * (mp.atanh(s) - s) / s**3),
        lambda z: z,
        ATANH,
        both(3, 7),
    ),
    "LONG_LOG": Fit(
        "2*atanh(s) = 2*s + s**3*2/3 + s**5*P(s*s)",
        of_root(lambda s: 2 * (mp.atanh(s) - s - s**3 / 3) / s**5),
        lambda z: z * z,
        ATANH,
        both(4, 8),
    ),
    "SIN": Fit(
        "sin(r) = r + r**3*P(r*r)", of_root(lambda r: (mp.sin(r) - r) / r**3), lambda z: z, OCTANT, both(3, 6)
    ),
    "COS": Fit(
        "cos(r) = 1 + r*r*P(r*r)", of_root(lambda r: (mp.cos(r) - 1) / r**2), lambda z: z, OCTANT, both(4, 7)
    ),
    "ATAN": Fit(
        "atan(t) = t + t**3*P(t*t)",
        of_root(lambda t: (mp.atan(t) - t) / t**3),
        lambda z: z,
        (0, 1),
        both(8, 20),
    ),
    "ERF": Fit(
        "erf(x) = x + x*P(x*x)", of_root(lambda x: mp.erf(x) / x - 1), lambda _: 1, (0, 1), both(7, 12)
    ),
    "ERF_ODDS": Fit(
        "erf(a) / erfc(a) = 4*f(f(a/4 + a*P(a))), where f(u) = u + u*u",
        lambda a: erf_roots(a)[0] / a - 0.25,
        erf_weight,
        (0, 3.95),
        {"float32": 10},
    ),
    "ERFC": Fit(
        "erfc(a) = exp(-a*a) * (1 + P(t)) / (1 + 2*a), where t = (a - 4) / (a + 4)",
        lambda t: scaled_erfc(t) - 1,
        lambda t: 1 / scaled_erfc(t),
        (-1, 0.75),
        both(11, 23),
    ),
}

if __name__ == "__main__":
    lines = [
        '"""Minimax coefficients, lowest power first. Written by `tools/fit_polynomials.py`."""\n',
        "from firebrick.graph import DType\n\n# fmt: off",
    ]
    for name, fit in FITS.items():
        lines += [f"# {fit.meaning}", f"{name} = {{"]
        for dtype, terms in fit.terms.items():
            spelled = [f"{np.dtype(dtype).type(c)!s}," for c in minimax(fit, terms, dtype)]
            rows = (" " * 8 + " ".join(spelled[n : n + 4]) for n in range(0, terms, 4))
            lines += [f"    DType.{dtype}: (", *rows, "    ),"]
        lines.append("}")
    TARGET.write_text("\n".join([*lines, "# fmt: on\n"]))
