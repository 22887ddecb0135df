import pytest
import torch
import torchvision


def rois(count, extent=40):
    corners = torch.rand(count, 2) * extent - 6
    boxes = torch.cat([corners, corners + torch.rand(count, 2) ** 2 * 2 * extent], 1)
    boxes[:1, 2:] = boxes[:1, :2]  # one with no area
    boxes[1:2] = torch.tensor([0.0, 0.0, 32.0, 24.0])  # one whose samples are exactly a pixel apart
    return torch.cat([torch.randint(2, (count, 1)), boxes], 1)


@pytest.mark.parametrize(("ratio", "aligned"), [(0, True), (0, False), (2, False)])
def test_boxes_inside_and_outside_the_image_are_pooled(check, ratio, aligned):
    def call(count, height=13):
        return torch.randn(2, 19, height, 17), rois(count)

    check(
        lambda x, rois: torchvision.ops.roi_align(x, rois, (3, 4), 0.5, ratio, aligned),
        examples=[call(0, 1), call(300)],
        probes=[call(1), call(7), call(50, 1), call(50, 2)],
    )


def test_a_map_from_an_earlier_run_is_pooled_by_level(check):
    convolution = torch.nn.Conv2d(3, 20, 3).requires_grad_(False)

    def pooled(image, rois):
        maps = convolution(image)
        large = rois[:, 3] - rois[:, 1] + maps.mean() > 16
        result = maps.new_zeros(len(rois), 20, 3, 3)
        for chosen, scale in ((large.nonzero()[:, 0], 0.25), ((~large).nonzero()[:, 0], 0.5)):
            result[chosen] = torchvision.ops.roi_align(maps, rois[chosen], 3, scale, aligned=True)
        return result

    image = torch.randn(2, 3, 15, 19)
    check(pooled, examples=(image, rois(30)), probes=[(image, rois(30, extent=4))])
