"""`make test-platforms` runs Arm's images. Here they are only laid out."""

import json

import llvmlite.binding as llvm
import pytest

from firebrick import CompileError
from firebrick.lang import Module, codegen
from firebrick.lang.linking import link
from firebrick.runtime.native.entry import write_entry

TRIPLES = {"x86_64-unknown-linux-gnu": "x86-64", "aarch64-unknown-linux-gnu": "generic"}


def object_file(triple, text):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(triple).create_target_machine(reloc="pic", codemodel="small")
    return machine.emit_object(llvm.parse_assembly(text))


@pytest.mark.parametrize(("triple", "cpu"), TRIPLES.items())
def test_an_image_lists_its_imports_and_only_the_exported_functions(triple, cpu):
    module = Module(frozenset())
    exports = write_entry(module)
    header = json.loads(codegen.object_code(module, triple, cpu).partition(b"\n")[0])
    assert sorted(header["exports"]) == sorted(exports)
    assert {"free", "Py_DecRef"} <= set(header["imports"])


@pytest.mark.parametrize("triple", TRIPLES)
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("@counter = internal global i64 1", "a writable section"),
        (
            "@local = external thread_local(initialexec) global i64\ndefine ptr @f() { ret ptr @local }",
            r"relocation \d+ of \w+ against 'local'",
        ),
    ],
    ids=["writable", "thread-local"],
)
def test_what_cannot_be_linked_is_refused_by_name(triple, text, message):
    with pytest.raises(CompileError, match=message):
        link(object_file(triple, text))


def test_the_name_of_a_cpu_adds_no_feature():
    module = Module(frozenset({"sse2"}))
    write_entry(module)
    assert "\tvmov" not in codegen.assembly(module, "x86_64-unknown-linux-gnu", "znver4")
