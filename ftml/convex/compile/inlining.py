"""Compiling a kernel's functions as one.

Left alone, Numba optimises each small function and turns it into machine code, and then does both
again in each of its callers. Here a function is only translated, and the kernel optimised once.
"""

import inspect
from typing import Any

from llvmlite import binding as llvm
from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import register_pass
from numba.core.registry import CPUDispatcher
from numba.core.typed_passes import NopythonTypeInference


class _Library(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout


class _Unoptimised(_Library):
    """One function's code. What it calls is linked in only when a kernel takes it."""

    def finalize(self) -> None:
        for function in self._final_module.functions:
            if not function.is_declaration and function.linkage == llvm.Linkage.external:
                function.linkage = "linkonce_odr"
        self._finalized = True

    def _get_module_for_linking(self) -> Any:
        module = self._final_module.clone()
        # LLVM links only the functions that are called so far, so each caller must come first.
        for library in reversed(_called(self, {})):
            own = isinstance(library, _Unoptimised)
            code = library._final_module if own else library._get_module_for_linking()
            module.link_in(code, preserve=True)
        return module


def _called(library: Any, found: dict[Any, None]) -> dict[Any, None]:
    """Every library that it calls, each after those that it calls in turn."""
    for callee in library._linking_libraries if isinstance(library, _Unoptimised) else ():
        if callee not in found:
            _called(callee, found)[callee] = None
    return found


class _Optimised(_Library):
    """A kernel's loops are short, so unrolling them would gain little and take long to compile."""

    def _optimize_final_module(self) -> None:
        tuning = llvm.create_pipeline_tuning_options(speed_level=2)
        tuning.loop_vectorization, tuning.loop_unrolling = True, False
        builder = llvm.create_pass_builder(self._codegen._tm, tuning)
        passes = builder.getModulePassManager()
        passes.add_refprune_pass()
        passes.run(self._final_module, builder)


class Whole(Compiler):
    """The pipeline for a kernel itself."""

    def define_pipelines(self) -> Any:
        state = self.state
        state.library = _Optimised(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        return super().define_pipelines()


@register_pass(mutates_CFG=True, analysis_only=False)
class _TypingViews(NopythonTypeInference):
    """Where nothing is allocated every array is borrowed, so any may be returned."""

    _name = "ftml_type_inference"

    def run_pass(self, state: Any) -> Any:
        context, state.targetctx = state.targetctx, state.targetctx.subtarget(enable_nrt=True)
        try:
            return super().run_pass(state)
        finally:
            state.targetctx = context


# Code that allocates nothing has no array expressions to fuse, nor any use for the rest of these.
# passes. Code that does need one fails to compile, and is then tried as the kind `numpy`.
_NEEDLESS = {
    "WithLifting",
    "RewriteSemanticConstants",
    "RewriteDynamicRaises",
    "MakeFunctionToJitFunction",
    "InlineInlinables",
    "FindLiterallyCalls",
    "LiteralUnroll",
    "LiteralPropagationSubPipelinePass",
    "InlineOverloads",
    "NopythonRewrites",
    "NoPythonSupportedFeatureValidation",
    "IRLegalization",
    "DumpParforDiagnostics",
}


class _Pipeline(CompilerBase):
    def define_pipelines(self) -> list[Any]:
        state = self.state
        state.flags.no_compile = True
        state.library = _Unoptimised(state.targetctx.codegen(), state.func_id.func_qualname)
        manager = DefaultPassBuilder.define_nopython_pipeline(state)
        if not state.flags.nrt:
            nests = any(map(inspect.iscode, state.func_id.code.co_consts))
            needless = _NEEDLESS if nests else _NEEDLESS | {"InlineClosureLikes"}
            manager.passes = [
                (_TypingViews if step is NopythonTypeInference else step, name)
                for step, name in dict(manager.passes).items()
                if step.__name__ not in needless
            ]
        manager.finalize()
        return [manager]


class Inner(CPUDispatcher):
    """A function that only compiled code calls."""

    def __init__(self, function: Any, **options: Any) -> None:
        options |= {"nopython": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
        super().__init__(function, targetoptions=options, pipeline_class=_Pipeline)

    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        return super().get_call_template(tuple(map(types.unliteral, arguments)), keywords)

    def add_overload(self, result: Any) -> None:
        self.overloads[tuple(result.signature.args)] = result
        self.targetctx.insert_user_function(result.fndesc, result.fndesc, [result.library])

    def get_overload(self, arguments: Any) -> Any:
        return self.overloads[tuple(arguments)].fndesc
