from firebrick.graph.printing import graph_text, signature_text
from tests.graph.samples import sample_graph


def test_a_signature_shows_ranges_nesting_and_results():
    assert signature_text(sample_graph().signature) == (
        "(x: float32[1..64, 4], *, extra: {'mask': bool[3..129], 7: inf}) -> Output(y=tensor, steps=number)"
    )


def test_a_graph_shows_weights_sizes_nodes_and_blocks():
    lines = graph_text(sample_graph()).splitlines()
    assert lines[:3] == ["weight %scale: float32[4]", "weight %flag: bool[]", "state %count: int64[]"]
    for expected in [
        "    size n: 1..64",
        "    input %x: float32[n, 4], written",
        "    input %mask: bool[2*n + 1]",
        "    %a = aten.mul.Tensor(self=%x, other=%scale)  # módel.py:3",
        "    %b = control.if(condition=%flag, operands=[%a])",
        "        then(%v):",
        "            %r = aten.neg.default(self=%v)",
        "    return %c, 3, %a, %count",
    ]:
        assert expected in lines
