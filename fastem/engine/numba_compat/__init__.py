"""Numba's compiler internals: all imports from `numba.core`, and all uses of its private names.

None of this is a stable API. `tests/engine/test_numba_compat.py` tests each behavior that fastem relies on, so run it
first after upgrading Numba.
"""

import pickle
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from llvmlite.binding import parse_assembly
from numba import config, njit
from numba.core import cgutils, serialize
from numba.core.base import BaseContext
from numba.core.caching import NullCache
from numba.core.codegen import Codegen, get_host_cpu_features
from numba.core.compiler import CompileResult
from numba.core.datamodel import DataModelManager
from numba.core.runtime import rtsys
from numba.core.typing import Signature
from numba.core.typing.templates import AbstractTemplate, infer_global

from .pipeline import MinimalPipeline, compile_for_linking

__all__ = [
    "AbstractTemplate",
    "BaseContext",
    "Codegen",
    "CompileResult",
    "DataModelManager",
    "NullCache",
    "Signature",
    "cgutils",
    "compile_for_linking",
    "deserialize_compile_result",
    "get_host_cpu_features",
    "get_native_address",
    "get_struct_value",
    "infer_global",
    "make_dispatcher",
    "serialize_compile_result",
    "set_dispatcher_cache",
]


def _check_jit_enabled() -> None:
    if config.DISABLE_JIT:
        raise RuntimeError("fastem's kernels require JIT compilation, but NUMBA_DISABLE_JIT is set. Unset it.")


def make_dispatcher(function: Callable[..., Any], *, nrt: bool = True, **options: Any) -> Any:
    """Return `njit(**options)(function)`, without a C wrapper. Under `NUMBA_DISABLE_JIT`, calling the result raises.

    Unless it is `parallel`, `function` has the restrictions of `MinimalPipeline`.
    `nrt=False` disables the Numba runtime: `function` then cannot allocate arrays, and does no reference counting.
    """
    if config.DISABLE_JIT:
        return lambda *_: _check_jit_enabled()
    if not options.get("parallel"):
        options["pipeline_class"] = MinimalPipeline
    return njit(no_cfunc_wrapper=True, _nrt=nrt, **options)(function)


def get_native_address(dispatcher: Any, arguments: tuple[Any, ...]) -> int:
    """Load or compile `dispatcher` for the Numba types `arguments`, and return the address of its machine code.

    The function at that address has Numba's calling convention.
    """
    _check_jit_enabled()
    dispatcher.compile(arguments)
    result = dispatcher.overloads[arguments]
    return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)


def set_dispatcher_cache(dispatcher: Any, cache: NullCache) -> None:
    """Make `dispatcher` call `cache.load_overload` before it compiles, and `cache.save_overload` afterwards."""
    dispatcher._cache = cache


def serialize_compile_result(result: CompileResult) -> bytes:
    """Return the object code and metadata of `result`, which once loaded can be called but not linked.

    Numba also stores the bitcode, which is most of the size. Loading needs only its symbols, so a stub replaces it.
    """
    (name, kind, (object_code, _)), descriptor, *metadata = result._reduce()
    symbols = {descriptor.llvm_func_name, descriptor.llvm_cpython_wrapper_name}
    stub = parse_assembly("\n".join(f'@"{symbol}" = global i8 0' for symbol in sorted(symbols)))
    return serialize.dumps(((name, kind, (object_code, stub.as_bitcode())), descriptor, *metadata))


def deserialize_compile_result(context: BaseContext, content: bytes) -> CompileResult:
    """Load the output of `serialize_compile_result` into the execution engine of `context`."""
    rtsys.initialize(context)  # Numba's cache refreshes the whole context, which only compilation needs
    return CompileResult._rebuild(context, *pickle.loads(content))


def get_struct_value(proxy: Any) -> ir.Value:
    """Return the LLVM value of a struct `proxy`, such as the result of `context.make_array`."""
    return proxy._getvalue()
