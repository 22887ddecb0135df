import random

import pytest
import torch

from tests.conformance.judge import judge, operators

# `make conformance` runs them all.
PART = [(torch.float32, n) for n in range(24)] + [
    (t, n) for t in (torch.int64, torch.float16) for n in range(4)
]


@pytest.mark.parametrize(("dtype", "number"), PART, ids=str)
def test_a_seeded_operator_is_not_wrong(dtype, number):
    names = sorted(operators(dtype))
    random.Random(0).shuffle(names)
    outcome = judge(names[number], dtype, limit=4)
    assert outcome.verdict != "wrong", f"{names[number]} {outcome.detail}"


def test_a_planted_fault_is_judged_wrong(monkeypatch, tmp_path):
    from firebrick.ops.registry import OPERATORS

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setitem(OPERATORS, "aten.sin.default", OPERATORS["aten.cos.default"])
    assert judge("sin").verdict == "wrong"
