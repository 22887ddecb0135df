"""Compile an architecture over its range, save and load it, and compare it with eager at other sizes."""

from collections.abc import Mapping
from pathlib import Path

import torch

import firebrick
from tests.zoo.architectures import ARCHITECTURES

TOLERANCE = 3e-4  # as a share of each output's largest value


def fields(result, name="result"):
    """Each tensor of a result, under the names that lead to it."""
    if isinstance(result, Mapping | tuple | list):
        items = result.items() if isinstance(result, Mapping) else enumerate(result)
        return {path: x for key, item in items for path, x in fields(item, f"{name}.{key}").items()}
    return {name: result}


def largest_error(name: str, directory: Path) -> float:
    architecture = ARCHITECTURES[name]
    module = architecture.module()
    examples = [architecture.arguments(*sizes) for sizes in (architecture.least, architecture.most)]
    firebrick.compile(module, kwargs=examples).save(directory / "model.brick")
    model = firebrick.load(directory / "model.brick")
    assert not model.fallbacks, f"it leaves {', '.join(model.fallbacks)} to torch"

    errors = []
    for sizes in architecture.others:
        arguments = architecture.arguments(*sizes)
        with torch.no_grad():
            expected = fields(module(**arguments))
        actual = fields(model(**arguments))
        assert actual.keys() == expected.keys(), f"it returns {list(actual)}, not {list(expected)}"
        for field, want in expected.items():
            got = actual[field]
            assert (got.dtype, got.shape) == (want.dtype, want.shape), (
                f"{field} has the wrong type at {sizes}"
            )
            errors.append(float((got - want).abs().max() / want.abs().max()))
            assert errors[-1] <= TOLERANCE, f"{field} is off by {errors[-1]:.1e} at sizes {sizes}"
    return max(errors)
