"""Chooses how a GPU computes each form that is not a plain map."""

from __future__ import annotations

from firebrick.cuda import products, routines
from firebrick.tensor import Tensor
from firebrick.tensor.forms import Attention, Convolution, Form, Matmul, Scan, Scatter, Sort


def schedule(tensor: Tensor, *, halves: bool) -> Form:
    """With `halves`, large products may be taken in float16."""
    form = tensor.form
    match form:
        case Matmul():
            return products.matmul(tensor, form, halves).form
        case Convolution():
            return products.convolution(tensor, form, halves).form
        case Attention():
            return products.attention(tensor, form).form
        case Scan():
            return routines.scan(form).form
        case Scatter():
            return routines.scatter(form).form
        case Sort():
            return routines.sort(tensor.shape, form).form
    raise AssertionError(f"no schedule for {type(form).__name__}")
