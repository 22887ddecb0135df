"""Launches from many threads, and those that are left to Warp."""

import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import warp as wp

import firebrick
from firebrick.warp import launch

Floats, Vectors = wp.array(dtype=float), wp.array(dtype=wp.vec3)


def on_threads(task, count, workers=4):
    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(task, range(count)))


def test_first_launches_race_at_random_sizes():
    @wp.kernel(module="unique", enable_backward=False)
    def cross(a: Vectors, b: Vectors, out: Vectors):
        i = wp.tid()
        out[i] = wp.cross(a[i], b[i])

    a, b = np.random.default_rng(0).random((2, 1_000_000, 3), np.float32)
    expected = np.cross(a, b)

    def task(seed):
        size = int(np.random.default_rng(seed).integers(1, len(a) + 1))
        given = [wp.array(each[:size], dtype=wp.vec3, copy=False) for each in (a, b)]
        out = wp.zeros(size, wp.vec3)
        for _ in range(5):
            launch(cross, size, given, [out])
        return np.abs(out.numpy() - expected[:size]).max()

    assert max(on_threads(task, 100, workers=8)) < 2e-7


def test_overloads_of_a_generic_kernel_race():
    @wp.kernel(module="unique", enable_backward=False)
    def twice(x: wp.array(dtype=wp.Scalar)):
        i = wp.tid()
        x[i] = x[i] + x[i]

    def task(n):
        x = wp.ones(100, [wp.float32, wp.int32][n % 2])
        for _ in range(10):
            launch(twice, 100, [x])
        return (x.numpy() == 1024).all()

    assert all(on_threads(task, 8))


@wp.kernel(enable_backward=False)
def count(total: Floats, each: Floats, vectors: Vectors):
    i = wp.tid()
    wp.atomic_add(total, 0, 1.0)
    each[i] += 1.0
    vectors[i % 3] += wp.vec3(1.0, 2.0, 0.0)


@pytest.mark.parametrize("split", [False, True])
def test_atomics_lose_nothing_between_launches(request, split):
    sizes = request.getfixturevalue("splits") if split else None
    size, launches = 60_000, 64
    total, each, vectors = wp.zeros(1), wp.zeros(size), wp.zeros(3, wp.vec3)
    on_threads(lambda _: launch(count, size, [total, each, vectors]), launches)
    assert total.numpy()[0] == size * launches and (each.numpy() == launches).all()
    assert (vectors.numpy() == np.array([1, 2, 0]) * size * launches // 3).all()
    assert not split or len(sizes) == launches


@wp.kernel(enable_backward=False)
def products(a: wp.array3d(dtype=float), out: wp.array3d(dtype=float)):
    i = wp.tid()
    tile = wp.tile_load(a[i], shape=(16, 16), storage="shared")
    wp.tile_store(out[i], wp.tile_matmul(tile, tile))


@wp.kernel
def square(x: Floats, y: Floats):
    i = wp.tid()
    y[i] = x[i] * x[i]


def test_tile_kernels_beside_each_other_and_beside_plain_ones():
    def task(seed):
        a = np.random.default_rng(seed).integers(0, 9, (500, 16, 16)).astype(np.float32)
        out, x = wp.zeros(a.shape), wp.ones(10)
        for _ in range(5):
            launch(products, len(a), [wp.array(a), out], block_dim=64)
            launch(square, 10, [x, x])
        return np.array_equal(out.numpy(), a @ a)

    assert all(on_threads(task, 16))


def test_a_tape_records_the_launch():
    x = wp.array([1.0, 2.0, 3.0], dtype=float, requires_grad=True)
    y = wp.zeros_like(x)
    with wp.Tape() as tape:
        launch(square, 3, [x], [y])
    tape.backward(grads={y: wp.ones(3)})
    assert x.grad.numpy().tolist() == [2, 4, 6]


def test_a_recorded_command_runs_only_when_it_is_launched():
    x, y = wp.full(3, 3.0), wp.zeros(3)
    command = launch(square, 3, [x], [y], record_cmd=True)
    assert not y.numpy().any()
    command.launch()
    assert (y.numpy() == 9).all()


def test_an_empty_launch_does_nothing():
    y = wp.zeros(3)
    launch(square, (3, 0), [wp.ones(3), y])
    assert not y.numpy().any()


@pytest.mark.parametrize(
    "call",
    [
        lambda x: (square, 3, [x]),
        lambda x: (square, 3, [x, wp.zeros(3, int)]),
        lambda x: (square, -1, [x, x]),
        lambda x: (square, (1,) * 5, [x, x]),
        lambda x: (print, 3, [x, x]),
    ],
)
def test_mistakes_get_warps_errors(call):
    with pytest.raises(Exception) as theirs:
        wp.launch(*call(wp.zeros(3)))
    with pytest.raises(theirs.type) as ours:
        launch(*call(wp.zeros(3)))
    assert str(ours.value) == str(theirs.value)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_splits_its_launches(splits):
    x, y = wp.full(10_000, 3.0), wp.zeros(10_000)
    launch(square, 10_000, [x, y])
    if not (child := os.fork()):
        try:
            launch(square, 10_000, [y, x])
            os._exit(0 if (x.numpy() == 81).all() and len(splits) == 2 else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize(
    ("name", "replacement"),
    [("_normalize_launch_dim", None), ("_build_cpu_args_structs", lambda *_: (None, None)[2])],
)
def test_other_internals_are_noticed_and_launches_stay_right(monkeypatch, name, replacement):
    monkeypatch.setattr(firebrick.warp, "_tested", False)
    monkeypatch.setattr(firebrick.warp, "_launching", None)
    changed = type("Context", (), {**vars(wp._src.context), name: replacement})
    monkeypatch.setattr(firebrick.warp.launching, "context", changed)
    total, each, vectors = wp.zeros(1), wp.zeros(60_000), wp.zeros(3, wp.vec3)
    with pytest.warns(RuntimeWarning, match="failed Firebrick's self-test"):
        launch(count, 60_000, [total, each, vectors])
    on_threads(lambda _: launch(count, 60_000, [total, each, vectors]), 31)
    assert total.numpy()[0] == 60_000 * 32 and (each.numpy() == 32).all()


def test_a_first_launch_inside_a_capture_puts_the_self_test_off(monkeypatch):
    monkeypatch.setattr(firebrick.warp, "_tested", False)
    monkeypatch.setattr(firebrick.warp, "_launching", None)
    x = wp.full(3, 2.0)
    with wp.ScopedCapture(force_module_load=False) as capture:
        launch(square, 3, [x, x])
    wp.capture_launch(capture.graph)
    launch(square, 3, [x, x])
    assert (x.numpy() == 16).all() and firebrick.warp._launching


def test_warp_is_imported_at_first_use():
    code = "import firebrick, sys; assert 'warp' not in sys.modules; assert callable(firebrick.warp.launch)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_warps_arrays_go_into_a_model_with_no_copy():
    model = firebrick.compile(lambda x: x.sum(0), (torch.zeros(1_000_000, 3),))
    vectors = wp.ones(1_000_000, wp.vec3)
    tracemalloc.start()
    try:
        assert model(vectors).tolist() == [1e6] * 3
        assert tracemalloc.get_traced_memory()[1] < vectors.capacity / 10
    finally:
        tracemalloc.stop()
