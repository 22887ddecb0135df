"""Other runtimes' files for a workload, at its timed size. They are slow to make, so build/ keeps them.

Each is made by a process of its own: an exporter can crash, and leaves torch's settings changed.
"""

from __future__ import annotations

import hashlib
import inspect
import json
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path

import torch

from benchmarks import suites, workloads
from benchmarks.suites import EVERY_WORKLOAD
from benchmarks.workloads import WORKLOADS, Workload
from firebrick.runtime.target import host

ROOT = Path(__file__).parent.parent
STORE = ROOT / "build" / "exports"


def onnx(workload: Workload, path: Path) -> None:
    torch.onnx.export(workload.module, workload.timed, path, dynamo=True, external_data=False, verbose=False)


def openvino(workload: Workload, path: Path) -> None:
    import openvino as ov

    shapes = [list(argument.shape) for argument in workload.timed]
    converted = ov.convert_model(workload.module, example_input=workload.timed, input=shapes)
    ov.save_model(converted, path, compress_to_fp16=False)


def inductor(workload: Workload, path: Path, freezing: bool = False) -> None:
    from torch._inductor import aoti_compile_and_package, config

    # With no pool of workers, the compiler's time is counted among this process's children.
    with config.patch(freezing=freezing, compile_threads=1):
        aoti_compile_and_package(torch.export.export(workload.module, workload.timed), package_path=str(path))


def inductor_frozen(workload: Workload, path: Path) -> None:
    inductor(workload, path, freezing=True)


@dataclass(frozen=True)
class Exporter:
    write: Callable[[Workload, Path], None]
    suffix: str
    packages: tuple[str, ...] = ()
    native: bool = False  # whether the file is code for this CPU and thread count


EXPORTERS = {
    "onnx": Exporter(onnx, ".onnx", ("onnx", "onnxscript")),
    "openvino": Exporter(openvino, ".xml", ("openvino",)),
    "inductor": Exporter(inductor, ".pt2", native=True),
    "inductor_frozen": Exporter(inductor_frozen, ".pt2", native=True),
}


@dataclass(frozen=True)
class Outcome:
    cpu_seconds: float = 0.0
    error: str = ""


class ExportError(Exception):
    pass


def exported(kind: str, name: str, threads: int) -> tuple[Path, float]:
    """The file, and the CPU seconds that it took to make. A failure is remembered too."""
    exporter = EXPORTERS[kind]
    versions = [version(package) for package in ("torch", *exporter.packages)]
    machine = [host().cpu, threads] if exporter.native else []
    sources = (workloads, exporter.write) if name in WORKLOADS else (workloads, suites, exporter.write)
    key = repr([*map(inspect.getsource, sources), versions, machine])
    directory = STORE / f"{name}-{kind}-{hashlib.sha256(key.encode()).hexdigest()[:12]}"
    path, record = directory / f"model{exporter.suffix}", directory / "outcome.json"
    if not record.exists():
        directory.mkdir(parents=True, exist_ok=True)
        with (directory / "log.txt").open("w") as log:
            command = [sys.executable, "-m", "benchmarks.exports", kind, name, str(threads), path, record]
            status = subprocess.run(command, cwd=ROOT, stdout=log, stderr=log).returncode
        if not record.exists():
            raise ExportError(f"the exporter ended with status {status}")
    outcome = Outcome(**json.loads(record.read_text()))
    if outcome.error:
        raise ExportError(outcome.error)
    return path, outcome.cpu_seconds


def cpu_seconds() -> float:
    """Used so far, by this process and its finished children."""
    return sum(os.times()[:4])


def summary(error: BaseException) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return first_line if isinstance(error, ExportError) else f"{type(error).__name__}: {first_line}"


def _export(kind: str, name: str, threads: str, path: str, record: str) -> None:
    torch.set_num_threads(int(threads))
    workload = EVERY_WORKLOAD[name]()
    start = cpu_seconds()
    try:
        with torch.no_grad():
            EXPORTERS[kind].write(workload, Path(path))
        outcome = Outcome(cpu_seconds() - start)
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)
        outcome = Outcome(error=summary(error))
    Path(record).write_text(json.dumps(asdict(outcome)))


if __name__ == "__main__":
    _export(*sys.argv[1:])
