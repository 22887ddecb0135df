"""The `.brick` file: a safetensors file with the graph in its metadata. docs/format.md defines it."""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from numpy.typing import NDArray

from firebrick.errors import FormatError
from firebrick.graph import container, encoding
from firebrick.graph.atomic import replacing
from firebrick.graph.digest import digest
from firebrick.graph.nodes import Graph, Probe
from firebrick.graph.plain import Json, dtype, each, encode_plain, expect, integer, real_number, require, text
from firebrick.graph.verifier import verify

FORMAT = "firebrick"
VERSION = 1

WEIGHT, PROBE_INPUT, PROBE_RESULT = "weights.", "probe.inputs.", "probe.expected."


def save(graph: Graph, path: str | os.PathLike[str]) -> None:
    """Write the graph. If that fails, whatever was at `path` is still there."""
    arrays = _arrays(graph)
    document = _program(graph) | {
        "arrays": {name: _type(array) | {"crc32": _checksum(array)} for name, array in arrays.items()},
        "probe": graph.probe and {"tolerances": [encode_plain(float(t)) for t in graph.probe.tolerances]},
    }
    with _refusing("This model cannot be saved", "The limits of the format are listed in docs/format.md."):
        stored = _dump(document)
        _graph(json.loads(stored), arrays)  # never write what cannot be read
        checksum = str(zlib.crc32(stored.encode()))
        with replacing(path) as file:
            metadata = {"format": FORMAT, "version": str(VERSION), "crc32": checksum, "graph": stored}
            container.write(file, metadata, arrays)


def read(path: str | os.PathLike[str]) -> Graph:
    """The graph in a file, checked. It keeps no tie to the file."""
    name = repr(os.fsdecode(path))
    with open(path, "rb") as file:
        with _refusing(f"{name} is not a .brick file", "Make one with `firebrick compile` or `Model.save`."):
            header = container.read_header(file)
            require(header.metadata.get("format") == FORMAT, "it holds no Firebrick graph")
            version = int(text(header.metadata["version"]))
        if version > VERSION:
            raise FormatError(
                f"{name} has format {version}, but this release reads formats up to {VERSION}. "
                "Upgrade Firebrick, or compile the model again with this release."
            )
        with _refusing(f"{name} is damaged", "Copy it again, or compile the model again."):
            require(version == VERSION, f"there is no format {version}")
            stored = text(header.metadata["graph"])
            require(
                header.metadata["crc32"] == str(zlib.crc32(stored.encode())), "its graph fails its checksum"
            )
            document = json.loads(stored)
            listed = expect(dict, document["arrays"])
            types = {key: (dtype(a["dtype"]), each(integer, a["shape"])) for key, a in listed.items()}
            require(all(n >= 0 for _, shape in types.values() for n in shape), "an array has a negative size")
            arrays = container.read_arrays(file, header, types)
            for key, array in arrays.items():
                require(_checksum(array) == listed[key]["crc32"], f"the array {key!r} fails its checksum")
            return _graph(document, arrays)


def fingerprint(graph: Graph) -> str:
    """A digest of all that code is generated from: everything but the weights' values and the probe."""
    types = {name: _type(array) for name, array in graph.weights.items()}
    return digest(_dump([_program(graph), types]).encode())


def _program(graph: Graph) -> Json:
    return {
        "signature": encoding.encode_signature(graph.signature),
        "variants": [encoding.encode_variant(variant) for variant in graph.variants],
        "state": list(graph.state),
        "precision": graph.precision,
    }


def _arrays(graph: Graph) -> dict[str, NDArray[Any]]:
    arrays = {WEIGHT + name: array for name, array in graph.weights.items()}
    if graph.probe:
        for prefix, group in (PROBE_INPUT, graph.probe.inputs), (PROBE_RESULT, graph.probe.expected):
            arrays |= {f"{prefix}{position}": array for position, array in enumerate(group)}
    return arrays


def _graph(document: Json, arrays: Mapping[str, NDArray[Any]]) -> Graph:
    def named(prefix: str) -> dict[str, NDArray[Any]]:
        return {key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)}

    def numbered(prefix: str) -> tuple[NDArray[Any], ...]:
        return tuple(arrays[f"{prefix}{position}"] for position in range(len(named(prefix))))

    probe = None
    if document["probe"] is not None:
        tolerances = each(real_number, document["probe"]["tolerances"])
        probe = Probe(numbered(PROBE_INPUT), numbered(PROBE_RESULT), tolerances)
    graph = Graph(
        signature=encoding.decode_signature(document["signature"]),
        variants=each(encoding.decode_variant, document["variants"]),
        weights=named(WEIGHT),
        state=each(text, document["state"]),
        precision=document["precision"],
        probe=probe,
    )
    verify(graph)
    return graph


def _type(array: NDArray[Any]) -> Json:
    return {"dtype": array.dtype.name, "shape": list(array.shape)}


def _checksum(array: NDArray[Any]) -> int:
    return zlib.crc32(container.raw(array).data)


def _dump(data: Json) -> str:
    return json.dumps(data, separators=(",", ":"), allow_nan=False)


@contextmanager
def _refusing(verdict: str, remedy: str) -> Iterator[None]:
    """Report JSON of the wrong shape, and what `require` refuses, as a `FormatError`."""
    try:
        yield
    except KeyError as error:
        raise FormatError(f"{verdict}: it lacks {error}. {remedy}") from error
    except (ValueError, TypeError, IndexError, ArithmeticError, RecursionError) as error:
        raise FormatError(f"{verdict}: {error}. {remedy}") from error
