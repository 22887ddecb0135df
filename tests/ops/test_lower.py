"""How a graph is cut into straight runs, and what becomes of nodes that make no sense."""

import json

import numpy as np
import pytest
import torch

import firebrick
from firebrick import capture, ops
from firebrick.api.model import Model
from firebrick.graph import Block, DType, Graph, Node, Ref, Signature, TensorType, Variant, script
from firebrick.graph.signature import InputSpec, Leaf, Parameter, Span
from firebrick.ops.runs import upstream

X, Y = Ref("x"), Ref("y")
VECTOR = (TensorType(DType.float32, (3,)),)


def lowered(function, *arguments):
    with capture.undisturbed():
        graph = capture.capture(capture.subject_of(function, [capture.Call(arguments, {})]))
    return ops.lower(graph, graph.variants[0])


def model_of(*nodes):
    """A model from `x`, three floats, to `y`."""
    spec = InputSpec("x", DType.float32, (Span(3, 3, 3),))
    signature = Signature((Parameter("x", Leaf(0)),), (spec,), Leaf(0))
    return Model(Graph(signature, (Variant(((3,),), (), Block(("x",), nodes, (Y,))),), {}))


def runs_with(op, program):
    return [
        n for n, function in enumerate(program.functions) if any(t.origin.op == op for t in made_by(function))
    ]


def made_by(function):
    return [tensor for tensor in upstream(function.results) if tensor not in function.parameters]


def test_a_straight_model_is_one_function_and_no_script():
    program = lowered(torch.nn.Linear(3, 2), torch.randn(3))
    assert (len(program.functions), program.script) == (1, None)


def test_writing_one_value_under_a_mask_cuts_nothing():
    assert lowered(lambda x: x.index_put((x > 0,), torch.tensor(1.0)), torch.randn(3)).script is None


def test_work_before_a_cut_is_not_done_again_after_it():
    def select(x):
        shared, later = x.exp(), x.sin()
        return shared[shared > 1].sum() + later

    program = lowered(select, torch.randn(5))
    assert runs_with("aten.exp.default", program) == [0]
    assert runs_with("aten.sin.default", program) == [1]


def test_a_recurrence_runs_once_for_results_on_both_sides_of_a_cut(check):
    class Gated(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = torch.nn.LSTM(3, 4)

        def forward(self, x):
            features, (_, cell) = self.lstm(x)
            kept = features[features[:, 0] > 0]
            return kept, cell, self.lstm(x * kept.sum())[0]

    check(Gated().eval(), shapes=[(2, 3), (9, 3)])


def test_a_script_survives_json():
    def everything(x):
        z = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x + torch.rand(4),))
        return torch.complex(z, z)[z > 0].tan() ** (1 + 2j)

    steps = lowered(everything, torch.randn(4)).script
    assert any(isinstance(step, script.Seed) for step in script.all_steps(steps.main))
    assert steps.fallbacks == ("aten.tan.default", "aten.pow.Tensor_Scalar")
    assert script.decode(json.loads(json.dumps(script.encode(steps)))) == steps


@pytest.mark.parametrize(
    "node",
    [
        Node("aten.sym_size.int", {"self": X, "dim": 7}, ("y",), "net.py:3"),
        Node("aten.relu.default", {"self": Ref("nothing")}, ("y",), "net.py:3"),
        Node("aten.relu.default", {"self": X}, ("y", "z"), "net.py:3"),
        Node("aten.relu.default", {"self": "x"}, ("y",), "net.py:3"),
        Node("aten.expand.default", {"self": X, "size": (2**40, 2**40, 3)}, ("y",), "net.py:3"),
        Node("scalar.floordiv", {"a": 1, "b": 0}, ("y",), "net.py:3"),
        Node("aten.special_airy_ai.default", {"x": X}, ("y",), "net.py:3"),
        Node("aten.from_file.default", {"filename": "weights"}, ("y",), "net.py:3", VECTOR),
        Node("image.read_file.default", {"filename": "weights"}, ("y",), "net.py:3", VECTOR),
    ],
    ids=lambda node: node.op,
)
def test_a_malformed_node_is_named(node):
    with pytest.raises(firebrick.Error, match=f"{node.op} at net.py:3"):
        model_of(node)


@pytest.mark.parametrize(
    ("op", "arguments"),
    [("aten.digamma_.default", {"self": X}), ("aten.set_grad_enabled.default", {"val": False})],
)
def test_torch_never_runs_an_operator_with_side_effects(op, arguments):
    x = np.ones(3, np.float32)
    with pytest.raises(firebrick.FormatError, match="side effects"):
        model_of(Node(op, arguments, ("y",), types=VECTOR))(x)
    assert (x == 1).all()
    assert torch.is_grad_enabled()


@pytest.mark.parametrize(
    "claimed", [(DType.float32, (4,)), (DType.float64, (3,)), (DType.float32, (3, None))]
)
def test_what_a_fallback_returns_is_checked_before_it_is_read(claimed):
    model = model_of(Node("aten.special_airy_ai.default", {"x": X}, ("y",), types=(TensorType(*claimed),)))
    with pytest.raises(firebrick.InputError, match="was compiled to return"):
        model(np.ones(3, np.float32))
