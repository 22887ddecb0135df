import pytest
import torch

import firebrick


def labels(model, *arguments):
    return [kernel.label.split()[0] for kernel in model.profile(*arguments)]


def test_a_scan_down_the_columns_runs_across_the_lanes(check):
    model = check(lambda x: x.cumsum(0), shapes=[(1, 2, 3), (9, 2, 1030)], probes=[(4, 2, 512), (3, 2, 17)])
    assert "scanningrows" in labels(model, torch.randn(4, 2, 20))


def test_slices_that_meet_are_added_in_order_and_their_indices_checked(check):
    def call(count, width):
        return torch.randn(5, width), torch.randint(5, (count,)), torch.randn(count, width)

    model = check(
        lambda x, i, y: x.index_add(0, i, y), examples=[call(1, 2), call(40, 70)], probes=[call(9, 33)]
    )
    x, index, y = call(6, 20)
    with pytest.raises(firebrick.InputError, match="index 5 is out of range"):
        model(x, index.fill_(5), y)
