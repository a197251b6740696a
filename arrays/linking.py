"""How a kernel and the functions that it calls become machine code.

numba optimises each function and makes machine code of it, and then again for every function above it, which
gets a copy. Here a function that kernels call stays LLVM's intermediate code, and only a kernel that Python
calls is finished. numba offers no option for that, so this extends its classes, and the package asks for the
one version of numba that they were tested with.
"""

from typing import Any

from llvmlite import binding
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

MOST_INLINED = 500
"""Instructions. Longer functions are called, since LLVM's time grows faster than a function's length."""


class _CalleeLibrary(JITCodeLibrary):
    def add_llvm_module(self, module: Any) -> None:
        self._optimize_functions(module)
        for function in _defined_in(module):
            length = sum(1 for block in function.blocks for _ in block.instructions)
            function.add_function_attribute("noinline" if length > MOST_INLINED else "alwaysinline")
        self._final_module.link_in(module)

    def _optimize_final_module(self) -> None:
        """Keep the code for callers to link. Only its variables are loaded, since numba assigns to them."""
        self._shared_module = self._final_module
        for function in _defined_in(self._shared_module):
            if function.linkage == binding.Linkage.external:
                function.linkage = binding.Linkage.linkonce_odr
        variables = self._shared_module.global_variables
        common = [str(variable) for variable in variables if variable.linkage == binding.Linkage.common]
        self._final_module = binding.parse_assembly("\n".join(common))


class _KernelLibrary(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        """The kernel keeps its copies of functions to itself.

        Otherwise it would reach those of whichever kernel was loaded first, and under fastmath two copies may
        round differently.
        """
        for function in _defined_in(self._final_module):
            if function.linkage == binding.Linkage.linkonce_odr:
                function.linkage = binding.Linkage.internal
        super()._optimize_final_module()


class KernelCompiler(Compiler):
    """Compiles a function for Python to call."""

    library_class: type[JITCodeLibrary] = _KernelLibrary

    def compile_extra(self, function: Any) -> Any:
        self.state.library = self.library_class(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class CalleeCompiler(KernelCompiler):
    """Compiles a function for kernels to call."""

    library_class = _CalleeLibrary


def _defined_in(module: Any) -> list[Any]:
    return [function for function in module.functions if not function.is_declaration]
