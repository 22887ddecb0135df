import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn


def unsettled(module):
    with torch.no_grad():
        for tensor in module.state_dict().values():
            tensor.copy_(torch.rand(tensor.shape) + 0.5)
    return module.eval()


def test_softmax_takes_any_dimension_and_large_values(check):
    check(lambda x: (x.softmax(0), (x * 100).softmax(1), x.log_softmax(-1)), shapes=[(1, 1), (5, 37)])


def test_softmax_of_masked_rows(check):
    x = torch.tensor([[-math.inf, -math.inf], [0, -math.inf], [math.inf, 0]])
    check(lambda x: (x.softmax(1), x.log_softmax(1)), examples=(x,))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_layers_use_their_weights_and_statistics(check, dtype):
    class Layers(nn.Module):
        def __init__(self):
            super().__init__()
            tracked = nn.InstanceNorm2d(6, affine=True, track_running_stats=True)
            self.layers = nn.ModuleList(
                [nn.BatchNorm2d(6), nn.GroupNorm(2, 6), nn.InstanceNorm2d(6), tracked]
            )
            self.layers += [nn.LayerNorm(5), nn.RMSNorm(5), nn.BatchNorm2d(6, track_running_stats=False)]

        def forward(self, x):
            return [layer(x) for layer in self.layers], F.layer_norm(x, x.shape[2:]), F.normalize(x)

    check(unsettled(Layers()).to(dtype), shapes=[(1, 6, 2, 5), (3, 6, 9, 5)], dtype=dtype)


@pytest.mark.parametrize("dim", [0, 1, None])
def test_weight_norm_takes_any_dimension(check, dim):
    check(unsettled(nn.utils.parametrizations.weight_norm(nn.Linear(4, 3), dim=dim)), shapes=[(2, 4)])
