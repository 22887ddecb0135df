"""Compiles through every interface, saves, loads and calls, and fails if anything starts a process.

Run it as a script, in an empty directory: an audit hook cannot be removed.
"""

import os
import sys
import traceback

STARTING = ("subprocess.", "os.system", "os.exec", "os.fork", "os.posix_spawn", "os.spawn", "pty.spawn")
started = []


def watch(event, arguments):
    if event.startswith(STARTING):
        started.append(f"{event}{arguments[:2]}\n{''.join(traceback.format_stack(limit=12))}")


def main():
    import numpy as np
    import torch
    from torch import nn

    # What importing torch starts is not of Firebrick's doing. Everything after it is.
    sys.addaudithook(watch)
    import firebrick

    module = nn.Sequential(nn.Conv1d(3, 8, 3), nn.GELU(), nn.Flatten(), nn.Linear(48, 4)).eval()
    x = torch.randn(5, 3, 8)
    examples = [(torch.randn(1, 3, 8),), (torch.randn(9, 3, 8),)]
    firebrick.compile(module, examples).save("model.brick")
    models = {
        "a file": firebrick.load("model.brick"),
        "TorchScript": firebrick.compile(torch.jit.trace(module, x), examples),
        "an exported program": firebrick.compile(torch.export.export(module, (x,))),
        "the decorator": firebrick.compile(lambda x: module(x)),
        "the backend": torch.compile(module, backend="firebrick"),
    }
    with torch.no_grad():
        for name, model in models.items():
            np.testing.assert_allclose(model(x), module(x), atol=1e-5, err_msg=name)
    os.remove("model.brick")


if __name__ == "__main__":
    main()
    print("\n".join(started) or "Every interface works, and no process was started.")
    sys.exit(bool(started))
