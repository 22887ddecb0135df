"""Recurrent layers, of any length. Only the product with the state stays inside the loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from firebrick.graph import Shape, Size
from firebrick.ops.joining import cat, stack
from firebrick.ops.products import linear
from firebrick.ops.promotion import cast, widened
from firebrick.ops.registry import Unsupported, operator
from firebrick.ops.shapes import conform, require_rank
from firebrick.ops.views import flip, narrow, select, transpose, unsqueeze
from firebrick.tensor import Expr, Tensor, apply, compute, recur, require

# The new states, from the projected input, the projected hidden state, and the states.
Cell = Callable[[Tensor, Tensor, Sequence[Tensor]], list[Tensor]]

sigmoid, tanh = partial(apply, "sigmoid"), partial(apply, "tanh")


def _gates(projected: Tensor, count: int, like: Tensor) -> Callable[[Shape], list[Expr]]:
    batch, width = like.shape
    fitted = conform(projected, (batch, count * width))
    return lambda at: [fitted[at[0], gate * width + at[1]] for gate in range(count)]


def _plain(
    activation: Callable[[Expr], Expr], x: Tensor, h: Tensor, states: Sequence[Tensor]
) -> list[Tensor]:
    (hidden,) = states
    given, recurrent = _gates(x, 1, hidden), _gates(h, 1, hidden)
    return [compute(hidden.shape, lambda at: activation(given(at)[0] + recurrent(at)[0]))]


def _gru(x: Tensor, h: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
    (hidden,) = states

    def element(at: Shape) -> Expr:
        (xr, xz, xn), (hr, hz, hn) = _gates(x, 3, hidden)(at), _gates(h, 3, hidden)(at)
        new = tanh(apply("fma", sigmoid(xr + hr), hn, xn))
        return apply("fma", hidden[at] - new, sigmoid(xz + hz), new)

    return [compute(hidden.shape, element)]


def _lstm(x: Tensor, h: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
    _, memory = states

    def gate(number: int, at: Shape) -> Expr:
        return _gates(x, 4, memory)(at)[number] + _gates(h, 4, memory)(at)[number]

    kept = compute(
        memory.shape,
        lambda at: apply("fma", sigmoid(gate(1, at)), memory[at], sigmoid(gate(0, at)) * tanh(gate(2, at))),
    )
    return [compute(memory.shape, lambda at: sigmoid(gate(3, at)) * tanh(kept[at])), kept]


def _sweep(
    cell: Cell, x: Tensor, initial: list[Tensor], weights: list[Tensor], biased: bool
) -> tuple[Tensor, list[Tensor]]:
    """One layer in one direction: the hidden state after each step, and the last states."""
    input_weight, hidden_weight, *rest = weights
    input_bias, hidden_bias, *projections = rest if biased else [None, None, *rest]
    projected, steps = linear(x, input_weight, input_bias), x.shape[0]
    require(steps > 0, "a recurrent layer needs at least one step")

    def update(step: Size, states: list[Tensor]) -> list[Tensor]:
        now = compute(projected.shape[1:], lambda at: projected[(step, *at)])
        hidden, *others = cell(now, linear(states[0], hidden_weight, hidden_bias), states)
        for projection in filter(None, projections):
            hidden = linear(hidden, projection, None)
        return [conform(new, old.shape) for new, old in zip((hidden, *others), states)]

    if steps == 1:
        last = update(0, initial)
        return unsqueeze(last[0], 0), last
    histories = recur(steps, initial, update)
    return narrow(histories[0], 0, 1, steps), [select(history, 0, steps) for history in histories]


@operator("aten.rnn_tanh.input", cell=partial(_plain, tanh))
@operator("aten.rnn_relu.input", cell=partial(_plain, lambda x: apply("maximum", x, 0)))
@operator("aten.gru.input", cell=_gru)
@operator("aten.lstm.input", cell=_lstm)
def recurrent(
    x: Tensor,
    hx: Tensor | Sequence[Tensor],
    params: Sequence[Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
    cell: Cell,
) -> list[Tensor]:
    if train and dropout and num_layers > 1:
        raise Unsupported("a recurrent layer with dropout is random")
    states, directions = [hx] if isinstance(hx, Tensor) else hx, 1 + bidirectional
    require(
        num_layers > 0 and len(params) % (num_layers * directions) == 0, "the weights do not fit the layers"
    )
    require(
        all(t.dtype is x.dtype for t in (*states, *params)), "input, state and weights must have one type"
    )
    for tensor in (x, *states):
        require_rank(tensor, 3)
    each = len(params) // (num_layers * directions)
    sequence, finals = widened(transpose(x, 0, 1) if batch_first else x), []
    for layer in range(num_layers):
        outputs = []
        for backward in range(directions):
            n, reversed_dims = layer * directions + backward, [0] * backward
            initial = [select(widened(state), 0, n) for state in states]
            weights = [widened(weight) for weight in params[n * each : (n + 1) * each]]
            output, last = _sweep(cell, flip(sequence, reversed_dims), initial, weights, has_biases)
            outputs.append(flip(output, reversed_dims))
            finals.append(last)
        sequence = cat(outputs, 2)
    results = [transpose(sequence, 0, 1) if batch_first else sequence, *(stack(s, 0) for s in zip(*finals))]
    return [cast(result, x.dtype) for result in results]
