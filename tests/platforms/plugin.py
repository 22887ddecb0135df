"""Options that run the suite as another machine would: `pytest -p tests.platforms.plugin --cpu haswell`."""

import re
from pathlib import Path

import pytest

import firebrick
from firebrick.runtime import target

_SSE4 = {"sse2", "sse3", "ssse3", "sse4.1", "sse4.2", "popcnt"}
NARROWER = {
    "haswell": frozenset(_SSE4 | {"avx", "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe"}),
    "x86-64": frozenset({"sse2"}),
}


def pytest_addoption(parser):
    parser.addoption("--cpu", choices=list(NARROWER), help="build all code for this CPU, not for the host")
    parser.addoption("--keep", type=Path, help="save the models of the tests that pass in this directory")


def pytest_configure(config):
    if cpu := config.getoption("cpu"):
        host = target.host()
        if not NARROWER[cpu] <= host.features:
            raise pytest.UsageError(f"this machine cannot run code for {cpu}")
        target._cpu_identity = lambda: ""
        target._ask_llvm = lambda: (host.triple, cpu, sorted(NARROWER[cpu]))
        target.host.cache_clear()


def pytest_report_header():
    return f"code for: {target.host().cpu}"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Each file holds a probe with eager's results, so loading it elsewhere is a test."""
    folder = item.config.getoption("keep")
    if not folder:
        return (yield)
    models, original = [], firebrick.compile

    def recording(*arguments, **options):
        models.append(original(*arguments, **options))
        return models[-1]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(firebrick, "compile", recording)
        outcome = yield
    folder.mkdir(parents=True, exist_ok=True)
    name = re.sub(r"\W+", "_", item.nodeid.rpartition("/")[2])[:150]
    for number, model in enumerate(models):
        if isinstance(model, firebrick.Model) and model.graph.probe and not model.fallbacks:
            model.save(folder / f"{name}_{number}.brick")
    return outcome
