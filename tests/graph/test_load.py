"""Files through `firebrick.load`, as far as a call."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import firebrick


class Mixed(nn.Module):
    """Something of each kind that computes an address: windows, products, views, lookups and a branch."""

    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv2d(2, 3, 3, padding=1)
        self.linear = nn.Linear(3, 4)
        self.table = nn.Embedding(5, 4)

    def forward(self, image, tokens):
        x = self.linear(F.max_pool2d(self.convolution(image), 2).flatten(2).transpose(1, 2))
        x = torch.cat([x[:, 1:], self.table(tokens)], 1).softmax(-1)
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))


def arguments(width):
    return torch.randn(1, 2, 4, width), torch.randint(5, (1, 3))


@pytest.fixture(scope="module")
def module():
    torch.manual_seed(0)
    return Mixed().eval().requires_grad_(False)


@pytest.fixture(scope="module")
def saved(module, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model.brick"
    firebrick.compile(module, [arguments(4), arguments(12)]).save(path)
    return path


@pytest.mark.parametrize(
    "spoil",
    [
        Path.unlink,
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(bytes(path.stat().st_size)),
    ],
    ids=["removed", "emptied", "overwritten"],
)
def test_a_loaded_model_outlives_its_file(module, saved, tmp_path, spoil):
    path = tmp_path / "model.brick"
    path.write_bytes(saved.read_bytes())
    model = firebrick.load(path)
    spoil(path)
    image, tokens = arguments(7)
    torch.testing.assert_close(model(image, tokens), module(image, tokens))
    model.save(path)
    assert path.read_bytes() == saved.read_bytes()


def test_a_changed_graph_with_a_valid_checksum_never_crashes(saved):
    command = [sys.executable, "-m", "tests.graph.fuzz", saved, "300"]
    finished = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    outcomes = ast.literal_eval(finished.stdout)
    assert {"refused", "ran"} <= set(outcomes) <= {"refused", "ran", "raised"}, finished.stderr
