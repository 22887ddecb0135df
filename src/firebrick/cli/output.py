"""The terminal. Names from files and from users are shown as text, never as markup or control codes."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import typer

_UNPRINTABLE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def show(text: str, *, stderr: bool = False) -> None:
    typer.echo(printable(text), err=stderr)


def show_table(header: Sequence[str], rows: Iterable[Sequence[str]], numbers: int = 0) -> None:
    """The first `numbers` columns are set to the right."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for position, title in enumerate(header):
        table.add_column(title, justify="right" if position < numbers else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console().print(table)


@contextmanager
def stages() -> Iterator[Callable[[str], None]]:
    """Yields a function to call as each stage starts. A terminal also gets a spinner."""
    from rich.console import Console
    from rich.text import Text

    console = Console(stderr=True)
    with console.status("") as status:

        def start(stage: str) -> None:
            console.print(Text(printable(stage)), soft_wrap=True)
            status.update(Text("working", style="dim"))

        yield start


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:.{2 if seconds * scale < 10 else 1}f} {unit}"


def byte_size(count: int) -> str:
    return f"{count / 1e6:,.1f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"
