import pytest
import torch
from torch import linalg

import firebrick


def positive(a):
    return a @ a.mT / a.shape[-1] + torch.eye(a.shape[-1], dtype=a.dtype)


FUNCTIONS = {
    "solve": lambda a, b: (
        linalg.solve(a, b),
        linalg.solve(a, b[0, :, 0]),
        linalg.solve(a, b.mT, left=False),
    ),
    "inv": lambda a, b: (a.inverse(), *linalg.inv_ex(a)),
    "det": lambda a, b: (a.det(), *linalg.slogdet(a), a.logdet()),
    "cholesky": lambda a, b: (linalg.cholesky(positive(a)), *linalg.cholesky_ex(positive(a), upper=True)),
    "cholesky_solve": lambda a, b: (
        torch.cholesky_solve(b, positive(a)),
        torch.cholesky_solve(b[0], positive(a), upper=True),
        torch.cholesky_inverse(positive(a)),
    ),
    "triangular": lambda a, b: (
        linalg.solve_triangular(positive(a), b, upper=True),
        linalg.solve_triangular(positive(a), b.mT, upper=False, left=False, unitriangular=True),
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_small_matrices_of_any_size_are_native(check, name):
    shapes = [[(2, 3, 3), (2, 3, 4)], [(2, 12, 12), (2, 12, 4)]]
    check(FUNCTIONS[name], shapes=shapes, probes=[[(2, 7, 7), (2, 7, 4)]], dtype=torch.float64)


def test_a_kalman_gain_is_one_native_function(check):
    observe = torch.randn(2, 4)

    def gain(a):
        covariance = positive(a)
        return covariance @ observe.T @ (observe @ covariance @ observe.T + torch.eye(2)).inverse()

    check(gain, shapes=[(4, 4)])


def test_rows_are_exchanged_for_a_zero_or_tiny_pivot(check):
    matrices = torch.tensor([[[0.0, 1], [1, 0]], [[1e-20, 1], [1, 1]]])
    check(lambda a: (a.inverse(), a.det()), examples=(matrices,))


def test_a_singular_matrix_has_a_zero_determinant_and_is_reported(check):
    def report(a):
        return a.det(), *linalg.slogdet(a), linalg.inv_ex(a).info, linalg.cholesky_ex(a).info

    check(report, examples=(torch.eye(3),), probes=[(torch.ones(3, 3),), (torch.zeros(3, 3),)])


@pytest.mark.parametrize(
    ("function", "cause"), [(linalg.inv, "singular"), (linalg.cholesky, "positive definite")]
)
def test_what_torch_refuses_is_an_input_error(function, cause):
    model = firebrick.compile(function, (torch.eye(3),))
    with pytest.raises(firebrick.InputError, match=cause):
        model(torch.ones(3, 3))
    assert model(torch.eye(3)).equal(torch.eye(3))


def test_large_matrices_are_left_to_torch(check):
    check(lambda a: linalg.inv(positive(a)), shapes=[(200, 200)], fallbacks=["aten.linalg_inv.default"])
