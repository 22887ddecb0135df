"""The whole examination, in order. The runtime is imported late, since importing it is what may fail."""

from __future__ import annotations

import itertools
import os
import platform
import tempfile
from collections.abc import Generator, Iterator, Sequence
from functools import partial
from importlib import import_module, metadata
from typing import Any

from firebrick.cli.doctor.findings import Finding, attempt, explain
from firebrick.cli.doctor.libraries import examine_libraries
from firebrick.cli.output import byte_size
from firebrick.errors import DeviceError

# The features that decide which code is generated.
NOTABLE_FEATURES = ("sse2", "sse4.1", "avx", "avx2", "fma", "avxvnni", "avx512f", "avx512vnni", "neon")


def examine(devices: Sequence[str]) -> Iterator[Finding]:
    """Self-tests run on `devices` or, if there are none, on all that can be used."""
    statuses = {}
    for finding in itertools.chain([attempt("system", _system)], examine_libraries()):
        statuses[finding.topic] = finding.status
        yield finding
    if "failed" in statuses.values():
        return
    torch = import_module("torch") if statuses["torch"] == "ok" else None
    yield attempt("cpu", _cpu)
    yield _cache()
    cards = yield from _cards(torch)

    from firebrick.cli.doctor import self_tests

    for device in devices or ["cpu", *cards]:
        yield (built := attempt(f"build on {device}", partial(self_tests.build_and_call, device)))
        if torch and built.status == "ok":
            yield attempt(f"compile on {device}", partial(self_tests.compile_and_call, torch, device))


def _system() -> str:
    import_module("firebrick.runtime")  # which refuses an unsupported platform
    version = next((found.version for found in metadata.distributions(name="firebrick")), "(not installed)")
    python, kernel = platform.python_version(), os.uname()
    return f"Firebrick {version}, Python {python}, {kernel.sysname} {kernel.release} on {kernel.machine}"


def _cpu() -> str:
    from firebrick.runtime.cores import usable_cores
    from firebrick.runtime.target import host

    features = " ".join(name for name in NOTABLE_FEATURES if name in host().features)
    return f"{host().cpu} with {features}; usable cores: {usable_cores()}"


def _cache() -> Finding:
    from firebrick.runtime import cache

    try:
        with tempfile.TemporaryFile(dir=(folder := cache.open_directory())):
            sizes = [status.st_size for status, _ in cache.entries(folder)]
    except OSError as error:
        remedy = (
            "Models still work, but each process may have to build their code again.\n"
            "Set XDG_CACHE_HOME to a directory that only this user can write to."
        )
        return Finding("cache", "warning", f"cannot be written: {error}", remedy)
    return Finding("cache", "ok", f"{folder}: {len(sizes)} entries, {byte_size(sum(sizes))}")


def _cards(torch: Any) -> Generator[Finding, None, list[str]]:
    """Reports the driver and each card, and returns the devices that models can run on."""
    from firebrick.cuda import driver

    try:
        driver.open_library()
    except DeviceError as error:
        yield explain("NVIDIA driver", "absent", error)
        return []
    try:
        installation = driver.installation()
    except DeviceError as error:
        yield explain("NVIDIA driver", "warning", error)
        return []
    yield Finding("NVIDIA driver", "ok", f"supports CUDA {installation.version}")
    cards = {f"cuda:{card.index}": card for card in installation.cards}
    for device, card in cards.items():
        yield Finding(device, "ok", f"{card.name}, sm_{card.capability}, {byte_size(card.memory_bytes)}")
    if cards and not (torch and torch.cuda.is_available()):
        remedy = f"Install a build of torch for CUDA {installation.version} or older."
        yield Finding("CUDA in torch", "warning", "models cannot run on a GPU without it", remedy)
        return []
    return list(cards)
