"""Score a table on two Ray workers: `python examples/ray_batches.py policy.brick`. It needs no torch.

The model may be any that takes one batch of float32 tensors.
"""

import sys

import numpy as np
import ray

import firebrick

ROWS, WORKERS = 20_000, 2


def table(row_shape: list[int]) -> ray.data.Dataset:
    """Stands in for `ray.data.read_parquet(...)`. A row's observation follows from its id."""

    def observe(batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        phases = np.multiply.outer(batch["id"], np.arange(1, np.prod(row_shape) + 1))
        return {**batch, "observation": np.sin(phases).astype(np.float32).reshape(-1, *row_shape)}

    return ray.data.range(ROWS, override_num_blocks=100).map_batches(observe).materialize()


def scored(path: str) -> ray.data.Dataset:
    (takes,) = firebrick.load(path).signature.inputs
    return table([span.typical for span in takes.spans[1:]]).map_batches(
        firebrick.ray.predictor(path, inputs=["observation"], outputs=["action"]),
        compute=ray.data.ActorPoolStrategy(size=WORKERS),
        num_cpus=1,
        batch_size=200,
    )


if __name__ == "__main__":
    ray.init(address="local", num_cpus=WORKERS, include_dashboard=False)
    actions = np.concatenate([batch["action"] for batch in scored(sys.argv[1]).iter_batches()])
    print(f"Scored {len(actions)} rows. The mean action is {actions.mean():.4f}.")
