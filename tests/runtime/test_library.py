import ctypes
from pathlib import Path

import pytest

from firebrick import DeviceError
from firebrick.graph import DType
from firebrick.lang import Module, codegen, external
from firebrick.runtime.library import Library
from firebrick.runtime.target import host


def library_of(body):
    target = host()
    module = Module(target.features)
    module.define("function", [DType.int64], body, DType.int64, exported=True)
    return Library(codegen.object_code(module, target.triple, target.cpu), ["function"])


def test_code_loads_where_the_free_pages_lie_far_apart(python):
    script = """
        import ctypes, mmap

        libc = ctypes.CDLL(None)
        libc.mmap.restype = ctypes.c_void_p

        def reserve(size):
            private = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
            return libc.mmap(None, ctypes.c_size_t(size), 0, private, -1, ctypes.c_long(0))

        first = firebrick.load("small.brick")
        region = reserve(64 << 32)
        while reserve(mmap.PAGESIZE) > region:  # use up every gap that would be preferred
            pass
        for gap in range(64):
            libc.munmap(ctypes.c_void_p(region + (gap << 32)), ctypes.c_size_t(mmap.PAGESIZE))
        print(np.array_equal(firebrick.load("small.brick")(rows(3, 4)), first(rows(3, 4))))
    """
    assert python(script) == "True"


def test_code_is_never_writable_and_goes_when_it_is_dropped():
    def permissions(address):
        for line in Path("/proc/self/maps").read_text().splitlines():
            span, flags = line.split()[:2]
            if address in range(*(int(end, 16) for end in span.split("-"))):
                return flags
        return ""

    library = library_of(lambda x: external("labs", DType.int64)(x) + 1)
    address = library["function"]
    assert ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(address)(-41) == 42
    assert permissions(address) == "r-xp"
    del library
    assert "x" not in permissions(address)


def test_a_missing_import_is_named():
    with pytest.raises(DeviceError, match="needs `no_such_function`"):
        library_of(lambda x: external("no_such_function", DType.int64)(x))


def test_a_process_that_may_not_execute_memory_is_told_why(python):
    script = """
        import ctypes

        PR_SET_MDWE = 65  # what systemd's MemoryDenyWriteExecute sets
        if ctypes.CDLL(None).prctl(PR_SET_MDWE, *map(ctypes.c_long, (1, 0, 0, 0))):
            sys.exit()
        try:
            print(firebrick.load("small.brick"))
        except firebrick.DeviceError as error:
            print(error)
    """
    printed = python(script)
    if not printed:
        pytest.skip("needs Linux 6.3")
    assert "may not make memory executable" in printed and "MemoryDenyWriteExecute" in printed


def test_loading_and_dropping_models_leaves_nothing_behind(python):
    script = """
        import gc

        def held_after(loads):
            for _ in range(loads):
                firebrick.load("large.brick", threads=1)(rows(40, 256))
                firebrick.load("counter.brick")([1, 2])
            gc.collect()
            with open("/proc/self/statm") as sizes:
                return np.array([sys.getallocatedblocks(), int(sizes.read().split()[0])])

        before = held_after(100)
        print(*(held_after(500) - before))
    """
    objects, pages = map(int, python(script).split())
    assert objects < 500 and pages < 1000  # a leak would be at least one of each for every load
