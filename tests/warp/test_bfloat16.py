import torch
import warp as wp

import firebrick


def test_a_model_reads_an_array_of_bfloat16_as_numbers_and_not_as_bits():
    model = firebrick.compile(lambda x: x * 2, (torch.zeros(4),))
    assert model(wp.ones(4, wp.bfloat16, "cpu")).tolist() == [2] * 4
