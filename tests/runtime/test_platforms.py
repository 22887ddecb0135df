import os
import sys
from types import SimpleNamespace

import pytest

from firebrick import DeviceError
from firebrick.runtime.platforms import check_platform


@pytest.mark.parametrize(
    ("module", "name", "value", "named"),
    [
        (sys, "platform", "win32", "win32"),
        (os, "uname", lambda: SimpleNamespace(machine="riscv64"), "riscv64"),
        (sys, "maxsize", 2**31 - 1, "a 32-bit Python"),
        (sys, "implementation", SimpleNamespace(name="pypy"), "pypy"),
        (sys, "abiflags", "t", "a free-threaded Python"),
    ],
)
def test_an_unsupported_platform_is_named(module, name, value, named):
    with pytest.raises(DeviceError, match=f"does not run on {named}"), pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, name, value)
        check_platform()


def test_the_refusal_comes_before_anything_that_the_platform_lacks(python):
    script = """
        sys.platform = "win32"
        del os.register_at_fork, os.uname, os.sched_getaffinity
        try:
            firebrick.load("small.brick")
        except firebrick.DeviceError as error:
            print(error)
    """
    assert python(script).startswith("Firebrick does not run on win32.")
