"""A predictor for Ray Data's `map_batches`: columns in, the same columns and the model's results out."""

from __future__ import annotations

import dataclasses
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firebrick.api import Model, load
from firebrick.errors import InputError
from firebrick.graph import Graph, Signature, file
from firebrick.graph.signature import Leaf, Nest, Parameter, Tree

try:
    import ray
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("firebrick.ray needs Ray.\nInstall it: pip install 'firebrick[ray]'") from error

Batch = Mapping[str, NDArray[Any]]


def predictor(
    model: Model | str | os.PathLike[str],
    *,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    device: str = "cpu",
) -> type:
    """A class to give to `map_batches`. A path is read here, so the workers need no shared file system.

    `inputs` and `outputs` name a column for each tensor that the model takes and returns, in order.
    """
    graph = model.graph if isinstance(model, Model) else file.read(model)
    graph, columns = _tabular(graph, inputs, outputs)
    with tempfile.TemporaryDirectory() as folder:
        file.save(graph, path := Path(folder, "model.brick"))
        shipped = ray.put(np.fromfile(path, np.uint8))  # an array is fetched once per machine, and not copied

    class Predictor:
        def __init__(self) -> None:
            share = ray.get_runtime_context().get_assigned_resources().get("CPU", 0)
            with tempfile.TemporaryDirectory() as folder:
                ray.get(shipped).tofile(path := Path(folder, "model.brick"))
                self.model = load(path, device=device, threads=max(1, int(share)))

        def __call__(self, batch: Batch) -> Batch:
            return {**batch, **_predict(self.model, columns, batch)}

    return Predictor


def _tabular(
    graph: Graph, inputs: Sequence[str] | None, outputs: Sequence[str] | None
) -> tuple[Graph, list[str]]:
    """The same model, taking its tensors flat and returning a dict of columns; and the columns to give it."""
    specs = graph.signature.inputs
    if graph.state:
        raise InputError(
            "The model has state, so its results would depend on how Ray deals out and retries batches.\n"
            "Make the state an argument and a result."
        )
    if not specs or not all(spec.spans for spec in specs):
        raise InputError(
            "Every tensor that the model takes must have a first dimension, for the rows.\n"
            "Compile it for a batch."
        )
    named = list(_leaves(graph.signature.result, "prediction", top=True))
    columns = _names("inputs", inputs, [spec.name for spec in specs])
    results = _names("outputs", outputs, [name for name, _ in named])
    if len(set(results)) < len(results):
        raise InputError(f"Two results would go in one column: {results}.\nPass distinct `outputs`.")
    parameters = tuple(Parameter(f"column_{n}", Leaf(n)) for n in range(len(specs)))
    result = Nest("dict", tuple(leaf for _, leaf in named), tuple(results))
    return dataclasses.replace(graph, signature=Signature(parameters, specs, result)), columns


def _leaves(tree: Tree, name: str, top: bool = False) -> Iterator[tuple[str, Leaf]]:
    if isinstance(tree, Leaf):
        yield name, tree
    elif isinstance(tree, Nest):
        for key, item in zip(tree.keys or range(len(tree.items)), tree.items):
            yield from _leaves(item, key if top and isinstance(key, str) else f"{name}_{key}")


def _names(option: str, given: Sequence[str] | None, defaults: list[str]) -> list[str]:
    names = defaults if given is None else [given] if isinstance(given, str) else list(given)
    if len(names) != len(defaults):
        raise InputError(f"`{option}` is {names}, but the model has {defaults}.\nName one column for each.")
    return names


def _predict(model: Model, columns: Sequence[str], batch: Batch) -> Batch:
    """Ray chooses the size of a batch, so it is cut into pieces that the model was compiled for."""
    if missing := [name for name in columns if name not in batch]:
        raise InputError(
            f"There is no column `{missing[0]}` among {list(batch)}.\n"
            "Pass `inputs`, with a column for each tensor that the model takes."
        )
    given = [np.asarray(batch[name]) for name in columns]
    spans = [spec.spans[0] for spec in model.signature.inputs]
    least, most = max(span.low for span in spans), min(span.high for span in spans)
    if least > most:
        raise InputError("The model's arguments differ in their first dimension.\nMake that one the batch.")
    rows = len(given[0])
    pieces = [
        _call(model, [column[start : start + most] for column in given], max(least, 1))
        for start in range(0, max(rows, 1), most)
    ]
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}


def _call(model: Model, given: list[NDArray[Any]], least: int) -> Batch:
    """Too few rows are made up with copies of the last, which is a valid input if any is."""
    rows = len(given[0])
    if rows < least:
        mode: Any = "edge" if rows else "constant"
        given = [np.pad(column, [(0, least - rows)] + [(0, 0)] * (column.ndim - 1), mode) for column in given]
    results = model(*given)
    for name, result in results.items():
        if np.shape(result)[:1] != (len(given[0]),):
            raise InputError(
                f"`{name}` has shape {np.shape(result)} for {len(given[0])} rows.\n"
                "Have the model return one row for each that it takes."
            )
    return {name: result[:rows] for name, result in results.items()}
