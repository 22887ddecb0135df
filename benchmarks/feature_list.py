"""Small programs, one for each kind of call and each family of operators, none of which is tuned on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn, randint, randn


@dataclass(frozen=True)
class Feature:
    source: Callable[..., Any]
    arguments: Callable[[int], tuple[Any, ...]]  # for a size
    usual: int  # the size. The job grows about in proportion to it.


class Smoother(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(48))

    def forward(self, x: Tensor) -> Tensor:
        self.mean.copy_(x.mean(0))
        return x - self.mean


def rows(*shape: int) -> Callable[[int], tuple[Tensor]]:
    return lambda n: (randn(n, *shape),)


def picture(channels: int, width: int) -> Callable[[int], tuple[Tensor]]:
    return lambda n: (randn(1, channels, 4 * n, width),)


def rotary(x: Tensor) -> Tensor:
    even, odd = x[..., ::2], x[..., 1::2]
    return torch.stack([even * 0.8 - odd * 0.6, even * 0.6 + odd * 0.8], -1).flatten(-2)


def features() -> dict[str, Feature]:
    torch.manual_seed(0)
    table, head = randn(5000, 96), nn.Sequential(nn.Linear(48, 200), nn.Tanh(), nn.Linear(200, 10))
    lstm = nn.LSTM(40, 96)
    return {
        "nested arguments": Feature(
            lambda batch: {"sum": batch["a"] + batch["b"][0], "parts": [batch["b"][1] * 2]},
            lambda n: ({"a": randn(n, 48), "b": [randn(n, 48), randn(n, 48)]},),
            200,
        ),
        "state": Feature(Smoother(), rows(48), 200),
        "a fallback": Feature(lambda x: torch.special.bessel_j0(head(x)) + 1, rows(48), 200),
        "a size from data": Feature(lambda x: x[x[:, 0] > 0].exp(), rows(48), 2000),
        "TorchScript": Feature(torch.jit.trace(head, randn(3, 48)), rows(48), 200),
        "elementwise": Feature(lambda x: F.silu(x) * x.cos() + 1, rows(300), 500),
        "integers": Feature(lambda x: (x * 7 + 3) % 11, lambda n: (randint(999, (n, 300)),), 500),
        "float64": Feature(lambda x: x.exp() @ table.double()[:96], lambda n: (randn(n, 96).double(),), 500),
        "sum of rows": Feature(lambda x: x.sum(1), rows(300), 500),
        "variance of columns": Feature(lambda x: x.var(0, correction=0), rows(300), 500),
        "argmax": Feature(lambda x: x.argmax(1), rows(1000), 200),
        "softmax": Feature(lambda x: x.softmax(1), rows(1000), 200),
        "layer norm": Feature(nn.LayerNorm(300), rows(300), 500),
        "group norm": Feature(nn.GroupNorm(8, 64), picture(64, 60), 12),
        "cumulative sum": Feature(lambda x: x.cumsum(0), rows(300), 500),
        "sort": Feature(lambda x: x.sort(1).values, rows(300), 100),
        "top-k": Feature(lambda x: x.topk(5).values, rows(1000), 200),
        "transpose": Feature(lambda x: x.T.contiguous(), rows(300), 500),
        "interleaving": Feature(rotary, rows(6, 64), 300),
        "embedding": Feature(lambda i: F.embedding(i, table), lambda n: (randint(5000, (n,)),), 2000),
        "index add": Feature(
            lambda x, i: x.new_zeros(100, 64).index_add(0, i, x),
            lambda n: (randn(n, 64), randint(100, (n,))),
            2000,
        ),
        "batched matmul": Feature(lambda x: x @ x.mT, rows(20, 30), 200),
        "distances": Feature(lambda x: torch.cdist(x, table[:200]), rows(96), 300),
        "attention": Feature(
            lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True), rows(2, 90, 40), 8
        ),
        "LSTM": Feature(lstm, rows(1, 40), 100),
        "FFT": Feature(lambda x: torch.fft.rfft(x).abs(), rows(400), 100),
        "max pool": Feature(nn.MaxPool2d(3, 2, 1), picture(24, 120), 25),
        "average pool": Feature(nn.AvgPool2d(5, 1, 2), picture(24, 120), 25),
        "bilinear resize": Feature(nn.Upsample(scale_factor=2, mode="bilinear"), picture(3, 200), 40),
        "pixel shuffle": Feature(nn.PixelShuffle(2), picture(12, 120), 25),
        "grid sample": Feature(
            lambda x, grid: F.grid_sample(x, grid, align_corners=False),
            lambda n: (randn(1, 8, 60, 60), torch.rand(1, n, 100, 2) * 2 - 1),
            100,
        ),
        "dilated convolution": Feature(nn.Conv2d(96, 96, 3, padding=6, dilation=6), picture(96, 40), 10),
        "grouped convolution": Feature(nn.Conv2d(96, 96, 3, padding=1, groups=24), picture(96, 40), 10),
        "transposed convolution": Feature(nn.ConvTranspose2d(48, 24, 4, 2, 1), picture(48, 40), 10),
        "3-D convolution": Feature(nn.Conv3d(16, 24, 3, padding=1), lambda n: (randn(1, 16, n, 20, 20),), 12),
    }
