"""Compiling at the first call, with the weights as inputs: the decorator, and torch.compile's back end.
A call passes a generated guard, which collects its tensors, and goes straight into an ordinary `Model`."""

from firebrick.api.deferred.builds import Options
from firebrick.api.deferred.wrappers import defer

__all__ = ["Options", "defer"]
