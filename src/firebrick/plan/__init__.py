"""Planning, for any device: layout, fusion, memory reuse, and what runs once against what runs per call."""

from firebrick.plan.planner import plan
from firebrick.plan.program import Kernel, Program, Repeat, Routine, Step, Store

__all__ = ["Kernel", "Program", "Repeat", "Routine", "Step", "Store", "plan"]
