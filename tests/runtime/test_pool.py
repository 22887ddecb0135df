"""The pool's protocol, tested on a pool of its own with a job that records who ran it."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from firebrick.graph import DType
from firebrick.lang import Module, PointerTo, codegen, external, loop, repeat
from firebrick.runtime.layout import PROCESS, address, record
from firebrick.runtime.library import Library
from firebrick.runtime.native.pool import write_pool
from firebrick.runtime.target import host

CORES = 4
WORD = DType.int64
# A job: how many threads to wait for, how many have come, the next piece, then counts by thread and by piece.
AWAITED, ARRIVED, NEXT, BY_THREAD = range(4)
BY_PIECE, PIECES = BY_THREAD + CORES, 64


def work(job, thread):
    (job + BY_THREAD + thread).atomic_update("add", 1)
    (job + ARRIVED).atomic_update("add", 1)
    with repeat() as proceed_if:
        proceed_if((job + ARRIVED).atomic_load() < job[AWAITED])
        external("sched_yield")()
    with repeat() as proceed_if:
        piece = (job + NEXT).atomic_update("add", 1)
        proceed_if(piece < PIECES)
        with loop(20):
            (job + BY_PIECE + piece).atomic_update("add", 1)


@pytest.fixture(scope="module")
def pool():
    target = host()
    module = Module(target.features)
    exports = write_pool(module)
    module.define("work", [PointerTo(WORD), WORD], work, exported=True)
    library = Library(codegen.object_code(module, target.triple, target.cpu), [*exports, "work"])
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))  # workers never end
    process = record(PROCESS)
    ctypes.PYFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)(library["start"])(address(process), CORES)
    share = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)(library["share"])

    def run(threads, awaited=0, callers=0):
        """How often each thread number was used."""
        job = np.zeros(BY_PIECE + PIECES, np.int64)
        job[AWAITED], process["callers"] = awaited, callers
        share(address(process), library["work"], address(job), threads)
        assert job[BY_PIECE:].tolist() == [20] * PIECES
        return job[BY_THREAD:BY_PIECE].tolist()

    return run


@pytest.mark.parametrize("threads", range(1, CORES + 1))
def test_as_many_threads_as_were_asked_for_come_each_with_its_own_number(pool, threads):
    for _ in range(20):
        assert pool(threads, awaited=threads) == [1] * threads + [0] * (CORES - threads)


@pytest.mark.parametrize("callers", range(1, CORES + 2))
def test_workers_leave_a_core_to_every_caller(pool, callers):
    threads = 1 + max(CORES - callers, 0)
    for _ in range(20):
        assert sum(pool(CORES, awaited=threads, callers=callers)) == threads


def test_racing_callers_each_get_their_whole_job_done(pool):
    with ThreadPoolExecutor(6) as callers:
        seen = {
            tuple(used)
            for batch in callers.map(lambda _: [pool(3) for _ in range(3000)], range(6))
            for used in batch
        }
    assert seen <= {(1, 0, 0, 0), (1, 1, 0, 0), (1, 1, 1, 0)}
