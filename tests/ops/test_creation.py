import torch


def test_tensors_are_made_at_dynamic_sizes(check):
    def model(x):
        n = x.shape[0]
        ranges = torch.arange(n), torch.arange(n, -2, -3), torch.arange(0, n, 0.75), torch.linspace(-1, 2, n)
        filled = (
            torch.full((n, 2), n),
            x.new_ones(n + 1),
            torch.zeros_like(x, dtype=torch.bool),
            torch.eye(n, 3),
        )
        return (
            ranges,
            filled,
            torch.hann_window(n),
            torch.hamming_window(n, periodic=False),
            x.tril(),
            x.triu(-1),
        )

    check(model, shapes=[(1, 4), (19, 4)], probes=[(2, 4), (6, 4)])


def test_casts_truncate_wrap_and_round(check):
    dtypes = [torch.bool, torch.int8, torch.int64, torch.float16, torch.bfloat16, torch.float64]
    values = torch.tensor([0, -0.9, 2.7, -100.5, 1.00390625])
    check(
        lambda x, n: ([x.to(t) for t in dtypes], n.to(torch.uint8)),
        examples=(values, torch.tensor([-1, 300])),
    )


def test_a_float_from_data_serves_as_a_scalar(check):
    check(lambda x: (x * x[0].item(), torch.full((2,), x[1].item())), shapes=[(3,)])
