"""The register tile must stay in registers on every kind of CPU, also those that cannot run here."""

import re

import pytest

from firebrick import lang
from firebrick.cpu.machine import machine_of
from firebrick.cpu.tile import Walk, fitting_tiles, multiply_tile
from firebrick.graph import DType
from firebrick.lang import codegen
from firebrick.runtime.target import Target

X86, AVX2 = "x86_64-unknown-linux-gnu", {"avx", "avx2", "fma"}
AVX512 = AVX2 | {"avx512f", "avx512bw", "avx512dq", "avx512vl"}
CPUS = [
    Target(X86, "znver3", frozenset(AVX2)),
    Target(X86, "alderlake", frozenset(AVX2)),
    Target(X86, "znver5", frozenset(AVX512)),
    Target(X86, "sapphirerapids", frozenset(AVX512)),
    Target("aarch64-unknown-linux-gnu", "cortex-a78", frozenset({"neon"})),
]


def spills(target, tile):
    """The accesses to the stack in the loop that multiplies."""
    walk = Walk(((510, tile.pack),), 1040, tile.vectors * tile.lanes, tile.columns)
    module = lang.Module(target.features)
    pointers = [lang.PointerTo(DType.float32)] * 3
    module.define("f", pointers, lambda *p: multiply_tile(lang.Sizes({}), tile, walk, *p), exported=True)
    assembly = codegen.assembly(module, target.triple, target.cpu)
    loop = re.search(r"^(\.LBB\w+):.*?\s\1$", assembly, re.DOTALL | re.MULTILINE).group()
    assert re.search("fmadd|fmla", loop)
    return len(re.findall(r"%r[sb]p\)|\[sp", loop))


@pytest.mark.parametrize("target", CPUS, ids=lambda target: target.cpu)
@pytest.mark.parametrize("paired", [False, True])
def test_the_tallest_tile_of_each_width_never_spills(target, paired):
    machine = machine_of(target, "float32")
    tiles = fitting_tiles(machine, DType.float32, 99, 999, 1 if paired else 2, paired and machine.adders)
    tallest = {(tile.vectors, tile.pack): tile for tile in sorted(tiles, key=lambda tile: tile.rows)}
    assert {tile: count for tile in tallest.values() if (count := spills(target, tile))} == {}
