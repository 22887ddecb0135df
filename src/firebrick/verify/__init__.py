"""The check of a compiled model against eager PyTorch, across its range.
On a miss it goes node by node, to name the operator and the user's line."""

from firebrick.verify.compare import Unfaithful, check
from firebrick.verify.probe import make_probe

__all__ = ["Unfaithful", "check", "make_probe"]
