"""Compares whole results, and looks closer only when they differ by more than rounding."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from firebrick.capture.calls import shapes_of
from firebrick.capture.closeness import agree, distance, rounding
from firebrick.capture.subject import Subject
from firebrick.errors import CompileError, InputError
from firebrick.graph import Graph
from firebrick.verify.compiled import Compiled, run
from firebrick.verify.localise import check_node, difference, observed
from firebrick.verify.replay import is_arbitrary, is_random
from firebrick.verify.sensitivity import allowances
from firebrick.verify.trials import Trial, trials, variant_for

# Beyond this multiple of plain rounding, eager's own error is too large to vouch for anything.
_MOST_SENSITIVE = 100


class Unfaithful(CompileError):
    """The graph, even when torch runs it, is not what the model does."""


def check(subject: Subject, model: Compiled, build: Callable[[Graph], Compiled]) -> None:
    """Raise a `CompileError` unless the model does what eager PyTorch does. Its state is left fresh."""
    for inputs, expected in trials(subject, model.graph):
        # A second call shows whether the first left the right state.
        trial = Trial(subject, model.graph, inputs, repeats=2 if model.graph.state else 1)
        try:
            expected = trial.eager() if trial.repeats > 1 else expected
        except Exception:  # the state has run out, as a full cache does
            trial = Trial(subject, model.graph, inputs, repeats=1)
        try:
            ours = run(model, inputs, trial.repeats)
        except InputError as error:
            _explain_refusal(trial, error)
            continue
        plain = [rounding(value, half=trial.half) for value in expected]
        if agree(ours, expected, plain):
            continue
        _check_repeatable(trial, expected)
        allowed = allowances(trial.eager, expected, trial.half)
        if not agree(ours, expected, [min(a, _MOST_SENSITIVE * least) for a, least in zip(allowed, plain)]):
            _look_closer(trial, build, ours, expected, allowed)


def _check_repeatable(trial: Trial, expected: list[Any]) -> None:
    """Results that vary by themselves would pass for eager's rounding error."""
    nodes = (node for variant in trial.graph.variants for node in variant.body.nodes)
    if not any(map(is_arbitrary, nodes)) and not agree(trial.eager(), expected):
        raise CompileError(
            "The model gives different results for the same inputs, from something that a trace would "
            "freeze, such as the clock, a global variable, or NumPy's or Python's random numbers. Pass that "
            "in as a tensor, or use torch's random operators."
        )


def _explain_refusal(trial: Trial, refusal: InputError) -> None:
    """Only an assertion about data may refuse what eager accepts, and then not in the user's own example."""
    variant = variant_for(trial.graph, shapes_of(trial.inputs))
    asserts = variant and any(node.op.startswith("aten._assert") for node in variant.body.walk())
    if variant and asserts and not any(trial.inputs is each for each in trial.subject.calls.examples):
        try:
            trial.replayed(variant)
        except RuntimeError:
            return
    raise Unfaithful(
        f"The compiled model refuses {trial.label}, which PyTorch accepts: {refusal}"
    ) from refusal


def _look_closer(
    trial: Trial,
    build: Callable[[Graph], Compiled],
    ours: list[Any],
    expected: list[Any],
    allowed: list[float],
) -> None:
    """Blame the trace, one operator, or their fusion. If none is at fault, rounding flipped a choice."""
    variant = variant_for(trial.graph, shapes_of(trial.inputs))
    assert variant is not None
    random = is_random(trial.graph)
    try:
        replayed = trial.replayed(variant)
    except Exception as error:
        raise Unfaithful(f"The trace of the model fails on {trial.label}: {error}") from error
    if not random and (miss := _miss(trial.outcome(variant, replayed), expected, allowed)):
        raise Unfaithful(
            f"The trace of the model does not match the model on {trial.label}: {miss}. It does "
            "something that torch.export cannot see, such as using NumPy or strides. "
            "Write that with torch's operators."
        )
    calls = observed(trial.graph, variant, build, trial.inputs, replayed)
    for values in calls:
        for node in variant.body.nodes:
            check_node(node, values, trial.half)
    if not random and (miss := _miss(ours, trial.outcome(variant, calls), allowed)):
        raise CompileError(
            f"Each operator is right by itself, but together they do not match PyTorch on {trial.label}: "
            f"{miss}. This is a fault in Firebrick."
        )


def _miss(ours: Sequence[Any], theirs: Sequence[Any], allowed: Sequence[float]) -> str:
    if len(ours) != len(theirs):
        return "the number of results differs"
    return next(
        (difference(a, b) for a, b, limit in zip(ours, theirs, allowed) if distance(a, b) > limit), ""
    )
