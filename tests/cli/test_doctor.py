import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from firebrick import Model
from firebrick.cli.doctor import examination, self_tests
from firebrick.cuda import driver


def by_topic(text):
    return {finding["topic"]: finding for finding in json.loads(text)["findings"]}


def in_new_process(preparation, tmp_path):
    """The exit status and the findings, with torch hidden unless `tmp_path` holds one."""
    hide = "" if (tmp_path / "torch").exists() else "sys.modules.update(torch=None, torchvision=None)"
    script = f"import sys\n{hide}\n{preparation}\nfrom firebrick.cli import main\nmain(['doctor', '--json'])"
    path = os.pathsep.join(map(str, [tmp_path, *sys.path]))
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True
    )
    assert not done.stderr
    return done.returncode, by_topic(done.stdout)


def install(folder, package, version, source, requires=""):
    (folder / package).mkdir()
    (folder / package / "__init__.py").write_text(source)
    (record := folder / f"{package}-{version}.dist-info").mkdir()
    (record / "METADATA").write_text(f"Name: {package}\nVersion: {version}\n{requires}")


def test_a_healthy_machine_passes_and_says_the_same_in_json(command):
    outcome, as_json = command("doctor", "--device", "cpu"), command("doctor", "--device", "cpu", "--json")
    assert outcome.status == as_json.status == 0 and json.loads(as_json.out)["ok"]
    findings = by_topic(as_json.out)
    for topic in "system", "llvmlite", "torch", "cpu", "cache", "build on cpu", "compile on cpu":
        assert findings[topic]["status"] == "ok" and f"ok       {topic} " in outcome.out
    assert "NVIDIA driver" in findings


def test_it_builds_without_torch_and_without_a_cache(tmp_path):
    status, findings = in_new_process("import os; os.environ['XDG_CACHE_HOME'] = os.devnull", tmp_path)
    assert status == 0 and "compile on cpu" not in findings
    assert [findings[topic]["status"] for topic in ("torch", "cache", "build on cpu")] == [
        "absent",
        "warning",
        "ok",
    ]
    assert "XDG_CACHE_HOME" in findings["cache"]["remedy"]


def test_a_broken_torch_and_a_mismatched_torchvision_are_explained(tmp_path):
    install(tmp_path, "torch", "2.13.0", "raise ImportError('undefined symbol: _ZN3c104cuda')")
    failure = "raise RuntimeError('operator torchvision::nms does not exist')"
    install(tmp_path, "torchvision", "0.26.0", failure, "Requires-Dist: torch==2.11.0\n")
    status, findings = in_new_process("", tmp_path)
    assert status == 0 and findings["build on cpu"]["status"] == "ok"
    assert findings["torch"]["status"] == "warning" and "undefined symbol" in findings["torch"]["found"]
    assert "0.26.0 asks for torch==2.11.0, and torch is 2.13.0" in findings["torchvision"]["remedy"]


@pytest.mark.parametrize(
    ("preparation", "topic", "remedy"),
    [
        ("sys.modules['llvmlite'] = None", "llvmlite", "--force-reinstall llvmlite"),
        ("sys.maxsize = 2**31 - 1", "system", "64-bit CPython"),
        (
            "from firebrick.runtime import library; library._process.mprotect = lambda *_: -1",
            "build on cpu",
            "MemoryDenyWriteExecute",
        ),
    ],
)
def test_what_keeps_models_from_running_fails_with_a_remedy(tmp_path, preparation, topic, remedy):
    status, findings = in_new_process(preparation, tmp_path)
    assert (status, findings[topic]["status"]) == (1, "failed") and remedy in findings[topic]["remedy"]


def test_a_wrong_result_fails(command, monkeypatch):
    def slightly_wrong(graph, device):
        model = Model(graph, device=device)
        return lambda x: model(x) * 1.001

    monkeypatch.setattr(self_tests, "Model", slightly_wrong)
    outcome = command("doctor", "--device", "cpu")
    assert outcome.status == 1 and "differs from NumPy's" in outcome.out


@pytest.mark.parametrize("device", ["cuda:99", "tpu"])
def test_a_device_that_is_asked_for_must_be_there(command, device):
    outcome = command("doctor", "--device", device, "--json")
    assert outcome.status == 1 and by_topic(outcome.out)[f"build on {device}"]["status"] == "failed"


def test_a_driver_that_does_not_start_is_explained(command, monkeypatch):
    class Function:
        def __call__(self, *_):
            return self.errcheck(804, self, ()) if hasattr(self, "errcheck") else 0

    monkeypatch.setattr(driver, "open_library", lambda: {name: Function() for name in driver.SIGNATURES})
    monkeypatch.setattr(driver, "api", driver.api.__wrapped__)
    outcome = command("doctor", "--json")
    finding = by_topic(outcome.out)["NVIDIA driver"]
    assert (outcome.status, finding["status"]) == (0, "warning")
    assert "code 804" in finding["found"] and "compat" in finding["remedy"]


@pytest.mark.parametrize("usable", [True, False])
def test_every_card_is_listed_and_tested_if_torch_can_use_it(monkeypatch, usable):
    cards = tuple(driver.CardInfo(index, "H100", 90, 80 * 10**9) for index in range(2))
    monkeypatch.setattr(driver, "open_library", SimpleNamespace)
    monkeypatch.setattr(driver, "installation", lambda: driver.Installation("12.8", cards))
    monkeypatch.setattr("torch.cuda.is_available", lambda: usable)
    monkeypatch.setattr(self_tests, "build_and_call", str)
    monkeypatch.setattr(self_tests, "compile_and_call", lambda torch, device: device)
    findings = {finding.topic: finding for finding in examination.examine(())}
    assert "H100, sm_90" in findings["cuda:1"].found
    assert ("compile on cuda:1" in findings, "CUDA in torch" in findings) == (usable, not usable)


def test_the_self_tests_pass_on_a_card(gpu):
    assert self_tests.build_and_call("cuda:0").endswith("agree with NumPy")
    assert self_tests.compile_and_call(torch, "cuda:0").endswith("agree with PyTorch")
