"""The synthetic call that a file keeps, to check the code that is built from it on another machine."""

from __future__ import annotations

import math

from firebrick.capture.attempts import first_accepted, synthetic
from firebrick.capture.closeness import agree, as_tensor, rounding
from firebrick.capture.subject import Subject
from firebrick.capture.tensors import to_array
from firebrick.errors import InputError
from firebrick.graph.nodes import Probe
from firebrick.verify.compiled import Compiled, run
from firebrick.verify.replay import is_random
from firebrick.verify.sensitivity import allowances
from firebrick.verify.trials import Trial

_MOST_BYTES = 8 * 2**20
# Another machine's code rounds differently again, and a right model must never be refused there.
_SLACK = 10


def make_probe(subject: Subject, model: Compiled) -> Probe | None:
    """A probe at the smallest example's shapes, unless it would be large or its results uncertain."""
    if subject.calls.template.weights or is_random(model.graph):
        return None
    outcome = first_accepted(subject, synthetic(subject.calls, subject.calls.shapes[0]))
    if isinstance(outcome, Exception):
        return None
    inputs, expected = outcome
    results = [as_tensor(value) for value in expected[: len(expected) - len(inputs)]]
    if sum(x.nbytes for x in (*inputs, *results)) > _MOST_BYTES:
        return None
    trial = Trial(subject, model.graph, inputs, repeats=1)
    allowed = allowances(trial.eager, expected, trial.half)
    try:
        if not all(map(math.isfinite, allowed)) or not agree(run(model, inputs), expected, allowed):
            return None
    except InputError:
        return None
    tolerances = (max(a, _SLACK * rounding(x, half=trial.half)) for a, x in zip(allowed, results))
    return Probe(tuple(map(to_array, inputs)), tuple(map(to_array, results)), tuple(tolerances))
