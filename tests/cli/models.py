"""Factories for the commands to compile."""

from collections import namedtuple

import torch
from torch import nn

Scores = namedtuple("Scores", ["total", "parts"])


def policy():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 8), nn.Dropout(), nn.Tanh(), nn.Linear(8, 2))


def masked():
    return lambda x, *, mask: x * mask


def nested():
    def score(batch, scale=2):
        product = batch["[red]a"] * batch["b"][0] * scale
        return Scores(product.sum(), {"product": product.bfloat16(), "unused": None})

    return score, ({"[red]a": torch.ones(3), "b": [torch.ones(3)]},)


def broken():
    raise ValueError("no checkpoint at [/bold]\x1b[2J")
