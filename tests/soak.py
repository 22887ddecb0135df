"""Ten million calls on eight threads, beside loads, drops and garbage collection: `python -m tests.soak`.

Every result must equal, bit for bit, that of the same call made alone, and memory must stay flat.
"""

import argparse
import copy
import gc
import os
import random
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn

import firebrick

THREADS = 8
ROUNDS = 10
WARM_ROUNDS = 2
# The allocators' own drift. A leak of four bytes per call would be more.
MAX_GROWTH_BYTES = 24 * 2**20


@dataclass(frozen=True)
class Report:
    calls: int
    wrong: int
    loads: int
    growth: int  # in resident bytes, from the end of the warm-up


class Tally(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("count", torch.tensor(0))

    def forward(self, step):
        self.count.add_(step)
        return step * 2


def save_models(folder):
    torch.manual_seed(0)
    small = nn.Sequential(nn.Linear(12, 32), nn.ELU(), nn.Linear(32, 4))
    large = nn.Sequential(nn.Linear(128, 512), nn.GELU(), nn.Linear(512, 64))
    sources = {
        "small": (small, [(torch.randn(1, 12),), (torch.randn(8, 12),)]),
        "large": (large, [(torch.randn(2, 128),), (torch.randn(512, 128),)]),
        "lookup": (nn.Embedding(50, 8), (torch.tensor([1, 2, 3]),)),
        "tally": (Tally(), (torch.tensor(1),)),
    }
    for name, (module, examples) in sources.items():
        firebrick.compile(module.eval(), examples).save(folder / name)
    return list(sources)


def weighted_calls():
    """The model, the argument and the relative frequency of each call."""
    yield from (("small", torch.randn(rows, 12).numpy(), 200) for rows in range(1, 9))
    yield from (("small", torch.randn(rows, 12), 50) for rows in (1, 5))
    yield "small", torch.randn(3, 12).double().numpy(), 20
    yield "small", torch.randn(9, 12).numpy(), 10
    yield from (("large", torch.randn(rows, 128).numpy(), 1) for rows in (2, 33, 200, 512))
    yield from (("lookup", np.array(index), 30) for index in ([0, 7, 49], [0, 50, 1]))
    yield "tally", np.array(1), 100


def outcome(model, argument):
    try:
        return np.asarray(model(argument)).tobytes()
    except firebrick.InputError as error:
        return str(error)


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def soak(calls, log=lambda line: None):
    with tempfile.TemporaryDirectory() as temporary, ThreadPoolExecutor(THREADS + 1) as pool:
        folder = Path(temporary)
        models = {name: firebrick.load(folder / name, threads=1) for name in save_models(folder)}
        cases, weights = [], []
        for name, argument, weight in weighted_calls():
            cases.append((name, argument, outcome(models[name], argument)))
            weights.append(weight)
        batch = calls // (THREADS * ROUNDS)

        def call(seed):
            chosen = random.Random(seed).choices(cases, weights, k=batch)
            return sum(outcome(models[name], argument) != expected for name, argument, expected in chosen)

        def churn(stop):
            """Replace the models under the callers' feet, leaving some of the old ones to the collector."""
            loads = 0
            while not (loads and stop.is_set()):
                for name in models:
                    garbage = [models[name]]
                    garbage.append(garbage)
                    models[name] = copy.copy(firebrick.load(folder / name))
                    loads += 1
                gc.collect(1)
            return loads

        wrong, loads, memory = 0, 0, []
        for round_ in range(ROUNDS):
            stop = threading.Event()
            churning = pool.submit(churn, stop)
            try:
                wrong += sum(pool.map(call, range(round_ * THREADS, (round_ + 1) * THREADS)))
            finally:
                stop.set()
            loads += churning.result()
            memory.append(resident_bytes())
            made = (round_ + 1) * THREADS * batch
            log(f"{made:>12,} calls {wrong:>4} wrong {loads:>7,} loads {memory[-1] / 2**20:>8.1f} MiB")
        return Report(made, wrong, loads, memory[-1] - memory[WARM_ROUNDS - 1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=10_000_000)
    report = soak(parser.parse_args().calls, print)
    print(
        f"{report.wrong} wrong results; memory changed by {report.growth / 2**20:+.1f} MiB after warming up"
    )
    sys.exit(report.wrong > 0 or report.growth > MAX_GROWTH_BYTES)


if __name__ == "__main__":
    main()
