"""Runs a GPU's kernels on the host: the very IR that becomes PTX, with each thread of a block as a fiber.

Threads run one after another, each until it meets a shuffle or a barrier, and a warp goes as far ahead of the
next as it can. So a missing barrier gives a wrong answer, and threads that part ways before one are reported.
"""

import ctypes
import functools
import mmap
import re

import llvmlite.binding as llvm

from firebrick import lang
from firebrick.graph import DType
from firebrick.runtime.library import toolchain
from firebrick.runtime.target import host

WARP, MOST_THREADS, STACK_BYTES = 32, 1024, 128 * 1024
I32, I64 = DType.uint32, DType.int64

# The words of the machine, of each thread in it, and of a `ucontext_t`. A thread's `jmp_buf` follows its own.
KERNEL, PARAMETERS, BLOCK, BLOCKS, CURRENT, THREADS = 0, 1, 2, 3, 4, 8
STOP, TURN, OFFERS, CONTEXT, THREAD_WORDS = 0, 1, 2, 4, 64
UC_STACK, UC_STACK_SIZE, UCONTEXT_WORDS = 2, 4, 1024
SCHEDULER = MOST_THREADS
# Why a thread has stopped. Shuffles count up from the next number, and barriers down from -1.
FINISHED = 0

_state = (ctypes.c_int64 * (THREADS + (MOST_THREADS + 1) * THREAD_WORDS))()
_stacks = mmap.mmap(-1, MOST_THREADS * STACK_BYTES)


def _machine():
    return lang.pointer(lang.integer(ctypes.addressof(_state)), I64)


def _thread(number):
    return _machine() + THREADS + lang.integer(number) * THREAD_WORDS


def _write_scheduler(module):
    def switch(target):
        own = _thread(_machine()[CURRENT])
        with lang.when(lang.external("_setjmp", I32)(own + CONTEXT).eq(0)):
            _machine()[CURRENT] = target
            lang.external("_longjmp")(_thread(target) + CONTEXT, lang.const(1, I32))

    switch = module.define("switch", [I64], switch)

    def stop(reason):
        _thread(_machine()[CURRENT])[STOP] = reason
        switch(SCHEDULER)

    def fiber():
        with lang.repeat():
            stop(lang.integer(FINISHED))
            lang.function_at(_machine()[KERNEL])(_machine()[PARAMETERS])

    def spawn(number, stack):
        context = lang.stack(I64, UCONTEXT_WORDS)
        lang.external("getcontext")(context)
        context[UC_STACK], context[UC_STACK_SIZE] = stack, STACK_BYTES
        lang.external("makecontext")(context, module.define("fiber", [], fiber).address, lang.const(0, I32))
        with lang.when(lang.external("_setjmp", I32)(_thread(SCHEDULER) + CONTEXT).eq(0)):
            _machine()[CURRENT] = number
            lang.external("setcontext")(context)

    def shuffle(site, _mask, value, distance, _last):
        number = _machine()[CURRENT]
        own = _thread(number)
        turn = own[TURN]
        own[TURN], own[turn + OFFERS] = turn ^ 1, value.to(I64)
        stop(site)
        return _thread(number ^ distance.to(I64))[turn + OFFERS].to(I32)

    def run_block(width, backwards):
        """Returns 0, or 1 if threads that must stay together did not."""

        def ordered(position, count):
            return lang.select(backwards.ne(0), count - 1 - position, position)

        def leave_unless_alike(first, count):
            with lang.loop(first + count, first) as number:
                with lang.when(_thread(number)[STOP].ne(_thread(first)[STOP])):
                    lang.leave(lang.integer(1))

        with lang.loop(width) as number:
            _thread(number)[TURN] = 0
        with lang.repeat() as past_barrier_if:
            with lang.loop(width // WARP) as warp:
                first = ordered(warp, width // WARP) * WARP
                with lang.repeat() as past_shuffle_if:
                    with lang.loop(WARP) as lane:
                        switch(first + ordered(lane, lang.integer(WARP)))
                    leave_unless_alike(first, WARP)
                    past_shuffle_if(_thread(first)[STOP] > FINISHED)
            leave_unless_alike(lang.integer(0), width)
            past_barrier_if(_thread(0)[STOP].ne(FINISHED))
        return lang.integer(0)

    module.define("spawn", [I64] * 2, spawn, exported=True)
    module.define("run_block", [I64] * 2, run_block, I64, exported=True)
    module.define("grid_barrier", [I64], stop, exported=True)
    module.define("grid_shuffle", [I64, *[I32] * 4], shuffle, I32, exported=True)
    for name, word in (("tid", CURRENT), ("ctaid", BLOCK), ("nctaid", BLOCKS)):
        module.define(f"grid_{name}", [], lambda: _machine()[word].to(I32), I32, exported=True)


def _linked(text, exports, imports=()):
    """By LLVM's own linker, since shared memory is writable data."""
    with toolchain():
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        features = ",".join(f"+{feature}" for feature in host().features)
        machine = llvm.Target.from_triple(host().triple).create_target_machine(
            features=features, opt=0, reloc="pic", codemodel="small"
        )
        parsed = llvm.parse_assembly(text, llvm.create_context())
        parsed.triple, parsed.data_layout = host().triple, str(machine.target_data)
        builder = llvm.JITLibraryBuilder().add_object_img(machine.emit_object(parsed)).add_current_process()
        for name in exports:
            builder.export_symbol(name)
        for name in imports:
            builder.import_symbol(name, _scheduler()[0][name])
        jit = llvm.create_lljit_compiler(use_jit_link=True)
        return builder.link(jit, "grid"), jit


_SERVICES = [f"grid_{name}" for name in ("barrier", "shuffle", "tid", "ctaid", "nctaid")]


@functools.cache
def _scheduler():
    module = lang.Module(host().features)
    _write_scheduler(module)
    linked = _linked(str(module), ["spawn", "run_block", *_SERVICES])
    _spawn(linked)
    return linked


def _spawn(linked):
    spawn = ctypes.PYFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)(linked[0]["spawn"])
    for number in range(MOST_THREADS):
        spawn(number, ctypes.addressof(ctypes.c_char.from_buffer(_stacks)) + number * STACK_BYTES)


class Kernels:
    """The entry points of a module of IR that was written for a GPU."""

    def __init__(self, text):
        found = re.findall(r"define void @(\w+)\(ptr byval\(\[(\d+) x i64\]\).* ; (\d+) threads", text)
        self.words = {name: int(words) for name, words, _ in found}
        self.widths = {name: int(width) for name, _, width in found}
        sites = iter(range(1, len(text)))
        for pattern, replacement in {
            r"(?m)^!.*$|byval\(\[\d+ x i64\]\)| addrspace\(3\)(?= global)": "",
            r"addrspacecast ptr addrspace\(3\)": "bitcast ptr",
            r"llvm\.nvvm\.read\.ptx\.sreg\.(\w+)\.x": r"grid_\1",
            r"llvm\.nvvm\.barrier0\(": lambda _: f"grid_barrier(i64 {-next(sites)}",
            r"llvm\.nvvm\.shfl\.sync\.bfly\.i32\(": lambda _: f"grid_shuffle(i64 {next(sites)}, ",
            r"(?m)^(declare \w+ @grid_\w+)\(.*$": r"\1()",
        }.items():
            text = re.sub(pattern, replacement, text)
        self._linked = _linked(text, self.words, _SERVICES) if found else None

    def launch(self, name, blocks, width, parameters, backwards):
        """One launch at a time: there is one machine."""
        run_block = ctypes.PYFUNCTYPE(*[ctypes.c_int64] * 3)(_scheduler()[0]["run_block"])
        words = ctypes.create_string_buffer(parameters)
        _state[KERNEL], _state[PARAMETERS] = self._linked[0][name], ctypes.addressof(words)
        for block in reversed(range(blocks)) if backwards else range(blocks):
            _state[BLOCK], _state[BLOCKS] = block, blocks
            if run_block(width, backwards):
                _spawn(_scheduler())
                raise AssertionError(f"the threads of {name} did not all reach the same shuffle or barrier")
