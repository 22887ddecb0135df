"""A TorchScript graph as plain data, and what can be told about a block without running it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from firebrick.capture.places import Line


@dataclass(frozen=True)
class Step:
    kind: str  # as `aten::add`
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    blocks: tuple[Block, ...]
    schema: Any  # None for a construct of the language
    detail: Any  # a constant's value, an attribute's name, or the type that is tested for
    line: Line | None

    def aliased(self, written: bool) -> list[str]:
        """The inputs that the step writes to, or else those that its results may be views of."""
        if self.schema is None:
            return list(self.inputs[: self.kind == "prim::SetAttr"] if written else self.inputs)
        pairs = zip(self.inputs, self.schema.arguments)
        return [name for name, a in pairs if a.alias_info and (a.alias_info.is_write or not written)]

    def sources(self, names: set[str]) -> list[str]:
        """What its results, or its blocks' parameters, may be views of, if any of those is named."""
        if names.isdisjoint((*self.outputs, *(name for block in self.blocks for name in block.parameters))):
            return []
        return [*self.aliased(written=False), *(name for block in self.blocks for name in block.results)]


@dataclass(frozen=True)
class Block:
    parameters: tuple[str, ...]
    steps: tuple[Step, ...]
    results: tuple[str, ...]

    def walk(self) -> Iterator[Step]:
        for step in self.steps:
            yield step
            for block in step.blocks:
                yield from block.walk()

    @cached_property
    def reads(self) -> tuple[str, ...]:
        """The names that it takes from outside."""
        own = {*self.parameters, *(name for step in self.steps for name in step.outputs)}
        direct = (name for step in self.steps for name in step.inputs)
        inner = (name for step in self.steps for block in step.blocks for name in block.reads)
        return tuple(name for name in dict.fromkeys((*direct, *inner, *self.results)) if name not in own)

    @cached_property
    def written(self) -> set[str]:
        """The names whose values it may change in place, directly or through a view."""
        return self.origins(name for step in self.walk() for name in step.aliased(written=True))

    @property
    def writes(self) -> tuple[str, ...]:
        return tuple(name for name in self.reads if name in self.written)

    def origins(self, names: Iterable[str]) -> set[str]:
        """These names, and those of all that their values may be views of."""
        found = set(names)
        while more := {name for step in self.walk() for name in step.sources(found) if name not in found}:
            found |= more
        return found

    @property
    def raises(self) -> bool:
        return any(step.kind == "prim::RaiseException" for step in self.steps)
