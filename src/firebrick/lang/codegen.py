"""LLVM's optimiser and back end: a module in, an image or assembly out."""

from __future__ import annotations

import llvmlite.binding as llvm

from firebrick.lang.linking import link
from firebrick.lang.module import Module

PASSES = ("always_inliner", "sroa", "simplify_cfg", "instruction_combine", "loop_rotate", "simplify_cfg")
# A CPU's name implies features that a hypervisor or a kernel may have turned off, so it only guides tuning.
PLAINEST_CPUS = {"x86_64": "x86-64", "aarch64": "generic"}


def _optimised(module: Module, triple: str, cpu: str) -> tuple[llvm.TargetMachine, llvm.ModuleRef]:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    features = ",".join(f"+{feature}" for feature in sorted(module.features))
    machine = llvm.Target.from_triple(triple).create_target_machine(
        cpu=PLAINEST_CPUS.get(triple.partition("-")[0], cpu),
        features=features,
        opt=2,
        reloc="pic",
        codemodel="small",
    )
    text = f'{module}\nattributes #0 = {{"tune-cpu"="{cpu}"}}'
    parsed = llvm.parse_assembly(text, llvm.create_context())
    parsed.triple, parsed.data_layout = triple, str(machine.target_data)
    parsed.verify()
    # Schedules unroll, vectorise and hoist for themselves, so a few passes do as well as a whole pipeline.
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options())
    manager = llvm.create_new_module_pass_manager()
    for name in PASSES:
        getattr(manager, f"add_{name}_pass")()
    manager.run(parsed, passes)
    # Closing a pass manager leaks it: an empty `_dispose` of its first base class hides this one.
    llvm.NewPassManager._dispose(manager)
    manager.detach()
    return machine, parsed


def object_code(module: Module, triple: str, cpu: str) -> bytes:
    """An image for `runtime.library` to load, which holds no addresses."""
    machine, optimised = _optimised(module, triple, cpu)
    return link(machine.emit_object(optimised))


def assembly(module: Module, triple: str, cpu: str) -> str:
    machine, optimised = _optimised(module, triple, cpu)
    return str(machine.emit_assembly(optimised))
