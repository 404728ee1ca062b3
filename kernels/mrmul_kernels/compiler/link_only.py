"""A compiler for functions that only kernels call. It stops at LLVM's IR, which each kernel links in.

Numba would optimise each one, with all that it calls, and turn it into machine code that nothing ever runs.
"""

from types import SimpleNamespace

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult


class _IrLibrary(JITCodeLibrary):
    @property
    def codegen(self) -> object:
        return (
            self._codegen if not self._finalized else SimpleNamespace(set_env=lambda name, environment: None)
        )

    def _optimize_functions(self, module: object) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class LinkOnlyCompiler(Compiler):
    """For `njit`'s `pipeline_class`."""

    def compile_extra(self, function: object) -> CompileResult:
        self.state.library = _IrLibrary(self.state.targetctx.codegen(), getattr(function, "__qualname__", ""))
        return super().compile_extra(function)
