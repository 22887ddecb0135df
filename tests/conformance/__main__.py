"""`make conformance`: run torch's operator samples through the compiler, and write docs/operators.md."""

import argparse
import json
import multiprocessing
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import astuple
from fnmatch import fnmatchcase
from pathlib import Path

import torch

from tests.conformance.judge import VERDICTS, Outcome, judge, operators
from tests.conformance.page import page

ROOT = Path(__file__).parents[2]
NATIVE_SHARE = 0.8


def isolated(name, dtype, limit):
    """In a process of its own, so that a crash ends this operator alone."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        try:
            return pool.submit(judge, name, dtype, limit).result()
        except Exception as error:
            return Outcome("wrong", repr(error))


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.conformance", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], metavar="NAME", help="such as 'linalg.*'")
    parser.add_argument("--samples", type=int, default=0, help="the most for each operator; 0 for all")
    parser.add_argument("--dtype", type=lambda name: getattr(torch, name), default=torch.float32)
    parser.add_argument(
        "--keep", nargs="*", default=[], choices=VERDICTS, help="skip what earlier runs gave these verdicts"
    )
    options = parser.parse_args()
    torch.set_num_threads(1)  # torch's thread pool does not survive a fork
    names = operators(options.dtype)
    record = ROOT / "build" / f"conformance-{options.dtype}-{options.samples}.jsonl"
    record.parent.mkdir(exist_ok=True)
    record.touch()

    def recorded():
        return {name: Outcome(*rest) for name, *rest in map(json.loads, record.read_text().splitlines())}

    kept = {name for name, outcome in recorded().items() if outcome.verdict in options.keep}
    judge("add", limit=1)  # the children inherit what a first compile loads
    for name in names:
        if name not in kept and any(fnmatchcase(name, pattern) for pattern in options.patterns):
            outcome = isolated(name, options.dtype, options.samples)
            print(f"{name:47} {outcome.verdict:10}{' '.join(outcome.detail.split())[:300]}", flush=True)
            with record.open("a") as file:
                print(json.dumps([name, *astuple(outcome)]), file=file)

    outcomes = {name: outcome for name, outcome in recorded().items() if name in names}
    counts = Counter(outcome.verdict for outcome in outcomes.values())
    print(", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS), f"of {len(names)} operators")
    if options.dtype is not torch.float32 or len(outcomes) < len(names):
        return bool(counts["wrong"])
    (ROOT / "docs" / "operators.md").write_text(page(outcomes, options.samples))
    return counts["wrong"] > 0 or counts["native"] < NATIVE_SHARE * len(names)


if __name__ == "__main__":
    sys.exit(main())
