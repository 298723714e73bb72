"""Numba compiler pipelines that skip the passes that kernels do not need.

Numba optimises every function three times and generates its machine code, and repeats this for each
caller that it is linked into. These pipelines do so only for the fully linked kernel.
"""

import gc
from types import SimpleNamespace
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.typed_passes import NativeLowering

from .lowering import KernelLowering, use_lowering_shortcuts

# Passes for features that no kernel uses: closures, array expressions and Numba-level inlining.
_SKIPPED_PASSES = {"InlineClosureLikes", "InlineInlinables", "InlineOverloads", "NopythonRewrites"}
# These compute the lifetimes of variables, for reference counts and `with` blocks.
_SKIPPED_PASSES |= {"IRLegalization", "IRProcessing", "WithLifting"}


class _KernelLibrary(JITCodeLibrary):
    _linking_libraries: list[Any]

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def finalize(self) -> None:
        """Link each helper once, regardless of how many functions call it."""
        dependencies: dict[Any, None] = {}  # an ordered set
        stack = list(self._linking_libraries)
        while stack:
            library = stack.pop()
            dependencies[library] = None
            if isinstance(library, _HelperLibrary):
                stack += [
                    callee for callee in library._linking_libraries if callee not in dependencies
                ]
        helpers = [library for library in dependencies if isinstance(library, _HelperLibrary)]
        module = self._final_module
        local_names = {
            function.name for function in module.functions if not function.is_declaration
        }
        for helper in helpers:
            module.link_in(helper._final_module, preserve=True)
        for function in module.functions:
            if not function.is_declaration and function.name not in local_names:
                function.linkage = "linkonce_odr"
        self._linking_libraries = [library for library in dependencies if library not in helpers]
        super().finalize()

    def _optimize_final_module(self) -> None:
        """Skip the passes that prune reference counts, as there are none."""
        builder = self._codegen._pass_builder(opt=2)
        builder.getModulePassManager().run(self._final_module, builder)


class _HelperLibrary(_KernelLibrary):
    """LLVM code that is only ever linked into kernels."""

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def finalize(self) -> None:
        self._finalized = True


class KernelCompiler(Compiler):
    _library_class = _KernelLibrary

    def define_pipelines(self) -> Any:
        codegen = self.state.targetctx.codegen()
        name = self.state.func_id.func_qualname
        self.state.library = self._library_class(codegen, name)
        self.state.library.enable_object_caching()
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [
            (KernelLowering if compiler_pass is NativeLowering else compiler_pass, description)
            for compiler_pass, description in pipeline.passes
            if compiler_pass.__name__ not in _SKIPPED_PASSES
        ]
        return [pipeline]

    def compile_extra(self, function: Any) -> Any:
        was_gc_enabled = gc.isenabled()
        gc.disable()  # garbage collection took a seventh of the compile time
        try:
            with use_lowering_shortcuts():
                return super().compile_extra(function)
        finally:
            if was_gc_enabled:
                gc.enable()


class HelperCompiler(KernelCompiler):
    _library_class = _HelperLibrary
