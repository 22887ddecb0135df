"""`make zoo`: compile published architectures with no fallback, and compare them with eager PyTorch."""

import argparse
import multiprocessing
import sys
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tests.zoo.architectures import ARCHITECTURES
from tests.zoo.check import largest_error


def passes(name: str, verbose: bool) -> bool:
    architecture = ARCHITECTURES[name]
    print(f"{name:24}{architecture.kind:20}{architecture.note:16}", end="", flush=True)
    # In a process of its own, so that its memory is returned and a crash ends this model alone.
    context = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as directory, ProcessPoolExecutor(1, context) as pool:
        try:
            print(f"ok, within {pool.submit(largest_error, name, Path(directory)).result():.0e}")
        except Exception as error:
            print(f"FAILED: {traceback.format_exc() if verbose else repr(error)}")
            return False
    return True


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.zoo", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default, all of them")
    parser.add_argument("--verbose", action="store_true", help="print the traceback of each failure")
    options = parser.parse_args()
    if unknown := set(options.names) - set(ARCHITECTURES):
        parser.error(f"there is no {', '.join(unknown)}; choose from {', '.join(ARCHITECTURES)}")
    results = [passes(name, options.verbose) for name in options.names or ARCHITECTURES]
    print(f"{sum(results)} of {len(results)} architectures match eager PyTorch with no fallback.")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
