"""Builds a kernel's twin: Warp's own code for it, under an entry that spreads its threads over the pool."""

from __future__ import annotations

import ctypes
import hashlib
import re
import time
from collections.abc import Collection
from string import Template
from typing import Any

from warp._src.context import Module

from firebrick.runtime import process
from firebrick.runtime.cores import usable_cores
from firebrick.runtime.layout import PROCESS, address
from firebrick.warp.source import Source
from firebrick.warp.tracing import access_in, split

# A worker that is free takes the next chunk, so the last to finish is at most this share of its work late.
CHUNKS_PER_CORE = 64
# The postponed writes of one chunk, on its worker's stack. A chunk that makes more waits for those before it.
LOG_BYTES = 128 * 1024
WRITES_PER_CHUNK = LOG_BYTES // 64
SPINS_BEFORE_SLEEPING = 400_000  # about as long as the pool's workers spin

_ENTRY = Template("""
namespace {

struct Job {
    wp::launch_bounds_t<$axes>* bounds;
    wp_args_$kernel* arguments;
    size_t chunk;
    void (*share)(void*, void (*)(Job*, size_t), Job*, size_t);
    void* pool;
    size_t* callers;
    void (*sleep)(unsigned);
    void (*clock)(int, long*);
    size_t own_threads, own_writes, own_nanoseconds;
    char gap[128];
    size_t taken, finished;
};

struct Worker {
    Job* job;
    size_t first, last, logged, writes;
    alignas(16) char log[$log_bytes];

    template <class T, class F> struct alignas(16) Write { char* (*make)(char*); T* element; F statement; };

    template <class T, class F> void postpone(T& element, F statement) {
        using W = Write<T, F>;
        static_assert(sizeof(W) <= sizeof(log) && alignof(W) == 16);
        if (logged + sizeof(W) > sizeof(log)) catch_up();
        W write = {[](char* at) {
            ((W*)at)->statement(wp::array_t<T>(((W*)at)->element, 1));
            return at + sizeof(W);
        }, &element, statement};
        __builtin_memcpy(log + logged, &write, sizeof(W));
        logged += sizeof(W), writes += 1;
    }

    WP_NOINLINE void catch_up() {
        for (size_t spins = 0; __atomic_load_n(&job->finished, __ATOMIC_ACQUIRE) != first; ++spins)
            if (spins > $spins) job->sleep(1);
        for (char* at = log; at < log + logged;) at = (*(char* (**)(char*))at)(at);
        logged = 0;
    }

$functions

    size_t now() {
        long time[2];
        job->clock($clock, time);
        return time[0] * 1000000000 + time[1];
    }

    static void work(Job* job, size_t helper) {
        Worker self;
        self.job = job, self.logged = self.writes = 0;
        size_t size = job->bounds->size, threads = 0, nanoseconds = 0;
        while ((self.first = __atomic_fetch_add(&job->taken, job->chunk, __ATOMIC_RELAXED)) < size) {
            self.last = size - self.first < job->chunk ? size : self.first + job->chunk;
            nanoseconds -= self.now();
            self.${kernel}_cpu_forward_dispatch(job->bounds, job->arguments);
            nanoseconds += self.now(), threads += self.last - self.first;
            if ($ordered) self.catch_up(), __atomic_store_n(&job->finished, self.last, __ATOMIC_RELEASE);
        }
        if (!helper)
            job->own_threads = threads, job->own_writes = self.writes, job->own_nanoseconds = nanoseconds;
    }
};

}

extern "C" WP_API void firebrick_launch(Job* job) {
    __atomic_fetch_add(job->callers, 1, __ATOMIC_SEQ_CST);
    job->share(job->pool, Worker::work, job, job->bounds->size);
    __atomic_fetch_sub(job->callers, 1, __ATOMIC_SEQ_CST);
}
""")


class _Job(ctypes.Structure):
    _fields_ = (
        ("given", ctypes.c_size_t * 8),
        ("own", ctypes.c_size_t * 3),
        ("counters", ctypes.c_char * (128 + 16)),
    )


class _Written(Module):  # type: ignore[misc]
    """A Warp module whose source is given. Warp compiles, caches, loads and unloads it like any other."""

    def __init__(self, text: str, options: dict[str, Any]) -> None:
        super().__init__(f"firebrick_{hashlib.sha256(text.encode()).hexdigest()[:16]}")
        self.text, self.fixed = text, options
        self.options["cpu_compiler_flags"] = options["cpu_compiler_flags"]

    def resolve_options(self, config: Any, block_dim: int | None = None) -> dict[str, Any]:
        return self.fixed

    def _run_codegen(self, options: dict[str, Any], is_cpu: bool) -> tuple[Any, ...]:
        return self.text, "cpp", {}, [], []


class Twin:
    def __init__(self, text: str, options: dict[str, Any], runtime: Any) -> None:
        self._code = _Written(text, options).load("cpu", 1)
        entry = runtime.llvm.wp_lookup(self._code.handle.encode(), b"firebrick_launch")
        self._enter = ctypes.CFUNCTYPE(None, ctypes.POINTER(_Job))(entry)
        process.load_shared_code(pool=True)
        self._chunks = CHUNKS_PER_CORE * usable_cores()
        pool, libc = address(process.shared), ctypes.CDLL(None)
        sleep, clock = (ctypes.cast(f, ctypes.c_void_p).value for f in (libc.usleep, libc.clock_gettime))
        assert PROCESS.fields
        self._fixed = int(process.shared["share"][0]), pool, pool + PROCESS.fields["callers"][1], sleep, clock

    def run(self, bounds: Any, arguments: Any, writes_per_thread: float) -> Any:
        """Returns the caller's part: the kernel's threads, their postponed writes, and their nanoseconds."""
        if not process.shared["cores"][0]:  # in a forked child
            process.load_shared_code(pool=True)
        chunk = bounds.size // self._chunks
        if chunk * writes_per_thread > WRITES_PER_CHUNK:
            chunk = int(WRITES_PER_CHUNK / writes_per_thread)
        job = _Job((ctypes.addressof(bounds), ctypes.addressof(arguments), max(chunk, 1), *self._fixed))
        self._enter(job)
        return job.own[:]


def twin_text(source: Source, kernel: str, axes: int, postponed: Collection[tuple[str, str]]) -> str:
    """Warp's functions become methods of a worker, which is how they find its range and its log."""
    members = []
    for name, function in source.reachable(f"{kernel}_cpu_forward_dispatch").items():
        assert function
        lines = function.text.replace("static ", "", 1).splitlines()
        members += [
            _postponing(line.strip()) if (name, line.strip()) in postponed else line for line in lines
        ]
    functions, loops = re.subn(
        r"task_index = 0; task_index < (?:\(int\))?bounds\.size;",
        "task_index = first, end = last; task_index < end;",
        "\n".join(members),
    )
    if loops != functions.count("for ("):
        raise ValueError("Warp's loop over threads has changed")
    entry = _ENTRY.substitute(
        kernel=kernel,
        axes=axes,
        functions=functions,
        ordered=int(bool(postponed)),
        log_bytes=LOG_BYTES if postponed else 16,
        clock=time.CLOCK_MONOTONIC,
        spins=SPINS_BEFORE_SLEEPING,
    )
    return source.prelude + source.structs[f"wp_args_{kernel}"] + entry


def _postponing(statement: str) -> str:
    """The element is found now. Later, the same statement runs on an array of that one element."""
    _, expression = split(statement)
    access = access_in(expression)
    assert access
    found = access[1]
    (array, array_end), (indices, indices_end) = found.span("array"), found.span("indices")
    later = f"{expression[:array]}one{expression[array_end:indices]}, 0{expression[indices_end:]}"
    return f"postpone(wp::index({found['array']}{found['indices']}), [=](auto one) {{ {later}; }});"
