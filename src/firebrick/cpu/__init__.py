"""Schedules for CPUs: loop nests, register tiles, and the routines built from them."""

from firebrick.cpu.program import describe, emit

__all__ = ["describe", "emit"]
