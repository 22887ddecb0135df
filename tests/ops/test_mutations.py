"""A damaged graph is refused by name, or lowers to functions that stay inside their tensors."""

import random
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

import firebrick
from firebrick import capture, ops
from tests.ops.mutation import audit, mutated

FILTERS, MATRIX, WINDOW = torch.ones(4, 2, 3, 3), torch.ones(5, 6), torch.ones(8)


def windows(x):
    y = F.conv2d(x, FILTERS, stride=2, padding=1)
    z = F.interpolate(F.conv_transpose2d(y, FILTERS), scale_factor=1.5, mode="bilinear")
    return (
        F.max_pool2d(F.pad(z, (1, 2, 0, 1), mode="reflect"), 2),
        F.adaptive_avg_pool2d(y, 3),
        F.group_norm(y, 2),
    )


def views(x):
    y = x.permute(0, 2, 3, 1).reshape(-1, 6)[1::2].unfold(0, 2, 1).flip(1)
    return (
        torch.cat([y, y.roll(1, 0)], 1).split(5, 1),
        x.diagonal(1, 2, 3),
        x[0, :, -1].repeat(2, 1, 2).tril(),
    )


def products(x):
    y = F.layer_norm(F.linear(x, MATRIX), (5,))
    return F.scaled_dot_product_attention(y, y, x), (y @ y.mT).softmax(-1).cumsum(1), x.var(2), x.topk(2)


def indices(x):
    order = x.argsort(-1)
    return (
        x.gather(3, order),
        x.scatter_add(3, order, x),
        x[:, :, :, order[0, 0, 0]],
        F.embedding(order, MATRIX.T),
    )


def selections(x):
    mask, count = x > 0, (x[0, 0, 0] > 0).sum().item()
    return (
        x[mask],
        mask.nonzero(),
        x.unique(),
        torch.ones(count, 2).cumsum(0),
        torch.multinomial(x[0, 0].abs(), 2),
    )


def signals(x):
    bins = torch.stft(x.flatten(1), 8, 2, window=WINDOW, return_complex=True)
    return torch.istft(bins * bins.conj(), 8, 2, window=WINDOW), torch.fft.fft(x, dim=2)


def systems(x):
    a = x.mT @ x
    factor = torch.linalg.cholesky(a + torch.eye(6))
    return torch.linalg.solve(a, x.mT), a.det(), torch.cholesky_solve(x.mT, factor)


def blocks(x):
    y = torch.cond(x.sum() > 0, lambda t: t[:, :1] * 2, lambda t: t.flip(2), (x,))
    return y.cumsum(1), torch.while_loop(lambda t: t.sum() < 9, lambda t: (t.abs().roll(1, 2) + 1,), (x,))


def captured(function):
    calls = [capture.Call((torch.randn(2, 2, height, 6),), {}) for height in (5, 9)]
    with capture.undisturbed():
        return capture.capture(capture.subject_of(function, calls))


@pytest.mark.parametrize(
    "function", [windows, views, products, indices, selections, signals, systems, blocks]
)
def test_damage_is_refused_or_harmless(function):
    graph, chance, accepted = captured(function), random.Random(0), 0
    for _ in range(100):
        variant = replace(graph.variants[0], body=mutated(graph.variants[0].body, chance))
        try:
            program = ops.lower(graph, variant)
        except firebrick.CompileError as error:
            assert any(node.op in str(error) for node in variant.body.walk())
            continue
        accepted += 1
        for run in program.functions:
            audit(run, chance)
    assert accepted
