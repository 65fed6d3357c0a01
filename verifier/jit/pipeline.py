"""Has LLVM optimise each kernel once, as a whole.

Numba would optimise every routine and make machine code of it, and do both again in each caller, although
only the kernel's code ever runs. No instruction gets a fast-math flag here, so no pass can change a rounding.
The method is our own, and rests on numba's private classes. Without them, `decorators` uses plain `njit`.
"""

import gc
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
from numba import _dynfunc
from numba.core import codegen, compiler, compiler_machinery, typed_passes

from verifier.jit.lowering import Lowering

_NEEDLESS_PASSES = {"inline_closure_likes", "inline_overloads", "nopython_rewrites", "ir_legalization"}
"""They serve closures, array expressions and reference counts, which kernels do without."""


class _Library(codegen.JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        """Leaves all optimisation to the passes over the whole kernel."""
        module.data_layout = self.codegen._data_layout


class _RoutineLibrary(_Library):
    """Holds a routine's instructions until a kernel takes them."""

    def finalize(self) -> None:
        self._finalized = True


class _KernelLibrary(_Library):
    """Links in every routine that the kernel reaches, and optimises the result."""

    _linking_libraries: list[Any]

    def finalize(self) -> None:
        module = self._final_module
        self._entries = {function.name for function in module.functions if not function.is_declaration}
        waiting, routines, finished = [self], set(), []
        while waiting:
            for callee in waiting.pop()._linking_libraries:
                if not isinstance(callee, _RoutineLibrary):
                    finished.append(callee)
                elif callee not in routines:
                    routines.add(callee)
                    waiting.append(callee)
                    module.link_in(callee._final_module, preserve=True)
        # Other kernels and numba's own functions come last: the linker skips what nothing calls yet.
        self._linking_libraries = finished
        super().finalize()

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if not function.is_declaration and function.name not in self._entries:
                function.linkage = llvm.Linkage.internal  # So it loses the arguments that it does not read.
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization, options.slp_vectorization = True, False
        # Unrolling would take as long as all other passes, and our loops are too short to gain from it.
        options.loop_unrolling = False
        builder = llvm.create_pass_builder(self.codegen._tm, options)
        builder.getModulePassManager().run(self._final_module, builder)


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _LoweringPass(typed_passes.NativeLowering):  # type: ignore[misc]
    _name = "verifier_lowering"
    lowering_class = Lowering


class _Compiler(compiler.Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [
            (_LoweringPass if step is typed_passes.NativeLowering else step, description)
            for step, description in pipeline.passes
            if step.name() not in _NEEDLESS_PASSES
        ]
        pipeline.finalize()
        return [pipeline]


class RoutineCompiler(_Compiler):
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        context = self.state.targetctx
        self.state.library = library = _RoutineLibrary(context.codegen(), function.__qualname__)
        self.state.flags.no_compile = True
        result = super().compile_extra(function)
        # Callers look a routine up by its entry point. As usual without a wrapper, that has no address.
        module = result.fndesc.lookup_module()
        entry = _dynfunc.make_function(module, function.__name__, "", 0, result.environment, (library,))
        context.insert_user_function(entry, result.fndesc, [library])
        gc.collect(1)  # The garbage is still in the processor's cache.
        return result._replace(entry_point=entry)


class KernelCompiler(_Compiler):
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = _KernelLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        # Python's collector would look through all the instructions again and again.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_collecting:
                gc.enable()
