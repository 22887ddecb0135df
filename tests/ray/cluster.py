"""Runs the example on a local cluster, and kills one of its two workers midway. Only run.sh may start it."""

import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
import ray

import firebrick
from examples import ray_batches

path = sys.argv[1]
log = Path(path).with_name("loads")
make_predictor = firebrick.ray.predictor


def observed(*args, **kwargs):
    """The real predictor, which also notes who loads the model and who scores each row."""

    class Observed(make_predictor(*args, **kwargs)):
        def __init__(self):
            super().__init__()
            with log.open("a") as lines:
                print(os.getpid(), self.model.threads, file=lines)

        def __call__(self, batch):
            time.sleep(0.2)  # so that the worker has rows in hand when it is killed
            return {**super().__call__(batch), "worker": np.full(len(batch["id"]), os.getpid())}

    return Observed


def loads():
    return [tuple(map(int, line.split())) for line in log.read_text().splitlines()]


firebrick.ray.predictor = observed
ray.init(address="local", num_cpus=ray_batches.WORKERS, include_dashboard=False)
model, ids, workers, killed = firebrick.load(path), [], set(), None
for batch in ray_batches.scored(path).iter_batches(batch_size=50):
    np.testing.assert_allclose(batch["action"], model(batch["observation"]), atol=1e-6)
    ids += batch["id"].tolist()
    workers.update(batch["worker"].tolist())
    if len(workers) == ray_batches.WORKERS and not killed:
        killed = min(workers)
        os.kill(killed, signal.SIGKILL)

assert sorted(ids) == list(range(ray_batches.ROWS)), "a row was lost or repeated"
assert killed and len(workers) == ray_batches.WORKERS + 1, "no new worker took over"
assert sorted(loads()) == [(worker, 1) for worker in sorted(workers)], "each must load once, for one thread"

one_worker = ray.data.ActorPoolStrategy(size=1)
ray_batches.table([48]).map_batches(
    observed(path, inputs="observation"), compute=one_worker, num_cpus=2, batch_size=ray_batches.ROWS
).materialize()
assert loads()[-1][1] == min(2, model.threads), "a worker with two CPUs must use two threads"

ray.shutdown()
print(f"Worker {killed} was killed, and all {len(ids)} rows came back once, with the model's results.")
