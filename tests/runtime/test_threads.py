"""One model under many threads, forks, signals and shutdown."""

import ctypes
import platform
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import firebrick
from firebrick.runtime.library import toolchain
from tests.soak import soak

# The scripts below see four cores, so that they test several workers on any machine.
FOUR_CORES = """
        from firebrick.runtime import cores
        cores.usable_cores = lambda: 4
"""


def rows(count, width=256):
    return np.random.default_rng(count).standard_normal((count, width), np.float32)


@pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy])
def test_concurrent_calls_at_different_shapes_equal_calls_made_alone(large, kind):
    inputs = [kind(rows(count)) for count in (2, 3, 17, 64, 255, 700, 1025, 2048)]
    alone = list(map(firebrick.Model(large.graph, threads=1), inputs))
    with ThreadPoolExecutor(8) as pool:
        same = pool.map(lambda n: np.array_equal(large(inputs[n % 8]), alone[n % 8]), range(160))
    assert all(same)


def test_a_short_call_keeps_the_gil_and_a_long_one_releases_it(small, large):
    ran, go = [], threading.Event()
    waiting = threading.Thread(target=lambda: (go.wait(), ran.append(True)))
    short, long = rows(16, 4), rows(2048)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # the other thread can run only if this one lets go
    try:
        waiting.start()
        go.set()
        for _ in range(100_000):
            small(short)
        during_short = bool(ran)
        during_long = any(large(long).size and ran for _ in range(1000))
    finally:
        sys.setswitchinterval(interval)
        waiting.join()
    assert (during_short, during_long) == (False, True)


def test_calls_and_drops_do_not_wait_for_a_build(small):
    models = [firebrick.Model(small.graph)]
    with ThreadPoolExecutor(1) as pool, toolchain():
        assert pool.submit(lambda: models.pop()(rows(2, 4))).result(60).shape == (2, 3)


def test_only_a_large_model_starts_workers_and_they_sleep_when_idle(python):
    script = """
        def states():
            others = set(os.listdir("/proc/self/task")) - {str(os.getpid())}
            lines = [open(f"/proc/self/task/{task}/stat").read() for task in others]
            return [line.rpartition(")")[2].split()[0] for line in lines]

        firebrick.load("small.brick")(rows(16, 4))
        expected = firebrick.load("large.brick", threads=1)(rows(2048, 256))
        before = thread_count()
        for threads in None, 2, 3, 100:
            model = firebrick.load("large.brick", threads=threads)
            assert all(np.array_equal(model(rows(2048, 256)), expected) for _ in range(5))
        while states() != ["S"] * 3:
            time.sleep(0.01)
        print(before, thread_count(), model.threads)
    """
    assert python(FOUR_CORES + script) == "1 4 4"


def test_a_child_forked_in_the_middle_of_calls_and_loads_works_and_regains_workers(python):
    script = """
        large, counter, x = firebrick.load("large.brick"), firebrick.load("counter.brick"), rows(1000, 256)
        expected = large(x)

        def forever(work):
            while True:
                work()

        def hold_the_state():
            with counter._state.lock:
                time.sleep(0.05)

        def load():
            firebrick.load("small.brick")
            time.sleep(0.001)

        for work in lambda: large(x), load, hold_the_state:
            threading.Thread(target=forever, args=(work,), daemon=True).start()

        def child():
            global large
            assert thread_count() == 1
            assert np.array_equal(large(x), expected) and thread_count() == 4
            assert counter([1, 2])[1] == 1
            in_child(lambda: large(x))
            large = firebrick.load("large.brick")
            assert np.array_equal(large(x), expected)

        for _ in range(8):
            in_child(child)
        print(np.array_equal(large(x), expected))
    """
    assert python(FOUR_CORES + script) == "True"


def test_a_model_travels_to_a_spawned_process(python):
    script = """
        import multiprocessing

        if __name__ == "__main__":
            model, inputs = firebrick.load("large.brick"), [rows(2, 256), rows(900, 256)]
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(all(map(np.array_equal, pool.map(model, inputs), map(model, inputs))))
    """
    assert python(script) == "True"


def test_a_data_loader_calls_it_in_its_workers(python):
    script = """
        import torch, warnings
        warnings.simplefilter("ignore", UserWarning)  # on a machine with fewer cores than workers
        model = firebrick.load("large.brick")
        inputs = [torch.from_numpy(rows(count, 256)) for count in (2, 500, 900, 2048)]
        expected = list(map(model, inputs))
        loader = torch.utils.data.DataLoader(inputs, batch_size=None, collate_fn=model, num_workers=2)
        print(list(map(torch.equal, loader, expected)))
    """
    assert python(script) == str([True] * 4)


def test_ctrl_c_interrupts_a_loop_of_calls_and_the_models_go_on(python):
    script = """
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        large, counter, x = firebrick.load("large.brick"), firebrick.load("counter.brick"), rows(2048, 256)
        expected = large(x)
        for call in [lambda: large(x), lambda: counter([1, 2])] * 10:
            try:
                threading.Timer(0.01, os.kill, (os.getpid(), signal.SIGINT)).start()
                while True:
                    call()
            except KeyboardInterrupt:
                total, calls = counter([1, 2])
                assert total == 100 + 3 * calls
        print(np.array_equal(large(x), expected))
    """
    assert python(FOUR_CORES + script) == "True"


@pytest.mark.parametrize("attempt", range(3))
def test_the_interpreter_exits_cleanly_while_daemon_threads_call(python, attempt):
    script = """
        def forever(model, x):
            while True:
                model(x)

        large = firebrick.load("large.brick")
        calls = [(large, rows(2048, 256)), (large, rows(300, 256)), (firebrick.load("counter.brick"), [1, 2])]
        for call in calls:
            threading.Thread(target=forever, args=call, daemon=True).start()
        time.sleep(0.05)
        print("done")
    """
    assert python(FOUR_CORES + script) == "done"


def test_workers_follow_the_callers_floating_point_mode(large):
    x, alone = rows(2048), firebrick.Model(large.graph, threads=1)
    nearest = large(x)
    toward_zero = {"x86_64": 0xC00, "aarch64": 0xC00000}[platform.machine()]
    libm = ctypes.CDLL(None)
    libm.fesetround(toward_zero)
    try:
        shared, expected = large(x), alone(x)
    finally:
        libm.fesetround(0)
    assert np.array_equal(shared, expected) and not np.array_equal(shared, nearest)
    assert np.array_equal(large(x), nearest)


def test_a_short_soak_finds_nothing_wrong():
    report = soak(calls=200_000)
    assert (report.wrong, report.calls) == (0, 200_000) and report.loads > 0
