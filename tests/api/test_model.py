"""`Model` and `load`."""

import inspect
import pickle
import platform
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import firebrick
from firebrick import DeviceError, FormatError, build
from firebrick.graph import file
from firebrick.runtime.cores import usable_cores
from firebrick.runtime.target import host

X = np.random.default_rng(0).standard_normal((5, 24), np.float32)


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(24, 40), nn.GELU(), nn.Linear(40, 7)).eval()
    return firebrick.compile(module, [(torch.randn(2, 24),), (torch.randn(9, 24),)])


@pytest.fixture
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def test_a_loaded_model_gives_the_same_bits_and_survives_its_file(model, tmp_path):
    path = tmp_path / "model.brick"
    model.save(path)
    loaded = firebrick.load(path)
    path.write_bytes(bytes(path.stat().st_size))
    np.testing.assert_array_equal(loaded(X), model(X))
    assert loaded.signature == model.signature and repr(loaded) == "<firebrick.Model(input) on cpu>"


@pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])
def test_a_pickle_keeps_the_range_and_the_options(model, protocol):
    restored = pickle.loads(pickle.dumps(firebrick.Model(model.graph, threads=1), protocol))
    assert restored.threads == 1
    np.testing.assert_array_equal(restored(X), model(X))
    with pytest.raises(firebrick.InputError, match="2 to 9"):
        restored(X[:1])


def test_unknown_devices_are_refused_by_name(model):
    assert model.to(torch.device("cpu")).device == "cpu"
    for device in "cuda:", "cuda:-1", torch.device("meta"):
        with pytest.raises(DeviceError, match="no device called"):
            model.to(device)
    with pytest.raises(DeviceError, match="no device called 'tpu'"):
        firebrick.load("unread.brick", device="tpu")


def test_threads_are_a_positive_count_and_at_most_the_cores(model):
    assert model.threads == firebrick.Model(model.graph, threads=10**6).threads == usable_cores()
    for threads in 0, -1, 1.5, "2":
        with pytest.raises(DeviceError, match="`threads` is"):
            firebrick.Model(model.graph, threads=threads)


def test_the_profile_accounts_for_each_kernel(model):
    kernels = model.profile(input=X)
    assert kernels and all(kernel.seconds > 0 for kernel in kernels)
    assert any("gelu" in origin for kernel in kernels for origin in kernel.origins)


def test_code_that_misses_the_probe_is_refused_even_from_the_cache(model, empty_cache, tmp_path):
    probe = model.graph.probe
    model.with_probe(replace(probe, expected=(probe.expected[0] + 1,))).save(tmp_path / "wrong.brick")
    for _ in range(2):
        with pytest.raises(DeviceError, match="does not reproduce result 0"):
            firebrick.load(tmp_path / "wrong.brick")
        firebrick.Model(replace(model.graph, probe=None))


def test_the_probe_runs_once_for_a_machine(model, empty_cache, monkeypatch):
    firebrick.Model(model.graph)
    monkeypatch.delattr(build, "check_probe")
    np.testing.assert_array_equal(firebrick.Model(model.graph)(X), model(X))


def test_a_file_that_cannot_be_built_is_a_format_error(model, tmp_path):
    (variant,) = model.graph.variants
    first, *rest = variant.body.nodes
    body = replace(variant.body, nodes=(replace(first, op="aten.no_such_operator.default"), *rest))
    file.save(replace(model.graph, variants=(replace(variant, body=body),)), tmp_path / "odd.brick")
    with pytest.raises(FormatError, match=r"odd\.brick.*no_such_operator"):
        firebrick.load(tmp_path / "odd.brick")


def test_the_signatures_range_holds_even_where_a_variant_would_take_more(model):
    (spec,) = model.signature.inputs
    narrow = replace(spec, spans=(replace(spec.spans[0], high=4, typical=4), spec.spans[1]))
    narrowed = firebrick.Model(replace(model.graph, signature=replace(model.signature, inputs=(narrow,))))
    np.testing.assert_array_equal(narrowed(X[:4]), model(X[:4]))
    with pytest.raises(firebrick.InputError, match="2 to 4"):
        narrowed(X)


def test_it_builds_for_the_plainest_cpu_of_this_architecture(model):
    cpu, features = {"x86_64": ("x86-64", {"sse2"}), "aarch64": ("generic", {"neon"})}[platform.machine()]
    plain = replace(host(), cpu=cpu, features=frozenset(features))
    np.testing.assert_allclose(firebrick.Model(model.graph, target=plain)(X), model(X), atol=1e-5)


def test_a_caller_with_little_recursion_left_can_build(model, empty_cache):
    def descend(levels):
        return descend(levels - 1) if levels else firebrick.Model(model.graph)

    limit = sys.getrecursionlimit()
    np.testing.assert_array_equal(descend(limit - len(inspect.stack(0)) - 45)(X), model(X))
    assert sys.getrecursionlimit() == limit


def test_kernels_and_assembly_can_be_printed(model):
    assert "gelu" in build.kernels_text(model.graph)
    assert "variant0_0_run:" in build.assembly_text(model.graph)
