"""Between a call as it is written and flat lists of tensors.

Each tree of the signature becomes a closure once, so a call interprets nothing.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from firebrick.errors import InputError
from firebrick.graph import Signature
from firebrick.graph.signature import Fixed, Leaf, Nest, Tree
from firebrick.runtime.records import record_maker

# Puts the leaves of a value in their places in a list.
Reader: TypeAlias = "Callable[[Any, list[Any]], None]"
Builder: TypeAlias = "Callable[[Sequence[Any]], Any]"


def flattener(signature: Signature) -> Callable[[tuple[Any, ...], dict[str, Any]], list[Any]]:
    """A function from a call's positional and keyword arguments to its flat inputs."""
    parameters, count = signature.parameters, len(signature.inputs)
    readers = {parameter.name: _reader(parameter.tree, parameter.name) for parameter in parameters}
    positional = [parameter.name for parameter in parameters if not parameter.keyword_only]
    in_order = [readers[name] for name in positional]
    required = [parameter.name for parameter in parameters if not isinstance(parameter.tree, Fixed)]
    # By the count of positional arguments: the names that must follow, and those that may.
    musts = [frozenset(required).difference(positional[:n]) for n in range(len(positional) + 1)]
    mays = [frozenset(readers).difference(positional[:n]) for n in range(len(positional) + 1)]

    def flatten(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        given = len(args)
        if given >= len(musts) or not musts[given] <= kwargs.keys() <= mays[given]:
            raise _miscounted(signature, positional, required, given, kwargs)
        leaves = [None] * count
        for read, value in zip(in_order, args):
            read(value, leaves)
        for name, value in kwargs.items():
            readers[name](value, leaves)
        return leaves

    return flatten


def _miscounted(
    signature: Signature, positional: list[str], required: list[str], given: int, keywords: Iterable[str]
) -> InputError:
    names = [parameter.name for parameter in signature.parameters]
    if given > len(positional):
        fault = f"The model takes {_counted(len(positional), 'positional argument')}, but was given {given}"
    elif unknown := [name for name in keywords if name not in names]:
        fault = f"The model has no parameter `{unknown[0]}`"
    elif twice := [name for name in keywords if name in positional[:given]]:
        fault = f"`{twice[0]}` was passed both by position and by name"
    else:
        missing = [name for name in required if name not in (*positional[:given], *keywords)]
        fault = f"The call lacks {', '.join(f'`{name}`' for name in missing)}"
    usage = ", ".join([*positional, *(f"{name}=..." for name in names if name not in positional)])
    return InputError(f"{fault}.\nCall it as model({usage}).")


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _reader(tree: Tree, name: str) -> Reader:
    if isinstance(tree, Leaf):
        return _leaf_reader(tree.position)
    if isinstance(tree, Fixed):
        return _fixed_reader(tree.value, name)
    if tree.kind == "record":
        names = [f"{name}.{key}" for key in tree.keys]
    else:
        names = [f"{name}[{key!r}]" for key in tree.keys or range(len(tree.items))]
    readers = [_reader(item, item_name) for item, item_name in zip(tree.items, names)]
    items = {"dict": _dict_items, "record": _record_items}.get(tree.kind, _sequence_items)

    def read(value: Any, leaves: list[Any]) -> None:
        for read_item, item in zip(readers, items(value, tree, name)):
            read_item(item, leaves)

    return read


def _leaf_reader(position: int) -> Reader:
    def read(value: Any, leaves: list[Any]) -> None:
        leaves[position] = value

    return read


def _fixed_reader(fixed: Any, name: str) -> Reader:
    def read(value: Any, _leaves: list[Any]) -> None:
        plain = value is None or isinstance(value, (int, float, str, np.generic))
        if not (plain and (value == fixed or (value != value and fixed != fixed))):
            found = f"is {value!r}" if plain else _described(value)
            raise InputError(
                f"`{name}` {found}, but the model was compiled for {fixed!r}.\n"
                "Compile it again with this value, or with a tensor there if it varies."
            )

    return read


def _sequence_items(value: Any, nest: Nest, name: str) -> Sequence[Any]:
    if isinstance(value, (tuple, list)) and len(value) == len(nest.items):
        return value
    found = f"has {_counted(len(value), 'item')}" if isinstance(value, (tuple, list)) else _described(value)
    raise _misshapen(name, found, f"a {nest.kind} of {len(nest.items)}")


def _dict_items(value: Any, nest: Nest, name: str) -> Sequence[Any]:
    is_mapping = type(value) is dict or isinstance(value, Mapping)
    if is_mapping and len(value) == len(nest.keys):
        items = [value[key] for key in nest.keys if key in value]
        if len(items) == len(nest.keys):
            return items
    found = f"has the keys {list(value)}" if is_mapping else _described(value)
    raise _misshapen(name, found, f"a dict with the keys {list(nest.keys)}")


def _record_items(value: Any, nest: Nest, name: str) -> Sequence[Any]:
    """The original class may be out of reach, so a dict or a plain tuple will do too."""
    if isinstance(value, Mapping):
        return _dict_items(value, nest, name)
    if type(value) in (tuple, list):
        return _sequence_items(value, nest, name)
    try:
        return [getattr(value, str(key)) for key in nest.keys]
    except AttributeError:
        raise _misshapen(name, _described(value), f"a record with the fields {list(nest.keys)}") from None


def _described(value: Any) -> str:
    return f"is of type {type(value).__name__}"


def _misshapen(name: str, found: str, expected: str) -> InputError:
    return InputError(
        f"`{name}` {found}, but the model takes {expected} there.\nNest it as the examples were."
    )


def builder(tree: Tree) -> Builder:
    """A function from the flat results to what the module returns."""
    if isinstance(tree, Fixed):
        return lambda _results: tree.value
    if isinstance(tree, Leaf):
        position = tree.position
        return (lambda results: results[position].item()) if tree.scalar else operator.itemgetter(position)
    builders = [builder(item) for item in tree.items]
    pack = _packer(tree)
    return lambda results: pack([build(results) for build in builders])


def _packer(nest: Nest) -> Builder:
    if nest.kind == "record":
        return record_maker(nest.name, tuple(map(str, nest.keys)))
    if nest.kind == "dict":
        return lambda values: dict(zip(nest.keys, values))
    return tuple if nest.kind == "tuple" else list
