import math

import torch


def test_orders_follow_a_dynamic_length(check):
    def model(x):
        return *x.sort(), x.argsort(0, True), *x.topk(2), *x.kthvalue(2), *x.median(1), x.median()

    check(model, shapes=[(3, 2), (3, 41)], probes=[(3, 16)])


def test_sorting_is_stable_and_nan_is_greatest(check):
    def model(x):
        return *x.sort(stable=True), *x.sort(stable=True, descending=True), x.median(), x.nanmedian()

    check(model, examples=(torch.tensor([2, math.nan, 1, 2, -math.inf, 1, math.nan]),))


def test_a_search_finds_either_side_of_equal_edges(check):
    def model(edges, x):
        ordered = edges.sort().values
        return (
            torch.searchsorted(ordered, x),
            torch.bucketize(x, ordered, right=True),
            torch.isin(x, edges),
            torch.bucketize(x, edges),
        )

    check(model, examples=[(torch.randint(9, (n,)), torch.arange(-1, 11)) for n in (1, 21)])


def test_distances_between_points(check):
    check(lambda x: (torch.cdist(x, x[:2], 1), torch.pdist(x)), shapes=[(7, 3)])
