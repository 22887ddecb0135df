"""The `firebrick` commands. Only `compile` needs torch.
Each imports what is slow only when it runs, so that the others start quickly."""

import typer

from firebrick.cli.bench import bench
from firebrick.cli.compile import compile
from firebrick.cli.doctor import doctor
from firebrick.cli.inspect import inspect
from firebrick.cli.output import show
from firebrick.cli.run import run
from firebrick.errors import Error

app = typer.Typer(
    help="Compile a PyTorch model to a .brick file, then run, time or inspect it without torch.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in compile, run, bench, inspect, doctor:
    app.command()(command)


def main(arguments: list[str] | None = None) -> None:
    """Exits with 0 on success, 1 on an error, and 2 on a wrong command line."""
    try:
        app(arguments, prog_name="firebrick")
    except (Error, OSError, MemoryError) as error:
        show(f"error: {str(error) or 'out of memory'}", stderr=True)
        raise SystemExit(1) from None
