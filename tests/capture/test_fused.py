import pytest
import torch
from torch import nn

from benchmarks.workloads import unsettle


def mask_of(kind, batch, length):
    """Weights of any sign, which the fused operators take for flags. Its first row hides every key."""
    shape = {0: (length, length), 1: (batch, length), 2: (batch, 2, length, length)}[kind]
    mask = torch.randn(shape) * (torch.rand(shape) < 0.4)
    mask.view(-1, length)[0] = 1
    return mask


def projections(attention):
    return attention.in_proj_weight, attention.in_proj_bias, *attention.out_proj.parameters()


@pytest.mark.filterwarnings("ignore:Converting mask")
@pytest.mark.parametrize(
    ("kind", "need_weights", "average"), [(0, True, True), (1, False, True), (2, True, False)]
)
def test_fused_attention_follows_each_kind_of_mask(check, kind, need_weights, average):
    weights = [torch.randn(shape) / 3 for shape in ((24, 8), 24, (8, 8), 8)]

    def attend(q, k, v, mask):
        return torch._native_multi_head_attention(q, k, v, 8, 2, *weights, mask, need_weights, average, kind)

    check(attend, examples=(*torch.randn(3, 4, 4, 8), mask_of(kind, 4, 4)))


@pytest.mark.parametrize(("gelu", "norm_first"), [(True, False), (False, True)])
def test_a_fused_encoder_layer_takes_any_length(check, gelu, norm_first):
    layer = unsettle(nn.TransformerEncoderLayer(8, 2, 16)).requires_grad_(False)
    rest = [p for part in (layer.norm1, layer.norm2, layer.linear1, layer.linear2) for p in part.parameters()]
    weights = projections(layer.self_attn)

    def encode(x):
        return torch.ops.aten._transformer_encoder_layer_fwd(x, 8, 2, *weights, gelu, norm_first, 1e-3, *rest)

    check(encode, shapes=[(2, 2, 8), (2, 9, 8)], probes=[(2, 5, 8)])
