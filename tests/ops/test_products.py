import math

import pytest
import torch
import torch.nn.functional as F


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_matmul_takes_vectors_and_broadcast_batches(check, dtype):
    def model(a, b):
        v = b[0, :, 0]
        return a @ b, a @ b[0], a @ v, v @ b, v @ b[0], v @ v, torch.einsum("abik,ckj->aicj", a, b)

    calls = [
        (torch.randint(-9, 9, (2, 1, m, k)), torch.randint(-9, 9, (3, k, 5))) for m, k in ((1, 1), (7, 19))
    ]
    check(model, examples=[(a.to(dtype), b.to(dtype)) for a, b in calls])


def test_a_bias_is_scaled_or_ignored(check):
    def model(x, w, b):
        return F.linear(x, w, b), b.addmm(x, w.T, beta=2, alpha=-3), (b * math.nan).addmm(x, w.T, beta=0)

    check(model, shapes=[[(3, 4), (5, 4), (5,)]])


def test_a_16_bit_product_is_rounded_once(check):
    check(F.linear, shapes=[[(3, 40), (5, 40), (5,)]], dtype=torch.bfloat16)


def test_attention_takes_masks_scales_and_shared_heads(check):
    def model(q, kv, bias):
        attend, k, v = F.scaled_dot_product_attention, kv[..., :8], kv[..., 8:]
        return (
            attend(q, k, v, enable_gqa=True, is_causal=True),
            attend(q[:, :2], k, v, bias, scale=0.2),
            attend(q[:, :2], k, v, bias > 0),
            attend(q, k[:, :1], v[:, :1]),
        )

    check(model, shapes=[[(2, 4, n, 8), (2, 2, m, 13), (n, m)] for n, m in ((1, 1), (9, 21))])
