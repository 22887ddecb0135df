"""The vector math, in units in the last place, on the host and on older CPUs that it can stand in for."""

import ctypes
import functools
import math
import platform
import re

import mpmath
import numpy as np
import pytest

from firebrick.graph import DType
from firebrick.lang import Module, PointerTo, loop
from firebrick.lang.codegen import assembly, object_code
from firebrick.lang.math import FUNCTIONS
from firebrick.runtime.library import Library
from firebrick.runtime.target import Target, host

X86 = "x86_64-unknown-linux-gnu"
SSE2 = Target(X86, "x86-64", frozenset({"sse2"}))
AVX2 = Target(X86, "haswell", frozenset({"sse2", "sse4.1", "avx", "avx2", "fma"}))
AVX512 = Target(X86, "skylake-avx512", AVX2.features | {"avx512f", "avx512dq", "avx512vl"})
NEON = Target("aarch64-unknown-linux-gnu", "generic", frozenset({"neon"}))
PTX = Target("nvptx64-nvidia-cuda", "sm_50", frozenset())

# Each with its vector width in bytes, or 0 for scalars.
RUNNABLE = {"host": (host(), 64), "scalar": (host(), 0)} | {
    name: (target, width)
    for name, target, width in [("avx2", AVX2, 32), ("sse2", SSE2, 16)]
    if platform.machine() == "x86_64" and target.features <= host().features
}
FLOATS = [DType.float32, DType.float64]
BINARY = {"pow", "atan2", "fmod"}
COUNT = 2**15


def precisely(function):
    def one(x):
        if not abs(x) < 30:
            return np.longdouble(getattr(math, function.__name__)(x))
        with mpmath.workdps(25):
            return (
                np.longdouble(str(function(float(x))))
                if x
                else np.longdouble(getattr(math, function.__name__)(x))
            )

    return np.vectorize(one, [np.longdouble])


# The reference in extended precision, the span that matters most, and the largest error allowed.
CASES = {
    "exp": (np.exp, 110, 2.5),
    "exp2": (np.exp2, 160, 1.5),
    "expm1": (np.expm1, 90, 2),
    "log": (np.log, 4, 2),
    "log2": (np.log2, 4, 2),
    "log1p": (np.log1p, 4, 2),
    "pow": (np.power, 30, 1.5),
    "sin": (np.sin, 200, 2.5),
    "cos": (np.cos, 200, 2.5),
    "tan": (np.tan, 200, 4),
    "atan": (np.arctan, 4, 2.5),
    "atan2": (np.arctan2, 4, 2.5),
    "tanh": (np.tanh, 20, 3),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), 110, 3.5),
    "erf": (precisely(mpmath.erf), 6, 4.5),
    "erfc": (precisely(mpmath.erfc), 28, 4.5),
    "floor": (np.floor, 4, 0),
    "ceil": (np.ceil, 4, 0),
    "trunc": (np.trunc, 4, 0),
    "round": (np.rint, 4, 0),
    "fmod": (np.fmod, 30, 0),
}


def math_module(target, dtype, lanes):
    module = Module(target.features)
    for name, function in FUNCTIONS.items():

        def body(result, first, second, count):
            with loop(count, step=lanes) as i:
                operands = [(source + i).load(lanes) for source in (first, second)[: 1 + (name in BINARY)]]
                (result + i).store(function(*operands))

        module.define(f"map_{name}", [PointerTo(dtype)] * 3 + [DType.int64], body, exported=True)
    return module


@functools.cache
def library(machine, dtype):
    target, width = RUNNABLE[machine]
    module = math_module(target, dtype, max(width // dtype.itemsize, 1))
    return Library(object_code(module, target.triple, target.cpu), [f"map_{name}" for name in FUNCTIONS])


def evaluate(machine, name, *operands):
    padded = [np.resize(x, -(-len(x) // 16) * 16) for x in operands]
    result = np.empty_like(padded[0])
    address = library(machine, DType[result.dtype.name])[f"map_{name}"]
    call = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, ctypes.c_int64)(address)
    call(result.ctypes.data, padded[0].ctypes.data, padded[-1].ctypes.data, len(result))
    return result[: len(operands[0])]


def edges(dtype):
    info = np.finfo(dtype.numpy)
    sizes = [0, info.smallest_subnormal, info.tiny, info.eps, 0.5, 1 - info.epsneg, 1, 1.5, 2, 2.5, 3]
    sizes += [1 / info.eps - 0.5, 1 / info.eps + 1, np.log(info.max) - 0.01, -np.log(info.tiny) + 9, info.max]
    sizes = np.array([*sizes, np.inf, np.nan], dtype.numpy)
    return np.concatenate([sizes, -sizes])


def samples(dtype, span, count, random):
    """Any pattern of bits, every scale in the span, and the span evenly."""
    anything = random.integers(256, size=count * dtype.itemsize, dtype=np.uint8).view(dtype.numpy)
    evenly = random.uniform(-span, span, (3, count))
    scaled = evenly[1:] * 2.0 ** random.integers([[-12], [-30]], [[0], [40]], (2, count))
    return np.concatenate([anything, evenly[0], *scaled], dtype=dtype.numpy)


@functools.cache
def expectations(name, dtype):
    reference, span, _ = CASES[name]
    random, count = np.random.default_rng(0), COUNT // 32 if name.startswith("erf") else COUNT
    grid = np.meshgrid(*[edges(dtype)] * (1 + (name in BINARY)))
    with np.errstate(all="ignore"):
        operands = [np.concatenate([edge.ravel(), samples(dtype, span, count, random)]) for edge in grid]
        if name == "pow":  # the logarithm's error counts most where the result nearly overflows
            bases = random.uniform(0.5, 2, count).astype(dtype.numpy)
            exponents = random.uniform(-1, 1, count) * np.log(np.finfo(dtype.numpy).max) / np.log(bases)
            operands = [np.concatenate(p, dtype=dtype.numpy) for p in zip(operands, (bases, exponents))]
        return operands, reference(*(x.astype(np.longdouble) for x in operands))


def errors(actual, exact):
    """In ULPs. A wrong NaN, infinity or sign is an infinite error."""
    with np.errstate(all="ignore"):
        rounded = exact.astype(actual.dtype)
        distance = abs(actual - exact) / np.spacing(
            np.minimum(abs(rounded), np.finfo(actual.dtype).max * 0.75)
        )
    distance[~np.isfinite(rounded) | np.isnan(actual)] = np.inf
    distance[np.isinf(rounded) & (actual == rounded)] = 0
    distance[np.signbit(actual) != np.signbit(rounded)] = np.inf
    distance[np.isnan(rounded) & np.isnan(actual)] = 0
    return distance


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("machine", RUNNABLE)
def test_errors_stay_within_a_few_ulps(machine, dtype, name):
    operands, exact = expectations(name, dtype)
    actual = evaluate(machine, name, *operands)
    found = errors(actual, exact)
    worst = found.argmax()
    assert found[worst] <= CASES[name][2], ([x[worst] for x in operands], actual[worst], exact[worst])


@pytest.mark.parametrize("name", ["sin", "cos"])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("machine", RUNNABLE)
def test_angles_beside_a_quarter_turn_keep_their_precision(machine, dtype, name):
    counts = np.concatenate([np.arange(100_000), np.geomspace(1e5, 1e12, 100_000).round()])
    angles = (counts * np.arctan2(np.longdouble(1), 0)).astype(dtype.numpy)
    # The float of each type that lies closest to a multiple of a quarter turn.
    angles[-1] = 16367173 * 2.0**72 if dtype is DType.float32 else 6381956970095103 * 2.0**797
    exact = CASES[name][0](angles.astype(np.longdouble))
    assert errors(evaluate(machine, name, angles), exact).max() <= CASES[name][2]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("machine", RUNNABLE)
def test_results_that_users_expect_exactly_are_exact(machine, dtype):
    def at(name, *operands):
        return evaluate(machine, name, *(np.array(x, dtype.numpy) for x in operands)).tolist()

    assert at("exp", [0, -1e9]) == at("cos", [0]) + at("log", [1]) == at("erfc", [0, 30]) == [1, 0]
    assert at("erf", [-1e6, -6, 6]) == at("tanh", [-1e6, -25, 25]) == [-1, -1, 1]
    assert at("sigmoid", [-1e6, 0, 1e6]) == [0, 0.5, 1]
    assert at("log2", at("exp2", range(-149, 128))) == list(range(-149, 128))
    limit = int(2 / np.finfo(dtype.numpy).eps)
    pairs = [(b, e) for b in range(-300, 300) for e in range(54) if abs(b) ** e <= limit]
    assert at("pow", *zip(*pairs)) == [b**e for b, e in pairs]
    assert at("pow", [n * n for n in range(999)], [0.5] * 999) == list(range(999))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(
    ("target", "lanes"),
    [(SSE2, 1), (SSE2, 4), (AVX2, 8), (AVX512, 16), (NEON, 1), (NEON, 4), (PTX, 1)],
    ids=lambda value: getattr(value, "cpu", value),
)
def test_no_target_calls_a_library(target, lanes, dtype):
    text = assembly(math_module(target, dtype, lanes), target.triple, target.cpu)
    called = set(re.findall(r"^\s*(?:callq?|bl|call\.uni)\s+(?:\(\w+\),\s*)?([\w.$]+)", text, re.MULTILINE))
    assert {re.sub(r"(\.|_\$_)(v\d+)?f\d+$", "", name) for name in called} == {"sin", "cos", "tan", "fmod"}
    assert all(re.search(r"f(32|64)$", name) for name in called)
