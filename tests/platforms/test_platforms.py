"""The quick part of the platform checks. `run.sh` has the rest."""

import subprocess
import sys
from pathlib import Path

import pytest

import firebrick
from benchmarks.workloads import WORKLOADS
from tests.platforms import pack, replay


def test_no_interface_starts_a_process(tmp_path):
    job = Path(__file__).with_name("main_job.py")
    done = subprocess.run([sys.executable, job], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "no process was started" in done.stdout, done.stdout + done.stderr


def test_a_replay_passes_only_with_the_results_that_were_packed(tmp_path):
    pack.pack(tmp_path, "linear")
    replay.replay(tmp_path / "linear.brick")
    model = WORKLOADS["linear"]()
    model.module.bias.data += 0.01
    firebrick.compile(model.module, model.examples).save(tmp_path / "linear.brick")
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        replay.replay(tmp_path / "linear.brick")
