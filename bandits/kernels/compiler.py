"""Compiles our kernels and the helpers that they call, without the work that numba does only for Python's sake.

By itself, numba optimises every helper together with all that it calls, and makes machine code of it. It does so again
for each caller, and once more whenever a caller's options differ. Here a helper is translated to LLVM's intermediate
code once, and only the kernel that finally uses it is optimised and turned into machine code.
"""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from numba import _dynfunc
from numba.core import compiler, typed_passes, untyped_passes
from numba.core.compiler_machinery import PassManager

from .arithmetic import InferTypes, ReplaceBuiltins, Translate
from .optimiser import HelperLibrary, KernelLibrary

# These passes serve `with` blocks, closures, `literally`, `literal_unroll`, `isinstance`, inlining by numba itself and
# whole-array expressions. Our compiled code has none of those. A user's code is compiled with all of numba's passes.
_UNUSED_PASSES = (
    untyped_passes.WithLifting,
    untyped_passes.InlineClosureLikes,
    untyped_passes.MakeFunctionToJitFunction,
    untyped_passes.InlineInlinables,
    untyped_passes.FindLiterallyCalls,
    untyped_passes.LiteralUnroll,
    untyped_passes.LiteralPropagationSubPipelinePass,
    typed_passes.InlineOverloads,
    typed_passes.NopythonRewrites,
    typed_passes.DumpParforDiagnostics,
)
_REPLACED_PASSES = {
    typed_passes.NopythonTypeInference: [ReplaceBuiltins, InferTypes],
    typed_passes.NativeLowering: [Translate],
}

_translated: dict[tuple, Any] = {}  # This has numba's result for each helper, types of arguments and options.


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Pause the cyclic garbage collector, which would otherwise scan the compiler's many objects again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class KernelCompiler(compiler.CompilerBase):
    """numba's compiler, without the passes for the parts of Python that our kernels do not use."""

    library_class = KernelLibrary  # This holds the LLVM code, and decides how it is optimised.

    def define_pipelines(self) -> list[PassManager]:
        """Return the one sequence of passes that compiles a function."""
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        steps: list[Any] = []
        for step, _ in pipeline.passes:
            steps += _REPLACED_PASSES.get(step, [] if step in _UNUSED_PASSES else [step])
        pipeline.passes = [(step, step.name()) for step in steps]
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        """Compile the `function`, and return numba's record of the result."""
        self.state.library = self.library_class(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        with _without_garbage_collection():
            return super().compile_extra(function)


class HelperCompiler(KernelCompiler):
    """The compiler of a function that only compiled code calls. Its result has no machine code, and cannot be run."""

    library_class = HelperLibrary

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        """Return numba's record of the translated `function`, which is shared by all callers that it suits."""
        state = self.state
        key = (function, tuple(state.args), state.return_type, state.flags.get_mangle_string())
        if key not in _translated:
            _translated[key] = self._translate(function)
        return _translated[key]._replace(metadata={})  # Each of numba's dispatchers writes its own timings there.

    def _translate(self, function: Callable[..., Any]) -> Any:
        """Translate the `function` to intermediate code, and tell numba where its callers will find that code."""
        state = self.state
        state.flags.no_compile = True
        state.flags.no_cpython_wrapper = True
        state.flags.no_cfunc_wrapper = True
        result = super().compile_extra(function)
        # numba knows a function's code by its entry point from Python. A helper's has no address, and is never called.
        module = result.fndesc.lookup_module()
        entry_point = _dynfunc.make_function(module, function.__name__, "", 0, result.environment, ())
        state.targetctx.insert_user_function(entry_point, result.fndesc, [result.library])
        return result._replace(entry_point=entry_point)
