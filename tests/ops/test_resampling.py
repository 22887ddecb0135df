import itertools

import pytest
import torch
import torch.nn.functional as F


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_nearest_picks_the_pixels_that_eager_picks_at_every_size(check, mode, dtype):
    def model(x):
        scaled = [F.interpolate(x, scale_factor=s, mode=mode) for s in (2, 3, (1.01, 2.01), 0.7)]
        sized = [F.interpolate(x, size, mode=mode) for size in ((46, 82), (94, 110))]
        return scaled, sized, [F.interpolate(y, scale_factor=2.1, mode=mode) for y in (x[0], x[None])]

    probes = [(1, 2, n, 101 - n) for n in range(2, 99)] + [(1, 2, 3, 4)]
    check(model, shapes=[(1, 2, 2, 2), (1, 2, 99, 99)], probes=probes, dtype=dtype)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("antialias", [False, True])
def test_images_shrink_and_grow(check, mode, antialias):
    def model(x):
        targets = [{"size": (5, 9)}, {"size": (5, 9), "align_corners": True}, {"scale_factor": (0.6, 1.1)}]
        return [F.interpolate(x, mode=mode, antialias=antialias, **target) for target in targets]

    check(model, shapes=[(1, 2, 2, 2), (1, 2, 31, 23)], probes=[(1, 2, 5, 9), (1, 2, 12, 4)])


@pytest.mark.parametrize("align_corners", [False, True])
def test_a_long_signal_has_eagers_rounding_of_coordinates(check, align_corners):
    check(
        lambda x: F.interpolate(x, 30011, mode="linear", align_corners=align_corners), shapes=[(1, 1, 4099)]
    )


def test_volumes_are_resized(check):
    check(lambda x: F.interpolate(x, (3, 7, 2), mode="trilinear"), shapes=[(1, 2, 4, 3, 5)])


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_a_grid_samples_inside_and_outside(check, mode):
    def model(x, grid):
        settings = itertools.product(["zeros", "border", "reflection"], [False, True])
        return [F.grid_sample(x, grid, mode, padding, align) for padding, align in settings]

    check(model, examples=[(torch.rand(2, 3, h, 6), torch.randn(2, 4, 5, 2)) for h in (1, 7)])
