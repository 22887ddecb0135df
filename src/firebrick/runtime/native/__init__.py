"""The runtime's own native code, written in the loop language: the entry, the pool, and what fits a body to
them. It is imported only when the cache lacks something."""

from firebrick.lang import Module, codegen
from firebrick.runtime.cache import Code
from firebrick.runtime.native.entry import write_entry
from firebrick.runtime.native.exports import export_function
from firebrick.runtime.native.pool import write_pool
from firebrick.runtime.target import host

__all__ = ["compile_shared", "export_function"]


def compile_shared(name: str) -> Code:
    """One of the two libraries that all models share. Its manifest is the list of its exports."""
    target = host()
    module = Module(target.features)
    exports = {"entry": write_entry, "pool": write_pool}[name](module)
    return Code(codegen.object_code(module, target.triple, target.cpu), exports)
