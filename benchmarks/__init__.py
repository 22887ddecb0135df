"""Firebrick timed beside other runtimes. docs/performance.md describes the method."""
