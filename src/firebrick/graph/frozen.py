"""Frozen dataclasses that are quick to define, for the modules that loading a model imports.

`dataclass(frozen=True)` compiles six methods for each class, which took longer than all the rest of a load.
Here only `__init__` is compiled.
"""

from __future__ import annotations

from dataclasses import FrozenInstanceError, dataclass, field, fields
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeVar

T = TypeVar("T")

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:  # Python 3.10 lacks it, and only type checkers read it

    def dataclass_transform(**_options):
        return lambda decorator: decorator


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(kind: type[T]) -> type[T]:
    """The dataclasses that derive from one of these must be made by it too."""
    made: Any = dataclass(kind, repr=False, eq=False)
    values = attrgetter("__class__.__name__", *(member.name for member in fields(made)))
    made.__eq__ = lambda a, b: values(a) == values(b) if type(a) is type(b) else NotImplemented
    made.__hash__ = lambda self: hash(values(self))
    made.__repr__, made.__setattr__, made.__delattr__ = _show, _set_once, _refuse
    return kind


def _show(self: Any) -> str:
    shown = (f"{member.name}={getattr(self, member.name)!r}" for member in fields(self) if member.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"


def _set_once(self: Any, name: str, value: object) -> None:
    if name in self.__dict__ or name not in self.__dataclass_fields__:
        _refuse(self, name)
    self.__dict__[name] = value


def _refuse(self: Any, name: str) -> None:
    raise FrozenInstanceError(f"cannot change field {name!r}")
