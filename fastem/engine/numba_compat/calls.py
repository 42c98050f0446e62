"""Resolution of calls.

The most common builtins are emitted inline. Numba would compile each to machine code, for each signature.
"""

import operator
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.core.typing import Signature
lazy from numba.core.typing import npydecl
lazy from numba.cpython.builtins import do_minmax
lazy from numba.np import arrayobj


class InlineCall(NamedTuple):
    signature: Signature
    emit_ir: Callable[[Any, Any, list[Any]], Any]  # takes the context, the builder and the argument values


def _resolve_extremum(compare: Callable[..., bool], arguments: tuple[Any, ...]) -> InlineCall | None:
    if len(arguments) < 2 or not all(isinstance(argument, types.Number) for argument in arguments):
        return None
    return InlineCall(
        cpu_target.typing_context.unify_types(*arguments)(*arguments),
        lambda target, builder, values: do_minmax(target, builder, arguments, values, compare),
    )


def _resolve_allocation(is_zeroed: bool, arguments: tuple[Any, ...]) -> InlineCall | None:
    ndim = npydecl.parse_shape(arguments[0])
    dtype = npydecl.parse_dtype(arguments[1]) if len(arguments) == 2 else types.float64
    if ndim is None or dtype is None:
        return None
    signature = types.Array(dtype, ndim, "C")(*arguments)

    def emit_ir(context: Any, builder: Any, values: list[Any]) -> Any:
        array = arrayobj._empty_nd_impl(
            context, builder, *arrayobj._parse_empty_args(context, builder, signature, values)
        )
        if is_zeroed:
            cgutils.memset(builder, array.data, builder.mul(array.itemsize, array.nitems), 0)
        return array._getvalue()

    return InlineCall(signature, emit_ir)


_RESOLVERS: dict[object, Callable[[tuple[Any, ...]], InlineCall | None]] = {
    min: partial(_resolve_extremum, operator.lt),
    max: partial(_resolve_extremum, operator.gt),
    np.empty: partial(_resolve_allocation, False),
    np.zeros: partial(_resolve_allocation, True),
}


def resolve_inline_call(callee: types.Type, arguments: tuple[Any, ...]) -> InlineCall | None:
    """Return how to emit `callee` for the positional Numba types `arguments`, or None if Numba must compile it."""
    resolve = _RESOLVERS.get(callee.typing_key) if isinstance(callee, types.Function) else None
    return resolve(tuple(map(types.unliteral, arguments))) if resolve and arguments else None


@cache
def resolve_signature(callee: types.Type, arguments: tuple[Any, ...]) -> Signature | None:
    """Return the signature of a call. Without the cache, Numba would try every template for each `i + 1`."""
    call = resolve_inline_call(callee, arguments)
    return call.signature if call else cpu_target.typing_context.resolve_function_type(callee, arguments, {})
