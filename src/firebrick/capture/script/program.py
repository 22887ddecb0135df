"""A TorchScript graph as plain data, and what can be told about a block without running it."""

from __future__ import annotations

from collections.abc import Iterator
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
            return list(self.inputs[:1]) if not written or self.kind == "prim::SetAttr" else []
        pairs = zip(self.inputs, self.schema.arguments)
        return [name for name, a in pairs if a.alias_info and (a.alias_info.is_write or not written)]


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
    def writes(self) -> tuple[str, ...]:
        """The names from outside whose values it may change in place, itself or through a view."""
        written: set[str] = set()
        for step in reversed(list(self.walk())):
            written.update(step.aliased(written=True))
            if not written.isdisjoint(step.outputs):
                written.update(step.aliased(written=False))
        return tuple(name for name in self.reads if name in written)

    @property
    def raises(self) -> bool:
        return any(step.kind == "prim::RaiseException" for step in self.steps)
