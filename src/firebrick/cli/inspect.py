"""`firebrick inspect`."""

import re
from typing import Annotated

import typer

from firebrick.cli.options import ModelFile
from firebrick.cli.output import byte_size, show, show_table
from firebrick.graph import Graph, file
from firebrick.graph.printing import graph_text, input_text, signature_text


def inspect(
    path: ModelFile,
    nodes: Annotated[bool, typer.Option("--graph", help="Print the stored graph.")] = False,
    kernels: Annotated[bool, typer.Option("--kernels", help="Print the kernels for this CPU.")] = False,
    assembly: Annotated[
        bool, typer.Option("--assembly", help="Print the machine code for this CPU.")
    ] = False,
    ptx: Annotated[
        str | None,
        typer.Option(
            metavar="sm_NN", help="Print the PTX for a kind of GPU, such as sm_90. It needs no GPU."
        ),
    ] = None,
) -> None:
    """Show a model's signature and ranges, or a stage of its compilation."""
    architecture = None if ptx is None else re.fullmatch(r"sm_(\d{2,3})[af]?", ptx)
    if ptx is not None and not architecture:
        raise typer.BadParameter("It must name an architecture, such as sm_61 or sm_90.", param_hint="--ptx")
    graph = file.read(path)
    if not (nodes or kernels or assembly or ptx):
        _summarise(graph)
    if nodes:
        show(graph_text(graph))
    if kernels or assembly or ptx:
        from firebrick import build

        if kernels:
            show(build.kernels_text(graph))
        if assembly:
            show(build.assembly_text(graph))
        if architecture:
            show(build.ptx_text(graph, int(architecture[1])))


def _summarise(graph: Graph) -> None:
    show(f"{signature_text(graph.signature)}\n")
    rows = [(i.name, input_text(i), str([span.typical for span in i.spans])) for i in graph.signature.inputs]
    show_table(["Input", "Type and range", "Tuned for"], rows)
    weights = graph.weights.values()
    show(f"\nWeights: {sum(w.size for w in weights):,} values, {byte_size(sum(w.nbytes for w in weights))}")
    show(f"Precision: {graph.precision}")
    show(f"Nodes: {' + '.join(str(sum(1 for _ in variant.body.walk())) for variant in graph.variants)}")
    if graph.state:
        show(f"State: {', '.join(graph.state)}")
    show_fallbacks(graph)


def show_fallbacks(graph: Graph) -> None:
    if names := sorted({node.op for variant in graph.variants for node in variant.body.walk() if node.types}):
        show(f"Needs torch for: {', '.join(names)}")
