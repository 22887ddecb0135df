import torch
import torch.nn.functional as F


def test_pieces_of_any_length_and_type_are_joined(check):
    def model(a, b):
        return torch.cat([a, b[1:], a.double(), torch.empty(0), b.long()]), torch.stack([a, -a, a * 2], -1)

    check(model, shapes=[[(1, 3), (1, 3)], [(9, 3), (20, 3)]], probes=[[(4, 3), (2, 3)]])


def test_every_padding_mode_follows_dynamic_sizes(check):
    def model(x):
        modes = [F.pad(x, (2, 1, 0, 2), mode) for mode in ("reflect", "replicate", "circular")]
        return modes, F.pad(x, (1, -1, 2, 0), value=7), F.pad(x, (0, -x.shape[-1] % 4))

    check(model, shapes=[(1, 2, 3, 3), (1, 2, 9, 21)], probes=[(1, 2, 4, 8)])


def test_writes_to_views_keep_the_rest(check):
    def model(x):
        y = x.clone()
        y[1::3] = 5
        y[:, -1] = x[:, 0]
        y.diagonal(-1).mul_(2)
        return y

    check(model, shapes=[(2, 4), (11, 4)], probes=[(5, 4)])
