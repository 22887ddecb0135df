"""Writes one launch as an entry point of PTX."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from firebrick import lang
from firebrick.cuda.launches import Launch, Looped
from firebrick.cuda.machine import BLOCK_WIDTH, MOST_WORDS
from firebrick.cuda.manifest import Base
from firebrick.cuda.scope import Grid, Scope, Stage
from firebrick.errors import CompileError
from firebrick.graph import DType, Size, Symbol
from firebrick.lang import Pointer, Value, gpu
from firebrick.tensor import Tensor

# A base's number and an offset in bytes.
Address: TypeAlias = "tuple[int, Size]"
# A kernel with few buffers is given the address of each, so that equal layers of a model share their code.
# Any other is given bases, and adds the offsets itself.
MOST_ADDRESSES = 32


@dataclass(frozen=True)
class KernelWriter:
    module: lang.Module
    address: Callable[[Tensor], Address]
    failures: dict[str, int]  # the position of each message, filled in as kernels are written
    shared_bytes: int | None  # the size of the scratch memory, if it is the block's shared memory

    def write(self, launch: Launch, symbols: Sequence[Symbol]) -> tuple[str, list[Address | Symbol]]:
        """The entry point's name, and what each word of its parameter holds."""
        words: dict[Address | Symbol, int] = {}
        first = launch.parts[0]
        exact = len(launch.parts) == 1 and isinstance(first, Stage) and len(first.buffers) <= MOST_ADDRESSES

        def body(given: Pointer) -> int:
            def word(meaning: Address | Symbol) -> Value:
                return given[words.setdefault(meaning, len(words))]

            def memory(buffer: Tensor, known: lang.Sizes) -> Pointer:
                base, offset = self.address(buffer)
                if base == Base.SCRATCH and self.shared_bytes is not None:
                    start = gpu.shared_memory("scratch", self.shared_bytes)
                elif exact:
                    return gpu.global_memory(word((base, offset)), buffer.dtype)
                else:
                    start = gpu.global_memory(word((base, 0)), DType.uint8)
                return (start + known.size(offset)).cast(buffer.dtype)

            def fail(message: str, index: Value, extent: Value) -> None:
                record = gpu.global_memory(word((Base.FAILURE, 0)), DType.int64)
                code = lang.integer(1 + self.failures.setdefault(message, len(self.failures)))
                with lang.when(gpu.compare_and_swap(record, lang.integer(0), code).eq(0)):
                    record[1], record[2] = index, extent

            def write_stage(stage: Stage, values: Mapping[Symbol, Value]) -> None:
                scope = Scope(grid, dict(values), {}, fail)
                scope.memory.update({buffer: memory(buffer, scope) for buffer in stage.buffers})
                stage.write(scope)

            grid, values = _grid(launch.width), {symbol: word(symbol) for symbol in symbols}
            for position, part in enumerate(launch.parts):
                if position:
                    gpu.barrier()
                if isinstance(part, Looped):
                    with lang.loop(lang.Sizes(dict(values)).size(part.step.extent)) as step:
                        for stage in part.stages:
                            write_stage(stage, {**values, part.step: step})
                            gpu.barrier()
                else:
                    write_stage(part, values)
            return len(words)

        alone = launch.width == BLOCK_WIDTH
        name = self.module.define_kernel("block" if alone else "grid", launch.width, body, alone=alone)
        if len(words) > MOST_WORDS:
            raise CompileError(
                f"{launch.kernels[-1].origins[-1]} reads {len(words)} separate inputs and weights, "
                f"and a GPU's kernel takes {MOST_WORDS}.\nStack them into one tensor outside the model."
            )
        return name, list(words)


def _grid(width: int) -> Grid:
    thread = gpu.register("tid")
    if width == BLOCK_WIDTH:
        return Grid(width, thread, thread, lang.integer(width))
    return Grid(width, thread, gpu.register("ctaid") * width + thread, gpu.register("nctaid") * width)
