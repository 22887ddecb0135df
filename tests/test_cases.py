"""Each of the hard cases gives eager's results and side effects, when compiled and after save and load."""

import pytest
import torch

import firebrick
from tests.cases import CASES


@pytest.mark.parametrize("name", CASES)
def test_a_hard_case_matches_eager(name, tmp_path, assert_same):
    case = CASES[name]()
    compiled = firebrick.compile(case.module, case.examples)
    compiled.save(tmp_path / "case.brick")
    assert not compiled.fallbacks

    for model in (compiled, firebrick.load(tmp_path / "case.brick")):
        ours, theirs = CASES[name](), CASES[name]()
        for call, twin in zip(ours.probes + ours.examples, theirs.probes + theirs.examples):
            with torch.no_grad():
                expected = theirs.module(*twin)
            assert_same(model(*call), expected)
            assert_same(call, twin)
