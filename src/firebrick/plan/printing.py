"""A program as text, for `firebrick inspect`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator

from firebrick.graph.terms import Term, walk
from firebrick.plan.program import Kernel, Program, Repeat, Step
from firebrick.tensor import Expr, Tensor

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "lt": "<", "le": "<=", "eq": "==", "ne": "!="}


def program_text(program: Program) -> str:
    names: dict[Tensor, str] = {}

    def name(buffer: Tensor) -> str:
        location = program.locations.get(buffer)
        return names.setdefault(buffer, f"{location.space if location else 'value'}{len(names)}")

    def lines(steps: tuple[Step, ...], indent: str) -> Iterator[str]:
        for step in steps:
            if isinstance(step, Repeat):
                yield f"{indent}for step in range({step.step.extent}):"
                yield from lines(step.kernels, indent + "  ")
            else:
                yield f"{indent}{step.label}  # {', '.join(map(str, step.origins))}"
                yield from (f"{indent}  {line}" for line in _kernel_lines(step, name))

    prepare = f"prepare: {program.constant_bytes} bytes of constants"
    run = f"run: {program.scratch_bytes} bytes of scratch"
    return "\n".join([prepare, *lines(program.prepare, "  "), run, *lines(program.run, "  ")])


def _kernel_lines(kernel: Kernel, name: Callable[[Tensor], str]) -> list[str]:
    roots = [operand.body for operand in kernel.operands.values()] + [store.value for store in kernel.stores]
    uses = Counter(arg for term in walk(*roots) for arg in term.args if isinstance(arg, Term))
    shared: dict[Expr, str] = {}
    lines: list[str] = []

    def text(term: object) -> str:
        if not isinstance(term, Expr):
            return str(term)
        if term.op in ("constant", "size"):
            return str(term.args[0])
        if term.op == "checked":
            return text(term.args[0])
        if term.op == "read":
            return f"{name(term.args[0])}[{term.args[1]}]"
        if term in shared:
            return shared[term]
        args = [text(arg) for arg in term.args]
        call = f"{term.dtype if term.op == 'cast' else term.op}({', '.join(args)})"
        spelled = f"({args[0]} {_INFIX[term.op]} {args[1]})" if term.op in _INFIX else call
        if uses[term] > 1:
            shared[term] = f"t{len(shared)}"
            lines.append(f"{shared[term]} = {spelled}")
        return shared.get(term, spelled)

    fused = (
        body
        for tensor, body in kernel.operands.items()
        if kernel.routine and tensor not in kernel.routine.packed
    )
    for n, operand in enumerate(fused):
        lines.append(f"operand{n}{list(operand.axes)} = {text(operand.body)}")
    for store in kernel.stores:
        lines.append(
            f"{text(store.target)} = {'result' if store.value is store.target else text(store.value)}"
        )
    return lines
