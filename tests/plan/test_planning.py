"""What fuses, what is folded and what shares memory. Each test also checks the numbers."""

import torch
import torch.nn.functional as F
from torch import nn

from firebrick import ops
from firebrick.cpu.machine import machine_of
from firebrick.cpu.schedule import scheduler
from firebrick.graph import sizes
from firebrick.plan import plan
from firebrick.plan.program import kernels_in
from firebrick.runtime.target import host

CLOSE = {"rtol": 1e-4, "atol": 1e-4}


def planned(model):
    (function,) = ops.lower(model.graph, model.graph.variants[0]).functions
    return plan(function, scheduler(machine_of(host(), "float32"), function))


def stored(program):
    return [sum(store.kept for store in kernel.stores) for kernel in kernels_in(program.run)]


def test_norm_activation_and_residual_run_in_the_convolutions_epilogue(check):
    block = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8)).eval()
    program = planned(check(lambda x: (block(x) + x).relu(), shapes=[(2, 8, 5, 6), (3, 8, 9, 20)], **CLOSE))
    assert stored(program) == [1]
    assert program.scratch_bytes == 0


def test_an_epilogue_reaches_through_a_reshape(check):
    layer = nn.Linear(6, 12)
    model = check(lambda x: layer(x).view(-1, 3, 4).transpose(1, 2).tanh(), shapes=[(2, 6), (9, 6)], **CLOSE)
    assert stored(planned(model)) == [1]


def test_a_row_is_normalised_in_the_kernel_that_reduces_it(check):
    model = check(lambda x: (x.log_softmax(-1), F.layer_norm(x, (40,))), shapes=[(2, 40), (9, 40)], **CLOSE)
    assert stored(planned(model)) == [1, 1]


def test_what_depends_on_weights_alone_runs_at_load(check):
    a, b = torch.randn(5, 7), torch.randn(7, 3)
    program = planned(check(lambda x: x + (a @ b).softmax(0), shapes=[(5, 3)], **CLOSE))
    assert stored(program) == [1]
    assert program.constant_bytes == 64


def test_a_long_chain_with_shared_values_stays_small(check):
    def chain(x):
        y = x
        for _ in range(40):
            x, y = (x + y).sin(), (x - y) / 2
        return x

    assert sum(stored(planned(check(chain, shapes=[(33,)], **CLOSE)))) <= 2


def test_layers_reuse_two_buffers(check):
    layers = nn.Sequential(*(nn.Linear(32, 32) for _ in range(8)))
    program = planned(check(layers, shapes=[(2, 32), (64, 32)], **CLOSE))
    assert sizes.high(program.scratch_bytes) == 2 * 64 * 32 * 4


def test_a_padding_mask_is_never_widened_to_a_square(check):
    def attend(x, kept):
        mask = (torch.arange(x.shape[1])[:, None] >= 0) & (kept > 0)
        return F.scaled_dot_product_attention(x, x, x, mask)

    program = planned(check(attend, shapes=[[(2, n, 8), (n,)] for n in (4, 256)], **CLOSE))
    assert sizes.high(program.scratch_bytes) < 256 * 256


def test_layers_that_differ_in_a_constant_or_in_what_they_share_get_code_of_their_own(check):
    def model(a, b, c):
        sums = [(x * y + z).cumsum(0) for x, y, z in ((a, b, c), (b, c, a), (a, a, c), (a, b, a))]
        return *sums, *(1 / (x * zero).cumprod(0) for x, zero in ((a, 0.0), (b, -0.0)))

    check(model, shapes=[[(5, 3)] * 3, [(9, 3)] * 3])
