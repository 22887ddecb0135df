import math

import pytest
import torch
import torch.nn.functional as F

MAGNITUDES = torch.tensor(
    [0, 1e-20, 1e-4, 0.3, 0.5, 0.999, 1, 1.5, 2.5, 3, 10, 25.5, 89, 1000, 1e30, math.inf]
)
VALUES = torch.cat([MAGNITUDES, -MAGNITUDES, torch.tensor([math.nan])])


def each(names, namespace=torch):
    return lambda x: {name: getattr(namespace, name)(x) for name in names.split()}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_functions_made_from_others_hold_at_every_magnitude(check, dtype):
    names = "acos acosh asin asinh atanh cosh sinh log10 rsqrt reciprocal lgamma digamma erfinv"
    # The vector kernels of torch overflow a little early in sinh and cosh.
    check(each(names), examples=(VALUES[VALUES.abs() != 89].to(dtype),))


def test_bessel_functions_hold_on_both_sides_of_their_switch_of_series(check):
    check(each("i0 i1 i0e i1e", torch.special), examples=(torch.linspace(-60, 60, 241, dtype=torch.float64),))


def test_the_normal_quantile_keeps_its_tail(check):
    check(each("ndtri", torch.special), examples=(VALUES,))


def test_rounding_signs_and_classes(check):
    check(
        each("ceil floor round trunc frac sign signbit isnan isinf isfinite isposinf abs neg"),
        examples=(VALUES,),
    )


def test_integers_become_floats_only_where_torch_says(check):
    check(
        each("sqrt exp sigmoid reciprocal floor sign abs isinf logical_not relu"),
        examples=(torch.arange(-3, 4),),
    )


def test_powers_of_ten_have_whole_logarithms(check):
    check(lambda x: x.log10().floor(), examples=(10.0 ** torch.arange(10),))


def test_activations_hold_at_every_magnitude(check):
    names = "relu relu6 elu rrelu selu celu leaky_relu silu mish hardswish hardsigmoid softplus logsigmoid"
    check(each(f"{names} softshrink", F), examples=(VALUES,))


def test_activations_take_their_settings(check):
    def model(x, slope):
        plain = (
            F.gelu(x),
            F.gelu(x, approximate="tanh"),
            F.elu(x, 0.3),
            F.softplus(x, 2, 1),
            F.threshold(x, 0.2, 5),
        )
        return plain, F.hardtanh(x, -0.2, 0.4), F.hardshrink(x), F.prelu(x, slope), F.glu(x, 1)

    check(model, shapes=[[(1, 6, 1), (6,)], [(2, 6, 35), (6,)]])
