"""What each operator means, result sizes included, and the lowering of a graph to straight runs."""

from firebrick.ops import families, fft, linalg, queries, random  # noqa: F401  (they register operators)
from firebrick.ops.lower import Lowered, lower

__all__ = ["Lowered", "lower"]
