import math
import operator

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import firebrick
from firebrick.graph import Symbol
from firebrick.graph.terms import substitute
from firebrick.ops.registry import lower_node
from firebrick.ops.values import Truth
from firebrick.tensor import Origin, tracing

NAMES = ["add", "sub", "mul", "floordiv", "truediv", "mod", "eq", "ne", "lt", "le", "gt", "ge"]
BINARY = {name: getattr(operator, name) for name in NAMES} | {"min": min, "max": max}
UNARY = {name: getattr(math, name) for name in ["floor", "ceil", "trunc"]}
UNARY |= {"neg": operator.neg, "not": operator.not_, "round": round, "float": float, "int": int}


@settings(derandomize=True, deadline=None, max_examples=600)
@given(
    st.sampled_from([*BINARY, *UNARY]), *[st.integers(-20, 20).filter(bool), st.sampled_from([1, 0.25])] * 2
)
def test_arithmetic_on_sizes_is_pythons(name, m, m_scale, n, n_scale):
    symbols = Symbol("m", -20, 20), Symbol("n", -20, 20)
    with tracing(Origin(), []):
        a, b = (lower_node("scalar.mul", {"a": s, "b": k})[0] for s, k in zip(symbols, (m_scale, n_scale)))
        if name in ("floordiv", "mod") and n_scale != 1:
            b = n * n_scale  # a float divisor that varies leaves the algebra of sizes
        (result,) = lower_node(f"scalar.{name}", {"a": a, "b": b} if name in BINARY else {"a": a})
    value = substitute(result.condition if isinstance(result, Truth) else result, dict(zip(symbols, (m, n))))
    assert value == (BINARY[name](m * m_scale, n * n_scale) if name in BINARY else UNARY[name](m * m_scale))


def test_sizes_and_items_come_back_as_python_numbers(check):
    def numbers(x):
        return x.shape[0] // 2, x.shape[0] / 4, x.argmax().item(), x.max().item() * 2, (x.sum() > 0).item()

    check(numbers, shapes=[(2,), (9,)], probes=[(5,)])


def test_the_remainder_of_floats_is_exact(check):
    def divide(x):
        return x.item() % 0.1, x.item() % -2

    check(divide, examples=(torch.tensor(1.0),), probes=[(torch.tensor(-3.0),)])


def test_an_item_scales_a_tensor(check):
    check(lambda x: x * x.max().item() + x.argmax().item(), shapes=[(2,), (9,)])


def test_an_item_is_a_size_and_is_checked(check):
    def head(x, count):
        n = count.item()
        torch._check(n >= 0)
        torch._check(n <= x.shape[0])
        return x[:n] * 2, torch.ones(n, n)

    def call(count):
        return torch.randn(6), torch.tensor(count)

    model = check(head, examples=call(3), probes=[call(0), call(1), call(6)])
    for count in (-1, 7, 2**63 - 1):
        with pytest.raises(firebrick.InputError):
            model(*call(count))


@pytest.mark.parametrize("count", [-3, 2**21, 2**32, 2**61])
def test_sizes_from_data_cannot_overflow(count):
    def cube(count):
        n = count.item()
        return torch.ones(n, n, n).flatten().cumsum(0)

    model = firebrick.compile(cube, (torch.tensor(2),))
    with pytest.raises(firebrick.InputError):
        model(torch.tensor(count))


def test_a_setting_of_an_operator_may_come_from_data(check):
    def settings(x, y, number):
        s, aten = number.item(), torch.ops.aten
        sums = x.add(y, alpha=s), x.addcmul(x, y, value=s), x.addcdiv(x, y, value=s)
        return *sums, aten.leaky_relu(x, s), aten.elu(x, s), aten.threshold(x, s, s)

    x, y = torch.randn(2, 9)
    check(settings, examples=(x, y, torch.tensor(0.3)), probes=[(x, y, torch.tensor(-0.7))])
