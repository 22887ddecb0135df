"""Timing calls one by one, back to back or at a fixed rate."""

from __future__ import annotations

import math
from array import array
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter, sleep

import numpy as np
from numpy.typing import NDArray

BINS = 12
BAR_WIDTH = 40


@dataclass(frozen=True)
class Paced:
    latencies: NDArray[np.float64]
    periods: int
    missed: int


def back_to_back(call: Callable[[], object], seconds: float) -> NDArray[np.float64]:
    latencies = array("d")
    stop = perf_counter() + seconds
    while True:
        start = perf_counter()
        call()
        end = perf_counter()
        latencies.append(end - start)
        if end >= stop:
            return np.asarray(latencies)


def paced(call: Callable[[], object], seconds: float, rate: float) -> Paced:
    """A call at the start of each period. A period in which its own call does not end is missed.

    As with a control loop's timer, periods that pass during a call are skipped, not made up for.
    """
    latencies = array("d")
    periods = max(1, round(seconds * rate))
    period = met = 0
    origin = perf_counter()
    while period < periods:
        sleep(max(0, origin + period / rate - perf_counter()))
        start = perf_counter()
        call()
        end = perf_counter()
        latencies.append(end - start)
        ended_in = math.floor((end - origin) * rate)
        met += ended_in <= period
        period = max(period, ended_in) + 1
    return Paced(np.asarray(latencies), periods, periods - met)


def histogram(latencies: NDArray[np.float64]) -> list[tuple[float, int, str]]:
    """The upper edge, count and bar of each bin. The scale is logarithmic, so that the tail shows."""
    counts, edges = np.histogram(np.log(np.maximum(latencies, 1e-9)), BINS)
    widths = np.ceil(BAR_WIDTH * counts / counts.max()).astype(int)
    return [
        (math.exp(edge), int(count), "#" * width) for edge, count, width in zip(edges[1:], counts, widths)
    ]
