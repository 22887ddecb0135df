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
