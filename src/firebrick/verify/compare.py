"""Compares whole results, and looks closer only when they differ by more than rounding."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from firebrick.capture.calls import Inputs, shapes_of
from firebrick.capture.closeness import agree, distance, rounding
from firebrick.capture.subject import Eager, Subject
from firebrick.capture.tensors import to_tensor
from firebrick.errors import CompileError, InputError
from firebrick.graph import Graph, Variant
from firebrick.verify.compiled import Compiled, run
from firebrick.verify.localise import check_node, difference, observed
from firebrick.verify.replay import is_arbitrary, replay, resolved
from firebrick.verify.sensitivity import Jitter, allowances
from firebrick.verify.trials import trials, variant_for

# Beyond this multiple of plain rounding, eager's own error is too large to vouch for anything.
_MOST_SENSITIVE = 100


class Unfaithful(CompileError):
    """The graph, even when torch runs it, is not what the model does."""


@dataclass(frozen=True)
class Trial:
    """Some calls in a row with the same inputs. An outcome lists each one's results and then its inputs."""

    subject: Subject
    graph: Graph
    inputs: Inputs
    repeats: int

    @property
    def half(self) -> bool:
        return self.graph.precision == "half"

    @property
    def label(self) -> str:
        return f"inputs of shapes {', '.join(map(str, shapes_of(self.inputs)))}"

    def eager(self, jitter: Jitter = lambda value: value) -> list[Any]:
        eager = Eager(self.subject, {name: jitter(w) for name, w in self.subject.weights.items()})
        inputs = tuple(map(jitter, self.inputs))
        torch.default_generator.manual_seed(0)
        return [value for _ in range(self.repeats) for value in eager(inputs)]

    def replayed(self, variant: Variant) -> list[dict[str, Any]]:
        """Every value in each call, when torch runs the graph."""
        weights = {name: to_tensor(array) for name, array in self.graph.weights.items()}
        state = [weights[name] for name in self.graph.state]
        calls = []
        for _ in range(self.repeats):
            calls.append(replay(variant.body, [*self.inputs, *state], weights))
            state = resolved(variant.body.results[len(variant.body.results) - len(state) :], calls[-1])
        return calls

    def outcome(self, variant: Variant, calls: Sequence[dict[str, Any]]) -> list[Any]:
        count = len(variant.body.results) - len(variant.written) - len(self.graph.state)
        outcome = []
        for values in calls:
            results = resolved(variant.body.results, values)
            written = dict(zip(variant.written, results[count:]))
            outcome += [*results[:count], *(written.get(i, x) for i, x in enumerate(self.inputs))]
        return outcome


def is_random(graph: Graph) -> bool:
    nodes = (node for variant in graph.variants for node in variant.body.nodes)
    return any(is_arbitrary(node) and "empty" not in node.op for node in nodes)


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
