"""Decorators for functions that kernels call. These are linked into each kernel and have no separate machine code."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import lower_builtin

from .numba_compat import AbstractTemplate, cgutils, compile_for_linking, infer_global

Function = Callable[..., Any]
JitValue = Any  # a value that exists only in compiled code, such as a SIMD vector

_OPTIONS: dict[Function, dict[str, bool]] = {}


@functools.cache
def compile_jit_function(function: Function, arguments: tuple[Any, ...]) -> Any:
    """Compile the registered `function` for the Numba types `arguments`, and return its `CompileResult`."""
    return compile_for_linking(function, arguments, _OPTIONS[function])


def emit_indirect_call(context: Any, builder: Any, address: Any, signature: Any, values: Any) -> Any:
    """Emit a call to the Numba function with `signature` at the integer `address`, and propagate its exception."""
    return_type, parameter_types = signature.return_type, signature.args
    function_type = context.call_conv.get_function_type(return_type, parameter_types)
    function = builder.inttoptr(address, function_type.as_pointer())
    status, result = context.call_conv.call_function(builder, function, return_type, parameter_types, values)
    with cgutils.if_unlikely(builder, status.is_error):
        context.call_conv.return_status_propagate(builder, status)
    return result


def _emit_borrowed_value(context: Any, builder: Any, numba_type: Any, value: Any) -> Any:
    """Emit a copy of `value` whose arrays have a null meminfo, which disables their reference counting.

    This is safe for a callee that returns no array, because the caller's references outlive the call.
    """
    if isinstance(numba_type, types.Array):
        model = context.data_model_manager[numba_type]
        return model.set(builder, value, context.get_constant_null(model.get_type("meminfo")), "meminfo")
    if isinstance(numba_type, types.BaseTuple) and context.data_model_manager[numba_type].contains_nrt_meminfo():
        for index, member in enumerate(numba_type):
            value = builder.insert_value(
                value, _emit_borrowed_value(context, builder, member, builder.extract_value(value, index)), index
            )
    return value


def _register_with_numba(function: Function, get_body: Callable[[Any], Function]) -> Function:
    """Make `function` callable from compiled code. `get_body` maps the first argument's type to the implementation."""

    class CallTemplate(AbstractTemplate):
        key = function

        def generic(self, arguments: Any, keywords: Any) -> Any:
            arguments = tuple(map(types.unliteral, arguments))
            return compile_jit_function(get_body(arguments[0]), arguments).signature

    @lower_builtin(function, types.VarArg(types.Any))
    def lower_call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        compiled = compile_jit_function(get_body(signature.args[0]), signature.args)
        context.add_linking_libs([compiled.library])
        if context.enable_nrt and not context.data_model_manager[signature.return_type].contains_nrt_meminfo():
            values = [
                _emit_borrowed_value(context, builder, *argument)
                for argument in zip(signature.args, values, strict=True)
            ]
        return context.call_internal(builder, compiled.fndesc, signature, values)

    infer_global(function, types.Function(CallTemplate))
    return function


def _register_jit_function(function: Function, alias: Function | None = None, **options: bool) -> Function:
    """Register `function` with the compiler flags `options`. Compiled code calls it as `alias`, if that is given."""
    _OPTIONS[function] = options
    return _register_with_numba(alias or function, lambda _: function)


def jit_function(function: Function) -> Function:
    """Make `function` callable from kernels, without the Numba runtime: it cannot allocate or return arrays.

    This avoids reference counting, which is an atomic operation on memory that threads share.
    """
    return _register_jit_function(function, nrt=False)


def jit_inline(function: Function) -> Function:
    """Like `jit_function`, but always inlined; for inner loops."""
    return _register_jit_function(function, nrt=False, forceinline=True)


def jit_allocating(function: Function, alias: Function | None = None) -> Function:
    """Like `jit_function`, but with the Numba runtime, so `function` can allocate and return arrays."""
    return _register_jit_function(function, alias, nrt=True)


def generic(stub: Function) -> Any:
    """Make `stub` dispatch at compile time on the class of its first argument: a NamedTuple class or `np.ndarray`.

    Add an implementation, which must be a JIT function, with `@stub.register(Class)`.
    """
    bodies: dict[type, Function] = {}
    stub.register = lambda owner: lambda body: bodies.setdefault(owner, body)  # type: ignore[attr-defined]
    return _register_with_numba(stub, lambda first: bodies[getattr(first, "instance_class", np.ndarray)])
