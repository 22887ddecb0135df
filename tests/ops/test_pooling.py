import math

import torch
import torch.nn.functional as F


def test_windows_take_padding_dilation_and_ceil_mode(check):
    def model(x):
        return (
            F.max_pool2d(x, (2, 3), 2, 1, (2, 1), ceil_mode=True, return_indices=True),
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
            F.avg_pool2d(x, 2, divisor_override=3),
            F.avg_pool1d(x[0], 3, 2, 1, ceil_mode=True),
            F.max_pool3d(x, 2),
        )

    check(model, shapes=[(1, 2, 4, 4), (1, 2, 13, 18)], probes=[(1, 2, 5, 7), (1, 2, 6, 9)])


def test_adaptive_windows_overlap_as_in_torch(check):
    def model(x):
        return (
            F.adaptive_avg_pool2d(x, (3, 5)),
            F.adaptive_avg_pool2d(x, 1),
            F.adaptive_max_pool2d(x, (4, 2), True),
        )

    check(model, shapes=[(1, 2, 1, 1), (1, 2, 13, 17)], probes=[(1, 2, 6, 10), (1, 2, 2, 7)])


def test_ties_and_nan_give_the_index_that_torch_gives(check):
    x = torch.tensor([[[1, 1, math.nan, math.nan, -math.inf, -math.inf]]])
    check(lambda x: F.max_pool1d(x, 2, return_indices=True), examples=(x,))


def test_patches_become_columns_and_back(check):
    def model(x):
        columns = F.unfold(x, (2, 3), (2, 1), 1, (1, 2))
        return columns, F.fold(columns, x.shape[2:], (2, 3), (2, 1), 1, (1, 2))

    check(model, shapes=[(1, 2, 5, 6), (3, 2, 5, 6)])
