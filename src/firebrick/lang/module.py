"""Functions, calls, and the module that holds them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from firebrick.graph import DType
from firebrick.lang.emitter import Emitter, assign, declare, emit, writing
from firebrick.lang.memory import Pointer
from firebrick.lang.values import Value, integer, spell

Passed: TypeAlias = "Value | Pointer | int"


@dataclass(frozen=True)
class PointerTo:
    """The type of a parameter that is a pointer."""

    dtype: DType


@dataclass(frozen=True)
class Callee:
    """A function with the C calling convention. An `int` argument is passed as int64."""

    ref: str
    returns: DType | None

    def __call__(self, *arguments: Passed) -> Any:
        """The result, a `Value`, if there is one."""
        listed = ", ".join(str(integer(a) if isinstance(a, int) else a) for a in arguments)
        if self.returns is None:
            return emit(f"call void {self.ref}({listed})")
        return Value(assign(f"call {spell(self.returns)} {self.ref}({listed})"), self.returns)

    @property
    def address(self) -> Value:
        return Pointer(self.ref, DType.uint8).address


def external(name: str, returns: DType | None = None) -> Callee:
    """A function or variable of the process, such as one of CPython's. Pointers come back as int64."""
    declare(name, "void", [])  # each call states its own type
    return Callee(f"@{name}", returns)


def function_at(address: Value, returns: DType | None = None) -> Callee:
    return Callee(assign(f"inttoptr {address} to ptr"), returns)


class Module:
    """A set of functions that are compiled together, for a target with these LLVM features."""

    def __init__(self, features: frozenset[str]) -> None:
        self.features = features
        self._declarations: dict[str, str] = {}
        self._definitions: list[str] = []
        self._shared: dict[str, Callee] = {}
        self._kernel_notes: list[str] = []

    def define(
        self,
        name: str,
        parameters: Sequence[DType | PointerTo],
        body: Callable[..., Value | None],
        returns: DType | None = None,
        *,
        exported: bool = False,
        inline: bool = False,
    ) -> Callee:
        """Write a function by calling `body` on its parameters. It may be done while writing another.

        Functions that are not exported are numbered, and equal ones are shared.
        """
        assert name.isidentifier()
        arguments = [
            Pointer(f"%p{n}", kind.dtype) if isinstance(kind, PointerTo) else Value(f"%p{n}", kind)
            for n, kind in enumerate(parameters)
        ]
        emitter = Emitter(self.features, self._declarations)
        with writing(emitter):
            result = body(*arguments)
        ending = "ret void" if returns is None else "unreachable" if result is None else f"ret {result}"
        lines = "\n".join([*emitter.allocations, *emitter.lines, ending])
        attributes = f"{'alwaysinline' if inline else 'noinline'} #0"
        text = f"({', '.join(map(str, arguments))}) {attributes} {{\n{lines}\n}}"
        if not exported and text in self._shared:
            return self._shared[text]
        callee = Callee(f"@{name}" if exported else f"@{name}.{len(self._definitions)}", returns)
        spelled = "void" if returns is None else spell(returns)
        self._definitions.append(f"define {'' if exported else 'internal '}{spelled} {callee.ref}{text}")
        self._shared[text] = callee
        return callee

    def define_kernel(
        self, name: str, threads: int, body: Callable[[Pointer], int], *, alone: bool = False
    ) -> str:
        """Write a GPU's entry point, for blocks of `threads`, and return its name. Equal ones are shared.

        Its one parameter is an array of int64 words, passed by value. `body` returns how many it has used.
        A block that runs `alone` may take all of its processor's registers.
        """
        assert name.isidentifier()
        emitter = Emitter(self.features, self._declarations)
        with writing(emitter):
            words = body(Pointer("%words", DType.int64))
        lines = "\n".join([*emitter.allocations, *emitter.lines, "ret void"])
        text = f"(ptr byval([{max(words, 1)} x i64]) align 8 %words) #0 {{ ; {threads} threads\n{lines}\n}}"
        if text not in self._shared:
            callee = self._shared[text] = Callee(f"@{name}_{len(self._definitions)}", None)
            self._definitions.append(f"define void {callee.ref}{text}")
            limits = f'!"maxntidx", i32 {threads}' + ', !"minctasm", i32 1' * alone
            self._kernel_notes.append(f'!{{ptr {callee.ref}, !"kernel", i32 1, {limits}}}')
        return self._shared[text].ref[1:]

    def __str__(self) -> str:
        # Without these, LLVM splits 512-bit vectors on some CPUs, and turns loops into calls of libc.
        attributes = 'nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512" "no-builtins"'
        notes = [f"!{n} = {note}" for n, note in enumerate(self._kernel_notes)]
        if notes:
            notes.append(f"!nvvm.annotations = !{{{', '.join(f'!{n}' for n in range(len(notes)))}}}")
        return "\n".join(
            [*self._declarations.values(), *self._definitions, f"attributes #0 = {{{attributes}}}", *notes]
        )
