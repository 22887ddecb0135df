import json
import math
import os
import pickle
import resource
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from firebrick.errors import FormatError
from firebrick.graph import DType, file
from firebrick.graph.printing import graph_text, signature_text
from tests.graph.samples import LITERALS, document_of, join, mutations, sample_graph, split, with_document


@pytest.fixture(scope="module")
def content(tmp_path_factory):
    path = tmp_path_factory.mktemp("original") / "model.brick"
    file.save(sample_graph(), path)
    return path.read_bytes()


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("copy") / "model.brick"

    def read(content):
        path.write_bytes(content)
        return file.read(path)

    return read


def with_weights(**weights):
    graph = sample_graph()
    return replace(graph, weights={**graph.weights, **weights})


def test_a_graph_comes_back_as_it_was(content, read):
    graph, loaded = sample_graph(), read(content)
    assert graph_text(loaded) == graph_text(graph)
    assert loaded.signature == graph.signature
    assert (loaded.state, loaded.precision) == (graph.state, graph.precision)
    assert repr(loaded.probe) == repr(graph.probe)
    assert repr(loaded.variants[0].body.nodes[2].arguments["literals"]) == repr(LITERALS)


def test_saving_a_loaded_graph_gives_the_same_bytes(content, read, tmp_path):
    file.save(read(content), tmp_path / "again.brick")
    assert (tmp_path / "again.brick").read_bytes() == content


def test_the_graph_is_strict_json(content):
    json.loads(split(content)[0]["__metadata__"]["graph"], parse_constant=pytest.fail)


@pytest.mark.parametrize("dtype", DType, ids=str)
def test_weights_of_every_type_and_shape_are_kept_and_safetensors_reads_them(dtype, tmp_path):
    shapes = {"scalar": (), "empty": (3, 0), "odd": (7,), "__metadata__": (8, 8)}
    weights = {
        name: (np.arange(math.prod(s)) + 1).reshape(s).astype(dtype.numpy) for name, s in shapes.items()
    }
    file.save(with_weights(**weights), tmp_path / "m.brick")
    loaded = file.read(tmp_path / "m.brick").weights
    by_library = safetensors.torch.load_file(tmp_path / "m.brick")
    for name, weight in weights.items():
        assert (loaded[name].dtype, loaded[name].shape) == (weight.dtype, weight.shape)
        assert loaded[name].tobytes() == weight.tobytes()
        assert loaded[name].flags.aligned and not loaded[name].flags.writeable
        assert by_library[f"weights.{name}"].flatten().view(torch.uint8).numpy().tobytes() == weight.tobytes()
    assert loaded["__metadata__"].ctypes.data % 64 == 0


def test_a_file_that_the_safetensors_library_rewrote_is_read(content, read):
    rewritten = safetensors.numpy.save(safetensors.numpy.load(content), split(content)[0]["__metadata__"])
    assert graph_text(read(rewritten)) == graph_text(sample_graph())


def test_the_fingerprint_covers_all_but_the_values_of_weights(content, read):
    fingerprint = file.fingerprint(sample_graph())
    assert file.fingerprint(read(content)) == fingerprint
    assert file.fingerprint(with_weights(scale=np.ones(4, np.float32))) == fingerprint
    assert file.fingerprint(with_weights(scale=np.ones(1, np.float32))) != fingerprint
    assert file.fingerprint(with_weights(scale=np.ones(4, np.int32))) != fingerprint
    assert file.fingerprint(replace(sample_graph(), precision="float32")) != fingerprint


@pytest.mark.parametrize(
    "name", ["no suffix", "模型 [red].brick", os.fsdecode(b"\xff\xfe"), "n" * 255, "-\n"]
)
def test_any_file_name_works(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file.save(sample_graph(), name)
    assert file.read(name).state == ("count",)
    assert os.listdir() == [name]


def test_saving_keeps_permissions_and_follows_a_link(tmp_path):
    target, link = tmp_path / "v1.brick", tmp_path / "latest.brick"
    target.touch(0o640)
    link.symlink_to(target)
    file.save(sample_graph(), link)
    assert link.is_symlink() and target.stat().st_size > 0
    assert target.stat().st_mode & 0o777 == 0o640


def test_saving_leaves_what_is_not_a_file_alone(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="Not a regular file"):
        file.save(sample_graph(), tmp_path / "pipe")
    assert (tmp_path / "pipe").is_fifo()


def test_saving_into_a_missing_directory_names_the_path(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent/m\.brick"):
        file.save(sample_graph(), tmp_path / "absent" / "m.brick")


def test_a_save_that_runs_out_of_space_leaves_the_old_file_whole(content, tmp_path):
    path = tmp_path / "m.brick"
    path.write_bytes(content)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            file.save(with_weights(large=np.zeros(100_000)), path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == content
    assert list(tmp_path.iterdir()) == [path]


def test_a_graph_that_could_not_be_read_is_not_saved(tmp_path):
    with pytest.raises(FormatError, match=r"cannot be saved.*'scale' is used before"):
        file.save(replace(sample_graph(), weights={"count": np.zeros(())}), tmp_path / "m.brick")
    assert not list(tmp_path.iterdir())


def test_weights_outlive_their_file(tmp_path):
    path = tmp_path / "m.brick"
    file.save(with_weights(large=np.ones(100_000)), path)
    graph = file.read(path)
    path.write_bytes(b"")
    assert graph.weights["large"].sum() == 100_000


def test_saving_copies_no_weights_and_reading_holds_them_once(tmp_path):
    graph = with_weights(large=np.ones(2**21))
    size = graph.weights["large"].nbytes
    tracemalloc.start()
    try:
        file.save(graph, tmp_path / "m.brick")
        assert tracemalloc.get_traced_memory()[1] < 0.1 * size
        file.read(tmp_path / "m.brick")
        assert tracemalloc.get_traced_memory()[1] < 1.1 * size
    finally:
        tracemalloc.stop()


def test_reading_imports_no_heavy_package(content, tmp_path):
    (tmp_path / "m.brick").write_bytes(content)
    script = "import sys, firebrick.graph.file as f; f.read(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, tmp_path / "m.brick"], text=True).split()
    assert not {"torch", "sympy", "ml_dtypes", "rich", "typer"} & set(modules)


def test_a_file_of_format_1_is_still_read():
    graph = file.read(Path(__file__).with_name("format_1.brick"))
    assert graph_text(graph) == graph_text(sample_graph())
    assert graph.signature == sample_graph().signature


def test_every_truncation_and_any_tail_is_refused(content, read):
    for damaged in [content[:length] for length in range(len(content))] + [content + b"\0"]:
        with pytest.raises(FormatError):
            read(damaged)


def test_a_flipped_bit_anywhere_is_refused(content, read):
    for position in range(len(content)):
        damaged = bytearray(content)
        damaged[position] ^= 1 << position % 8
        with pytest.raises(FormatError):
            read(damaged)


@pytest.mark.parametrize(
    "foreign",
    [
        b"",
        b"PK\x03\x04" + bytes(100),
        pickle.dumps({"a": 1}),
        safetensors.numpy.save({"w": np.ones(3)}, {"format": "pt"}),
        join([], b""),
        (200_000).to_bytes(8, "little") + b"[" * 200_000,
    ],
    ids=["empty", "zip", "pickle", "safetensors", "list", "deep"],
)
def test_a_foreign_file_is_refused(foreign, read):
    with pytest.raises(FormatError, match=r"model\.brick' is not a \.brick file"):
        read(foreign)


def test_a_newer_file_asks_for_an_upgrade(content, read):
    header, data = split(content)
    header["__metadata__"]["version"] = "2"
    with pytest.raises(FormatError, match=r"format 2.*Upgrade"):
        read(join(header, data))


@settings(max_examples=600, deadline=None, derandomize=True)
@given(data=st.data())
def test_a_changed_graph_with_a_valid_checksum_is_refused_or_well_formed(content, read, data):
    try:
        graph = read(with_document(content, data.draw(mutations(document_of(content)))))
    except FormatError:
        return
    assert graph_text(graph) and signature_text(graph.signature) and file.fingerprint(graph)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(data=st.data())
def test_a_changed_table_of_arrays_is_refused_or_harmless(content, read, data):
    header, arrays = split(content)
    try:
        graph = read(join(data.draw(mutations(header)), arrays))
    except FormatError:
        return
    assert repr(graph.weights) == repr(sample_graph().weights)
