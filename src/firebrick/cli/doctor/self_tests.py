"""Small models that are built on a device, called from several threads at once, and checked."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firebrick.api import Model, compile
from firebrick.errors import DeviceError
from firebrick.graph import Block, DType, Graph, Node, Ref, Signature, Symbol, Variant
from firebrick.graph.signature import InputSpec, Leaf, Parameter, Span

THREADS = 4
# The largest is enough work to be shared between cores.
BATCHES = (1, 3, 17, 512)
WIDTH, HIDDEN = 96, 200
TOLERANCE = 1e-4  # of a result's largest value

Arrays = Callable[[NDArray[np.float32]], NDArray[Any]]


def build_and_call(device: str) -> str:
    """What `load` does, with no file and no torch: a graph, checked against NumPy."""
    random = np.random.default_rng(0)
    up, down = (random.standard_normal(shape, np.float32) / 8 for shape in ((HIDDEN, WIDTH), (10, HIDDEN)))
    nodes = (
        Node("aten.linear.default", {"input": Ref("x"), "weight": Ref("up"), "bias": None}, ("wide",)),
        Node("aten.tanh.default", {"self": Ref("wide")}, ("hidden",)),
        Node("aten.linear.default", {"input": Ref("hidden"), "weight": Ref("down"), "bias": None}, ("y",)),
    )
    batch = min(BATCHES), max(BATCHES), max(BATCHES)
    spec = InputSpec("x", DType.float32, (Span(*batch), Span(WIDTH, WIDTH, WIDTH)))
    variant = Variant(((Symbol("batch", *batch), WIDTH),), (), Block(("x",), nodes, (Ref("y"),)))
    graph = Graph(
        Signature((Parameter("x", Leaf(0)),), (spec,), Leaf(0)), (variant,), {"up": up, "down": down}
    )
    return _compare(Model(graph, device=device), lambda x: np.tanh(x.astype(float) @ up.T) @ down.T, "NumPy")


def compile_and_call(torch: Any, device: str) -> str:
    """What `compile` does: a module, checked against eager PyTorch."""
    nn = torch.nn
    layers = nn.Unflatten(1, (6, 4, 4)), nn.Conv2d(6, 8, 3), nn.GELU(), nn.Flatten(), nn.Linear(32, 10)
    module = nn.Sequential(*layers).eval().requires_grad_(False)
    examples = [(torch.randn(batch, WIDTH),) for batch in (min(BATCHES), max(BATCHES))]
    model = compile(module, examples, device=device)
    return _compare(model, lambda x: module(torch.from_numpy(x)).numpy(), "PyTorch")


def _compare(model: Arrays, reference: Arrays, authority: str) -> str:
    random = np.random.default_rng(1)
    inputs = [random.standard_normal((batch, WIDTH), np.float32) for batch in BATCHES * THREADS]
    with ThreadPoolExecutor(THREADS) as pool:
        results = list(pool.map(model, inputs))
    for result, expected in zip(results, map(reference, inputs)):
        error = np.abs(result - expected).max() / np.abs(expected).max()
        if not error <= TOLERANCE:
            raise DeviceError(
                f"At a batch of {len(expected)}, a result differs from {authority}'s by {error:.2g} of its "
                "largest value.\nDo not use this device. Report this with the whole output."
            )
    return f"{len(inputs)} calls from {THREADS} threads agree with {authority}"
