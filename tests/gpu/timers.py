"""Two 1 kHz timers on a stand-in for rclpy's MultiThreadedExecutor: any free thread takes a callback."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import torch

import firebrick
from benchmarks.workloads import mlp

PERIOD_SECONDS, WORKERS, SAMPLES = 0.001, 4, 4


@dataclass
class Timer:
    name: str
    model: firebrick.Model
    samples: list  # each an observation and the action for it
    latencies: list = field(default_factory=list)
    threads: set = field(default_factory=set)
    skipped: int = 0  # periods that found the last callback still running
    running: object = None

    def callback(self, gpu):
        observation, expected = self.samples[len(self.latencies) % SAMPLES]
        start = time.perf_counter()
        action = gpu.get(self.model(gpu.put(observation)))
        self.latencies.append(time.perf_counter() - start)
        self.threads.add(threading.get_ident())
        assert (action - expected).abs().max() < 1e-4, f"{self.name} gave a wrong answer"


def _timer(name, module, shape):
    with torch.no_grad():
        samples = [(x, module(x)) for x in torch.randn(SAMPLES, *shape)]
    return Timer(name, firebrick.compile(module, (samples[0][0],), device="cuda"), samples)


def run(gpu, periods):
    """Until each timer has made this many calls. No thread is warmed up."""
    timers = [
        _timer("one kernel", mlp(18, 64, 64, 4), (1, 18)),
        _timer("a CUDA graph", mlp(48, 160, 160, 160, 12), (64, 48)),
    ]
    with ThreadPoolExecutor(WORKERS) as executor:
        due = time.perf_counter()
        while min(len(timer.latencies) for timer in timers) < periods:
            for timer in timers:
                if timer.running and not timer.running.done():
                    timer.skipped += 1
                    continue
                if timer.running:
                    timer.running.result()
                timer.running = executor.submit(timer.callback, gpu)
            due += PERIOD_SECONDS
            time.sleep(max(due - time.perf_counter(), 0))
    for timer in timers:
        timer.running.result()
    return timers
