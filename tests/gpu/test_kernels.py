"""Each of the GPU's schedules, at sizes that choose it and leave remainders."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import firebrick
from tests.cases import CASES

pytestmark = pytest.mark.usefixtures("on_gpu")

LOOSE = {"rtol": 1e-4, "atol": 1e-4}


def steps(model):
    return [label for function in model._executable.functions for label, _ in function.manifest.kernels]


def test_functions_give_the_cpus_answers(check):
    def functions(x):
        return (
            x.exp(),
            x.abs().log(),
            (1e5 * x).sin(),
            x.tanh(),
            x.erf(),
            x.round(),
            x.half(),
            x.double().cos(),
        )

    check(
        functions, examples=(torch.cat([torch.randn(300), torch.tensor([torch.nan, torch.inf, 0, 1e-40])]),)
    )


@pytest.mark.parametrize("shapes", [[(37, 5)], [(3, 1000)], [(1, 1), (301, 203)], [(2, 70001)]], ids=str)
def test_teams_reduce_rows_and_columns(check, shapes):
    def reductions(x):
        return x.softmax(1), x.mean(0), x / x.abs().mean(), x.argmax(1), (x > 1).any(1), x.double().amin(1)

    check(reductions, shapes=shapes, **LOOSE)


def test_a_reduction_in_one_arm_of_a_concatenation_stays_in_bounds(check):
    check(lambda x, y: torch.cat([x.sum(1), y.amax(1)]), shapes=[[(3, 700), (41, 90)]], **LOOSE)


def test_scans_of_any_length(check):
    check(
        lambda x: (x.cumsum(1), (x > 0).cumsum(1), x.cumprod(0)), shapes=[(3, 1), (3, 4500)], probes=[(3, 65)]
    )


def test_sorts_are_stable_at_any_length(check):
    def ordered(x):
        return x.round().sort(dim=1, stable=True), x.sort(dim=1, descending=True, stable=True), x.topk(1)

    check(ordered, shapes=[(2, 1), (2, 2100)], probes=[(2, 33), (2, 257)])


def test_scatters_with_repeated_positions(check):
    def scattered(base, index, values):
        added, flags = base.index_add(0, index, values), base.bool().index_put((index,), values > 0, True)
        return base.scatter(0, index, values), added, base.scatter_reduce(0, index, values, "amax"), flags

    check(scattered, examples=(torch.zeros(50), torch.randint(45, (9000,)), torch.randn(9000)), **LOOSE)


def test_a_small_recurrence_is_one_launch_and_a_large_one_loops_on_the_host(check):
    small, large = (nn.GRU(8, width).requires_grad_(False) for width in (16, 128))
    assert len(steps(check(small, shapes=[(2, 1, 8), (20, 1, 8)]))) == 1
    assert "library matmul" in str(steps(check(large, shapes=[(3, 32, 8)], **LOOSE)))


def test_large_matmuls_take_views_of_their_operands(check):
    def products(x, y):
        return x @ y.mT, x[1:, :, 3:] @ y[0, :, 3:].T, x.flip(1) @ y.mT, x.double() @ y.double().mT

    model = check(products, shapes=[[(2, 0, 99), (2, 120, 99)], [(2, 800, 99), (2, 120, 99)]], **LOOSE)
    assert "library matmul" in str(steps(model))


CONVOLUTIONS = {
    "small": (lambda: nn.Conv2d(3, 4, 3, 2, 1, groups=1), (2, 3, 9, 8), False),
    "depthwise": (lambda: nn.Conv2d(24, 48, 5, padding=2, groups=24), (1, 24, 33, 31), False),
    "grouped": (lambda: nn.Conv2d(16, 32, 3, (2, 1), 1, groups=2), (2, 16, 40, 30), True),
    "uneven": (lambda: nn.Conv1d(24, 24, 4, padding="same", dilation=3), (1, 24, 700), True),
    "transposed": (lambda: nn.ConvTranspose2d(24, 16, 4, 2, 1), (1, 24, 20, 20), True),
    "volume": (lambda: nn.Conv3d(8, 8, 3), (1, 8, 12, 12, 12), True),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolutions(check, name):
    make, shape, by_library = CONVOLUTIONS[name]
    assert ("library" in str(steps(check(make(), shapes=[shape], **LOOSE)))) == by_library


@pytest.mark.parametrize("length", [9, 130])
def test_attention_with_masks(check, length):
    def attended(q, k, v, bias):
        hidden = bias.masked_fill(torch.arange(length)[:, None] == 2, -torch.inf)
        return [
            F.scaled_dot_product_attention(q, k, v, mask, is_causal=mask is None) for mask in (None, hidden)
        ]

    shapes = [*[(1, 3, length, 24)] * 3, (length, length)]
    assert ("library" in str(steps(check(attended, shapes=[shapes], **LOOSE)))) == (length > 9)


def test_half_precision_takes_large_products_in_float16(close):
    module = nn.Sequential(nn.Conv2d(16, 16, 3), nn.ReLU(), nn.Flatten(2), nn.Linear(900, 90))
    x = torch.randn(1, 16, 32, 32)
    model = firebrick.compile(module, (x,), precision="half")
    close(model(x), module(x).detach(), 5e-3)
    used = {step[1] for step in model._executable.functions[0].manifest.steps}
    assert ("float16" in used) == (model._executable.card.info.capability >= 70)


@pytest.mark.parametrize(
    "name",
    ["stft_with_complex_maths", "boolean_mask_selection", "nested_inputs_and_outputs", "float16_overflow"],
)
def test_hard_cases(name, assert_same):
    case = CASES[name]()
    model = firebrick.compile(case.module, case.examples)
    for call in case.probes + case.examples:
        with torch.no_grad():
            assert_same(model(*call), case.module(*call))


@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.int8, torch.uint8, torch.int16, torch.int32, torch.bfloat16], ids=str
)
def test_narrow_types_pass_through_shuffles_and_atomics(check, dtype):
    def mixed(x, index):
        row = x[0]
        combined = [row[:7].scatter_reduce(0, index, row, how) for how in ("amax", "amin")]
        return (
            x.amax(1),
            x.amin(),
            x.sum(1),
            x.sort(dim=1, stable=True),
            row[:7].scatter(0, index, row),
            *combined,
        )

    check(mixed, examples=(torch.randint(-3, 4, (3, 200)).to(dtype), torch.randint(7, (200,))))
