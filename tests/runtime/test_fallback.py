import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.special import airy_ai

import firebrick


def test_a_fallback_runs_between_native_functions(check):
    weight = torch.randn(4, 4)

    def spectrum(x):
        return torch.linalg.eigvalsh(x.T @ x) * 2 + torch.linalg.matrix_exp(weight).sum()

    left = ["aten._linalg_eigh.default", "aten.linalg_matrix_exp.default"]
    check(spectrum, shapes=[(4, 4), (9, 4)], fallbacks=left, rtol=1e-4, atol=1e-4)


def test_a_fallback_takes_sizes_and_defines_them(check):
    def rows(x):
        distinct = (x > 0).long().unique(dim=0)
        return distinct * 2, torch.special.laguerre_polynomial_l(x, x.argmax().item())

    check(
        rows,
        shapes=[(2, 2), (12, 2)],
        probes=[(7, 2)],
        fallbacks=["aten.unique_dim.default", "aten.special_laguerre_polynomial_l.n_scalar"],
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_a_fallback_keeps_its_type(check, dtype):
    check(
        lambda x: torch.igamma(x.abs(), x * x) * 2,
        shapes=[(5,)],
        dtype=dtype,
        fallbacks=["aten.igamma.default"],
    )


def test_a_failure_in_torch_is_an_input_error_and_the_model_goes_on():
    model = firebrick.compile(lambda x: torch.linalg.svdvals(x), (torch.eye(3),))
    with pytest.raises(firebrick.InputError, match=r"svd.* at test_fallback.py:\d+ failed in PyTorch"):
        model(torch.full((3, 3), torch.nan))
    assert model(torch.eye(3)).tolist() == [1, 1, 1]


def test_a_fallback_ignores_the_callers_autocast_and_default_device():
    def filtered(x):
        return torch.linalg.matrix_exp(x) * torch.kaiser_window(x.shape[0])

    x = torch.randn(5, 5)
    model = firebrick.compile(filtered, [(torch.randn(3, 3),), (torch.randn(8, 8),)])
    assert len(model.fallbacks) == 2
    expected = filtered(x)
    with torch.autocast("cpu"), torch.device("meta"):
        found = model(x.numpy())
    torch.testing.assert_close(torch.from_numpy(found), expected)


def test_threads_share_nothing_in_the_driver():
    model = firebrick.compile(lambda x: airy_ai(x[x > 0]).cumsum(0), [(torch.randn(2),), (torch.randn(64),)])
    inputs = [torch.randn(n) for n in range(2, 65)] * 8
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(model, inputs))
    assert all(result.equal(model(x)) for result, x in zip(results, inputs))


def test_only_a_fallback_needs_torch(tmp_path):
    firebrick.compile(lambda x: x[x > 0], (torch.randn(3),)).save(tmp_path / "native.brick")
    firebrick.compile(lambda x: airy_ai(x), (torch.randn(3),)).save(tmp_path / "mixed.brick")
    program = """
import sys
sys.modules["torch"] = None
import firebrick, numpy
x = numpy.array([1, -1, 2], "float32")
assert firebrick.load("native.brick")(x).tolist() == [1, 2]
firebrick.load("mixed.brick")(x)
"""
    errors = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True
    ).stderr
    assert "DeviceError: aten.special_airy_ai.default" in errors
    assert "torch is not installed" in errors
