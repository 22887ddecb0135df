"""examples/ros2_node.py under a stand-in for rclpy. run.sh runs it under the real one."""

import itertools
import runpy
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import firebrick

EXAMPLE = Path(__file__).parents[2] / "examples" / "ros2_node.py"
TICKS = 2000


class Group:
    """Its callbacks never overlap: one that falls due while `running` is unfinished has to wait."""

    running = None


class Ros:
    """As in rclpy, due callbacks go to a thread pool. Time is simulated, one millisecond to a spin."""

    def __init__(self, **parameters):
        self.parameters, self.timers, self.lines, self.ticks = parameters, [], [], 0
        # One pool each, taken in turn, so that consecutive callbacks are sure to change threads.
        self.threads = [ThreadPoolExecutor(1) for _ in range(4)]
        self.turns = itertools.cycle(self.threads)

    def install(self, monkeypatch):
        ros = self

        class Node:
            def __init__(self, name):
                ros.node = self

            def declare_parameter(self, name, default):
                return SimpleNamespace(value=ros.parameters.get(name, default))

            def create_timer(self, period, callback, group):
                ros.timers.append((round(period * 1000), callback, group))

            def get_logger(self):
                return SimpleNamespace(info=ros.lines.append)

            def destroy_node(self):
                ros.timers.clear()

        executor = SimpleNamespace(add_node=id, spin_once=self.spin_once, shutdown=self.shutdown)
        modules = {
            "rclpy": {"init": list, "try_shutdown": list, "ok": lambda: self.ticks < TICKS},
            "rclpy.callback_groups": {"MutuallyExclusiveCallbackGroup": Group},
            "rclpy.executors": {
                "MultiThreadedExecutor": lambda num_threads: executor,
                "ExternalShutdownException": InterruptedError,
            },
            "rclpy.node": {"Node": Node},
        }
        for name, members in modules.items():
            monkeypatch.setitem(sys.modules, name, SimpleNamespace(**members))
        return self

    def spin_once(self, timeout_sec):
        self.ticks += 1
        for period, callback, group in self.timers:
            if self.ticks % period == 0:
                if group.running:
                    group.running.result()
                group.running = next(self.turns).submit(callback)

    def shutdown(self):
        for _, _, group in self.timers:
            group.running.result()
        for thread in self.threads:
            thread.shutdown()


@pytest.mark.parametrize("from_file", [False, True])
def test_the_node_calls_its_model_from_every_thread_of_the_executor(monkeypatch, tmp_path, from_file):
    torch.manual_seed(0)
    module = torch.nn.Linear(100, 10).requires_grad_(False)
    path = tmp_path / "policy.brick"
    if from_file:
        firebrick.compile(module, (torch.zeros(1, 100),)).save(path)
    ros = Ros(model=str(path) if from_file else "").install(monkeypatch)
    torch.manual_seed(0)
    runpy.run_path(EXAMPLE, run_name="__main__")

    assert sum(int(line.split()[0]) for line in ros.lines) + len(ros.node.steps) == TICKS
    assert "on 4 threads" in ros.lines[0]
    np.testing.assert_allclose(ros.node.action, module(torch.from_numpy(ros.node.observation)), atol=1e-5)


def test_the_device_is_a_parameter(monkeypatch):
    Ros(device="tpu").install(monkeypatch)
    with pytest.raises(firebrick.DeviceError, match="no device called 'tpu'"):
        runpy.run_path(EXAMPLE, run_name="__main__")
