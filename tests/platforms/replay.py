"""Loads the files that `pack.py` or pytest's `--keep` saved, and checks them. It needs no torch.

    python replay.py FILE.brick...

Loading builds the code and runs the file's own probe. Packed calls are then made on one thread, and again
from several at once, which must give the same bits.
"""

import copy
import pickle
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import firebrick
from firebrick.runtime.target import host

CALLERS = 2
# Of a result's largest value. That of float32 is what tests/test_workloads.py allows.
TOLERANCES = {"float16": 1e-3, "float32": 3e-4, "float64": 1e-7, "complex64": 3e-4}


def leaves(tree):
    if isinstance(tree, dict | tuple | list):
        return [leaf for item in (tree.values() if isinstance(tree, dict) else tree) for leaf in leaves(item)]
    return [np.asarray(tree)]


def results_of(model, calls):
    return [leaf for call in copy.deepcopy(calls) for leaf in leaves(model(*call))]


def replay(path):
    alone = firebrick.load(path, threads=1)
    if not path.with_suffix(".calls").exists():
        assert alone.graph.probe, "there is nothing to check"
        return
    calls, expected = zip(*pickle.loads(path.with_suffix(".calls").read_bytes()))
    results = results_of(alone, calls)
    for ours, theirs in zip(results, leaves(expected), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if tolerance := TOLERANCES.get(ours.dtype.name):
            largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * float(largest))
        else:
            np.testing.assert_array_equal(ours, theirs)

    shared = firebrick.load(path)
    with ThreadPoolExecutor(CALLERS) as pool:
        runs = list(pool.map(results_of, [copy.copy(shared) for _ in range(CALLERS)], [calls] * CALLERS))
    for run in (*runs, results_of(shared, calls)):  # a lone caller is helped by the pool
        assert [result.tobytes() for result in run] == [result.tobytes() for result in results]


if __name__ == "__main__":
    paths, failed = list(map(Path, sys.argv[1:])), 0
    for path in paths:
        print(path.stem, flush=True)
        try:
            replay(path)
        except (AssertionError, firebrick.Error):
            traceback.print_exc()
            failed += 1
    print(f"{len(paths) - failed} of {len(paths)} files are right on {host().triple} ({host().cpu}).")
    sys.exit(failed > 0 or not paths)
