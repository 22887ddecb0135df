"""The runtimes, each as a list of the ways to set it up. The fastest way that gives right answers counts."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import torch

import firebrick
from benchmarks.detectors import DETECTORS
from benchmarks.exports import cpu_seconds, exported
from benchmarks.workloads import Workload

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@dataclass(frozen=True)
class Task:
    name: str
    workload: Workload
    threads: int
    precision: Literal["float32", "half"] = "float32"

    @property
    def arrays(self) -> list[np.ndarray]:
        return [tensor.numpy() for tensor in self.workload.timed]


@dataclass(frozen=True)
class Ready:
    """One call with its arguments bound, so that timing it adds no Python frame of ours."""

    call: Callable[[], Any]
    build_seconds: float | None = None
    results: Callable[[Any], Any] = lambda returned: returned  # from what `call` returned


Setups = Iterator[tuple[str, Callable[[], Ready]]]


def ours(task: Task, examples: Sequence[tuple[torch.Tensor, ...]]) -> tuple[Ready, Ready]:
    """Firebrick with NumPy arrays, and with tensors."""
    start = cpu_seconds()
    model = firebrick.compile(task.workload.module, examples, precision=task.precision, threads=task.threads)
    seconds = cpu_seconds() - start
    return Ready(partial(model, *task.arrays), seconds), Ready(partial(model, *task.workload.timed), seconds)


def eager(task: Task) -> Setups:
    module, arguments = task.workload.module, task.workload.timed

    def channels_last() -> Ready:
        converted = copy.deepcopy(module).to(memory_format=torch.channels_last)
        return Ready(partial(converted, arguments[0].contiguous(memory_format=torch.channels_last)))

    yield "plain", lambda: Ready(partial(module, *arguments))
    if [argument.ndim for argument in arguments] == [4]:
        yield "channels last", channels_last


def onnx_runtime(task: Task) -> Setups:
    def ready(bound: bool) -> Ready:
        import onnxruntime as ort

        path, seconds = exported("onnx", task.name, task.threads)
        options = ort.SessionOptions()
        options.intra_op_num_threads, options.inter_op_num_threads = task.threads, 1
        # Otherwise its workers spin through the next runtime's turn.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        feed = {entry.name: array for entry, array in zip(session.get_inputs(), task.arrays)}
        names = [entry.name for entry in session.get_outputs()]
        if not bound:
            return Ready(partial(session.run, names, feed), seconds)
        binding = session.io_binding()
        for name, array in feed.items():
            binding.bind_cpu_input(name, array)
        outputs = [np.full_like(result, np.nan) for result in session.run(names, feed)]
        for name, output in zip(names, outputs):
            binding.bind_output(name, "cpu", 0, output.dtype, output.shape, output.ctypes.data)
        return Ready(partial(session.run_with_iobinding, binding), seconds, lambda _: outputs)

    yield "run", partial(ready, bound=False)
    yield "bound buffers", partial(ready, bound=True)


def openvino(task: Task) -> Setups:
    def ready(kind: str, number_type: str) -> Ready:
        import openvino as ov

        path, seconds = exported(kind, task.name, task.threads)
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": task.threads,
            "INFERENCE_PRECISION_HINT": number_type,
            "ENABLE_CPU_PINNING": False,  # it would pin the thread that every runtime is called on
        }
        request = ov.Core().compile_model(path, "CPU", settings).create_infer_request()
        for position, array in enumerate(task.arrays):
            request.set_input_tensor(position, ov.Tensor(array, shared_memory=True))
        return Ready(partial(request.infer, share_outputs=True), seconds, lambda named: named.to_tuple())

    for number_type in ("f32", "bf16") if task.precision == "half" else ("f32",):
        yield f"from PyTorch, {number_type}", partial(ready, "openvino", number_type)
        yield f"from ONNX, {number_type}", partial(ready, "onnx", number_type)


def aot_inductor(task: Task) -> Setups:
    def ready(kind: str) -> Ready:
        from torch._inductor import aoti_load_package

        path, seconds = exported(kind, task.name, task.threads)
        # The loader takes flat tensors, and so skips the Python that flattens arguments.
        loader = aoti_load_package(str(path), run_single_threaded=True).loader
        return Ready(partial(loader.run, list(task.workload.timed)), seconds)

    yield "frozen", partial(ready, "inductor_frozen")
    yield "plain", partial(ready, "inductor")


def torchscript(task: Task) -> Setups:
    def ready(optimise: Callable[[Any], Any]) -> Ready:
        start = cpu_seconds()
        return Ready(partial(optimise(task.workload.module), *task.workload.timed), cpu_seconds() - start)

    yield "frozen", partial(ready, torch.jit.freeze)
    yield "optimised for inference", partial(ready, torch.jit.optimize_for_inference)


PEERS: Mapping[str, Callable[[Task], Setups]] = {
    "eager": eager,
    "onnxruntime": onnx_runtime,
    "openvino": openvino,
    "aotinductor": aot_inductor,
    "torchscript": torchscript,
}


def usual_peers(workloads: Iterable[str]) -> list[str]:
    """The detectors exist only as TorchScript, which no exporter takes."""
    scripts = set(workloads) <= set(DETECTORS)
    return [peer for peer in PEERS if (peer == "torchscript") == scripts]
