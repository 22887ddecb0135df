"""Lays an ELF object file out as one flat image, so that loading it needs no linker, and so no LLVM.

    a line of JSON │ a word for each import │ a jump through each of those words │ code and constants

The JSON holds the names of the `imports` and the offsets of the `exports`. What follows it runs at the start
of any page, once the imports' addresses are filled in, and is never written again.
"""

from __future__ import annotations

import json
import struct
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from firebrick.errors import CompileError

SYMBOL_TABLE, RELOCATIONS = 2, 4  # the kinds of section
WRITABLE, LOADED = 1, 2  # their flags
UNDEFINED, LOCAL = 0, 0  # a symbol's section, and its binding
WORD_BYTES = 8


class Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    start: int
    size: int
    link: int  # for symbols, the section with their names
    info: int  # for relocations, the section that they patch
    alignment: int
    entry_bytes: int


class Symbol(NamedTuple):
    name: str
    is_local: bool
    section: int
    offset: int


# Takes the offset that is referred to and that of the reference. Gives the bits to set in the 32 there.
Encoding = Callable[[int, int], int]
# What a reference leads to: the symbol, a jump to it if it is imported, or the word with its address.
Route = Literal["direct", "call", "word"]


def _signed(value: int, bits: int) -> int:
    if not -(1 << bits - 1) <= value < 1 << bits - 1:
        raise CompileError("The model's code is too large to link.\nCompile it in several parts.")
    return value % (1 << bits)


def _distance(target: int, place: int) -> int:
    return _signed(target - place, 32)


def _branch(target: int, place: int) -> int:
    return _signed(target - place >> 2, 26)


def _page(target: int, place: int) -> int:
    pages = _signed((target >> 12) - (place >> 12), 21)
    return (pages & 3) << 29 | pages >> 2 << 5


def _within_page(item_bytes: int) -> Encoding:
    return lambda target, _: target % 4096 // item_bytes << 10


@dataclass(frozen=True)
class Architecture:
    name: str
    jump: Callable[[int], bytes]  # to the address in the word that lies this far from the jump
    relocations: Mapping[int, tuple[Route, Encoding]]


# By ELF's machine number. These are all that LLVM uses in position-independent code of the small model.
ARCHITECTURES = {
    62: Architecture(
        "X86_64",
        lambda distance: struct.pack("<2si2s", b"\xff\x25", distance - 6, b"\x0f\x0b"),  # jmp [rip + d]; ud2
        {
            2: ("direct", _distance),  # PC32
            4: ("call", _distance),  # PLT32
            9: ("word", _distance),  # GOTPCREL
            41: ("word", _distance),  # GOTPCRELX
            42: ("word", _distance),  # REX_GOTPCRELX
        },
    ),
    183: Architecture(
        "AARCH64",
        # ldr x16, [pc + d]; br x16
        lambda distance: struct.pack("<2I", 0x58000010 | _signed(distance >> 2, 19) << 5, 0xD61F0200),
        {
            261: ("direct", _distance),  # PREL32
            275: ("direct", _page),  # ADR_PREL_PG_HI21
            277: ("direct", _within_page(1)),  # ADD_ABS_LO12_NC
            278: ("direct", _within_page(1)),  # LDST8_ABS_LO12_NC
            284: ("direct", _within_page(2)),  # LDST16_ABS_LO12_NC
            285: ("direct", _within_page(4)),  # LDST32_ABS_LO12_NC
            286: ("direct", _within_page(8)),  # LDST64_ABS_LO12_NC
            299: ("direct", _within_page(16)),  # LDST128_ABS_LO12_NC
            282: ("call", _branch),  # JUMP26
            283: ("call", _branch),  # CALL26
            311: ("word", _page),  # ADR_GOT_PAGE
            312: ("word", _within_page(8)),  # LD64_GOT_LO12_NC
        },
    ),
}


class ObjectFile:
    """A relocatable, 64-bit, little-endian ELF file."""

    def __init__(self, content: bytes) -> None:
        self._content = content
        machine, table, count = struct.unpack_from("<18xH20xQ12xH", content)
        self.architecture = ARCHITECTURES[machine]
        self.sections = [
            Section(*struct.unpack_from("<2I4Q2I2Q", content, table + 64 * n)) for n in range(count)
        ]
        (symbols,) = (section for section in self.sections if section.kind == SYMBOL_TABLE)
        names = self.read(self.sections[symbols.link])
        self.symbols = [
            Symbol(names[name : names.index(0, name)].decode(), info >> 4 == LOCAL, section, offset)
            for name, info, section, offset in struct.iter_unpack("<IBxHQ8x", self.read(symbols))
        ]

    def read(self, section: Section) -> bytes:
        return self._content[section.start : section.start + section.size]

    def relocations(self, patched: int) -> Iterator[tuple[int, int, Symbol, int]]:
        """The offset, kind, symbol and addend of each reference in a section."""
        for section in self.sections:
            if section.kind == RELOCATIONS and section.info == patched:
                for offset, kind, symbol, addend in struct.iter_unpack("<Q2Iq", self.read(section)):
                    yield offset, kind, self.symbols[symbol], addend


def link(content: bytes) -> bytes:
    """The image of an object file, which `runtime.library` loads."""
    file = ObjectFile(content)
    imports = [symbol for symbol in file.symbols if symbol.section == UNDEFINED and symbol.name]
    image = bytearray(WORD_BYTES * len(imports))
    routes: dict[tuple[Route, Symbol], int] = {}
    for position, symbol in enumerate(imports):
        routes["word", symbol], routes["call", symbol] = WORD_BYTES * position, len(image)
        image += file.architecture.jump(WORD_BYTES * position - len(image))

    starts = {}
    for position, section in enumerate(file.sections):
        if section.flags & LOADED and section.size:
            if section.flags & WRITABLE:
                raise _refusal("a writable section")
            image += bytes(-len(image) % max(section.alignment, 1))
            starts[position] = len(image)
            image += file.read(section)
    defined = {s: starts[s.section] + s.offset for s in file.symbols if s.section in starts}
    for symbol, offset in defined.items():
        routes["direct", symbol] = routes["call", symbol] = offset

    for position, start in starts.items():
        for offset, kind, symbol, addend in file.relocations(position):
            route, encode = file.architecture.relocations.get(kind, (None, _distance))
            if route is None or (route, symbol) not in routes:
                raise _refusal(f"relocation {kind} of {file.architecture.name} against {symbol.name!r}")
            place = start + offset
            (bits,) = struct.unpack_from("<I", image, place)
            struct.pack_into("<I", image, place, bits | encode(routes[route, symbol] + addend, place))

    exports = {symbol.name: offset for symbol, offset in defined.items() if not symbol.is_local}
    header = {"imports": [symbol.name for symbol in imports], "exports": exports}
    return json.dumps(header).encode() + b"\n" + image


def _refusal(what: str) -> CompileError:
    return CompileError(
        f"LLVM generated {what}, which Firebrick cannot link.\n"
        "Report this, with the output of `firebrick doctor`, and try an older llvmlite."
    )
