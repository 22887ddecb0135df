"""Saves models, with calls and eager's results, for `replay.py` to check on another machine or torch.

    python -m tests.platforms.pack DIRECTORY [NAME]...

A name is that of a hard case or a workload. With none, all are packed.
"""

import copy
import io
import pickle
import sys
from pathlib import Path

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import firebrick
from benchmarks.workloads import WORKLOADS
from tests.cases import CASES


class Pickler(pickle.Pickler):
    """NumPy 1.25 cannot read NumPy 2's own pickles."""

    def reducer_override(self, value):
        if not isinstance(value, np.ndarray):
            return NotImplemented
        np.save(content := io.BytesIO(), value)
        content.seek(0)
        return np.load, (content,)


def as_arrays(tree):
    return tree_map_only(torch.Tensor, lambda tensor: tensor.numpy().copy(), tree)


def pack(folder, name):
    source = (CASES | WORKLOADS)[name]()
    firebrick.compile(source.module, source.examples).save(folder / f"{name}.brick")
    records = []
    for call in source.probes + source.examples if name in CASES else [source.timed]:
        arguments = as_arrays(call)
        with torch.no_grad():
            records.append((arguments, tree_leaves(as_arrays(source.module(*copy.deepcopy(call))))))
    with open(folder / f"{name}.calls", "wb") as file:
        Pickler(file).dump(records)


if __name__ == "__main__":
    folder, *names = sys.argv[1:]
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name in names or [*CASES, *WORKLOADS]:
        pack(Path(folder), name)
    print(f"Packed with torch {torch.__version__}.")
