import math

import torch
import torch.nn.functional as F


def test_convolution_takes_strides_dilations_and_groups(check):
    def model(x, w, b):
        return (
            F.conv2d(x, w, b, (2, 1), (1, 2), (1, 2), groups=2),
            F.conv2d(x[0, :2], w, padding="same"),
            F.conv1d(x[:, :, 0], w[:4, :1, 0], groups=4),
            F.conv3d(x[:, None], w[:, None], stride=2),
        )

    check(model, shapes=[[(n, 4, h, h + 2), (6, 2, 3, 2), (6,)] for n, h in ((1, 3), (2, 11))])


def test_transposed_convolution_takes_any_mix_of_taps_stride_and_dilation(check):
    settings = [
        (4, 2, 1, 1, 0),
        (3, 2, 1, 1, 1),
        (2, 3, 1, 0, 2),
        (5, 3, 2, 3, 1),
        (3, 4, 2, 0, 3),
        (3, 1, 2, 1, 0),
    ]

    def model(x, w, b):
        return [F.conv_transpose1d(x, w[..., :k], b, s, p, extra, 2, d) for k, s, d, p, extra in settings]

    check(model, shapes=[[(2, 4, n), (4, 3, 5), (6,)] for n in (1, 13)])


def test_transposed_convolution_spreads_nan_no_further_than_torch(check):
    x = torch.randn(1, 2, 5, 6)
    x[0, 0, 2, 3], x[0, 1, 0, 0] = math.nan, math.inf
    check(lambda x, w: F.conv_transpose2d(x, w, None, (2, 3), 1, 1), examples=(x, torch.randn(2, 3, 3, 4)))


def test_transposed_convolution_reaches_a_dynamic_output_size(check):
    class Restore(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.up = torch.nn.ConvTranspose1d(2, 3, 3, stride=2, padding=1)

        def forward(self, x):
            return self.up(x[..., ::2], output_size=x.shape[2:])

    check(Restore().eval(), shapes=[(1, 2, 5), (1, 2, 16)], probes=[(1, 2, 8), (1, 2, 9)])
