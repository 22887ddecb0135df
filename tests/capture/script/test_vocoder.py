"""The vocoder of the benchmarks, narrowed, from TorchScript and at every length."""

import pytest
import torch
from torch.nn.utils import parametrize

import firebrick
from benchmarks.workloads import Vocoder, unsettle
from firebrick import Input

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit.*deprecated")


RANGES = (
    Input(min_shape=(1, 192, 1), opt_shape=(1, 192, 128), max_shape=(1, 192, 1024)),
    Input(min_shape=(1, 1), opt_shape=(1, 128), max_shape=(1, 1024)),
    Input((1, 768, 1)),
)


def call(length):
    return torch.randn(1, 192, length), torch.rand(1, length), torch.randn(1, 768, 1)


def traced(module):
    return torch.jit.trace(module, call(50))


def scripted(module):
    """Torch cannot script a parametrization, so the weights are normalised first."""
    for layer in list(module.modules()):
        if parametrize.is_parametrized(layer):
            parametrize.remove_parametrizations(layer, "weight")
    return torch.jit.script(module)


@torch.no_grad()
@pytest.mark.parametrize(
    ("convert", "precision", "share"), [(scripted, "float32", 3e-4), (traced, "half", 2e-2)]
)
def test_every_length_is_right(convert, precision, share):
    module = unsettle(Vocoder(width=32, rates=(2, 2))).eval()
    model = firebrick.compile(convert(module), RANGES, precision=precision)
    assert not model.fallbacks
    frames, pitch, speaker = call(1024)
    for length in range(1, 1025):
        arguments = frames[..., :length], pitch[:, :length], speaker
        expected = module(*arguments)
        torch.testing.assert_close(
            model(*arguments), expected, rtol=0, atol=share * expected.abs().max().item()
        )
