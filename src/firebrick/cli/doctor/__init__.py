"""`firebrick doctor`: what this machine has, and whether models run on it."""

import json
from typing import Annotated

import typer

from firebrick.cli.output import show


def doctor(
    devices: Annotated[
        list[str] | None,
        typer.Option(
            "--device",
            metavar="DEVICE",
            help="Test this device, and fail if it is missing. May be repeated.  [default: all]",
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
) -> None:
    """Report the CPU, libraries, cache and GPUs, and check a small model on each device."""
    from firebrick.cli.doctor.examination import examine

    findings = []
    for finding in examine(devices or ()):
        findings.append(finding)
        if not as_json:
            show(str(finding))  # at once, so that a crash in a broken library shows how far it got
    healthy = all(finding.status != "failed" for finding in findings)
    if as_json:
        show(json.dumps({"ok": healthy, "findings": list(map(vars, findings))}, indent=2))
    if not healthy:
        raise typer.Exit(1)
