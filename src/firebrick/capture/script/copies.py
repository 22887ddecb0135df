"""A branch or a loop that data decides yields copies, where TorchScript may yield the tensor itself.

That shows only if one of the two is written and the other is then read, which is refused.
"""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._pytree import tree_leaves


class Copies:
    def __init__(self) -> None:
        self._pairs: list[tuple[torch.Tensor, int, torch.Tensor]] = []  # one, its version, and the other

    def note(self, copy: Any, originals: Any, *, changed: bool = False) -> None:
        """`changed` says that the copy may have been written already."""
        for one in _tensors(copy):
            for other in _tensors(originals):
                self._pairs += [(one, one._version - changed, other), (other, other._version, one)]

    def check_read(self, values: Any) -> None:
        stale = [other.untyped_storage() for one, version, other in self._pairs if one._version != version]
        if stale and any(x.untyped_storage() is storage for x in _tensors(values) for storage in stale):
            raise NotImplementedError(
                "a tensor is changed in place under one name and read under another, and a branch or a loop "
                "that data decides lies between them"
            )


def _tensors(values: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]
