"""The thin layer: it agrees with NVIDIA's header and with torch, and its errors say what to do."""

import ctypes
import inspect
import os
import re
import subprocess
import sys

import numpy as np
import pytest
import torch

import firebrick
from firebrick.cuda import driver, framework
from tests.cuda import ptxas

INTEGERS = {
    **dict.fromkeys(
        ("int", "CUresult", "CUdevice", "CUdevice_attribute", "CUstreamCaptureMode"), ctypes.c_int
    ),
    **dict.fromkeys(("CUdeviceptr", "unsigned long long"), ctypes.c_uint64),
    "unsigned int": ctypes.c_uint,
    "unsigned char": ctypes.c_ubyte,
    "size_t": ctypes.c_size_t,
}


@pytest.fixture(scope="module")
def header():
    if not ptxas.TOOLKIT:
        pytest.skip("cuda.h comes with triton")
    return (ptxas.TOOLKIT / "include" / "cuda.h").read_text()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "double.brick"
    firebrick.compile(lambda x: x * 2, (torch.ones(3),)).save(path)
    return path


@pytest.mark.parametrize("symbol", driver.SIGNATURES)
def test_a_function_is_declared_as_in_cuda_h(header, symbol):
    # Macros lead from the names that programs use to the symbols of their current versions.
    symbols = dict(re.findall(r"#define (cu\w+)\s+(?:__CUDA_API_PT\w+\()?(cu\w+)", header))
    name = next((name for name in symbols if symbols[name] == symbol), symbol)
    assert symbols.get(name, name) == symbol
    declared = re.search(rf"CUresult CUDAAPI {name}\(([^)]*)\);", header)[1].split(",")
    kinds = [re.sub(r"\w+$", "", parameter.strip()).strip() for parameter in declared]
    for kind, ours in zip(kinds, driver.SIGNATURES[symbol], strict=True):
        is_pointer = "*" in kind or re.search(rf"typedef struct \w+ \*{kind};", header)
        assert ours is (ctypes.c_void_p if is_pointer else INTEGERS[kind])


def test_constants_have_the_values_of_cuda_h(header):
    for name in filter(lambda name: name.startswith("CU_"), dir(driver)):
        assert int(re.search(rf"\b{name}\s*=\s*(\w+)", header)[1], 0) == getattr(driver, name)


@pytest.mark.skipif(not torch.version.cuda, reason="this torch was built without CUDA")
def test_torch_has_what_is_asked_of_it():
    source = inspect.getsource(framework)
    for name in re.findall(r"\b_C\.(\w+)", source):
        assert hasattr(torch._C, name)
    for name in re.findall(r"torch\.cuda\.(\w+)\(", source):
        assert hasattr(torch.cuda, name)


@pytest.mark.parametrize(
    ("function", "code", "advice"),
    [
        ("cuInit", 35, "too old.*\nInstall a newer"),
        ("cuInit", 100, "no GPU.*\nCheck CUDA_VISIBLE_DEVICES"),
        ("cuInit", 802, "not ready.*\n.*fabricmanager"),
        ("cuInit", 803, "different versions.*\nRestart"),
        ("cuInit", 804, "compatibility libraries.*\nTake"),
        ("cuModuleLoadDataEx", 222, "older than the PTX.*\nInstall a newer"),
        ("cuDevicePrimaryCtxRetain", 700, "cuDevicePrimaryCtxRetain gave .*code 700.*\nEarlier"),
    ],
)
def test_a_failing_driver_is_explained_and_the_cpu_goes_on(gpu, saved, function, code, advice):
    gpu.failing[function] = code
    with pytest.raises(firebrick.DeviceError, match=advice):
        firebrick.load(saved, device="cuda")
    assert firebrick.load(saved)(np.ones(3)).tolist() == [2] * 3
    gpu.failing.clear()
    assert firebrick.load(saved, device="cuda")(np.ones(3)).tolist() == [2] * 3


def test_a_driver_without_a_function_is_too_old(gpu, saved):
    gpu.missing.add("cuGraphInstantiateWithFlags")
    with pytest.raises(firebrick.DeviceError, match="too old: it has no cuGraphInstantiateWithFlags"):
        firebrick.load(saved, device="cuda")


def test_a_missing_driver_is_found_without_torch_and_ptx_needs_neither(saved):
    script = f"""
import sys
sys.modules["torch"] = None
import firebrick.cli, firebrick.cuda.driver
firebrick.cuda.driver.LIBRARIES = ("libabsent.so.1",)
try:
    firebrick.load({str(saved)!r}, device="cuda")
except firebrick.DeviceError as error:
    print(error, file=sys.stderr)
firebrick.cli.main(["inspect", {str(saved)!r}, "--ptx", "sm_120"])
"""
    run = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, env=os.environ | {"PATH": ""}
    )
    assert "driver was not found (libabsent.so.1" in run.stderr and run.returncode == 0
    assert run.stdout.count(".target sm_90") == run.stdout.count(".entry") == 1
