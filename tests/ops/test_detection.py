import pytest
import torch
import torchvision


def boxes(count, extent=20):
    corners = torch.rand(count, 2) * extent - 3
    return torch.cat([corners, corners + torch.rand(count, 2) * extent / 2], 1)


def test_nms_keeps_the_same_boxes_in_the_same_order(check):
    def call(count):
        return boxes(count), torch.rand(count).round(decimals=1)  # with ties

    check(
        lambda dets, scores: torchvision.ops.nms(dets, scores, 0.3),
        examples=[call(0), call(200)],
        probes=[call(1), call(2), call(77)],
    )


@pytest.mark.parametrize(("ratio", "aligned"), [(0, True), (2, False)])
def test_roi_align_pools_boxes_inside_and_outside_the_image(check, ratio, aligned):
    def call(count):
        rois = torch.cat([torch.randint(2, (count, 1)), boxes(count, 40)], 1)
        rois[:1, 3:] = rois[:1, 1:3]  # a box with no area
        return torch.randn(2, 5, 13, 17), rois

    check(
        lambda x, rois: torch.ops.torchvision.roi_align(x, rois, 0.5, 3, 4, ratio, aligned),
        examples=[call(0), call(30)],
        probes=[call(1), call(7)],
    )
