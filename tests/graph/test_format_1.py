"""A file that uses every feature of format 1. It is never written again: every later release must run it.

`firebrick inspect --graph` shows what it computes.
"""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import firebrick
from tests.graph.samples import document_of, places

PATH = Path(__file__).with_name("format_1_whole.brick")

DTYPES = """bool uint8 uint16 uint32 uint64 int8 int16 int32 int64
    float16 bfloat16 float32 float64 complex64 complex128""".split()  # noqa: SIM905


def test_the_file_uses_all_that_the_format_defines():
    document = document_of(PATH.read_bytes())
    words = {word for holder, key in places(document) for word in (key, holder[key]) if isinstance(word, str)}
    assert words >= {"tensor", "number", "fixed", "tuple", "list", "dict", "record"}
    assert words >= {"control.if", "control.loop", "scalar.mul", "types"}
    assert words >= {"nan", "inf", "-inf", "text", "dtype", "complex", "block", *DTYPES}
    assert words >= {"term", "sum", "symbol", "floordiv", "min", "max", "zero", "nonnegative", "floor"}
    assert words >= {f"real.{name}" for name in ("add", "sub", "mul", "div", "sqrt")}
    first, _ = document["variants"]
    assert first["guards"] and first["written"] and document["state"] and document["probe"]


@pytest.mark.parametrize("masked", [True, False])
def test_the_file_still_runs(masked):
    model = firebrick.load(PATH)
    # The first variant takes even sizes from 6, and counts rows upwards.
    for call, (rows, counted) in enumerate([(1, -1), (4, -4), (6, 6), (33, -33), (64, 64)], 1):
        x = torch.randn(rows, 4)
        written = x.clone()
        result = model(written, extra={"mask": [torch.full((2 * rows + 1,), masked)], 7: math.inf})

        y = F.gelu(x, approximate="tanh") * (-1 if masked else torch.arange(1, 5)) * 2**call
        special = torch.tensor([math.nan, math.inf, -math.inf]).repeat_interleave(4)
        others = x.double().sum(0, keepdim=True) * 2j, torch.special.airy_ai(x), special
        torch.testing.assert_close(result.y / 2**call, y / 2**call)
        torch.testing.assert_close((result.others, written), (others, x.relu()), equal_nan=True)
        assert (result.rows, result.fixed) == (counted, [None, True, 3, 0.5, "text"])


def test_arrays_of_every_type_are_still_read():
    result = firebrick.load(PATH)(
        np.ones((1, 4), np.float32), extra={"mask": [np.ones(3, bool)], 7: math.inf}
    )
    assert [array.dtype.name for array in result.constants.values()] == list(result.constants) == DTYPES
    for name, array in result.constants.items():
        expected = {"b": [0, 1, 1], "c": [0, 1 + 1j, 3 + 3j]}.get(array.dtype.kind, [0, 1, 3])
        assert array.tolist() == expected, name
