"""Decides which of LLVM's optimisations run on our kernels and on their helpers."""

from typing import Any

import llvmlite.binding as llvm
from numba.core.codegen import JITCodeLibrary


class KernelLibrary(JITCodeLibrary):
    """The LLVM code of a compiled function and all the helpers that it calls, which is optimised in a single run."""

    def _optimize_functions(self, module: Any) -> None:
        """Move each function's variables from memory to registers, so that less code is copied into its callers."""
        module.data_layout = self._codegen._data_layout
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, self._pass_builder())

    def _optimize_final_module(self) -> None:
        """Run LLVM's usual optimisations, and then numba's removal of needless reference counts."""
        builder = self._pass_builder()
        passes = builder.getModulePassManager()
        passes.add_refprune_pass()
        passes.run(self._final_module, builder)

    def _pass_builder(self) -> Any:
        """Return LLVM's builder of passes, set to vectorise loops but not to unroll them.

        Most of our loops are short, so unrolled copies of them would take time to compile and would seldom run.
        """
        tuning = llvm.create_pipeline_tuning_options(speed_level=2)
        tuning.loop_vectorization = True
        tuning.loop_unrolling = False
        tuning.loop_interleaving = False
        return llvm.create_pass_builder(self._codegen._tm, tuning)


class HelperLibrary(KernelLibrary):
    """The intermediate code of a helper and of all that it calls, which is only ever linked into its callers."""

    def _optimize_final_module(self) -> None:
        """Do nothing: a helper is optimised later, as part of each compiled function that calls it."""

    def _finalize_final_module(self) -> None:
        """Declare the code complete, without making machine code of it."""
        self._finalized = True
