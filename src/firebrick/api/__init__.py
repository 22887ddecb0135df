"""The public interface: `compile`, `load`, `Model` and `Input`.
Importing it imports neither torch nor the compiler."""

from firebrick.api.compilation import compile
from firebrick.api.inputs import Input
from firebrick.api.model import Model, load

__all__ = ["Input", "Model", "compile", "load"]
