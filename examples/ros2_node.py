"""A ROS 2 node that runs a policy at 1 kHz, on whichever thread the executor picks.

    python examples/ros2_node.py --ros-args -p device:=cpu -p model:=policy.brick -p seconds:=5.0

Without `model` it compiles `Linear(100, 10)`, which needs torch. Without `seconds` it runs until Ctrl-C.
"""

import contextlib
import threading
import time
from collections import deque

import numpy as np
import rclpy
from rclpy.callback_groups import MutuallyExclusiveCallbackGroup
from rclpy.executors import ExternalShutdownException, MultiThreadedExecutor
from rclpy.node import Node

import firebrick

CONTROL_PERIOD, LOG_PERIOD = 0.001, 0.5


def compile_policy(device: str) -> firebrick.Model:
    import torch

    return firebrick.compile(torch.nn.Linear(100, 10), (torch.randn(1, 100),), device=device)


class PolicyNode(Node):
    def __init__(self) -> None:
        super().__init__("policy")
        device = self.declare_parameter("device", "cpu").value
        path = self.declare_parameter("model", "").value
        self.seconds = self.declare_parameter("seconds", float("inf")).value
        self.policy = firebrick.load(path, device=device) if path else compile_policy(device)

        self.sensor = np.random.default_rng(0)
        self.observation = np.zeros((1, 100), np.float32)
        self.action = self.policy(self.observation)
        self.steps: deque[tuple[float, int]] = deque()  # the duration and the thread of each
        # In separate groups, the two callbacks may run at the same time.
        self.create_timer(CONTROL_PERIOD, self.control, MutuallyExclusiveCallbackGroup())
        self.create_timer(LOG_PERIOD, self.log, MutuallyExclusiveCallbackGroup())

    def control(self) -> None:
        self.observation = self.sensor.standard_normal((1, 100), np.float32)
        start = time.perf_counter()
        self.action = self.policy(self.observation)
        self.steps.append((time.perf_counter() - start, threading.get_ident()))

    def log(self) -> None:
        if steps := [self.steps.popleft() for _ in range(len(self.steps))]:
            durations, threads = zip(*steps)
            self.get_logger().info(
                f"{len(steps)} calls on {len(set(threads))} threads, slowest {max(durations) * 1e6:.0f} us"
            )


def main() -> None:
    rclpy.init()
    node = PolicyNode()
    executor = MultiThreadedExecutor(num_threads=4)
    executor.add_node(node)
    end = time.monotonic() + node.seconds
    with contextlib.suppress(KeyboardInterrupt, ExternalShutdownException):
        while rclpy.ok() and time.monotonic() < end:
            executor.spin_once(timeout_sec=0.1)
    executor.shutdown()
    node.destroy_node()
    rclpy.try_shutdown()


if __name__ == "__main__":
    main()
