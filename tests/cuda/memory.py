"""The memory and the streams of a simulated card. Work is done at once, but must be right if it were not.

Each stream has a vector clock. Two streams that touch one block, one of them writing, must be ordered by
an event or by the host. A block must outlive the work on it, unless torch's allocator would see to that.
"""

import bisect
import weakref
import zlib
from dataclasses import dataclass, field

import numpy as np
import torch

MARGIN, POISON = 64, 0xFF  # fresh memory reads as NaN, and as -1


@dataclass(eq=False)
class Stream:
    card: int
    number: int
    blocking: bool = False
    clock: dict = field(default_factory=dict)
    capture: object = None

    def follow(self, clock):
        for stream, tick in clock.items():
            self.clock[stream] = max(tick, self.clock.get(stream, 0))


@dataclass(eq=False)
class Block:
    start: int
    size: int
    stream: Stream  # the one that it was allocated for
    pool: object
    backing: np.ndarray
    kept_for: set = field(default_factory=set)
    writes: dict = field(default_factory=dict)  # the last tick of each stream
    reads: dict = field(default_factory=dict)
    live: bool = True

    def checksum(self):
        return zlib.crc32(self.backing)

    def is_intact(self):
        return (self.backing[:MARGIN] == POISON).all() and (
            self.backing[MARGIN + self.size :] == POISON
        ).all()


class Memory:
    def __init__(self, complain):
        self._complain = complain
        self._starts, self._blocks = [], {}
        self._dropped = []  # the collector can run at any moment, so it only leaves a note
        self.host = Stream(-1, -1)  # what the host has waited for

    @property
    def live_bytes(self):
        self.sweep()
        return sum(block.size for block in self._blocks.values())

    def allocate(self, shape, dtype, stream, pool):
        self.sweep()
        size = int(np.prod(shape, dtype=np.int64)) * dtype.itemsize
        backing = np.full(size + 2 * MARGIN, POISON, np.uint8)
        # An empty tensor has an address too, by which its device is known.
        window = backing[MARGIN : MARGIN + max(size, 16)]
        block = Block(window.ctypes.data, size, stream, pool, backing)
        weakref.finalize(window, self._dropped.append, block)
        bisect.insort(self._starts, block.start)
        self._blocks[block.start] = block
        with torch._C.DisableTorchFunction():
            storage = torch.from_numpy(window).untyped_storage()
            return torch.empty(0, dtype=dtype, device="cpu").set_(storage, 0, tuple(shape))

    def block_at(self, address):
        position = bisect.bisect_right(self._starts, address)
        block = self._blocks[self._starts[position - 1]] if position else None
        return block if block and address <= block.start + block.size else None

    def block_of(self, tensor):
        with torch._C.DisableTorchFunction():
            plain = tensor.is_cpu and tensor.layout is torch.strided and not tensor.is_nested
            return self.block_at(tensor.untyped_storage().data_ptr()) if plain else None

    def perform(self, stream, blocks, work):
        """Do the work, which touches only these blocks, as the stream's next."""
        self.sweep()
        blocks = set(blocks)
        stream.follow(self.host.clock)
        tick = stream.clock[stream] = stream.clock.get(stream, 0) + 1
        before = {block: block.checksum() for block in blocks}
        result = work()
        for block in blocks:
            wrote = block.checksum() != before[block]
            earlier = [*block.writes.items(), *(block.reads.items() if wrote else ())]
            if any(stream.clock.get(other, 0) < then for other, then in earlier):
                self._complain("two streams race for a block of memory")
            if block.stream.card != stream.card:
                self._complain("a card was given another card's memory")
            if not block.live and not (block.pool and block.pool.users):
                self._complain("memory was used after it was freed")
            if not block.is_intact():
                self._complain("a write fell outside its block of memory")
            (block.writes if wrote else block.reads)[stream] = tick
        return result

    def sweep(self):
        while self._dropped:
            block = self._dropped.pop()
            block.live = False
            del self._blocks[block.start], self._starts[bisect.bisect_left(self._starts, block.start)]
            for stream, tick in [*block.writes.items(), *block.reads.items()]:
                known = max(self.host.clock.get(stream, 0), block.stream.clock.get(stream, 0))
                if known < tick and stream not in block.kept_for and not block.pool:
                    self._complain("memory was freed while another stream may still be using it")
