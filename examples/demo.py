"""Compile a legged robot's policy, check it, call it from several threads, and time it beside eager."""

import tempfile
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

import firebrick

THREADS, CALLS = 4, 2000


def policy() -> nn.Module:
    """48 observations in, 12 joint targets out. The weights are random, so nothing is downloaded."""
    torch.manual_seed(0)
    return nn.Sequential(
        *(nn.Linear(48, 512), nn.ELU()),
        *(nn.Linear(512, 256), nn.ELU()),
        *(nn.Linear(256, 128), nn.ELU()),
        nn.Linear(128, 12),
    ).eval()


def microseconds(call: Callable[[], object]) -> float:
    return min(timeit.repeat(call, number=CALLS, repeat=5)) / CALLS * 1e6


@torch.no_grad()
def main() -> None:
    module = policy()
    observations = torch.randn(CALLS, 1, 48)

    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "policy.brick")
        firebrick.compile(module, (observations[0],)).save(path)
        model = firebrick.load(path)  # from here on, the model needs no torch
        print(f"Compiled the policy, saved it ({path.stat().st_size / 1e3:.0f} kB) and loaded it again.")

    actions = np.stack([model(observation) for observation in observations.numpy()])
    np.testing.assert_allclose(actions, module(observations).numpy(), atol=1e-5)
    print(f"It matches PyTorch on {CALLS} observations.")

    with ThreadPoolExecutor(THREADS) as pool:
        np.testing.assert_array_equal(list(pool.map(model, observations.numpy())), actions)
    print(f"Called from {THREADS} threads at once, it gives the same bits.")

    torch.set_num_threads(1)  # eager's best for a model this small
    eager = microseconds(partial(module, observations[0]))
    ours = microseconds(partial(model, observations[0].numpy()))
    print(f"Eager PyTorch {eager:7.1f} microseconds a call")
    print(f"Firebrick     {ours:7.1f} microseconds a call, {eager / ours:.1f} times as fast")


if __name__ == "__main__":
    main()
