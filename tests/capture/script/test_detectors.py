"""Small detectors with the patterns of torchvision's and detectron2's. `make detectors` checks real ones."""

import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor, nn

pytestmark = pytest.mark.filterwarnings(
    "ignore::torch.jit.TracerWarning", "ignore:.*torch.jit.*deprecated", "ignore:.*always returns"
)


def test_a_scripted_retinanet_at_one_size(check):
    detection = torchvision.models.detection
    backbone = nn.Conv2d(3, 8, 8, 8)
    backbone.out_channels = 8
    head = detection.retinanet.RetinaNetHead(8, 2, 3)
    for weight in head.parameters():
        nn.init.normal_(weight, std=0.12)
    anchors = detection.anchor_utils.AnchorGenerator(((16, 32),), ((1.0,),))
    detector = detection.RetinaNet(
        backbone, 3, 64, 96, anchor_generator=anchors, head=head, topk_candidates=30, detections_per_img=5
    )
    calls = [([torch.rand(3, 50, 70)],) for _ in range(2)]
    model = check(
        torch.jit.script(detector.eval()), examples=calls[0], probes=calls[1:], atol=1e-4, rtol=1e-5
    )
    _, (found,) = model(*calls[1])
    assert len(found["boxes"]) == 5


def test_a_scripted_faster_rcnn_that_resizes_any_image_to_one_size(check, tmp_path):
    detection = torchvision.models.detection
    backbone = nn.Conv2d(3, 8, 8, 8)
    backbone.out_channels = 8
    detector = detection.FasterRCNN(
        backbone,
        fixed_size=(80, 64),
        rpn_anchor_generator=detection.anchor_utils.AnchorGenerator(((16, 32),), ((1.0,),)),
        rpn_pre_nms_top_n_test=30,
        box_roi_pool=torchvision.ops.MultiScaleRoIAlign(["0"], 3, 2),
        box_head=detection.faster_rcnn.TwoMLPHead(72, 16),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(16, 3),
        box_detections_per_img=5,
    )
    torch.jit.script(detector.eval()).save(str(tmp_path / "detector.ts"))
    calls = [([torch.rand(3, *size)],) for size in ((20, 30), (90, 120), (77, 71))]
    nothing = ([torch.full((3, 50, 50), torch.nan)],)
    script = torch.jit.load(tmp_path / "detector.ts")
    model = check(script, examples=calls[:2], probes=[calls[2], nothing], atol=1e-4, rtol=1e-5)
    assert [len(model(*call)[1][0]["boxes"]) for call in (calls[2], nothing)] == [5, 0]


def suppress(boxes: Tensor, scores: Tensor):
    if boxes.numel() == 0:
        return torch.empty((0,), dtype=torch.int64, device=boxes.device)
    return torch.ops.torchvision.nms(boxes + boxes.max(), scores, 0.5)


def peaks(maps: Tensor, boxes: Tensor):
    result = maps.new_zeros(boxes.shape[0], maps.shape[1], 2)
    sides = (boxes[:, 2:] - boxes[:, :2]).clamp(min=1).ceil()
    for i in range(maps.shape[0]):
        size = (int(sides[i, 1]), int(sides[i, 0]))
        resized = F.interpolate(maps[[i]], size=size, mode="bicubic").squeeze(0)
        result[i, :, 0] = resized.view(maps.shape[1], -1).max(1)[0]
        result[i, :, 1] = resized.shape[2]
    return result


def test_a_traced_detector_with_scripted_parts(check):
    scripted_suppress, scripted_peaks = torch.jit.script(suppress), torch.jit.script(peaks)

    def detect(image, boxes, scores):
        boxes, scores = boxes[scores > 0.5], scores[scores > 0.5]
        boxes = boxes[scripted_suppress(boxes, scores)[:5]]
        maps = torchvision.ops.roi_align(image, F.pad(boxes, (1, 0)), 3, aligned=True)
        return boxes, scripted_peaks(maps, boxes)

    def call(best):
        corners = torch.rand(20, 2) * 8
        boxes = torch.cat([corners, corners + 1 + torch.rand(20, 2) * 6], 1)
        return torch.randn(1, 2, 16, 16), boxes, torch.rand(20) * best

    check(torch.jit.trace(detect, call(1)), examples=call(1), probes=[call(0.6), call(0.1)])
