"""The predictor's own logic, beside a stand-in for Ray. `make test-ray` runs it under the real one."""

import importlib
import sys
from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import firebrick
from firebrick.runtime.cores import usable_cores


@pytest.fixture
def ray(monkeypatch):
    ray = SimpleNamespace(store=[], fetches=[], resources={})
    ray.put = lambda value: ray.store.append(value) or len(ray.store) - 1
    ray.get = lambda reference: ray.fetches.append(reference) or ray.store[reference]
    ray.get_runtime_context = lambda: SimpleNamespace(get_assigned_resources=lambda: ray.resources)
    monkeypatch.setitem(sys.modules, "ray", ray)
    monkeypatch.setattr(importlib.import_module("firebrick.ray"), "ray", ray)
    return ray


@pytest.fixture
def predictor(ray):
    return firebrick.ray.predictor


@pytest.fixture(scope="module")
def doubler():
    return firebrick.compile(lambda x: x * 2, [(torch.zeros(3, 4),), (torch.zeros(8, 4),)])


@pytest.mark.parametrize("rows", [0, 1, 3, 8, 9, 17, 100])
def test_any_number_of_rows(predictor, doubler, rows):
    x = np.random.default_rng(rows).random((rows, 4), np.float32)
    x.flags.writeable = False
    scored = predictor(doubler)()({"id": np.arange(rows), "x": x})
    assert list(scored) == ["id", "x", "prediction"]
    np.testing.assert_array_equal(scored["prediction"], x * 2, strict=True)


def test_a_file_is_shipped_once_and_fetched_once_per_worker(ray, predictor, doubler, tmp_path):
    doubler.save(tmp_path / "model.brick")
    kind = predictor(tmp_path / "model.brick", inputs="data", outputs="twice")
    (tmp_path / "model.brick").unlink()
    for worker in (kind(), kind()):
        for _ in range(3):
            assert (worker({"data": np.ones((5, 4))})["twice"] == 2).all()
    assert (len(ray.store), len(ray.fetches)) == (1, 2)


@pytest.mark.parametrize(("resources", "threads"), [({}, 1), ({"CPU": 0.5}, 1), ({"CPU": 2.5}, 2)])
def test_threads_follow_the_workers_share(ray, predictor, doubler, resources, threads):
    ray.resources = resources
    assert predictor(doubler)().model.threads == min(threads, usable_cores())


Pair = namedtuple("Pair", "low high")


def test_nested_arguments_and_results_of_a_fixed_batch(predictor):
    def both(pair, *, scale, unused=None):
        a, b = pair["a"], pair["b"]
        return {"sum": (a + b) * scale, "ends": Pair(a.minimum(b), a.maximum(b)), "nothing": None}

    model = firebrick.compile(both, ({"a": torch.randn(4), "b": torch.randn(4)},), kwargs={"scale": 3})
    a, b = np.arange(6.0), np.full(6, 2.0)
    scored = predictor(model, inputs=["a", "b"])()({"a": a, "b": b})
    assert list(scored) == ["a", "b", "sum", "ends_low", "ends_high"]
    assert (scored["sum"] == (a + b) * 3).all() and (scored["ends_high"] == np.maximum(a, b)).all()


def test_mistakes_are_explained(predictor, doubler):
    with pytest.raises(firebrick.InputError, match="Name one column for each"):
        predictor(doubler, inputs=["a", "b"])
    with pytest.raises(firebrick.InputError, match=r"no column `x` among \['data'\]"):
        predictor(doubler)()({"data": np.ones((4, 4))})
    with pytest.raises(firebrick.InputError, match="`x` has length 5"):
        predictor(doubler)()({"x": np.ones((4, 5))})
    with pytest.raises(firebrick.InputError, match="one row for each"):
        predictor(firebrick.compile(lambda x: x.sum(), (torch.ones(4),)))()({"x": np.ones(4)})


def test_a_model_with_state_is_refused(predictor):
    class Counter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(()))

        def forward(self, x):
            return x + self.calls.add_(1)

    with pytest.raises(firebrick.InputError, match="has state"):
        predictor(firebrick.compile(Counter().eval(), (torch.ones(4),)))
