"""Each feature through each interface, beside eager PyTorch: small, at a usual size, and at ten times it."""

from __future__ import annotations

import argparse
import sys
from functools import partial

import torch
from torch.utils._pytree import tree_leaves, tree_map

import firebrick
from benchmarks.exports import ROOT
from benchmarks.feature_list import Feature, features
from benchmarks.hardware import cpu_name
from benchmarks.measure import TOLERANCE, interleaved
from benchmarks.report import microseconds, ratio, replace_section, table

SMALL, GROWTH = 2, 10
HEADER = ["Feature", "Eager, µs", "Small", "Usual", "Ten times", "Growth", "Arrays", "Decorator", "Back end"]


def cells(feature: Feature, rounds: int) -> list[str]:
    source = feature.source.eval() if isinstance(feature.source, torch.nn.Module) else feature.source
    small, usual, large = calls = [
        feature.arguments(n) for n in (SMALL, feature.usual, GROWTH * feature.usual)
    ]
    model = firebrick.compile(source, calls, threads=1)
    others = {"arrays": partial(model, *tree_map(torch.Tensor.numpy, usual))}
    if not isinstance(source, torch.jit.ScriptModule):
        torch.compiler.reset()
        others["decorator"] = partial(firebrick.compile(source, threads=1), *usual)
        others["back end"] = partial(
            torch.compile(source, backend="firebrick", options={"threads": 1}), *usual
        )

    def timed(arguments: tuple[object, ...], more: dict[str, partial]) -> dict[str, float]:
        entrants = {"eager": partial(source, *arguments), "tensors": partial(model, *arguments), **more}
        with torch.no_grad():
            for call in entrants.values():
                for actual, expected in zip(
                    tree_leaves(call()), tree_leaves(source(*arguments)), strict=True
                ):
                    torch.testing.assert_close(
                        torch.as_tensor(actual), expected, rtol=0, atol=_allowed(expected)
                    )
            return interleaved(entrants, rounds)

    _, middle, top = times = timed(small, {}), timed(usual, others), timed(large, {})
    gains = (
        ratio(middle["eager"] / middle[key]) if key in middle else ""
        for key in ("arrays", "decorator", "back end")
    )
    return [
        microseconds(middle["eager"]),
        *(ratio(each["eager"] / each["tensors"]) for each in times),
        f"{top['tensors'] / middle['tensors']:.1f}",
        *gains,
    ]


def _allowed(expected: torch.Tensor) -> float:
    return TOLERANCE["float32"] * float(abs(expected.numpy()).max(initial=0))


def main() -> None:
    known = features()
    parser = argparse.ArgumentParser(prog="python -m benchmarks.features", description=__doc__)
    parser.add_argument("--features", nargs="+", choices=known, default=list(known), metavar="NAME")
    parser.add_argument("--rounds", type=int, default=5, help="turns for each size")
    parser.add_argument("--write", action="store_true", help="update docs/performance.md")
    options = parser.parse_args()
    torch.set_num_threads(1)
    rows = []
    for name in options.features:
        rows.append([name, *cells(known[name], options.rounds)])
        print(*rows[-1], file=sys.stderr)
    text = (
        f"{cpu_name()}, one thread. Eager's time at the usual size, and that time over ours: on tensors at "
        "three sizes, and through the other interfaces at the usual one. Growth is our time at ten times the "
        f"usual size over our time at it.\n\n{table(HEADER, rows)}"
    )
    print(text)
    if options.write:
        replace_section(ROOT / "docs" / "performance.md", "Features", text)


if __name__ == "__main__":
    main()
