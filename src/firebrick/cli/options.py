"""The parameters that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A .brick file.", show_default=False)]
ArrayFiles = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="[FILE]...",
        help="The inputs: .npy files in order, or .npz files with the names that `inspect` lists.",
        show_default=False,
    ),
]
Device = Annotated[str, typer.Option(help="Where the model runs: cpu, cuda, or a card such as cuda:1.")]
Threads = Annotated[
    int | None,
    typer.Option(min=1, help="The most threads that one call may use.  [default: the usable cores]"),
]
