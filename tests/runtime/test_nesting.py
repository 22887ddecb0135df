"""Keywords, nested arguments and nested results."""

import collections
import dataclasses
import pickle
import sys

import numpy as np
import pytest
import torch

import firebrick
from firebrick import InputError
from firebrick.runtime.records import record_maker

Pair = collections.namedtuple("Pair", ["left", "right"])


@dataclasses.dataclass(frozen=True)
class Scaled:
    value: int
    note: str | None = None

    def __post_init__(self):
        object.__setattr__(self, "value", self.value * 2)


@pytest.fixture(autouse=True)
def imported(monkeypatch):
    """Pytest imports this file without a name that a record could be found by."""
    module = type(sys)("shapes")
    module.Pair, module.Scaled, module.danger = Pair, Scaled, pytest.fail
    monkeypatch.setitem(sys.modules, "shapes", module)


def fuse(batch, extras, scale=2.0, *, bias):
    total = (batch["text"] - batch["image"]) * scale + extras[0] * extras[1] + bias
    return {"total": total, "parts": [total[0], (total + 1, None, "label")], "length": len(total)}


BATCH, EXTRAS, BIAS = (
    {"text": torch.ones(3), "image": torch.arange(3.0)},
    [torch.ones(3) * 2, -torch.ones(3)],
    torch.ones(1),
)


@pytest.fixture(scope="module")
def model():
    return firebrick.compile(fuse, (BATCH, EXTRAS, 2.0), kwargs={"bias": BIAS})


def test_every_way_of_writing_the_call_agrees(model, assert_same):
    expected = fuse(BATCH, EXTRAS, bias=BIAS)
    assert_same(model(BATCH, EXTRAS, 2.0, bias=BIAS), expected)
    assert_same(model(BATCH, tuple(EXTRAS), bias=BIAS), expected)
    assert_same(model(bias=BIAS, scale=2, extras=EXTRAS, batch=dict(reversed(BATCH.items()))), expected)


def test_nested_arrays_give_nested_arrays(model):
    result = model({key: x.numpy() for key, x in BATCH.items()}, [x.numpy() for x in EXTRAS], bias=[1.0])
    assert type(result["parts"][1][0]) is np.ndarray and type(result["length"]) is int
    np.testing.assert_array_equal(result["total"], fuse(BATCH, EXTRAS, bias=BIAS)["total"])


WRONG = {
    "takes 3 positional arguments, but was given 4": ((BATCH, EXTRAS, 2.0, BIAS), {}),
    r"lacks `extras`, `bias`.\nCall it as model\(batch, extras, scale, bias=...\)": ((BATCH,), {}),
    "no parameter `offset`": ((BATCH, EXTRAS), {"offset": BIAS}),
    "`batch` was passed both": ((BATCH, EXTRAS), {"batch": BATCH, "bias": BIAS}),
    "`scale` is 3.0, but the model was compiled for 2.0": ((BATCH, EXTRAS, 3.0), {"bias": BIAS}),
    "`scale` is of type Tensor": ((BATCH, EXTRAS, torch.ones(2)), {"bias": BIAS}),
    r"`batch` has the keys \['text'\]": (({"text": BIAS}, EXTRAS), {"bias": BIAS}),
    r"`batch` has the keys \['text', 'image', 'sound'\]": ((BATCH | {"sound": BIAS}, EXTRAS), {"bias": BIAS}),
    "`batch` is of type list": ((EXTRAS, EXTRAS), {"bias": BIAS}),
    "`extras` has 1 item, but the model takes a list of 2": ((BATCH, EXTRAS[:1]), {"bias": BIAS}),
    "`extras` is of type Tensor": ((BATCH, torch.ones(2, 3)), {"bias": BIAS}),
    r"`batch\['image'\]` has length 1": ((BATCH | {"image": BIAS}, EXTRAS), {"bias": BIAS}),
}


@pytest.mark.parametrize("message", WRONG)
def test_a_wrong_call_is_explained(model, message):
    args, kwargs = WRONG[message]
    with pytest.raises(InputError, match=message):
        model(*args, **kwargs)


def test_a_flat_model_takes_keywords_and_counts_its_arguments(small):
    x = torch.randn(2, 4)
    assert torch.equal(small(input=x), small(x))
    with pytest.raises(InputError, match="lacks `input`"):
        small()
    with pytest.raises(InputError, match="takes 1 positional argument, but was given 2"):
        small(x, x)


def test_a_record_argument_may_be_a_tuple_or_a_dict(check):
    left, right = torch.randn(2), torch.randn(2)
    model = check(lambda pair: pair.left - pair.right, examples=(Pair(left, right),))
    for pair in (left, right), {"right": right, "left": left}:
        assert torch.equal(model(pair), left - right)


def test_an_imported_record_class_is_used_without_running_its_code():
    assert type(record_maker("shapes:Pair", Pair._fields)([1, 2])) is Pair
    assert record_maker("shapes:Scaled", ("value",))([6]) == Scaled(3)
    assert (
        type(record_maker("torch.return_types:max", ("values", "indices"))([1, 2])) is torch.return_types.max
    )


def test_a_model_output_is_both_a_record_and_a_dict():
    from transformers.modeling_outputs import BaseModelOutput

    made = record_maker("transformers.modeling_outputs:BaseModelOutput", ("last_hidden_state",))([7])
    assert type(made) is BaseModelOutput and made.attentions is None
    assert made.last_hidden_state == made[0] == made["last_hidden_state"] == 7


@pytest.mark.parametrize("name", ["this:Zen", "shapes:danger", "shapes:Pair", "shapes:Scaled", "", "a\0:\0"])
def test_any_other_name_gets_a_stand_in_with_the_same_fields(name):
    made = pickle.loads(pickle.dumps(record_maker(name, ("values", "count", "not a name"))([1, 2, 3])))
    assert (made.values, made.count, made["not a name"], made[1], tuple(made)) == (1, 2, 3, 2, (1, 2, 3))
    assert "this" not in sys.modules


def test_records_keep_their_fields_without_torch(python, tmp_path):
    firebrick.compile(lambda x: x.max(0), (torch.randn(3, 2),)).save(tmp_path / "max.brick")
    script = f"""
        best = firebrick.load({str(tmp_path / "max.brick")!r})([[1, 9], [5, 2], [3, 4]])
        print(best.values, best.indices, "torch" in sys.modules)
    """
    assert python(script) == "[5. 9.] [1 0] False"
