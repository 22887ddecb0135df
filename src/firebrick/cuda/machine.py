"""The card that code is generated for, and the constants that schedules are tuned by. None has been timed."""

from __future__ import annotations

from firebrick.errors import DeviceError
from firebrick.runtime.target import Target

# The oldest PTX that knows each architecture and has warp shuffles, so that an old driver can load it.
# A card in between, or a newer one, takes the architecture before it: the driver compiles PTX forwards.
PTX_VERSIONS = {50: 60, 60: 60, 61: 60, 70: 60, 75: 63, 80: 70, 86: 71, 89: 78, 90: 78}

# A kernel that has the whole card runs in blocks of this many threads, and loops once it has the most blocks.
GRID_WIDTH = 256
MOST_BLOCKS = 8192
# About as many threads as a middling card keeps in flight.
CARD_THREADS = 2**16
# Steps that share a launch run in one block, as wide as a block can be.
BLOCK_WIDTH = 1024

# Work is counted in scalar operations, of which one block does about 2**16 in a microsecond, and a launch
# costs several microseconds. These are the most that one block takes on: as a whole call, as one step of a
# recurrence, and as one kernel among larger ones.
BLOCK_CALL_WORK = 2**20
BLOCK_STEP_WORK = 2**19
BLOCK_KERNEL_WORK = 2**16
# Every card has 48 KiB of shared memory for a block. A call of one launch keeps its scratch memory there.
SHARED_SCRATCH_BYTES = 40 * 1024
# A kernel's parameters take at most 4 KiB.
MOST_WORDS = 512

# Products of more multiplications than this go to torch's libraries, unless they have so few rows that they
# only stream their weights.
LIBRARY_MULTIPLICATIONS = 2**20
STREAMED_ROWS = 2


def target_for(capability: int) -> Target:
    if capability < min(PTX_VERSIONS):
        raise DeviceError(
            f"Firebrick needs a GPU of sm_{min(PTX_VERSIONS)} or later, not sm_{capability}.\n"
            'Use device="cpu".'
        )
    known = max(each for each in PTX_VERSIONS if each <= capability)
    return Target("nvptx64-nvidia-cuda", f"sm_{known}", frozenset({f"ptx{PTX_VERSIONS[known]}"}))


def has_fast_halves(target: Target) -> bool:
    """Whether the card has tensor cores."""
    return int(target.cpu.removeprefix("sm_")) >= 70
