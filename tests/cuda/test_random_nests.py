"""Seeded chains of reductions and broadcasts, on a card so small that every way of staging them is taken."""

import functools

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from firebrick.cuda import machine, maps

STEPS = [
    lambda x, d: x - x.mean(d, keepdim=True),
    lambda x, d: x / (1 + x.abs().amax()),
    lambda x, d: x.softmax(d),
    lambda x, d: x + x.sum((d, (d + 1) % 3), keepdim=True).tanh(),
    lambda x, d: torch.cat([x, x.amin(d, keepdim=True)], d),
    lambda x, d: x.transpose(d, 0).cumsum(d).sin(),
    lambda x, d: x.square().mean(d, keepdim=True),
]


@pytest.mark.usefixtures("on_gpu")
@settings(max_examples=8, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    chain=st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 2)), min_size=2, max_size=4),
    shape=st.permutations([2, 33, 70]),
    dynamic=st.booleans(),
)
def test_a_chain_matches_eager(check, monkeypatch, chain, shape, dynamic):
    for name in ("BLOCK_CALL_WORK", "BLOCK_KERNEL_WORK"):
        monkeypatch.setattr(machine, name, 2**10)
    monkeypatch.setattr(machine, "MOST_BLOCKS", 3)
    monkeypatch.setattr(maps, "THREAD_WORK", 4)
    shapes = [tuple(shape), *[(shape[0], 2, shape[2])] * dynamic]
    check(
        lambda x: functools.reduce(lambda y, step: step[0](y, step[1]), chain, x),
        shapes=shapes,
        rtol=1e-4,
        atol=1e-4,
    )
