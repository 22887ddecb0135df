"""Makes the results that have field names: named tuples, dataclasses and `ModelOutput`s.

A file's word is not enough to import a module or to call a class. The original class is used only if the
caller has imported it, and it is a plain container of these fields. Otherwise a named tuple stands in.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

Maker = Callable[[Sequence[Any]], Any]


def record_maker(name: str, keys: tuple[str, ...]) -> Maker:
    """What makes a record from its values. `name` is `module:qualified.name`."""
    kind: Any = _imported(name)
    if isinstance(kind, type) and issubclass(kind, tuple) and getattr(kind, "__match_args__", None) == keys:
        # Torch's own result types are struct sequences, which are made from one tuple.
        return kind if hasattr(kind, "n_fields") else functools.partial(tuple.__new__, kind)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        absent = dict.fromkeys(field.name for field in dataclasses.fields(kind))
        if absent.keys() >= set(keys):
            return lambda values: _fill(kind, absent, dict(zip(keys, values)))
    return functools.partial(stand_in, name, keys)


def _imported(name: str) -> Any:
    module, _, path = name.partition(":")
    found = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)  # `getattr` would wake a lazy module
    return found


def _fill(kind: Any, absent: dict[str, None], values: dict[str, Any]) -> Any:
    """The values are those that `__init__` left behind, so it must not run on them again."""
    record = kind.__new__(kind)
    for key, value in (absent | values).items():
        object.__setattr__(record, key, value)
        if isinstance(record, dict) and value is not None:  # a `ModelOutput` is also a dict of what is set
            record[key] = value
    return record


def stand_in(name: str, keys: tuple[str, ...], values: Sequence[Any]) -> Any:
    """A named tuple whose items can also be had by key, as from a `ModelOutput`."""
    return _stand_in_type(name, keys)._make(values)


@functools.cache
def _stand_in_type(name: str, keys: tuple[str, ...]) -> Any:
    positions = {key: position for position, key in enumerate(keys)}

    def item(self: tuple[Any, ...], key: Any) -> Any:
        return tuple.__getitem__(self, positions[key] if isinstance(key, str) else key)

    members = {
        "__slots__": (),
        "__getitem__": item,
        "__reduce__": lambda self: (stand_in, (name, keys, tuple(self))),
    }
    short = name.rpartition(":")[2].rpartition(".")[2]
    base = collections.namedtuple("Record", keys, rename=True)  # type: ignore[misc]
    return type(short if short.isidentifier() else "Record", (base,), members)
