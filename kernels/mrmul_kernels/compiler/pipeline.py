"""Numba's compiler, less the work that our kernels do not need. These classes are for `njit`'s `pipeline_class`."""

from types import SimpleNamespace

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult

# Each walks over every function, to look for what no kernel has.
_SKIPPED_PASSES = {"with_lifting", "inline_closure_likes", "inline_overloads", "nopython_rewrites"}


class _KernelLibrary(JITCodeLibrary):
    """Optimises once. Numba's earlier rounds serve to prune reference counts, and kernels have none."""

    def _optimize_functions(self, module: object) -> None:
        pass

    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _IrLibrary(_KernelLibrary):
    """Stops at LLVM's IR. Numba would optimise each helper, and make machine code that nothing ever runs."""

    @property
    def codegen(self) -> object:
        return (
            self._codegen if not self._finalized else SimpleNamespace(set_env=lambda name, environment: None)
        )

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class KernelCompiler(Compiler):
    """For functions that Python calls."""

    _library: type[JITCodeLibrary] = _KernelLibrary

    def define_pipelines(self) -> list[object]:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [step for step in pipeline.passes if step[0].name() not in _SKIPPED_PASSES]
        return [pipeline]

    def compile_extra(self, function: object) -> CompileResult:
        self.state.library = self._library(
            self.state.targetctx.codegen(), getattr(function, "__qualname__", "")
        )
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class HelperCompiler(KernelCompiler):
    """For functions that only kernels call, and that each of those links in."""

    _library = _IrLibrary
