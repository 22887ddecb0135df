import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import firebrick
from tests.cli import models

MODELS = "tests.cli.models"
X = np.random.default_rng(0).standard_normal((3, 6), np.float32)


def eager(x):
    return models.policy().eval()(torch.from_numpy(x)).detach().numpy()


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "[bold]policy.brick"
    firebrick.compile(models.policy().eval(), [(torch.ones(1, 6),), (torch.ones(16, 6),)]).save(path)
    return path


@pytest.fixture(scope="module")
def nested(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "nested.brick"
    firebrick.compile(*models.nested()).save(path)
    return path


def spans(path):
    return [
        [(s.low, s.typical, s.high) for s in spec.spans] for spec in firebrick.load(path).signature.inputs
    ]


@pytest.mark.parametrize("name", ["compile", "run", "bench", "inspect"])
def test_every_command_has_help(command, name):
    outcome = command(name, "--help")
    assert outcome.status == 0 and f"Usage: firebrick {name}" in outcome.out
    assert name in command("--help").out


def test_compile_takes_a_factory_and_a_range_and_shows_progress(command):
    outcome = command("compile", f"{MODELS}:policy", "--input", "1..2..8,6")
    assert outcome.status == 0
    assert "Capturing" in outcome.err and "float32[1..8, 6]" in outcome.out
    assert spans("policy.brick") == [[(1, 2, 8), (6, 6, 6)]]
    np.testing.assert_allclose(firebrick.load("policy.brick")(X), eager(X), atol=1e-6)


def test_compile_spans_its_example_files(command):
    for name, length in ("short", 2), ("long", 8):
        np.savez(name, np.ones(length, np.float32), mask=np.ones(length, bool))
    assert command("compile", f"{MODELS}:masked", "-e", "short.npz", "-e", "long.npz", "-o", "m").status == 0
    assert firebrick.load("m")(X[0], mask=X[0] > 0).tolist() == (X[0] * (X[0] > 0)).tolist()


def test_compile_takes_named_and_typed_inputs(command):
    outcome = command("compile", f"{MODELS}:masked", "-i", "4:int32", "-i", "mask=:bool")
    assert "(x: int32[4], *, mask: bool[])" in outcome.out


def test_compile_finds_a_factory_in_the_working_directory_and_uses_its_examples(command):
    Path("my_own_model.py").write_text("import torch\ndef make(): return torch.nn.ReLU(), (torch.ones(5),)")
    assert command("compile", "my_own_model:make").status == 0
    assert spans("make.brick") == [[(5, 5, 5)]]


def test_compile_takes_an_exported_program(command):
    torch.export.save(torch.export.export(models.policy().eval(), (torch.from_numpy(X),)), "saved.pt2")
    assert command("compile", "saved.pt2").status == 0
    np.testing.assert_allclose(firebrick.load("saved.brick")(X), eager(X), atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["absent.pt2"], 1, "neither a file nor"),
        (["absent:make", "-i", "1"], 1, "No module named 'absent'"),
        ([f"{MODELS}:absent", "-i", "1"], 1, "has no attribute 'absent'"),
        ([f"{MODELS}:broken", "-i", "1"], 1, r"models.py:\d+: ValueError: no checkpoint at \[/bold\]\\x1b"),
        ([f"{MODELS}:policy"], 1, "--input or --example"),
        ([f"{MODELS}:policy", "-i", "1,5"], 1, "fails in eager"),
        ([f"{MODELS}:policy", "-i", "1,6", "-o", "absent/m.brick"], 1, "cannot be written"),
        ([f"{MODELS}:policy", "-i", "1x6"], 2, "is not a shape"),
        ([f"{MODELS}:policy", "-i", "8..1,6"], 2, "must grow"),
        ([f"{MODELS}:policy", "-i", "1,6:float7"], 2, "dtype cannot be"),
        ([f"{MODELS}:policy", "-i", "x=1", "-i", "x=2"], 2, "same name"),
        ([f"{MODELS}:policy", "-i", "1,6", "-e", "x.npy"], 2, "not both"),
    ],
)
def test_compile_explains_a_mistake(command, arguments, status, message):
    outcome = command("compile", *arguments)
    assert outcome.status == status and re.search(message, outcome.err)
    assert not list(Path().iterdir())


def test_run_saves_or_prints_its_results(command, policy):
    np.save("x.npy", X.astype(np.float64))
    assert command("run", policy, "x.npy", "-o", "y.npy").out == "result: float32[3, 2]\n"
    np.testing.assert_allclose(np.load("y.npy"), eager(X), atol=1e-6)
    assert str(np.load("y.npy")) in command("run", policy, "x.npy").out


def test_run_names_nested_arguments_and_results(command, nested):
    np.savez("named.npz", **{"batch['b'][0]": np.float32([1, 2, 3])})
    np.save("rest.npy", np.float32([1, 0, 1]))
    assert command("run", nested, "named.npz", "rest.npy", "-o", "out.npz").status == 0
    results = {name: array.tolist() for name, array in np.load("out.npz").items()}
    assert results == {"result.total": 8, "result.parts['product']": [2, 0, 6]}
    assert "Write a .npz" in command("run", nested, "named.npz", "rest.npy", "-o", "out.npy").err


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 1, "takes 1: `input`"),
        (["x.npy", "x.npy"], 1, "arrays given is 2"),
        (["absent.npy"], 1, "No such file"),
        (["named.npz"], 1, "no input `other`"),
        (["named.npz", "named.npz"], 1, "given twice"),
        (["narrow.npy"], 1, "`input`"),
        (["objects.npy"], 1, "not a whole .npy"),
        (["cut.npy"], 1, "not a whole .npy"),
        (["x.npy", "-o", "y.txt"], 2, "must end in"),
        (["x.npy", "--threads", "0"], 2, "--threads"),
    ],
)
def test_run_explains_a_mistake(command, policy, arguments, status, message):
    np.save("x.npy", X)
    np.save("narrow.npy", X[:, :5])
    np.save("objects.npy", np.array([{}]))
    np.savez("named.npz", other=X)
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-1])
    outcome = command("run", policy, *arguments)
    assert outcome.status == status and message in outcome.err


@pytest.mark.parametrize("name", ["run", "bench", "inspect"])
def test_a_file_that_is_no_model_is_an_error(command, name):
    Path("notes.txt").write_text("not a model")
    outcome = command(name, "notes.txt")
    assert outcome.status == 1 and "'notes.txt' is not a .brick file" in outcome.err


def test_bench_shows_percentiles_and_kernels(command, policy):
    out = command("bench", policy, "--seconds", "0.01", "--profile").out
    assert "float32[4, 6]" in out and "p50" in out and "p99" in out
    assert re.search(r"%.*linear, tanh", out)


def test_bench_at_a_rate_draws_a_histogram_and_counts_deadlines(command, nested):
    out = command("bench", nested, "--seconds", "0.02", "--rate", "1000").out
    assert "#" * 40 in out and re.search(r"Missed deadlines at 1000 Hz: \d+ of 20", out)


@pytest.mark.parametrize("rate", ["0", "-1", "nan", "inf"])
def test_bench_refuses_a_rate_that_is_none(command, policy, rate):
    assert command("bench", policy, "--rate", rate).status == 2


def test_inspect_shows_ranges_and_each_stage(command, policy):
    summary = command("inspect", policy).out
    assert "(input: float32[1..16, 6]) -> tensor" in summary and "74 values" in summary
    assert "aten.tanh.default(self=%" in command("inspect", policy, "--graph").out
    assert "aten.tanh" in command("inspect", policy, "--kernels").out
    assert re.search(r"\bretq?\b", command("inspect", policy, "--assembly").out)


def test_names_are_not_read_as_markup(command, nested):
    assert "batch['[red]a']" in command("inspect", nested).out


def test_only_compile_needs_torch(policy, tmp_path):
    np.save(tmp_path / "x.npy", X)
    script = (
        "import runpy, sys; sys.modules['torch'] = None; runpy.run_module('firebrick', run_name='__main__')"
    )

    def without_torch(*arguments):
        return subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)

    assert "float32[3, 2]" in without_torch("run", policy, tmp_path / "x.npy").stdout
    assert "p99" in without_torch("bench", policy, "--seconds", "0.01", "--profile").stdout
    assert "aten.tanh" in without_torch("inspect", policy, "--kernels").stdout
    refusal = without_torch("compile", f"{MODELS}:policy", "-i", "1,6", "-o", tmp_path / "m.brick")
    assert refusal.returncode == 1 and "firebrick[torch]" in refusal.stderr
