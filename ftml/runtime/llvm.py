"""Turning LLVM's intermediate code into machine code for this processor, in this process."""

import functools
import threading
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir

_compiling = threading.RLock()


@functools.cache
def _engine() -> tuple[Any, Any]:
    """The engine that keeps all the machine code, and LLVM's description of this processor.

    They take far more memory than a function's code, so a process has only one of each.
    """
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(
        llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), opt=2, jit=True
    )
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine), machine


def address_of(function: ir.Function) -> int:
    """Compiles the function's module. No other function in the process may have had its name."""
    with _compiling:
        engine, machine = _engine()
        module = llvm.parse_assembly(str(function.module))
        # The loops are already as they should be, so only the variables need a pass.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        options = llvm.create_pipeline_tuning_options()
        passes.run(module, llvm.create_pass_builder(machine, options))
        engine.add_module(module)
        engine.finalize_object()
        address: int = engine.get_function_address(function.name)
        engine.remove_module(module)  # Its machine code stays.
    return address
