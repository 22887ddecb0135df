import itertools
import math

import pytest
import torch

import firebrick

EDGES = torch.tensor([0.0, -0.0, 1, -1, 0.5, -2.5, 3, 7.25, 1e-3, 1e30, math.inf, -math.inf, math.nan])


def test_arithmetic_broadcasts_over_dynamic_sizes(check):
    def model(a, b):
        return a + b, torch.sub(a, b, alpha=3), 2 - a, a * b.shape[0], b / a.shape[0] ** 0.5, a.lerp(b, 0.7)

    check(model, shapes=[[(1, 1), (1,)], [(6, 1), (40,)]], probes=[[(3, 1), (17,)]])


def test_a_derived_size_broadcasts_only_when_it_is_one(check):
    check(lambda a, b: a[::2] * b, shapes=[[(2,), (1,)], [(2,), (9,)], [(18,), (9,)]], probes=[[(7,), (4,)]])


def test_infinities_and_nan_follow_torch(check):
    functions = [
        torch.maximum,
        torch.fmin,
        torch.hypot,
        torch.atan2,
        torch.copysign,
        torch.pow,
        torch.le,
        torch.ne,
    ]
    check(lambda a, b: [f(a, b) for f in functions], examples=(EDGES[:, None], EDGES))


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64, torch.int8])
def test_quotients_and_remainders_round_as_torch_does(check, dtype):
    def model(a, b):
        return a // b, a % b, a.fmod(b), a.div(b, rounding_mode="trunc"), a / b, a // 3, -7 % b

    check(
        model, examples=(torch.arange(-9, 10).to(dtype)[:, None], torch.tensor([-4, -1, 1, 3], dtype=dtype))
    )


def test_floor_division_of_floats_is_exact(check):
    check(
        lambda a, b: a // b,
        examples=(torch.tensor([1.0, 6.0, -1.0, 1.0]), torch.tensor([0.1, 0.2, 0.0, math.inf])),
    )


def test_the_next_float_is_exact(check):
    check(lambda a, b: torch.nextafter(a, b), examples=(EDGES[:, None], EDGES), rtol=0, atol=0)


def test_integer_division_by_zero_fails_the_call(check):
    model = check(lambda a, b: a // b, examples=(torch.tensor([4, 5]), torch.tensor([2, 1])))
    with pytest.raises(firebrick.InputError, match="division by zero"):
        model(torch.tensor([4, 5]), torch.tensor([2, 0]))


def test_integer_powers_are_exact(check):
    check(
        lambda a, b: (a**b, a**5, 2 ** b.abs()),
        examples=(torch.arange(-3, 4)[:, None], torch.tensor([-3, -2, 0, 1, 39])),
    )


def test_bit_operations(check):
    def model(a, b):
        return a & b, a | 5, a ^ b, ~a, a << b, a >> b, a.logical_and(b), a.logical_xor(b), ~(a > 0)

    check(
        model,
        examples=(
            torch.arange(-4, 5, dtype=torch.int32)[:, None],
            torch.tensor([0, 1, 31], dtype=torch.int32),
        ),
    )


def test_types_are_promoted_as_torch_does(check):
    dtypes = [torch.bool, torch.uint8, torch.int8, torch.int64, torch.float16, torch.bfloat16, torch.float64]

    def model(*xs):
        pairs = list(itertools.combinations(xs, 2))
        return (
            [a + b for a, b in pairs],
            [a * b[0] for a, b in pairs],
            [(x + True, x * 3, x * 0.5) for x in xs],
        )

    check(model, examples=tuple(torch.tensor([3, 0, 101]).to(dtype) for dtype in dtypes))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_floats_are_rounded_after_each_operator(check, dtype):
    def model(x):
        return (x + 1000) - 1000, x * 0.1, x / 0.3, x + 0.1, x * 1e5 * 1e-5, x > 0.1, x.clamp(-0.1, 0.1)

    check(model, shapes=[(100,)], dtype=dtype, rtol=0, atol=0)


def test_selection_keeps_nan_out_of_the_unchosen_side(check):
    def model(x):
        return (
            x.masked_fill(x.isnan(), 2),
            torch.where(x > 0, x, 0),
            x.clamp(x.flip(0)),
            x.clamp(2, 1),
            x.nan_to_num(),
        )

    check(model, examples=(EDGES,))
