"""A model's arguments and results as `.npy` and `.npz` files."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firebrick.errors import InputError
from firebrick.graph.atomic import replacing
from firebrick.graph.signature import Fixed, Leaf, Signature, Tree

Array = NDArray[Any]


@dataclass(frozen=True)
class Arrays:
    unnamed: tuple[Array, ...]
    named: Mapping[str, Array]


def read_arrays(paths: Sequence[Path]) -> Arrays:
    """A `.npy` file has no name, and nor has what `numpy.savez` was given by position."""
    unnamed: list[Array] = []
    named: dict[str, Array] = {}
    for path in paths:
        for name, array in _contents(path).items():
            if re.fullmatch(r"arr_\d+", name):
                unnamed.append(array)
            elif named.setdefault(name, array) is not array:
                raise InputError(f"`{name}` is given twice, the second time in {str(path)!r}.")
    return Arrays(tuple(unnamed), named)


def _contents(path: Path) -> dict[str, Array]:
    with path.open("rb") as file:
        try:
            loaded = np.load(file, allow_pickle=False)
            contents = {"arr_0": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
            if all(isinstance(array, np.ndarray) for array in contents.values()):
                return contents
        except Exception:  # NumPy passes on the errors of zipfile, zlib and Python's own parser
            pass
    raise InputError(
        f"{str(path)!r} is not a whole .npy or .npz file of numbers. Write it with numpy.save or numpy.savez."
    )


def flat_inputs(signature: Signature, arrays: Arrays) -> list[Array]:
    """An array for each input: the one with its name, or else the next without a name."""
    names = [spec.name for spec in signature.inputs]
    wanted = f"The model takes {len(names)}: {', '.join(f'`{name}`' for name in names)}."
    if unknown := [name for name in arrays.named if name not in names]:
        raise InputError(f"There is no input `{unknown[0]}`. {wanted}")
    if (count := len(arrays.unnamed) + len(arrays.named)) != len(names):
        raise InputError(f"The number of arrays given is {count}. {wanted}")
    unnamed = iter(arrays.unnamed)
    return [arrays.named[name] if name in arrays.named else next(unnamed) for name in names]


def call_arguments(signature: Signature, inputs: Sequence[Array]) -> tuple[list[Any], dict[str, Any]]:
    """The flat inputs, nested as the model takes them."""

    def nested(tree: Tree) -> Any:
        if isinstance(tree, Leaf):
            return inputs[tree.position]
        if isinstance(tree, Fixed):
            return tree.value
        items = [nested(item) for item in tree.items]
        return dict(zip(tree.keys, items)) if tree.kind in ("dict", "record") else items

    positional = [nested(p.tree) for p in signature.parameters if not p.keyword_only]
    return positional, {p.name: nested(p.tree) for p in signature.parameters if p.keyword_only}


def named_results(tree: Tree, value: Any, name: str = "result") -> Iterator[tuple[str, Array]]:
    """Each array of a result, named as Python would reach it: `result[0].logits`."""
    if isinstance(tree, Leaf):
        yield name, np.asarray(value)
    elif not isinstance(tree, Fixed):
        for key, item in zip(tree.keys or range(len(tree.items)), tree.items):
            if tree.kind == "record":
                yield from named_results(item, getattr(value, str(key)), f"{name}.{key}")
            else:
                yield from named_results(item, value[key], f"{name}[{key!r}]")


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    # NumPy's files cannot hold bfloat16, and float32 holds it exactly.
    storable: dict[str, Any] = {
        name: array.astype(np.float32) if array.dtype.name == "bfloat16" else array
        for name, array in arrays.items()
    }
    if path.suffix == ".npy" and len(arrays) != 1:
        raise InputError(f"A .npy file holds one array, but there are {len(arrays)}. Write a .npz file.")
    with replacing(path) as file:
        if path.suffix == ".npy":
            np.save(file, *storable.values())
        else:
            np.savez(file, **storable)
