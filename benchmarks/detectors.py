"""Detectron2's detectors, as the TorchScript files that `make detectors` traces and keeps in build/."""

from __future__ import annotations

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.workloads import Workload

TRACES = Path(__file__).parent.parent / "build" / "detectors"
# Each one's configuration in detectron2's model zoo.
DETECTORS = {
    "keypoint_rcnn": "COCO-Keypoints/keypoint_rcnn_X_101_32x8d_FPN_3x.yaml",
    "faster_rcnn": "COCO-Detection/faster_rcnn_R_50_FPN_3x.yaml",
    "retinanet": "COCO-Detection/retinanet_R_50_FPN_3x.yaml",
}
SMALLEST, LARGEST = (64, 80), (480, 640)


def picture(height: int, width: int, seed: int = 0) -> Tensor:
    """Blobs and grain in 0 to 255, so that different places score differently."""
    generator = torch.Generator().manual_seed(seed)
    blobs = torch.rand(1, 3, 9, 12, generator=generator)
    smooth = F.interpolate(blobs, (height, width), mode="bilinear")[0]
    return 215 * smooth + 40 * torch.rand(3, height, width, generator=generator)


def detector(name: str) -> Workload:
    import torchvision  # noqa: F401  # registers nms and roi_align

    if not (path := TRACES / f"{name}.ts").exists():
        raise SystemExit(f"There is no {path}. Run `make detectors` first.")
    module = torch.jit.load(path).eval()
    return Workload(
        "convolution", module, [(picture(*SMALLEST),), (picture(*LARGEST),)], (picture(*LARGEST, 1),)
    )
