"""Compile an architecture over its range, save and load it, and compare it with eager at other sizes."""

from collections.abc import Mapping
from pathlib import Path

import torch
from transformers import Cache

import firebrick
from tests.zoo.architectures import ARCHITECTURES

TOLERANCE = 3e-4  # as a share of each output's largest value


def pairs(actual, expected, name="result"):
    """Each tensor of eager's result, with what the same keys and field names lead to in ours."""
    if isinstance(expected, torch.Tensor):
        yield name, actual, expected
    elif isinstance(expected, Mapping | tuple | list):
        for key in expected if isinstance(expected, Mapping) else range(len(expected)):
            yield from pairs(actual[key], expected[key], f"{name}[{key!r}]")
    elif isinstance(expected, Cache):
        for number, layer in enumerate(expected.layers):
            ours = actual.layers[number]
            yield from pairs((ours.keys, ours.values), (layer.keys, layer.values), f"{name}.layers[{number}]")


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
        actual = model(**arguments)
        with torch.no_grad():
            expected = module(**arguments)  # second, since it appends to a cache that it is given
        for field, got, want in pairs(actual, expected):
            assert (got.dtype, got.shape) == (want.dtype, want.shape), (
                f"{field} has the wrong type at {sizes}"
            )
            errors.append(float((got - want).abs().max() / want.abs().max()))
            assert errors[-1] <= TOLERANCE, f"{field} is off by {errors[-1]:.1e} at sizes {sizes}"
    return max(errors)
