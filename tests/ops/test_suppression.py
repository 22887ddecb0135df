import pytest
import torch
import torchvision

from firebrick import ops
from firebrick.graph import sizes
from firebrick.ops.runs import upstream
from firebrick.ops.suppression import BATCH


def scored(count, extent=20):
    corners = torch.rand(count, 2) * extent - 3
    return torch.cat([corners, corners + torch.rand(count, 2) * 10], 1), torch.rand(count).round(decimals=1)


def test_the_same_boxes_are_kept_in_the_same_order(check):
    odd = scored(300)
    odd[0][::7, 2], odd[0][::11, 1], odd[0][::13, 3], odd[1][::17] = (
        torch.nan,
        torch.nan,
        torch.inf,
        torch.nan,
    )
    counts = (1, 2, BATCH - 1, BATCH, BATCH + 1, 3 * BATCH)
    model = check(
        lambda dets, scores: torchvision.ops.nms(dets, scores, 0.3),
        examples=[scored(0), scored(5000)],
        probes=[*map(scored, counts), scored(1000, extent=500), odd],
    )
    lowered = ops.lower(model.graph, model.graph.variants[0])
    tensors = upstream(result for function in lowered.functions for result in function.results)
    assert max(sizes.high(tensor.numel) for tensor in tensors) <= 4 * 5000


@pytest.mark.parametrize("threshold", [0.1, 0.5, 0.7])
def test_an_overlap_at_the_threshold_is_compared_in_double_precision(check, threshold):
    boxes = torch.tensor([[0, 0, 10, 1], [0, 0, 10 * threshold, 1]])
    check(lambda dets, scores: torchvision.ops.nms(dets, scores, threshold), examples=(boxes, torch.rand(2)))
