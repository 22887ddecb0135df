"""The thread pool: native workers that help whichever caller offers them work, and never touch Python.

Each worker has a mailbox of one word, which holds a state or the address of an offer:

    ABSENT ─start─▶ ASLEEP ◀─worker─ IDLE ◀─────────worker─────────┐
                      │              │  ▲                           │
               caller, waking    caller  caller, retracting         │
                      └──────────▶  offer  ─────worker─────▶ offer + TAKEN

A caller does its own job whether or not anyone takes its offer. So it waits only for workers that are busy
with that very job, and never for another call.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from firebrick.graph import DType
from firebrick.lang import (
    Callee,
    Module,
    Pointer,
    Value,
    Variable,
    external,
    function_at,
    greater,
    has_feature,
    leave,
    lesser,
    loop,
    repeat,
    stack,
    when,
)
from firebrick.runtime.body import MAX_THREADS
from firebrick.runtime.layout import PROCESS
from firebrick.runtime.native.foreign import WORD, Record, c_int, call, perform, round_up

ABSENT, ASLEEP, IDLE = 0, 2, 4
TAKEN = 1

# Two cache lines each, since CPUs fetch lines in pairs.
MAILBOX = np.dtype({"names": ["state", "alarm"], "formats": ["i8", "i8"], "itemsize": 128})
# `environment` is the caller's floating-point mode, a fenv_t, so that results do not depend on who worked.
OFFER = np.dtype([("work", "i8"), ("job", "i8"), ("helpers", "i8"), ("environment", "V64")])

# Long enough to bridge the serial stretches between a call's kernels, since waking takes some 50 µs.
SPIN_NANOSECONDS = 200_000
SPINS_PER_CLOCK_READING = 64
CLOCK_MONOTONIC = 1


def write_pool(module: Module) -> list[str]:
    worker = module.define("worker", [WORD], _worker)
    module.define("start", [WORD, WORD], partial(_start, worker), exported=True)
    module.define("share", [WORD] * 4, _share, exported=True)
    return ["start", "share"]


def _start(worker: Callee, address: Value, cores: Value) -> None:
    """Start a worker for every core but one. Whatever the system refuses just leaves the pool smaller."""
    process = Record(address, PROCESS)
    with when(process["cores"].ne(0)):
        leave()
    memory = call("calloc", MAX_THREADS + 1, MAILBOX.itemsize)
    with when(memory.eq(0)):
        leave()
    mailboxes = Record(round_up(memory, MAILBOX.itemsize), MAILBOX)
    with loop(lesser(cores, MAX_THREADS) - 1) as n:
        mailbox = mailboxes + n
        mailbox["alarm"] = call("PyThread_allocate_lock")
        with when(mailbox["alarm"].ne(0)):
            perform("PyThread_acquire_lock", mailbox["alarm"], c_int(1))
            with when(call("PyThread_start_new_thread", worker.address, mailbox.address).ne(-1)):
                mailbox.field("state").atomic_update("xchg", ASLEEP)
    process["mailboxes"] = mailboxes.address
    process.field("cores").atomic_update("xchg", cores)


def _worker(address: Value) -> None:
    mailbox = Record(address, MAILBOX)
    state = mailbox.field("state")
    with repeat():
        perform("PyThread_acquire_lock", mailbox["alarm"], c_int(1))
        with repeat() as stay_awake_if:
            with when(_spin_while(lambda: state.atomic_load().eq(IDLE))):
                stay_awake_if(~state.atomic_replace(IDLE, ASLEEP))
            found = state.atomic_load()
            with when(found.ne(IDLE)):
                with when(state.atomic_replace(found, found + TAKEN)):
                    _help(Record(found, OFFER))
                    state.atomic_update("xchg", IDLE)


def _help(offer: Record) -> None:
    perform("fesetenv", offer.inner("environment").address)
    function_at(offer["work"])(offer["job"], offer.field("helpers").atomic_update("add", 1) + 1)


def _share(address: Value, work: Value, job: Value, threads: Value) -> None:
    process = Record(address, PROCESS)
    # Every caller has a core. Only the first workers are used, as many as there are cores left over.
    spare_cores = process.field("cores").atomic_load() - greater(process.field("callers").atomic_load(), 1)
    mailboxes = process.follow("mailboxes", MAILBOX)
    offer = Record(stack(DType.uint8, OFFER.itemsize).address, OFFER)
    offer.update(work=work, job=job, helpers=0)
    perform("fegetenv", offer.inner("environment").address)

    offered, count = stack(WORD, MAX_THREADS), Variable(0)
    with loop(lesser(spare_cores, MAX_THREADS - 1)) as n:
        with when(count.get() < threads - 1):
            _offer(mailboxes + n, offer, offered, count)
    function_at(work)(job, 0)
    with loop(count.get()) as n:
        _settle(Record(offered[n], MAILBOX).field("state"), offer)


def _offer(mailbox: Record, offer: Record, offered: Pointer, count: Variable) -> None:
    state = mailbox.field("state")
    found = state.atomic_load()
    with when(found.eq(IDLE) | found.eq(ASLEEP)):
        with when(state.atomic_replace(found, offer.address)):
            with when(found.eq(ASLEEP)):
                perform("PyThread_release_lock", mailbox["alarm"])
            offered[count.get()] = mailbox.address
            count.set(count.get() + 1)


def _settle(state: Pointer, offer: Record) -> None:
    """Retract the offer, or wait until the worker that took it has finished."""

    def working() -> Value:
        return state.atomic_load().eq(offer.address + TAKEN)

    with when(~state.atomic_replace(offer.address, IDLE)):
        _spin_while(working)
        # A worker this late may have lost its core. Sleeping lets it have ours, whatever our priority.
        with repeat() as proceed_if:
            proceed_if(working())
            perform("usleep", c_int(1))


def _spin_while(condition: Callable[[], Value]) -> Value:
    """Wait on the core, and return whether `SPIN_NANOSECONDS` ran out. A short wait never reads the clock."""
    deadline, now = Variable(0), Variable(-1)
    with repeat() as proceed_if:
        with loop(SPINS_PER_CLOCK_READING):
            proceed_if(condition())
            if has_feature("sse2"):
                external("llvm.x86.sse2.pause")()
        now.set(_now())
        with when(deadline.get().eq(0)):
            deadline.set(now.get() + SPIN_NANOSECONDS)
        proceed_if(now.get() < deadline.get())
    return now.get() >= deadline.get()


def _now() -> Value:
    time = stack(WORD, 2)
    perform("clock_gettime", c_int(CLOCK_MONOTONIC), time)
    return time[0] * 10**9 + time[1]
