"""Random small models, planned and run between guards, against eager PyTorch."""

import numpy as np
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from firebrick import capture, ops
from tests.cpu.guarded import TARGETS, Guarded, assert_close


def weights(*shape):
    return torch.from_numpy(np.random.default_rng(shape).standard_normal(shape, np.float32)) / shape[1]


def mixed(x, y):
    """`y` made to fit `x`, so that any two values can meet."""
    return x * y if x.shape[1:] == y.shape[1:] else x + y.mean((1, 2), keepdim=True)


# Each takes two earlier values of shape [batch, a, b] and a small number.
STEPS = {
    "relu": lambda x, y, n: x.relu(),
    "tanh": lambda x, y, n: x.tanh(),
    "mixed": lambda x, y, n: mixed(x, y),
    "transpose": lambda x, y, n: x.transpose(1, 2),
    "reshape": lambda x, y, n: x.reshape(-1, x.shape[2], x.shape[1]),
    "slice": lambda x, y, n: x[:, :, n % x.shape[2] :: 1 + n % 3],
    "flip": lambda x, y, n: x.flip(n % 3),
    "roll": lambda x, y, n: x.roll(n, 1 + n % 2),
    "shuffle": lambda x, y, n: torch.cat([x, -x], 2).unflatten(2, (2, -1)).transpose(2, 3).flatten(2),
    "repeat": lambda x, y, n: x.repeat_interleave(2 + n % 3, 2),
    "pad": lambda x, y, n: F.pad(x, (n % 3, n, n % 2, 0), value=0.5),
    "cat": lambda x, y, n: torch.cat([x, mixed(x, y), x[:, :, :n] if n % 2 else x], 2 if n % 2 else 1),
    "assign": lambda x, y, n: x.slice_scatter(x[:, :, :n].cos(), 2, 0, n),
    "gather": lambda x, y, n: x[:, :, torch.tensor([0, -1, n % x.shape[2]])],
    "centre": lambda x, y, n: x - x.mean(n % 3, keepdim=True) / 2,
    "peak": lambda x, y, n: x.amax(1 + n % 2, keepdim=True),
    "softmax": lambda x, y, n: x.softmax(n % 3),
    "norm": lambda x, y, n: F.layer_norm(x, x.shape[-1:], eps=0.1) + 1,
    "cumsum": lambda x, y, n: x.cumsum(n % 3),
    "sort": lambda x, y, n: x.sort(dim=1 + n % 2, descending=n > 8).values,
    "pool": lambda x, y, n: F.max_pool1d(x, 3, 1 + n % 2, 1),
    "window": lambda x, y, n: F.avg_pool2d(x, 4, 2, 2, ceil_mode=n > 8),
    "upsample": lambda x, y, n: F.interpolate(x, scale_factor=2, mode="linear" if n % 2 else "nearest"),
    "linear": lambda x, y, n: F.linear(x, weights(n, x.shape[2])),
    "conv": lambda x, y, n: F.conv1d(x, weights(n, x.shape[1], 3), padding=1),
    "gram": lambda x, y, n: x @ mixed(x, y).transpose(1, 2),
}

sizes = st.sampled_from([1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 32, 33])
steps = st.tuples(st.sampled_from(sorted(STEPS)), st.integers(1, 2), st.integers(1, 4), sizes)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(steps, min_size=3, max_size=9), sizes, sizes, st.sampled_from(sorted(TARGETS)))
def test_random_graphs_match_eager(program, height, width, target):
    def model(x):
        values = [x] * 4
        for name, first, second, number in program:
            values.append(STEPS[name](values[-first], values[-second], number))
        return values[-1], values[-2], values[-3]

    calls = [capture.Call((torch.randn(batch, height, width),), {}) for batch in (2, 19)]
    graph = capture.capture(capture.subject_of(model, calls))
    (variant,) = graph.variants
    (function,) = ops.lower(graph, variant).functions
    code = Guarded(function, graph.weights, TARGETS[target])
    for batch, threads in ((2, 1), (17, 1), (19, 3)):
        x = torch.randn(batch, height, width)
        for actual, expected in zip(code(x.numpy(), threads=threads), model(x), strict=True):
            assert_close(actual, expected, 1e-4)
