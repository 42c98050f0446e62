"""LLVM modules of JIT functions and kernels. LLVM's full optimization runs once, on a kernel with all its callees."""

import graphlib

from llvmlite import binding
from llvmlite.binding import Linkage, ModuleRef
from numba.core import codegen

ENVIRONMENT_PREFIX = "_ZN08NumbaEnv"  # of the global through which a function reaches Python objects


class KernelLibrary(codegen.JITCodeLibrary):
    """The code of one kernel."""

    def _optimize_functions(self, module: ModuleRef) -> None:
        """Only promote stack slots and prune reference counting; the module passes repeat Numba's other passes."""
        module.data_layout = self._codegen._data_layout
        manager = binding.create_new_module_pass_manager()
        manager.add_sroa_pass()
        manager.add_simplify_cfg_pass()
        manager.add_refprune_pass()
        manager.run(module, self._codegen._pass_builder())

    def _optimize_final_module(self) -> None:
        """Let LLVM drop the unused environment of each callee. Loading one would import the callee's module."""
        for variable in self._final_module.global_variables:
            if variable.name.startswith(ENVIRONMENT_PREFIX):
                variable.linkage = Linkage.linkonce_odr
        super()._optimize_final_module()


class LinkOnlyLibrary(KernelLibrary):
    """The IR of one JIT function. Its callees are linked once per kernel, not at every level of the call graph."""

    def finalize(self) -> None:
        self._finalized = True

    def _sort_callees(self) -> list[codegen.CodeLibrary]:
        """Return the transitive callees, each after all its callers: the linker drops functions not yet referenced."""
        calls: dict[codegen.CodeLibrary, list[codegen.CodeLibrary]] = {}
        pending = [self]
        while pending:
            library = pending.pop()
            if isinstance(library, LinkOnlyLibrary) and library not in calls:
                calls[library] = library._linking_libraries
                pending += library._linking_libraries
        return [*graphlib.TopologicalSorter(calls).static_order()][-2::-1]

    def _get_module_for_linking(self) -> ModuleRef:
        module = self._final_module.clone()
        for callee in self._sort_callees():
            code = callee._final_module if isinstance(callee, LinkOnlyLibrary) else callee._get_module_for_linking()
            module.link_in(code, preserve=True)
        for function in module.functions:
            if not function.is_declaration and function.linkage == Linkage.external:
                function.linkage = Linkage.linkonce_odr  # other callees of the kernel may define it too
        return module
