"""Importing this module registers every family of tensor operators."""

from firebrick.ops import (  # noqa: F401
    activations,
    arithmetic,
    bags,
    convolution,
    creation,
    distances,
    grids,
    indexing,
    joining,
    normalization,
    pooling,
    products,
    recurrent,
    reductions,
    resampling,
    scattering,
    sorting,
    special,
    unary,
    views,
)
