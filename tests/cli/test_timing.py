import numpy as np
import pytest

from firebrick.cli import timing


class Clock:
    """Time that passes only when it is told to."""

    now = 0.0

    def advance(self, seconds):
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(timing, "perf_counter", lambda: clock.now)
    monkeypatch.setattr(timing, "sleep", clock.advance)
    return clock


def test_quick_calls_keep_to_the_rate_and_miss_nothing(clock):
    paced = timing.paced(lambda: clock.advance(0.25), seconds=10, rate=1)
    assert (paced.latencies.tolist(), paced.periods, paced.missed) == ([0.25] * 10, 10, 0)
    assert clock.now == 9.25


def test_an_overrun_misses_every_period_that_it_touches(clock):
    lengths = iter([0.5, 2.5, 0.5, 0.5])
    paced = timing.paced(lambda: clock.advance(next(lengths)), seconds=6, rate=1)
    assert (len(paced.latencies), paced.periods, paced.missed) == (4, 6, 3)


def test_a_call_longer_than_the_run_is_still_timed(clock):
    assert timing.back_to_back(lambda: clock.advance(5), seconds=1).tolist() == [5]


@pytest.mark.parametrize("latencies", [[1e-6], [0.0, 0.0], [1e-6] * 9999 + [1e-2]])
def test_the_histogram_counts_every_call_and_shows_the_rarest(latencies):
    bins = timing.histogram(np.array(latencies))
    assert sum(count for _, count, _ in bins) == len(latencies)
    assert all(bool(bar) == bool(count) for _, count, bar in bins)
