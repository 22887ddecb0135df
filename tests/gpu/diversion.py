"""Sends tests that were written for the CPU to a GPU."""

import torch

from firebrick.api import compilation, model
from firebrick.build import located
from firebrick.capture.trees import map_leaves


def divert(gpu, patch):
    attach = model.Model._attach

    def attach_with_carrier(self, *arguments):
        attach(self, *arguments)
        call = self.__call__

        def carried(*args, **kwargs):
            moved = []

            def there(leaf):
                if not isinstance(leaf, torch.Tensor):
                    return leaf
                copy = gpu.put(leaf)
                moved.append((leaf, copy, copy._version))
                return copy

            args, kwargs = map_leaves((args, kwargs), there)
            result = call(*args, **kwargs)
            for original, copy, version in moved:
                if copy._version != version:  # the model wrote to it
                    original.detach().copy_(gpu.get(copy))
            return map_leaves(result, lambda leaf: gpu.get(leaf) if isinstance(leaf, torch.Tensor) else leaf)

        self.__call__ = carried

    patch.setattr(model.Model, "_attach", attach_with_carrier)
    for module in (model, compilation):
        patch.setattr(module, "located", lambda device: located("cuda" if device == "cpu" else device))
