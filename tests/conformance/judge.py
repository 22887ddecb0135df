"""Runs torch's own samples of one operator through the compiler, and says how it went."""

import random
import warnings
from dataclasses import dataclass
from functools import cache
from unittest import mock

import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import firebrick
from firebrick import capture
from firebrick.api.model import Model

# From best to worst. An operator gets the worst verdict of any of its samples.
VERDICTS = ("native", "fallback", "refused", "wrong")

BATCH = 32  # samples in one model

# The error allowed, as a share of each value plus a tenth of the largest one.
TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}


@dataclass(frozen=True)
class Outcome:
    verdict: str
    detail: str = ""


@dataclass(frozen=True)
class Sample:
    """One call, flattened, with eager's results. Where those are arbitrary, only their types count."""

    leaves: list
    structure: object
    expected: list
    arbitrary: bool

    @property
    def tensors(self):
        return [fresh(leaf) for leaf in self.leaves if isinstance(leaf, torch.Tensor)]


@cache
def operators(dtype=torch.float32):
    from torch.testing._internal.common_methods_invocations import op_db

    return {info.full_name: info for info in op_db if dtype in info.supported_dtypes("cpu")}


def fresh(tensor):
    """A copy that owns its memory, since a model is given values and not a layout."""
    return tensor.clone(memory_format=torch.contiguous_format) if tensor.layout is torch.strided else tensor


def call(info, leaves, structure, tensors):
    supply = iter(tensors)
    filled = [next(supply) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
    args, kwargs = tree_unflatten(filled, structure)
    return [result for result in tree_leaves(info.op(*args, **kwargs)) if result is not None]


def samples(info, dtype, limit):
    """A seeded choice among the samples that eager accepts."""
    torch.manual_seed(0)
    given = list(info.sample_inputs("cpu", dtype))
    random.Random(0).shuffle(given)
    chosen = []
    for sample in given:
        leaves, structure = tree_flatten(((sample.input, *sample.args), sample.kwargs))
        state = torch.get_rng_state()
        try:
            expected = call(info, leaves, structure, Sample(leaves, structure, [], False).tensors)
        except Exception:
            continue
        arbitrary = "empty" in info.name or not torch.equal(state, torch.get_rng_state())
        chosen.append(Sample(leaves, structure, expected, arbitrary))
        if len(chosen) == limit:
            break
    return chosen


def compare(actual, expected, arbitrary):
    if not isinstance(expected, torch.Tensor):
        assert actual == expected, f"{actual!r} is not {expected!r}"
    elif arbitrary:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), "the type or shape differs"
    else:
        tolerance = TOLERANCES.get(expected.dtype.to_real(), 0)
        scale = expected.abs().nan_to_num(0, 0, 0).max().item() if tolerance and expected.numel() else 0
        torch.testing.assert_close(
            actual, expected, rtol=tolerance, atol=tolerance * scale / 10, equal_nan=True
        )


def attempt(info, batch):
    """The samples in one model, built without the compiler's own check, which would hide a fault."""

    def model(groups, _):
        return [call(info, s.leaves, s.structure, tensors) for s, tensors in zip(batch, groups)]

    def arguments():
        """With one tensor at least, so that the results are tensors too."""
        return [sample.tensors for sample in batch], torch.zeros(1)

    try:
        with capture.undisturbed():
            example = capture.Call(arguments(), {})
            compiled = Model(capture.capture(capture.subject_of(model, [example])), threads=1)
        results = compiled(*arguments())
    except firebrick.Error as error:
        return Outcome("refused", str(error))
    try:
        for sample, actual in zip(batch, results, strict=True):
            for one, expected in zip(actual, sample.expected, strict=True):
                compare(one, expected, sample.arbitrary)
    except AssertionError as error:
        shapes = [tuple(x.shape) if isinstance(x, torch.Tensor) else x for x in sample.leaves]
        return Outcome("wrong", f"for {shapes}: {error}")
    return Outcome("fallback", ", ".join(compiled.fallbacks)) if compiled.fallbacks else Outcome("native")


def judge(name, dtype=torch.float32, limit=None):
    info = operators(dtype)[name]
    # Torch's samples reseed inside the call, which no model does.
    unseeded = mock.patch(
        "torch.testing._internal.common_methods_invocations.wrapper_set_seed",
        lambda op, *args, **kwargs: op(*args, **kwargs),
    )
    with warnings.catch_warnings(), unseeded:
        warnings.simplefilter("ignore")
        chosen, outcomes = samples(info, dtype, limit), []
        if not chosen:
            return Outcome("refused", "Eager runs none of the samples.")
        for start in range(0, len(chosen), BATCH):
            batch = chosen[start : start + BATCH]
            outcomes.append(attempt(info, batch))
            if outcomes[-1].verdict == "refused" and len(batch) > 1:  # the other samples may still be wrong
                outcomes += [attempt(info, [sample]) for sample in batch]
    return max(outcomes, key=lambda outcome: VERDICTS.index(outcome.verdict))
