from dataclasses import replace

import numpy as np
import pytest

from firebrick.errors import FormatError
from firebrick.graph import Block, Node, Ref, Symbol, file, limits
from firebrick.graph.verifier import verify
from tests.graph.samples import sample_graph

GRAPH = sample_graph()
(VARIANT,) = GRAPH.variants
N = VARIANT.shapes[0][0]
KEEP = Block(("v",), (), (Ref("v"),))


def with_variant(**changes):
    return replace(GRAPH, variants=(replace(VARIANT, **changes),))


def with_node(op, results=("new",), **arguments):
    nodes = (*VARIANT.body.nodes, Node(op, arguments, results))
    return with_variant(body=replace(VARIANT.body, nodes=nodes))


BROKEN = {
    "used before it is defined": with_node("aten.neg.default", self=Ref("new")),
    "'r' is used before": with_node("aten.neg.default", self=(Ref("r"),)),
    "defined twice": with_node("aten.neg.default", ("a",), self=Ref("x")),
    "not the name of an operator": with_node("aten.neg; import os"),
    "outside control flow": with_node("aten.neg.default", self=KEEP),
    "there is no control.goto": with_node("control.goto"),
    "a branch should take 0": with_node("control.if", condition=True, then=KEEP, otherwise=KEEP, operands=()),
    "what it carries": with_node("control.loop", condition=KEEP, body=KEEP, carried=(), operands=(1,)),
    "no dimension of an input": with_variant(guards=(Symbol("m", 0, 9) >= 3,)),
    "shapes do not match": with_variant(shapes=((N,), (N,))),
    "negative size": with_variant(shapes=((N, -4), (N,))),
    "can be negative": with_variant(shapes=((N, 4), (Symbol("m", -1, 9),))),
    "elements": with_variant(shapes=((N, 2**47), (N,))),
    "unknown input": with_variant(written=(2,)),
    "body should take 3 values and return 3": with_variant(written=()),
    "variants": replace(GRAPH, variants=()),
    "its state": replace(GRAPH, state=("absent",)),
    "booleans": replace(GRAPH, weights={**GRAPH.weights, "flag": np.array(2, np.uint8).view(bool)}),
    "probe": replace(GRAPH, probe=replace(GRAPH.probe, tolerances=())),
    "parameters do not match": replace(GRAPH, signature=replace(GRAPH.signature, parameters=())),
}


@pytest.mark.parametrize("problem", BROKEN)
def test_a_broken_rule_is_named(problem):
    with pytest.raises(ValueError, match=problem):
        verify(BROKEN[problem])


def test_too_many_nodes_are_refused():
    nodes = VARIANT.body.nodes[:1] * (limits.NODES + 1)
    with pytest.raises(ValueError, match="over the limit"):
        verify(with_variant(body=replace(VARIANT.body, nodes=nodes)))


def test_nesting_is_allowed_up_to_its_limit(tmp_path):
    nested = 0
    for _ in range(limits.NESTING):
        nested = (nested,)
    file.save(with_node("aten.neg.default", self=nested), tmp_path / "m.brick")
    with pytest.raises(FormatError, match="nests more than"):
        file.save(with_node("aten.neg.default", self=(nested,)), tmp_path / "m.brick")
