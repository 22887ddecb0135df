"""Arguments as people really pass them give the clean result, and wrong ones say what is wrong."""

import pickle

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as strategies

import firebrick
from firebrick import InputError
from firebrick.graph import DType
from firebrick.graph.signature import InputSpec
from firebrick.runtime.arguments import normalise

# Every type in use here holds these exactly.
CLEAN = np.arange(-6, 6, dtype=np.float32).reshape(3, 4)


def unaligned(array):
    shifted = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    shifted[...] = array
    return shifted


def unaligned_tensor(array):
    memory = bytearray(b"\0" + array.tobytes())
    return torch.frombuffer(memory, dtype=torch.float32, offset=1).view(array.shape)


class Tagged(torch.Tensor):
    pass


ARRAYS = {
    "float64": lambda x: x.astype(np.float64),
    "float16": lambda x: x.astype(np.float16),
    "bfloat16": lambda x: x.astype(ml_dtypes.bfloat16),
    "int32": lambda x: x.astype(np.int32),
    "list": np.ndarray.tolist,
    "list of arrays": list,
    "fortran": np.asfortranarray,
    "negative strides": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "sliced": lambda x: x.repeat(2, 1)[:, ::2],
    "big-endian": lambda x: x.astype(">f4"),
    "unaligned": unaligned,
    "read-only": lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    "unpickled": lambda x: pickle.loads(pickle.dumps(x)),
    "subclass": np.ma.array,
    "memoryview": memoryview,
}
TENSORS = {
    "float64": lambda x: torch.tensor(x).double(),
    "bfloat16": lambda x: torch.tensor(x).bfloat16(),
    "transposed": lambda x: torch.tensor(x.T.copy()).t(),
    "offset": lambda x: torch.tensor(np.concatenate([-x, x]))[3:],
    "requires_grad": lambda x: torch.tensor(x, requires_grad=True) * 1,
    "negated view": lambda x: torch._neg_view(torch.tensor(-x)),
    "imaginary part of a conjugate": lambda x: torch.tensor(x * -1j).conj().imag,
    "unaligned": unaligned_tensor,
    "subclass": lambda x: torch.tensor(x).as_subclass(Tagged),
}


@pytest.mark.parametrize("form", ARRAYS)
def test_an_unusual_array_gives_the_clean_result(small, form):
    result = small(ARRAYS[form](CLEAN))
    assert type(result) is np.ndarray
    np.testing.assert_array_equal(result, small(CLEAN), strict=True)


@pytest.mark.parametrize("form", TENSORS)
def test_an_unusual_tensor_gives_the_clean_result(small, form):
    expected = small(torch.tensor(CLEAN))
    torch.testing.assert_close(small(TENSORS[form](CLEAN)), expected, rtol=0, atol=0)


def test_a_converted_tensor_can_still_be_resized(small):
    x = torch.zeros(2, 4, dtype=torch.float64)
    small(x)
    assert x.resize_(100).shape == (100,)


def test_a_broadcast_argument_is_read_by_its_strides(small):
    row = torch.randn(1, 4)
    assert torch.equal(small(row.expand(3, 4)), small(row.repeat(3, 1)))


WRONG = {
    "rank": (np.zeros(4), r"`input` has shape \(4,\), of rank 1, but the model takes rank 2: \(1 to 16, 4\)"),
    "too long": (np.zeros((17, 4)), "length 17 in dimension 0, .* for 1 to 16.\n.*larger max_shape"),
    "empty": (torch.zeros(0, 4), "length 0 in dimension 0, .*\n.*smaller min_shape"),
    "static size": (torch.zeros(2, 5), "length 5 in dimension 1, but the model was compiled for 4"),
    "none": (None, "`input` is of type NoneType"),
    "text": ("1.5", "`input` is of type str"),
    "dict": ({"x": CLEAN}, "`input` is of type dict"),
    "ragged": ([[1.0], [1.0, 2.0]], "`input` cannot be read as an array"),
    "complex": (CLEAN * 1j, "`input` has type complex64, but the model takes float32"),
    "bool": (CLEAN > 0, "`input` has type bool"),
    "dates": (np.zeros((1, 4), "M8[s]"), "`input` has type datetime64"),
    "overflow": (np.full((1, 4), 1e300), r"`input` holds 1e\+300"),
    "masked": (np.ma.masked_less(CLEAN, 0), "`input` has masked elements"),
    "meta": (torch.zeros(1, 4, device="meta"), "`input` is on meta"),
    "no memory": (torch._efficientzerotensor(1, 4), "`input` cannot be read as an array"),
    "sparse": (torch.eye(4).to_sparse(), "`input` cannot be read as an array"),
    "raw bits": (torch.empty(1, 4, dtype=torch.bits8), "`input` cannot be read as an array"),
}


@pytest.mark.parametrize("fault", WRONG)
def test_a_wrong_argument_is_explained_and_the_model_goes_on(small, small_module, fault):
    argument, message = WRONG[fault]
    small(torch.tensor(CLEAN))
    with pytest.raises(InputError, match=message):
        small(argument)
    torch.testing.assert_close(small(torch.tensor(CLEAN)), small_module(torch.tensor(CLEAN)))


def test_sizes_that_must_agree_are_named(check):
    model = check(lambda pairs, gain: pairs.view(-1, 2) * gain[:, None], shapes=[[(4,), (2,)], [(16,), (8,)]])
    with pytest.raises(InputError, match=r"`pairs`.*`gain`|`gain`.*`pairs`"):
        model(torch.ones(10), torch.ones(4))


def test_tied_sizes_are_explained(check):
    model = check(lambda a, b: a @ b, shapes=[[(3, 2), (2,)], [(3, 9), (9,)]])
    with pytest.raises(
        InputError, match="`b` is 5, but it must be 4, because dimension 1 of `a` has length 4"
    ):
        model(torch.ones(3, 4), torch.ones(5))


@pytest.fixture(scope="module")
def lookup():
    return firebrick.compile(torch.nn.Embedding(10, 3).eval(), (torch.tensor([1, 2]),))


@pytest.mark.parametrize("dtype", [np.int32, np.uint8, np.uint64, np.longlong, ">i8", np.float32])
def test_an_index_may_have_any_type_that_holds_it(lookup, dtype):
    np.testing.assert_array_equal(lookup(np.array([9, 0], dtype)), lookup(np.array([9, 0])))


@pytest.mark.parametrize("index", [0.5, np.nan, np.inf, 2.0**63, np.uint64(2**63)])
def test_a_conversion_may_not_change_an_index(lookup, index):
    with pytest.raises(InputError, match="int64, cannot hold"):
        lookup(np.full(2, index))


@pytest.mark.parametrize("index", [10, -1, 2**62, -(2**63)])
def test_an_index_out_of_range_is_named(lookup, index):
    with pytest.raises(InputError, match=f"embedding.*index {index} is out of range for size 10"):
        lookup(np.array([1, index]))
    assert lookup(np.array([1, 9])).shape == (2, 3)


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(
    strategies.arrays(
        strategies.integer_dtypes() | strategies.unsigned_integer_dtypes() | strategies.floating_dtypes(),
        strategies.array_shapes(min_dims=0, max_dims=2, max_side=2),
    ),
    st.sampled_from([dtype for dtype in DType if dtype.is_integer]),
)
def test_a_conversion_to_integers_is_refused_exactly_when_it_would_change_a_value(array, dtype):
    values, (low, high) = array.ravel().tolist(), dtype.limits
    spec = InputSpec("x", dtype, ())
    if all(low <= value <= high and value == int(value) for value in values):
        converted = normalise(array, spec, dtype.numpy)
        assert (converted.dtype, converted.shape) == (dtype.numpy, array.shape)
        assert converted.ravel().tolist() == values
    else:
        with pytest.raises(InputError):
            normalise(array, spec, dtype.numpy)


def test_a_mask_may_be_zeros_and_ones_but_not_floats(check):
    model = check(lambda keep: ~keep, examples=(torch.tensor([True, False]),))
    assert model([0, 1]).tolist() == [True, False]
    for wrong in [0, 2], [0.0, 1.0]:
        with pytest.raises(InputError, match="`keep`"):
            model(wrong)


def test_a_python_number_stands_for_a_scalar_tensor(check):
    model = check(lambda x, scale: x * scale, examples=(torch.randn(2), torch.tensor(2.0)))
    for scale in 3, 3.0, np.float32(3), np.array(3.0):
        assert model([1, 2], scale).tolist() == [3, 6]


@pytest.fixture(scope="module")
def accumulate():
    def accumulate(total, x, index):
        total.add_(x[index])
        return total * 2

    return firebrick.compile(accumulate, (torch.zeros(2), torch.ones(4), torch.tensor([0, 1])))


@pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy])
def test_a_write_reaches_a_strided_argument(accumulate, kind):
    memory = np.ones(4, np.float32)
    assert accumulate(kind(memory)[::2], [1, 2, 3, 4], [3, 0]).tolist() == [10, 4]
    assert memory.tolist() == [5, 1, 2, 1]


def test_a_write_that_could_not_arrive_is_refused(accumulate):
    x = np.ones(4, np.float32)
    targets = {
        "is of type list": [0.0, 0.0],
        "has type float64": np.zeros(2),
        "is read-only": np.frombuffer(bytes(8), np.float32),
        "is broadcast": torch.zeros(1).expand(2),
        "shares memory with `x`": x[:2],
    }
    for fault, target in targets.items():
        with pytest.raises(InputError, match=f"writes to `total`, but it {fault}"):
            accumulate(target, x, [0, 1])
    assert x.tolist() == [1] * 4


def test_a_failed_call_writes_nothing(accumulate):
    total = np.zeros(2, np.float32)
    with pytest.raises(InputError, match="index 4"):
        accumulate(total, np.ones(4), [0, 4])
    assert total.tolist() == [0, 0]
