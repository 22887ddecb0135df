import pytest
import torch

import firebrick


def integers(*values):
    return (torch.tensor(values, dtype=torch.int64),)


SPREAD = [integers(3), integers(*range(40))]
PROBES = [integers(0, 0, 0), integers(2, 0, 5, 5, 0, 2, 2), integers(*[7] * 33), integers(0)]


def test_nonzero_lists_indices_in_order(check):
    check(
        lambda x: (x.relu().nonzero(), (x > 99).nonzero()),
        shapes=[(1, 3, 2), (9, 3, 37)],
        probes=[(4, 3, 17)],
    )


def test_nonzero_of_a_scalar_has_no_columns(check):
    check(lambda x: x.nonzero(), examples=(torch.tensor(2.0),), probes=[(torch.tensor(0.0),)])


def test_masks_select_along_any_dimensions(check):
    def select(x):
        return x[x > 0], x[:, x[0] > 0], x[x[:, 0, 0] > 0, :, 1], x.masked_select(x[0, 0] > 0)

    check(select, shapes=[(2, 3, 4), (7, 3, 19)], probes=[(5, 3, 8)])


def test_masked_writes_take_their_values_in_order(check):
    def write(x):
        y, mask = x.clone(), x > 0
        y[mask] = x[mask].cumsum(0)
        return y, x.masked_scatter(mask, x.flip(0) * 2)

    check(write, shapes=[(2, 3), (9, 20)], probes=[(5, 7)])


def test_a_selection_can_be_reduced_and_multiplied(check):
    weight = torch.randn(6, 5)
    check(lambda x: (x[x[:, 0] > 0] @ weight).relu().sum(0), shapes=[(2, 6), (40, 6)], probes=[(17, 6)])


def test_a_mask_of_the_wrong_length_is_an_input_error():
    model = firebrick.compile(lambda x, n: x[x[: n.item()] > 0], (torch.randn(4), torch.tensor(4)))
    with pytest.raises(firebrick.InputError):
        model(torch.randn(4), torch.tensor(3))


def test_repeat_interleave_follows_the_counts(check):
    model = check(lambda n: (n * 10).repeat_interleave(n), examples=SPREAD, probes=PROBES)
    for counts in [(2, -1), (2**62, 2**62, 2**62, 2**62)]:
        with pytest.raises(firebrick.InputError, match="repeat_interleave"):
            model(*integers(*counts))


@pytest.mark.parametrize("unique", [torch.unique, torch.unique_consecutive])
def test_unique_gives_values_inverse_and_counts(check, unique):
    check(lambda x: unique(x, return_inverse=True, return_counts=True), examples=SPREAD, probes=PROBES)


def test_bincount_grows_with_the_largest_value(check):
    check(lambda x: (x.bincount(), x.bincount(x * 0.5, minlength=4)), examples=SPREAD, probes=PROBES)
