"""Which operators torch rewrites into simpler ones while a model is captured."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch._decomp import get_decompositions
from torch._export.utils import _collect_all_valid_cia_ops_for_aten_namespace, _get_decomp_for_cia

from firebrick.capture.rewrites import TRACED
from firebrick.ops.registry import OPERATORS

# Pinned here, not taken from torch's default table, which changes between releases and holds rewrites
# that are unfaithful to eager.
DECOMPOSED = """
    _chunk_cat _euclidean_dist _unsafe_masked_index _unsafe_masked_index_put_accumulate addr
    affine_grid_generator aminmax binary_cross_entropy binary_cross_entropy_with_logits block_diag
    channel_shuffle count_nonzero deg2rad diag_embed dist heaviside huber_loss index_fill isin
    linalg_cross logaddexp logaddexp2 logit logspace max_unpool2d max_unpool3d mse_loss
    multi_margin_loss multilabel_margin_loss_forward mvlgamma nan_to_num nansum narrow_copy nll_loss2d_forward
    nll_loss_forward norm rad2deg renorm resize_as rot90 sinc smooth_l1_loss soft_margin_loss special_entr
    special_log_ndtr special_xlog1py split take trace unsafe_split vdot xlogy
""".split()  # noqa: SIM905


def decomposition_table() -> dict[torch._ops.OperatorBase, Callable[..., Any]]:
    """The table for `run_decompositions`. An operator that has a lowering is kept whole."""
    return {op: rewrite for op, rewrite in _rewrites().items() if str(op) not in OPERATORS} | TRACED


@cache
def _rewrites() -> dict[torch._ops.OperatorBase, Callable[..., Any]]:
    # A composite operator is defined by its parts, so eager runs those too.
    composites = {op: _get_decomp_for_cia(op) for op in _collect_all_valid_cia_ops_for_aten_namespace()}
    return composites | get_decompositions([getattr(torch.ops.aten, name) for name in DECOMPOSED])
