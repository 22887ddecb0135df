"""The native entry: what it takes without Python's help, what it makes, and what it leaves behind."""

import gc
import sys
import tracemalloc
import weakref

import numpy as np
import pytest
import torch

import firebrick
from firebrick.build import build_function
from firebrick.graph import DType, Symbol
from firebrick.runtime import process
from firebrick.tensor import Function, Requirement, Tensor, as_expr, compute
from firebrick.tensor.forms import Given, Scan


def python_frames(call):
    """The Python functions that run inside `call`."""
    names = []
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        call()
    finally:
        sys.setprofile(None)
    return names[1:]


def given(*shape, dtype=DType.float32):
    return Tensor(shape, dtype, Given())


def test_arrays_give_arrays_and_tensors_give_tensors(small, small_module):
    x = torch.randn(5, 4)
    torch.testing.assert_close(small(x), small_module(x))
    result = small(x.numpy())
    assert type(result) is np.ndarray and result.flags.owndata and result.flags.writeable
    np.testing.assert_array_equal(result, small(x).numpy())


@pytest.mark.parametrize("kind", [torch.Tensor.numpy, torch.clone, torch.nn.Parameter])
def test_a_plain_call_runs_no_python(small, kind):
    x = kind(torch.randn(3, 4))
    small(x)
    assert python_frames(lambda: small(x)) == []


def test_a_tuple_of_results_and_a_later_variant_run_no_python(check):
    model = check(lambda x: (x + 1, x * 2) if len(x) > 4 else (x - 1, x * 3), shapes=[(2,), (9,)])
    assert len(model.graph.variants) > 1
    short, long = np.ones(3, np.float32), np.ones(8, np.float32)
    assert python_frames(lambda: (model(short), model(long))) == []


def test_one_tensor_among_arrays_gives_tensors(check):
    model = check(torch.add, shapes=[[(3,), (3,)]])
    torch.testing.assert_close(model(np.ones(3, np.float32), torch.ones(3)), torch.full((3,), 2.0))


def test_a_tensor_result_outlives_its_model_and_is_an_ordinary_tensor(small, small_module):
    x = torch.randn(2, 4)
    result = firebrick.Model(small.graph)(x)
    gc.collect()
    assert result.is_contiguous() and not result.requires_grad and result.data_ptr() % 64 == 0
    torch.testing.assert_close(result.add_(1).share_memory_(), small_module(x) + 1)


def test_tensors_work_where_torch_has_no_exchange_table(python):
    script = """
        import torch
        del torch.Tensor.__dlpack_c_exchange_api__
        model, x = firebrick.load("small.brick"), rows(3, 4)
        for _ in range(2):
            assert torch.equal(model(torch.from_numpy(x)), torch.from_numpy(model(x)))
        print(firebrick.runtime.process.shared["view_tensor"][0])
    """
    assert python(script) == "0"


@pytest.mark.parametrize("dtype", [dtype for dtype in DType if dtype.kind != "complex"], ids=str)
def test_every_type_passes_natively_in_both_kinds(dtype):
    x = given(2, 3, dtype=dtype)
    run = build_function(Function((x,), (compute((3, 2), lambda at: x[at[1], at[0]]),)))
    array = np.arange(6).reshape(2, 3).astype(dtype.numpy)
    process.admit_tensors(torch)
    for argument in array, torch.arange(6).reshape(2, 3).to(getattr(torch, dtype.name)):
        (result,) = run(argument)
        assert result.dtype == dtype.numpy and result.tobytes() == array.T.tobytes()
    assert run(np.zeros((2, 3), np.complex64)) is None


def test_ranges_ties_guards_and_requirements_are_checked_before_running():
    n, k = Symbol("n", 2, 9), Symbol("k", -5, 5)
    x, y = given(n), given(2 * n)
    result = compute((n,), lambda at: x[at] + y[2 * at[0]] + as_expr(k, DType.float32))
    run = build_function(Function((x, y, k), (result,), (n < 8,), (Requirement(n >= 3, "too short"),)))

    def call(short, long, k):
        return run(np.ones(short, np.float32), np.ones(long, np.float32), k)

    np.testing.assert_array_equal(call(3, 6, -1)[0], np.ones(3))
    misses = [
        (1, 2, 0),
        (10, 20, 0),
        (3, 7, 0),
        (8, 16, 0),
        (3, 6, 6),
        (3, 6, 2**70),
        (3, 6, "1"),
        ((3, 1), 6, 0),
    ]
    assert [call(*arguments) for arguments in misses] == [None] * len(misses)
    assert run() is None
    with pytest.raises(firebrick.InputError, match="too short"):
        call(2, 4, 0)


def test_hundreds_of_arguments_and_results():
    inputs = tuple(given(2) for _ in range(150))
    run = build_function(Function(inputs, tuple(compute((2,), lambda at: x[at] + 1) for x in inputs)))
    arrays = np.arange(300, dtype=np.float32).reshape(150, 2)
    for _ in range(3):
        np.testing.assert_array_equal(run(*arrays), arrays + 1)


@pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy])
def test_running_out_of_memory_is_a_clean_error(kind):
    n = Symbol("n", 1, 2**18)
    x = given(n)
    run = build_function(
        Function((x,), (compute((n,), lambda at: x[at]), compute((n, n, n), lambda _: x[0])))
    )
    process.admit_tensors(torch)
    with pytest.raises(MemoryError):
        run(kind(np.zeros(2**18, np.float32)))
    assert run(kind(np.ones(2, np.float32)))[1].sum() == 8


def test_running_out_of_scratch_memory_is_a_clean_error():
    n = Symbol("n", 1, 2**18)
    x = given(n)
    sums = Tensor((n, n, n), x.dtype, Scan(compute((n, n, n), lambda at: x[at[0]] + x[at[1]]), "add"))
    run = build_function(Function((x,), (compute((n,), lambda at: sums[at[0], at[0], n - 1]),)))
    with pytest.raises(MemoryError):
        run(np.zeros(2**18, np.float32))
    np.testing.assert_array_equal(run(np.ones(40, np.float32))[0], np.full(40, 80))


def test_a_warm_call_allocates_nothing_but_its_results(large):
    x = np.ones((2048, 256), np.float32)
    large(x)
    tracemalloc.start()
    try:
        result = large(x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak - result.nbytes < 512


def test_calls_that_succeed_or_fail_leak_no_references(check):
    model = check(lambda x, i: (x[i], x + 1), examples=(torch.randn(4), torch.tensor([1])))
    x, good, bad, tensor = np.ones(4, np.float32), np.array([1]), np.array([4]), torch.ones(4)
    watched = x, good, bad, tensor, x.dtype, False

    def calls():
        for _ in range(300):
            model(x, good), model(tensor, good), model(x, i=good)
            for wrong in (x, bad), (tensor, bad), (x,), (x, x):
                with pytest.raises(firebrick.InputError):
                    model(*wrong)
        gc.collect()
        sys._clear_type_cache()  # it keeps thousands of attribute names alive
        return np.array([sys.getallocatedblocks(), *map(sys.getrefcount, watched)])

    before = calls()
    blocks, *references = calls() - before
    assert blocks < 100  # they may fall, as what earlier tests left is freed
    assert max(map(abs, references)) < 100


def test_dropping_a_model_frees_its_code_and_weights_at_once(files):
    model = firebrick.load(files / "large.brick")
    function = model._executable.functions[0]
    held = [weakref.ref(part) for part in (function.library, function.constants, function.spares)]
    call = model.__call__
    del function, model
    assert call(np.ones((2, 256), np.float32)).shape == (2, 256)
    gc.disable()
    try:
        del call
        assert [reference() for reference in held] == [None] * 3
    finally:
        gc.enable()


def test_a_finaliser_may_call_a_model_that_is_garbage_too(small):
    results = []

    class Owner:
        def __del__(self):
            results.append(self.model(np.ones((1, 4), np.float32)))

    owner = Owner()
    owner.model, owner.cycle = firebrick.Model(small.graph), owner
    del owner
    gc.collect()
    np.testing.assert_array_equal(results, [small(np.ones((1, 4), np.float32))])
