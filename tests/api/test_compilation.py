"""What `compile` accepts as a source and as ranges, and what it imports."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

import firebrick
from firebrick import Input
from firebrick.graph.signature import Span


def test_inputs_state_the_range_and_the_typical_size(assert_same):
    table = nn.Embedding(5, 3)
    tokens = Input(min_shape=(1, 1), opt_shape=(1, 7), max_shape=(1, 64), dtype=torch.int64)
    model = firebrick.compile(lambda ids, shift: table(ids) + shift, (tokens, torch.ones(3)))
    assert model.signature.inputs[0].spans == (Span(1, 1, 1), Span(1, 64, 7))
    assert model.graph.variants[0].shapes[0][1].typical == 7
    ids = torch.randint(5, (1, 30))
    assert_same(model(ids, torch.ones(3)), table(ids).detach() + 1)


def test_without_a_stated_size_the_typical_one_is_the_geometric_mean():
    model = firebrick.compile(torch.neg, Input(min_shape=(4,), max_shape=(100,)))
    assert model.signature.inputs[0].spans == (Span(4, 100, 20),)


@pytest.mark.parametrize("dtype", ["int32", np.int32, np.dtype("int32"), torch.int32])
def test_an_inputs_type_may_be_torchs_or_numpys(dtype):
    assert Input((2,), dtype=dtype).dtype.name == "int32"


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"shape": (2, -1)},
        {"shape": 3},
        {"shape": (2,), "max_shape": (3,)},
        {"min_shape": (4,), "max_shape": (3,)},
        {"min_shape": (1,), "max_shape": (3, 3)},
        {"min_shape": (1,), "opt_shape": (9,), "max_shape": (3,)},
        {"shape": (2,), "dtype": "text"},
    ],
)
def test_a_malformed_input_is_refused(arguments):
    with pytest.raises(firebrick.CompileError, match="An Input"):
        Input(**arguments)


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 2)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x, *, gain):
        return {"y": self.linear(x) * gain + self.calls.add_(1)}


def exported(**bounds):
    shapes = {"x": {0: Dim("batch", **bounds)}, "gain": None}
    return torch.export.export(Scaled(), (torch.randn(4, 3),), {"gain": torch.ones(2)}, dynamic_shapes=shapes)


@pytest.mark.parametrize("saved", [False, True])
def test_an_exported_program_brings_its_own_range(saved, tmp_path, assert_same):
    program = exported(max=16)
    torch.export.save(program, tmp_path / "model.pt2")
    model = firebrick.compile(tmp_path / "model.pt2" if saved else program)
    assert model.signature.inputs[0].spans[0] == Span(1, 16, 4)
    assert {node.source.partition(":")[0] for node in model.graph.variants[0].body.nodes} == {
        "test_compilation.py"
    }
    module = program.module()
    for batch in (1, 9, 16):
        x, gain = torch.randn(batch, 3), torch.randn(2)
        assert_same(model(x, gain=gain), {"y": module(x, gain=gain)["y"].detach()})


def test_an_unbounded_program_needs_a_range():
    with pytest.raises(firebrick.CompileError, match="`x` was exported with a size that has no upper bound"):
        firebrick.compile(exported())
    model = firebrick.compile(
        exported(), Input(min_shape=(1, 3), max_shape=(5, 3)), kwargs={"gain": Input((2,))}
    )
    assert model(torch.ones(5, 3), gain=torch.ones(2))["y"].shape == (5, 2)


def test_sources_that_cannot_be_compiled_are_named(tmp_path):
    (tmp_path / "junk.pt2").write_text("junk")
    for source, message in [
        (tmp_path / "missing.pt2", "cannot be read"),
        (tmp_path / "junk.pt2", "torch.export.save"),
        (nn.ReLU, "instance of a module"),
        (nn.LazyLinear(2), "not initialised"),
    ]:
        with pytest.raises(firebrick.CompileError, match=message):
            firebrick.compile(source, (torch.ones(2),))


def test_nodes_carry_the_users_line_and_types_only_where_they_fall_back():
    def special(x):
        return torch.special.airy_ai(x) + 1

    model = firebrick.compile(special, [(torch.ones(2),), (torch.ones(5),)])
    nodes = model.graph.variants[0].body.nodes
    assert [(node.op, bool(node.types)) for node in nodes] == [
        ("aten.special_airy_ai.default", True),
        ("aten.add.Tensor", False),
    ]
    assert {node.source for node in nodes} == {f"test_compilation.py:{special.__code__.co_firstlineno + 1}"}


def test_progress_is_reported_by_stage():
    stages = []
    firebrick.compile(torch.neg, (torch.ones(2),), progress=stages.append)
    assert stages == ["Capturing the model", "Building machine code", "Checking against PyTorch"]


def test_without_torch_importing_is_light_and_compiling_names_the_extra():
    program = """
import sys
sys.modules["torch"] = None
import firebrick
firebrick.load, firebrick.Input((2,))
assert not {"sympy", "firebrick.capture", "firebrick.ops", "firebrick.cpu"} & set(sys.modules)
firebrick.compile(abs, (1,))
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "pip install 'firebrick[torch]'" in run.stderr.splitlines()[-1]
