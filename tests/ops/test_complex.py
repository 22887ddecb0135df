import pytest
import torch

FUNCTIONS = {
    "arithmetic": lambda z, w: (
        z + w,
        z - 2j,
        1.5 - z,
        -z,
        z * w.conj(),
        z * w.real,
        z / w,
        z / 3,
        2j * w.imag,
    ),
    "parts": lambda z, w: (z.real, z.conj().imag, z.abs(), z.angle(), torch.view_as_real(z), z.sgn()),
    "functions": lambda z, w: (z.exp(), z.log(), z.sqrt(), z**2, z.reciprocal(), z == w, z != z),
    "views": lambda z, w: (
        z.T,
        z[1:, ::2],
        z.reshape(-1),
        torch.cat([z, w.real]),
        torch.stack([z, w]),
        z.flip(0),
    ),
    "reductions": lambda z, w: (z.sum(0), z.mean(), z.cumsum(1), z @ w.T),
    "choices": lambda z, w: (
        torch.where(z.real > 0, z, w),
        torch.nn.functional.pad(z, (1, 2)),
        z[z.real > 0],
    ),
    "types": lambda z, w: (z.to(torch.complex128), z.real.to(torch.complex64), z + w.real.double(), z.bool()),
    "real results": lambda z, w: (
        torch.ones_like(z, dtype=torch.float32),
        z.real.clone().copy_(w),
        z.double(),
    ),
    "makers": lambda z, w: (torch.zeros_like(z), torch.full((2,), 1 + 2j), torch.polar(z.real, w.imag)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_complex_arguments_and_results_are_native(check, name):
    check(FUNCTIONS[name], shapes=[[(2, 5)] * 2, [(9, 5)] * 2], dtype=torch.complex64)


def test_a_complex_weight_rotates_pairs(check):
    turns = torch.polar(torch.ones(6, 4), torch.randn(6, 4))

    def rotate(x):
        return torch.view_as_real(torch.view_as_complex(x.reshape(-1, 6, 4, 2)) * turns).flatten(2)

    check(rotate, shapes=[(1, 6, 8), (3, 6, 8)])


def test_magnitudes_and_quotients_neither_overflow_nor_vanish(check):
    extremes = torch.tensor([3e30 + 4e30j, 3e-30 - 4e-30j, 1e30 + 1e-30j, -4 + 0j])
    check(lambda z: (z.abs(), z / z.conj(), z.sqrt()), examples=(extremes,), rtol=1e-6, atol=0)


def test_other_complex_operators_fall_back(check):
    check(lambda z: z.tan() * 2, shapes=[(4,)], dtype=torch.complex64, fallbacks=["aten.tan.default"])
