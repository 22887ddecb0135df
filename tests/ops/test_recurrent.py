import pytest
from torch import nn

LAYERS = {
    "gru": lambda: nn.GRU(3, 5, num_layers=2, bidirectional=True),
    "lstm": lambda: nn.LSTM(3, 5, batch_first=True, bias=False),
    "projected": lambda: nn.LSTM(3, 5, proj_size=2, bidirectional=True),
    "tanh": lambda: nn.RNN(3, 5),
    "relu": lambda: nn.RNN(3, 5, nonlinearity="relu"),
}


@pytest.mark.parametrize("kind", LAYERS)
def test_layers_run_at_any_length_and_batch(check, kind):
    check(LAYERS[kind]().eval(), shapes=[(1, 1, 3), (9, 4, 3)], probes=[(2, 3, 3)])


def test_a_single_step_takes_its_state(check):
    check(nn.GRU(3, 5).eval(), shapes=[[(1, 2, 3), (1, 2, 5)]])


@pytest.mark.parametrize("cell", [nn.GRUCell, nn.LSTMCell])
def test_cells(check, cell):
    check(cell(3, 5).eval(), shapes=[(1, 3), (4, 3)])
