"""One line of the report."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from firebrick.errors import Error

# Only `failed` changes the exit status. `absent` is for what Firebrick can do without.
Status = Literal["ok", "absent", "warning", "failed"]


@dataclass(frozen=True)
class Finding:
    topic: str
    status: Status
    found: str
    remedy: str = ""

    def __str__(self) -> str:
        heading = f"{self.status:<8} {self.topic:<22} "
        return heading + f"\n{'':{len(heading)}}".join([*self.found.splitlines(), *self.remedy.splitlines()])


def attempt(topic: str, check: Callable[[], str]) -> Finding:
    """What `check` says, or why it failed."""
    try:
        return Finding(topic, "ok", check())
    except Exception as error:
        return explain(topic, "failed", error)


def explain(topic: str, status: Status, error: Exception) -> Finding:
    if isinstance(error, Error):  # its first line is the cause, and the rest the remedy
        found, _, remedy = str(error).partition("\n")
        return Finding(topic, status, found, remedy)
    remedy = (
        "Put right any library that is marked above. If there is none, report this with the whole output."
    )
    return Finding(topic, status, f"{type(error).__name__}: {error}", remedy)
