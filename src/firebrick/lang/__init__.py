"""The loop language: ordinary Python over overloaded values, which writes LLVM IR. Also our vector math."""

from firebrick.lang.control import branch, leave, loop, repeat, when
from firebrick.lang.emitter import has_feature
from firebrick.lang.memory import CACHE_LINE, Pointer, Variable, pointer, stack
from firebrick.lang.module import Callee, Module, PointerTo, external, function_at
from firebrick.lang.sizes import Sizes
from firebrick.lang.values import Value, const, fma, greater, integer, lesser, select, splat
from firebrick.lang.vectors import any_lane, assemble, extract, fold, iota, repeated, shuffle, transpose

__all__ = [
    "CACHE_LINE",
    "Callee",
    "Module",
    "Pointer",
    "PointerTo",
    "Sizes",
    "Value",
    "Variable",
    "any_lane",
    "assemble",
    "branch",
    "const",
    "external",
    "extract",
    "fma",
    "fold",
    "function_at",
    "greater",
    "has_feature",
    "integer",
    "iota",
    "leave",
    "lesser",
    "loop",
    "pointer",
    "repeat",
    "repeated",
    "select",
    "shuffle",
    "splat",
    "stack",
    "transpose",
    "when",
]
