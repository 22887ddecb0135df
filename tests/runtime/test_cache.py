"""The code cache saves time, and nothing that happens to it costs more than time."""

import os
import stat
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

import firebrick
from firebrick.runtime import cache, target
from firebrick.runtime.cache import Code
from firebrick.runtime.target import host

LOAD = """
    result = firebrick.load("large.brick")(rows(300, 256))
    compiler = {"ops", "tensor", "plan", "lang", "cpu"}
    built = any(name.split(".")[1] in compiler for name in sys.modules if name.startswith("firebrick."))
    built |= "llvmlite.binding" in sys.modules
    print("built" if built else "cached", "torch" in sys.modules, hash(tuple(result.ravel().tolist())))
"""


@pytest.fixture
def outcome(large):
    """What `LOAD` prints after its first word."""
    result = large(np.random.default_rng(300).standard_normal((300, 256), np.float32))
    return f"False {hash(tuple(result.ravel().tolist()))}"


@pytest.fixture
def folder(files, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "firebrick"


def test_a_warm_load_imports_no_compiler_and_a_damaged_cache_heals(python, outcome, folder):
    assert [python(LOAD), python(LOAD)] == [f"built {outcome}", f"cached {outcome}"]
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    for path in folder.iterdir():
        path.write_bytes(path.read_bytes()[:-100])
    assert [python(LOAD), python(LOAD)] == [f"built {outcome}", f"cached {outcome}"]


def test_a_model_with_a_driver_loads_warm_too(python, tmp_path):
    firebrick.compile(lambda x: x[x > 0], (torch.randn(3),)).save(tmp_path / "positive.brick")
    script = f"""
        print(firebrick.load({str(tmp_path / "positive.brick")!r})([1, -2, 3]))
        print({{"firebrick.ops", "firebrick.tensor", "firebrick.lang", "torch"}} & set(sys.modules))
    """
    assert python(script) == "[1. 3.]\nset()"


def test_it_runs_with_no_writable_directory_and_starts_no_process(python, outcome, tmp_path):
    (tmp_path / "file").touch()
    nowhere = str(tmp_path / "file" / "home")
    watch = """
    starting = "subprocess.", "os.system", "os.exec", "os.fork", "os.posix_spawn", "os.spawn", "socket."
    sys.addaudithook(lambda event, _: event.startswith(starting) and print(event))
    """
    printed = python(watch + LOAD, XDG_CACHE_HOME=nowhere, HOME=nowhere, TMPDIR=nowhere, PATH="")
    assert printed == f"built {outcome}"


def test_a_full_disk_leaves_nothing_behind(python, outcome, folder):
    full = """
    import resource
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    """
    assert python(full + LOAD, PYTHONDONTWRITEBYTECODE="1") == f"built {outcome}"
    assert list(folder.iterdir()) == []


def test_processes_may_race_on_an_empty_cache(python, small, folder):
    script = """
        import multiprocessing

        def run(_):
            return firebrick.load("small.brick")(rows(2, 4)).tolist()

        with multiprocessing.get_context("fork").Pool(4) as pool:
            first, *others = pool.map(run, range(8), 1)
        print(others == [first] * 7, first)
    """
    expected = small(np.random.default_rng(2).standard_normal((2, 4), np.float32)).tolist()
    assert python(script) == f"True {expected}"
    assert all(cache.fetch(path.name) for path in folder.iterdir())


def test_every_damaged_or_misplaced_entry_is_a_miss(folder):
    code = Code(b"\n\0machine\ncode", {"text": "two\nlines"})
    cache.store("a", code)
    assert cache.fetch("a") == code
    whole = (folder / "a").read_bytes()
    (folder / "b").write_bytes(whole)
    (folder / "c").mkdir()
    cache.store("c", code)
    assert cache.fetch("b") is None and cache.fetch("c") is None
    for at in range(len(whole)):
        for damaged in whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]:
            (folder / "a").write_bytes(damaged)
            assert cache.fetch("a") is None


def test_a_folder_that_others_control_is_not_used(folder, monkeypatch):
    cache.store("a", Code(b"", 0))
    folder.chmod(0o777)
    cache.store("b", Code(b"", 0))
    assert cache.fetch("a") is None and not (folder / "b").exists()
    folder.chmod(0o700)
    assert cache.fetch("a")
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    assert cache.fetch("a") is None


def test_the_least_recently_used_entries_make_room(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 4500)
    for age, name in enumerate("abcd"):
        cache.store(name, Code(bytes(1000), 0))
        os.utime(folder / name, (age, age))
    cache.fetch("a")
    cache.store("e", Code(bytes(1000), 0))
    assert sorted(os.listdir(folder)) == ["a", "d", "e"]


def test_the_key_covers_the_subject_the_cpu_and_the_source(monkeypatch):
    cpu = host()
    keys = [
        cache.key("a", cpu),
        cache.key("b", cpu),
        cache.key("a", replace(cpu, cpu="other")),
        cache.key("a", replace(cpu, features=cpu.features | {"other"})),
    ]
    monkeypatch.setattr(cache, "_SOURCE", "other")
    assert len({*keys, cache.key("a", cpu)}) == 5


def test_cached_code_serves_other_weights(small, monkeypatch):
    weights = {name: np.zeros_like(weight) for name, weight in small.graph.weights.items()}
    graph = replace(small.graph, weights=weights, probe=None)
    firebrick.Model(replace(small.graph, probe=None))
    monkeypatch.delattr(sys.modules["firebrick.build"], "_compile")
    assert not firebrick.Model(graph)(np.ones((2, 4))).any()


def test_llvm_is_asked_again_about_another_cpu_or_an_unknown_one(folder, monkeypatch):
    asked = []
    monkeypatch.setattr(target, "_ask_llvm", lambda: asked.append(1) or ("triple", str(len(asked)), []))

    def name_on(identity):
        monkeypatch.setattr(target, "_cpu_identity", lambda: identity)
        return host.__wrapped__().cpu

    assert [name_on(identity) for identity in ("a", "b", "a", "", "")] == ["1", "2", "1", "3", "4"]


def test_a_relative_home_is_no_home(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", "cache")
    monkeypatch.setenv("HOME", "home")
    cache.store("a", Code(b"", 0))
    assert cache.fetch("a") is None and not os.listdir()


def test_a_warm_load_imports_nothing_slow(python):
    script = """
        before = set(sys.modules)
        firebrick.load("small.brick")(np.ones((2, 4), np.float32))
        slow = {"llvmlite.binding", "ml_dtypes", "hashlib", "pathlib", "tempfile", "firebrick.cuda"}
        print(sorted(slow & set(sys.modules) - before))
    """
    python(script)
    assert python(script) == "[]"
