"""The forms that arguments and results take."""

from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
import torch
import transformers

import firebrick

Pose = namedtuple("Pose", "position heading")


@dataclass(frozen=True)
class Plan:
    poses: list
    cost: torch.Tensor
    label: str = "plan"


def test_records_go_in_and_come_out(check):
    def advance(plan):
        pose = plan.poses[0]
        return Plan([Pose(pose.position + pose.heading, -pose.heading), None], plan.cost * 2)

    plan = Plan([Pose(torch.randn(2), torch.randn(2))], torch.randn(()))
    assert isinstance(check(advance, examples=(plan,))(plan).poses[0], Pose)


def test_torchs_own_named_results_keep_their_fields(check):
    model = check(lambda x: x.max(1), shapes=[(2, 5)])
    assert model(torch.eye(2, 5)).indices.tolist() == [0, 1]
    check(lambda best: best.values + best.indices, examples=(torch.randn(2, 5).max(1),))


def test_keywords_defaults_and_variadic_parameters(assert_same):
    def blend(a, scale=2.0, b=None, *rest, bias, **extra):
        return a * scale + b + bias - extra["offset"]

    a, b, bias, offset = torch.randn(4, 3)
    model = firebrick.compile(blend, (a,), kwargs={"offset": offset, "bias": bias, "b": b})
    expected = blend(a, b=b, bias=bias, offset=offset)
    assert_same(model(a, 2.0, b, bias=bias, offset=offset), expected)
    assert_same(model(bias=bias, offset=offset, b=b, a=a), expected)
    with pytest.raises(firebrick.InputError, match="scale"):
        model(a, 3.0, b, bias=bias, offset=offset)


def test_examples_may_order_their_keys_differently(check):
    first, second = {"a": torch.randn(2), "b": torch.randn(3)}, {"b": torch.randn(3), "a": torch.randn(5)}
    check(lambda batch: batch["a"].sum() - batch["b"], examples=[(first,), (second,)])


def test_the_same_tensor_twice_is_two_inputs(check):
    x = torch.randn(3)
    check(lambda a, b: a - 2 * b, examples=(x, x), probes=[(x, torch.randn(3))])


def test_results_that_are_inputs_constants_or_repeats(check):
    check(lambda x: (x, x, torch.tensor([1, 2]), 3, None, "text", [], x.shape), shapes=[(2,), (5,)])


def test_numpy_examples():
    model = firebrick.compile(lambda x: x.flip(0), np.arange(3, dtype=">f4")[::-1])
    np.testing.assert_array_equal(model(np.float32([1, 2, 3])), [3, 2, 1])


@pytest.mark.parametrize(
    ("examples", "message"),
    [
        ([(torch.ones(2), 1), (torch.ones(2), 2)], "`y` is 1 in one example and 2 in another"),
        ([(torch.ones(2), 1), (torch.ones(2, 2), 1)], "`x` is float32 with 1 dimensions"),
        ([(torch.ones(2), [1]), (torch.ones(2), [1, 2])], "differ in `y`"),
        ((torch.ones(2), object()), "`y` is a object"),
        ((torch.ones(2),), "does not fit the parameters"),
        ((torch.ones(2), torch.ones(3)), r"fails in eager PyTorch at test_calls.py:\d+"),
        ((torch.ones(2).to_sparse(), 1), "Sparse"),
    ],
)
def test_unusable_examples_are_explained(examples, message):
    with pytest.raises(firebrick.CompileError, match=message):
        firebrick.compile(lambda x, y: x * y, examples)


def test_a_decoder_takes_and_returns_its_cache(assert_same):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_hidden_layers": 2}
    decoder = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=20, **sizes)).eval()

    @torch.no_grad()
    def call(past):
        cache = decoder(torch.arange(past)[None]).past_key_values
        return {"input_ids": torch.tensor([[7]]), "past_key_values": cache}

    model = firebrick.compile(decoder, kwargs=[call(1), call(12)])
    ours, theirs = call(4), call(4)
    for _ in range(3):
        result = model(**ours)
        assert_same(result.logits, decoder(**theirs).logits.detach())
        ours["past_key_values"] = result.past_key_values


def test_a_model_with_no_arguments():
    assert firebrick.compile(lambda: torch.arange(3) * 2, ())().tolist() == [0, 2, 4]
