"""Operators that torch would trace at one size alone."""

import pytest
import torch
from torch.nn import functional


def test_kron_takes_any_sizes(check):
    shapes = [[(2, 2), (2, 1, 3)], [(90, 70), (2, 4, 3)]]
    check(torch.kron, shapes=shapes, probes=[[(3, 7), (2, 1, 3)], [(5, 2), (2, 3, 3)]])


@pytest.mark.parametrize("dim", [0, -1, None])
def test_take_along_dim_takes_any_sizes(check, dim):
    def call(rows, columns):
        least = 0 if dim is None else -2
        return torch.randn(rows, columns), torch.randint(least, 2, (3, 1) if dim == 0 else (1, 3))

    examples, probes = [call(2, 2), call(90, 70)], [call(5, 7)]
    check(lambda x, at: x.take_along_dim(at, dim), examples=examples, probes=probes)


@pytest.mark.parametrize("edge_order", [1, 2])
def test_gradient_takes_any_sizes(check, edge_order):
    def slopes(x):
        uneven = [torch.arange(x.shape[1]) ** 2.0]
        return (
            torch.gradient(x, spacing=[0.5, 2], edge_order=edge_order),
            torch.gradient(x, spacing=uneven, dim=1, edge_order=edge_order),
        )

    least = edge_order + 1
    check(slopes, shapes=[(least, least), (90, 70)], probes=[(3, 4), (6, least)])


def test_an_adaptive_maximum_keeps_a_dynamic_size(check):
    def pooled(x):
        return (
            functional.adaptive_max_pool1d(x[0], 2),
            functional.adaptive_max_pool2d(x, (None, 3)),
            functional.adaptive_max_pool3d(x, (1, x.shape[2] // 2, None), return_indices=True),
        )

    model = check(pooled, shapes=[(2, 2, 2, 5), (2, 2, 90, 5)], probes=[(2, 2, 7, 5)])
    assert len(model.graph.variants) == 1
