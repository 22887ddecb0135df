"""Runs a program, on real tensors or under a trace."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Sequence
from typing import Any

import torch

from firebrick.capture import places
from firebrick.capture.script import control, diagnosis, language, operators
from firebrick.capture.script.copies import Copies
from firebrick.capture.script.counts import is_open
from firebrick.capture.script.integers import Integers
from firebrick.capture.script.language import ScriptError
from firebrick.capture.script.operands import packed
from firebrick.capture.script.program import Block, Step
from firebrick.capture.script.reader import read
from firebrick.errors import CompileError


def interpreted(script: Any) -> Callable[..., Any]:
    """A function that does what the script does, and closes over its tensors."""
    program, held = read(script)

    def forward(*args: Any, **kwargs: Any) -> Any:
        bound = program.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        interpreter = _Interpreter(program.body)
        for name, values in program.integers.items():
            interpreter.integers.note(held[name], values)
        (result,) = interpreter.run(program.body, list(bound.arguments.values()), held)
        interpreter.copies.check_read((args, kwargs, held))
        return result

    forward.__signature__ = program.signature  # type: ignore[attr-defined]
    return forward


class _Interpreter:
    def __init__(self, body: Block) -> None:
        self.body = body
        self.integers = Integers()
        self.copies = Copies()
        self.tracing = torch.compiler.is_compiling()

    def run(self, block: Block, arguments: Sequence[Any], outer: Any) -> list[Any]:
        values: Any = ChainMap(dict(zip(block.parameters, arguments, strict=True)), outer)
        for position, step in enumerate(block.steps):
            try:
                values.update(zip(step.outputs, self.perform(step, values)))
            except control.Unlike as unlike:
                if block is not self.body or unlike.blocks is not step.blocks:
                    raise
                # A rank cannot depend on data, so each side gets its own copy of the rest of the program.
                return control.ending(
                    self.run, values[step.inputs[0]], block.endings(position), values, outer
                )
        results = [values[name] for name in block.results]
        self.copies.check_read(results)
        return results

    def perform(self, step: Step, values: Any) -> Sequence[Any]:
        inputs = [values[name] for name in step.inputs]
        if step.kind != "prim::GetAttr":
            self.copies.check_read([inputs, [values[name] for block in step.blocks for name in block.reads]])
        if step.kind == "prim::If":
            return self.branch(inputs[0], step.blocks, values)
        if step.kind == "prim::Loop":
            return self.loop(inputs[0], inputs[1], inputs[2:], step.blocks[0], values)
        try:
            result = self.evaluate(step, inputs)
        except (RuntimeError, IndexError) as error:
            if self.tracing:
                raise
            raise diagnosis.failure(self.body, step, values, error) from error
        if step.kind.endswith("Unpack") and len(result) != len(step.outputs):
            raise ScriptError(
                f"there are {len(result)} values to unpack, but their count is fixed at {len(step.outputs)}"
            )
        return result if len(step.outputs) > 1 or step.kind.endswith("Unpack") else [result]

    def evaluate(self, step: Step, inputs: list[Any]) -> Any:
        library, name = step.kind.split("::")
        if library in ("aten", "prim"):
            if name in language.GENERAL:
                return language.GENERAL[name](*inputs)
            if name in language.CONVERSIONS:
                return language.CONVERSIONS[name](self.number(inputs[0]))
            if name in language.PLAIN and not any(map(torch.is_tensor, inputs)):
                return language.PLAIN[name](*inputs)
        match name if library == "prim" else None:
            case "Constant":
                return step.detail
            case "TupleConstruct":
                return step.detail(*inputs) if step.detail else tuple(inputs)
            case "GetAttr":
                return inputs[0][step.detail]
            case "SetAttr":
                return inputs[0].update({step.detail: inputs[1]})
            case "isinstance":
                return any(language.is_instance(inputs[0], kind) for kind in step.detail)
            case "NumToTensor":
                tensor = packed(inputs[0])
                self.integers.note(tensor, inputs[0])
                return tensor
        if step.schema is None or len(step.schema.arguments) != len(inputs):
            raise CompileError(
                f"TorchScript's `{step.kind}`{places.at(step.line)} is not supported. Write that step with "
                "tensor operators, or compile the Python module."
            )
        arguments = operators.prepared(step.schema, inputs)
        if self.tracing and step.kind == "aten::reshape" and self.body.never_changes(step.outputs[0]):
            # Whether it can be a view depends on which sizes are 1, and asking would split the range.
            return packed(arguments[0]).view(arguments[1])
        if library != "aten" or not self.tracing:
            return operators.call(step.schema, arguments)
        return self.integers.call(step.schema, arguments)

    def number(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        # Outside a trace the tensor itself is read, so that the check covers what `Integers` works out.
        return self.integers.number(value) if self.tracing else value.item()

    def branch(self, condition: Any, blocks: Sequence[Block], values: Any) -> list[Any]:
        then, otherwise = blocks
        if not is_open(condition):
            return self.run(then if condition else otherwise, (), values)
        if then.raises or otherwise.raises:
            torch._assert_async(packed(condition) != then.raises, "the script raises an error")
            return self.run(otherwise if then.raises else then, (), values)
        if not control.is_plain(blocks, values, ()):
            raise NotImplementedError("a branch that data decides cannot change a list or an attribute")
        results = control.branch(self.run, condition, blocks, values)
        for block in blocks:
            self.note_copies(results, block, block.results, values)
        return results

    def loop(self, count: Any, proceed: Any, carried: list[Any], body: Block, values: Any) -> list[Any]:
        """A loop is unrolled for as long as its course is known."""
        index = 0
        while True:
            symbolic = isinstance(count, torch.SymInt) or is_open(proceed)
            if symbolic and control.is_plain([body], values, carried):
                results = control.loop(self.run, [index, count, proceed], carried, body, values)
                self.note_copies(results, body, body.results[1:], values)
                for result, start, name in zip(results, carried, body.parameters[1:]):
                    self.copies.note(result, start, changed=name in body.written)
                return results
            if not (index < count and proceed):
                return carried
            proceed, *carried = self.run(body, [index, *carried], values)
            index += 1

    def note_copies(self, results: list[Any], block: Block, names: Sequence[str], values: Any) -> None:
        for result, name in zip(results, names):
            self.copies.note(result, [values[each] for each in block.origins([name]) if each in block.reads])
