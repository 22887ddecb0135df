"""Random kernels: whatever is judged independent must give Warp's answer with its threads run backwards."""

import importlib.util
import random

import numpy as np
import warp as wp

from firebrick.warp import launch, launching, twin

KERNELS, SIZE = 80, 16

HEADER = """
import warp as wp
wp.set_module_options({"enable_backward": False})
Grid = wp.array2d(dtype=int)

@wp.struct
class Holder:
    a: Grid

@wp.func
def get(a: Grid, i: int):
    return a[i, 0]

@wp.func
def put(a: Grid, i: int, v: int):
    a[i, 0] = v

@wp.func
def neighbours(i: int):
    return (i + 1) % 16, i

@wp.func
def halve(i: wp.ref[int]):
    i = i // 2

@wp.func
def triple(v: wp.ref[int]):
    v = v * 3 + 1

@wp.func
def either(a: Grid, b: Grid, i: int):
    if i % 2 == 0:
        return a
    return b
"""
STATEMENTS = [
    "v += {a}[{i}, {k}]",
    "v += get({a}, {i})",
    "v += {a}[{i}][{k}]",
    "{a}[{i}, {k}] = v",
    "{a}[{k}, {i}] = v",
    "{a}[{i}, {k}] += v",
    "y[{i}, {k}] *= 3",
    "put({a}, {i}, v)",
    "v += wp.atomic_exch({a}, {i}, {k}, v)",
    "triple({a}[{i}, {k}])",
    "row = {a}[{i}]\n    row[{k}] = row[0] + v",
    "column = {a}[:, 1]\n    column[{i}] = column[{i}] + v",
    "rest = {a}[1:]\n    v += rest[{i} % 15, 0]",
    "j = {i}",
    "halve(j)",
    "j, _unused = neighbours(j)",
    "if v % 3 == 0:\n        j = 1",
    "for _ in range(x.shape[0] // 8):\n        {a}[j, 0] = {a}[j, 0] * 3 + v\n        j = (j + 5) % 16",
    "z = {a}",
    "if v % 2 == 0:\n        z = {a}",
    "z = either(x, y, i)",
    "h.a = {a}",
]


def random_kernel(seed):
    choose = random.Random(seed).choice
    lines = [
        choose(STATEMENTS).format(
            a=choose(["x", "x", "y", "z", "h.a"]), i=choose(["i", "i", "j", "j", "(15 - i)"]), k=choose("01i")
        )
        for _ in range(choose([2, 3, 4]))
    ]
    body = "\n    ".join(["i = wp.tid()", "j = i", "v = i + 1", "z = x", *lines, "x[i, 0] = x[i, 0] * 5 + v"])
    return f"\n@wp.kernel\ndef kernel_{seed}(x: Grid, y: Grid, h: Holder):\n    {body}\n"


def test_independent_kernels_may_run_backwards(splits, monkeypatch, tmp_path):
    path = tmp_path / "random_kernels.py"
    path.write_text(HEADER + "".join(map(random_kernel, range(KERNELS))))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(kernels := importlib.util.module_from_spec(spec))

    scatters = []

    def backwards(source, kernel, axes, postponed):
        scatters.append(bool(postponed))
        text = twin.twin_text(source, kernel, axes, postponed)
        assert "builtin_tid1d()" in text
        return text.replace("= builtin_tid1d()", f"= {SIZE - 1} - builtin_tid1d()")

    monkeypatch.setattr(launching, "twin_text", backwards)
    start = np.random.default_rng(0).integers(0, 100, (3, SIZE, SIZE), np.int32)
    for seed in range(KERNELS):
        kernel, results = getattr(kernels, f"kernel_{seed}"), []
        for launcher in (wp.launch, launch):
            memory, holder = wp.array(start), kernels.Holder()
            holder.a = memory[2]
            launcher(kernel, SIZE, [memory[0], memory[1], holder])
            results.append(memory.numpy())
        # Run backwards, another thread is the last to scatter. But `x` is read, so it is never scattered to.
        compared = 1 if scatters and scatters.pop() else 3
        np.testing.assert_array_equal(*(result[:compared] for result in results), random_kernel(seed))
    assert KERNELS / 5 < len(splits) < KERNELS * 4 / 5
