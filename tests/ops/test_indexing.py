import pytest
import torch
import torch.nn.functional as F

import firebrick


def indexed(*lengths):
    return [(torch.randn(4, 5, 6), torch.randint(4, (n,))) for n in lengths]


def test_advanced_indices_broadcast_wrap_and_keep_their_place(check):
    def model(x, i):
        return (
            x[i],
            x[:, -1 - i],
            x[i, :, i],
            x[:, i[:, None], i],
            x.take(i),
            x.index_select(2, i),
            F.embedding(i, x[0]),
        )

    check(model, examples=indexed(1, 9), probes=indexed(4))


def test_writes_land_in_order_or_accumulate(check):
    def model(x, i):
        rows = x[i] * 2
        places = i.view(-1, 1, 1).expand(-1, 3, 6)
        reduced = [
            x.scatter_reduce(0, places, rows, how, include_self=False) for how in ("mean", "amax", "prod")
        ]
        return (
            (x.index_put((i,), rows), x.index_put((i, -i), rows[:, 0], accumulate=True)),
            (x.index_add(0, i, rows, alpha=2), x.index_fill(1, i, 3), x.scatter(0, places, 1.5)),
            (x.gather(0, places), x.scatter_add(0, places, rows), reduced),
        )

    check(model, examples=indexed(1, 9), probes=indexed(4))


def test_a_mask_takes_one_value_or_a_supply(check):
    def model(x):
        y = x.clone()
        y[:, x[0] > 0] = 2
        return y, x.masked_scatter(x > 0, x.flip(0))

    check(model, shapes=[(1, 5), (6, 5)])


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_bags_may_be_empty_or_padded(check, mode):
    call = torch.tensor([1, 0, 3, 3, 2, 0]), torch.randn(4, 5), torch.tensor([0, 2, 2, 5])
    check(lambda *args: F.embedding_bag(*args, mode=mode, padding_idx=0), examples=call)


USES = {
    "index": lambda x, i: x[i],
    "embedding": lambda x, i: F.embedding(i, x),
    "gather": lambda x, i: x.gather(0, i[None]),
    "index_put": lambda x, i: x.index_put((i,), x[0]),
    "scatter": lambda x, i: x.scatter(1, i[None], 1.0),
}


@pytest.mark.parametrize("use", USES)
def test_an_index_out_of_range_fails_only_that_call(check, assert_same, use):
    x, good = torch.randn(3, 3), torch.tensor([2, 0])
    model = check(USES[use], examples=(x, good))
    for bad in (3, -4, 2**40):
        with pytest.raises(firebrick.InputError, match=use):
            model(x, torch.tensor([0, bad]))
    assert_same(model(x, good), USES[use](x, good))


def test_whole_slices_are_put_in_order(check):
    def call(*places):
        return torch.randn(2, 6, 40), torch.tensor(places, dtype=torch.int64), torch.randn(2, len(places), 40)

    def put(x, places, slices):
        x[:, places] = slices
        return x

    model = check(put, examples=[call(), call(0, 5, -2, 3)], probes=[call(1, 1, -5), call(-6)])
    with pytest.raises(firebrick.InputError, match="index_put"):
        model(*call(0, 6))
