"""TorchScript as a Python function that interprets it. That function is captured like any other,
so it shares the operators, the ranges and the checks, and it knows no device but the host."""

from firebrick.capture.script.diagnosis import FrozenSize
from firebrick.capture.script.files import is_script_file, load
from firebrick.capture.script.interpreter import interpreted
from firebrick.capture.script.reader import Script

__all__ = ["FrozenSize", "Script", "interpreted", "is_script_file", "load"]
