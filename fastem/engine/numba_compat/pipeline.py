"""The reduced compiler pipeline of kernels and JIT functions.

They have no closures, comprehensions, `with` blocks or branches on types, and need no array fusion.
"""

from collections.abc import Callable
from typing import Any

from numba.core import compiler, ir_utils, postproc, ssa, transforms, typed_passes, untyped_passes
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target
from numba.core.targetconfig import ConfigStack

from .calls import resolve_signature
from .libraries import KernelLibrary, LinkOnlyLibrary
from .lowering import CompactLower


class _CachingTypingContext:
    """Numba's typing context with memoized call resolution."""

    def resolve_function_type(self, callee: Any, arguments: Any, keywords: Any) -> Any:
        if keywords:
            return cpu_target.typing_context.resolve_function_type(callee, arguments, keywords)
        return resolve_signature(callee, tuple(arguments))

    def __getattr__(self, name: str) -> Any:
        return getattr(cpu_target.typing_context, name)


class _CompactLowering(typed_passes.NativeLowering):
    lowering_class = CompactLower


class MinimalPipeline(compiler.CompilerBase):
    """Runs its passes directly: Numba's pass manager would repeat the liveness analysis after nearly each one."""

    def _compile_core(self) -> CompileResult:
        state = self.state
        state.typingctx, state.pipeline = _CachingTypingContext(), None
        if state.library is None:
            state.library = KernelLibrary(state.targetctx.codegen(), state.func_id.func_qualname)
            state.library.enable_object_caching()
        with ConfigStack().enter(state.flags.copy()):
            untyped_passes.TranslateByteCode().run_pass(state)
            untyped_passes.FixupArgs().run_pass(state)
            state.func_ir.blocks = transforms.canonicalize_cfg(state.func_ir.blocks)
            untyped_passes.GenericRewrites().run_pass(state)
            state.func_ir = ssa.reconstruct_ssa(state.func_ir)
            state.func_ir._definitions = ir_utils.build_definitions(state.func_ir.blocks)
            typed_passes.NopythonTypeInference().run_pass(state)
            state.func_ir = typed_passes.PreLowerStripPhis()._strip_phi_nodes(state.func_ir)
            state.func_ir._definitions = ir_utils.build_definitions(state.func_ir.blocks)
            if state.flags.nrt:  # `del` statements only release references
                postproc.PostProcessor(state.func_ir).run(emit_dels=True)
            _CompactLowering().run_pass(state)
            typed_passes.NoPythonBackend().run_pass(state)
        return state.cr


def compile_for_linking(function: Callable[..., Any], arguments: tuple[Any, ...], options: dict[str, bool]) -> Any:
    """Compile `function` for the Numba types `arguments`, with the flags `options`, to IR without machine code.

    By default Numba optimizes and emits machine code for every function, and again for each caller. Here LLVM runs
    once, on the kernel that links the IR, which more than halves the compile time.
    """
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.error_model = "numpy"
    for name, value in options.items():
        setattr(flags, name, value)
    target = cpu_target.target_context
    library = LinkOnlyLibrary(target.codegen(), function.__qualname__)
    return compiler.compile_extra(
        cpu_target.typing_context, target, function, arguments, None, flags, {}, library, MinimalPipeline
    )
