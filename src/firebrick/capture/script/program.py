"""A TorchScript graph as plain data, and what can be told about a block without running it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from firebrick.capture.places import Line


@dataclass(frozen=True)
class Step:
    kind: str  # as `aten::add`
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    blocks: tuple[Block, ...] = ()
    schema: Any = None  # None for a construct of the language
    detail: Any = None  # a constant's value, an attribute's name, a tuple's class, or the types to test for
    line: Line | None = None
    traced: bool = False  # as opposed to scripted, where every constant is one that its author wrote

    def aliased(self, written: bool) -> list[str]:
        """The inputs that the step writes to, or else those that its results may be views of."""
        if self.schema is None:
            return list(self.inputs[: self.kind == "prim::SetAttr"] if written else self.inputs)
        pairs = zip(self.inputs, self.schema.arguments)
        return [name for name, a in pairs if a.alias_info and (a.alias_info.is_write or not written)]

    @property
    def yielded(self) -> list[str]:
        return [name for block in self.blocks for name in block.results]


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
    def makers(self) -> dict[str, Step]:
        """The step that gives each name its value, as a result or as a parameter of one of its blocks."""
        return {
            name: step
            for step in self.walk()
            for name in (*step.outputs, *(name for block in step.blocks for name in block.parameters))
        }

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

    def never_changes(self, name: str) -> bool:
        """Whether nothing that may share memory with this value is written, or put where it could be."""
        return self._exposed.isdisjoint(self.origins([name]))

    @cached_property
    def _exposed(self) -> set[str]:
        writers = (step for step in self.walk() if step.aliased(written=True))
        return self.origins(name for step in writers for name in step.aliased(written=False))

    def origins(self, names: Iterable[str]) -> set[str]:
        """These names, and those of all that their values may be views of."""
        return self._reached(names, lambda step: (*step.aliased(written=False), *step.yielded))

    def ancestors(self, name: str) -> set[str]:
        """This name, and those of all that its value is computed from."""
        return self._reached([name], lambda step: (*step.inputs, *step.yielded))

    def _reached(self, names: Iterable[str], sources: Callable[[Step], Iterable[str]]) -> set[str]:
        found, pending = set(), list(names)
        while pending:
            if (name := pending.pop()) not in found:
                found.add(name)
                pending += sources(self.makers[name]) if name in self.makers else ()
        return found

    @property
    def raises(self) -> bool:
        return any(step.kind == "prim::RaiseException" for step in self.steps)

    def endings(self, position: int) -> list[Block]:
        """Each side of the branch at this position, followed by all that comes after the branch."""
        branch, rest = self.steps[position], self.steps[position + 1 :]

        def ending(side: Block) -> Block:
            named = (Step("prim::unchecked_cast", (a,), (b,)) for a, b in zip(side.results, branch.outputs))
            return replace(self, parameters=(), steps=(*side.steps, *named, *rest))

        return list(map(ending, branch.blocks))
