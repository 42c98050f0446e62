"""Dynamic dispatch through function pointers, so that a kernel compiles once for all classes of an interface.

An object is a NamedTuple. Binding it produces a *handle*: an intp array with the addresses of its methods, followed by
a copy of its fields. A handle holds no references to the object's arrays, so the object must outlive it.
"""

import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from .cache import attach_cache, get_qualified_name
from .jit_functions import Function, JitValue, compile_jit_function, emit_indirect_call, jit_allocating
from .numba_compat import cgutils, make_dispatcher

HANDLE_SIZE = 512  # words; a product of all column types needs about 280, and wrappers add to that
MAX_METHODS = 8
VECTOR, MATRIX, LABELS = types.float64[::1], types.float64[:, ::1], types.int32[::1]
INDEX, NUMBER = types.intp, types.float64
_HANDLE = types.intp[::1]


class BoundObject(NamedTuple):
    """A handle, and the object whose arrays it points to."""

    handle: np.ndarray
    owner: Any


def _emit_handle_pointer(context: Any, builder: Any, handle: Any, index: int) -> Any:
    """Emit a pointer to `handle[index]`."""
    return builder.gep(context.make_array(_HANDLE)(context, builder, handle).data, [cgutils.intp_t(index)])


def _make_trampoline(body: Function, owner: types.Type) -> Function:
    """Return a JIT function `f(address, arguments)` that loads an `owner` from `address` and passes it to `body`."""

    @intrinsic
    def load_owner(_: Any, address: Any) -> Any:
        def emit_ir(context: Any, builder: Any, _: Any, args: Any) -> Any:
            return builder.load(builder.bitcast(args[0], context.get_value_type(owner).as_pointer()))

        return owner(address), emit_ir

    def call_body(address: JitValue, arguments: JitValue) -> JitValue:
        return body(load_owner(address), *arguments)

    # All trampolines of a method have the same argument types, so only the name distinguishes their cached symbols.
    digest = hashlib.sha256(f"{get_qualified_name(body)} {get_qualified_name(owner.instance_class)} {owner}".encode())
    call_body.__qualname__ = f"{body.__name__}_{digest.hexdigest()[:16]}"
    return jit_allocating(call_body)


class Interface:
    """A set of methods. Each takes the object and arguments of fixed types, and returns a float or None.

    `name` must be unique among interfaces, because it identifies cached code.
    """

    def __init__(self, name: str) -> None:
        self._methods: list[tuple[dict[type, Function], types.Type]] = []
        pack_handle = intrinsic(lambda _, owner, handle: self._pack_handle(owner))

        def fill_handle(owner: JitValue, handle: np.ndarray) -> None:
            pack_handle(owner, handle)

        fill_handle.__qualname__ = f"bind_{name}"
        # `nrt=False` disables reference counting, so copying the arrays into the handle needs no release.
        self._fill_handle = attach_cache(make_dispatcher(fill_handle, nrt=False), get_qualified_name(fill_handle))

    def declare_method(self, *argument_types: types.Type) -> Callable[[Function], Any]:
        """Return a decorator that declares a stub as a method with `argument_types`.

        Kernels call the method with a handle as first argument. `@stub.register(Class)` adds an implementation, which
        must be a JIT function.
        """
        slot, bodies, packed = len(self._methods), {}, types.Tuple(argument_types)  # type: ignore[var-annotated]
        self._methods.append((bodies, packed))

        def declare_stub(stub: Function) -> Any:
            return_type = types.none if stub.__annotations__["return"] is None else NUMBER

            def emit_ir(context: Any, builder: Any, _: Any, args: Any) -> Any:
                address = builder.load(_emit_handle_pointer(context, builder, args[0], slot))
                owner = builder.bitcast(_emit_handle_pointer(context, builder, args[0], MAX_METHODS), cgutils.voidptr_t)
                signature = return_type(types.voidptr, packed)
                return emit_indirect_call(context, builder, address, signature, [owner, args[1]])

            def call_method(_: Any, handle: Any, *arguments: Any) -> Any:
                if tuple(map(types.unliteral, arguments)) != argument_types:
                    raise TypeError(f"{stub.__name__} takes {argument_types}, not {arguments}")
                return return_type(_HANDLE, types.StarArgTuple(argument_types)), emit_ir

            call_method.__name__, call_method.__doc__ = stub.__name__, stub.__doc__
            caller = intrinsic(call_method)
            caller.register = lambda owner: lambda body: bodies.setdefault(owner, body)
            return caller

        return declare_stub

    def _pack_handle(self, owner: Any) -> Any:
        """Return the intrinsic that writes the method addresses and fields of the Numba type `owner` to a handle."""
        methods = [
            compile_jit_function(_make_trampoline(bodies[owner.instance_class], owner), (types.voidptr, packed))
            for bodies, packed in self._methods
        ]

        def emit_ir(context: Any, builder: Any, _: Any, args: Any) -> None:
            assert MAX_METHODS + context.get_abi_sizeof(args[0].type) // 8 <= HANDLE_SIZE
            for slot, compiled in enumerate(methods):
                context.add_linking_libs([compiled.library])
                address = builder.ptrtoint(context.declare_function(builder.module, compiled.fndesc), cgutils.intp_t)
                builder.store(address, _emit_handle_pointer(context, builder, args[1], slot))
            fields = _emit_handle_pointer(context, builder, args[1], MAX_METHODS)
            builder.store(args[0], builder.bitcast(fields, args[0].type.as_pointer()))

        return types.void(owner, _HANDLE), emit_ir

    def bind_object(self, owner: Any) -> BoundObject:
        """Return a handle for the NamedTuple `owner`, paired with `owner`.

        Nested objects must already be bound, and must be the first fields. Kernels see their handles in those fields.
        """
        handle, fields = np.empty(HANDLE_SIZE, np.intp), owner
        if type(owner[0]) is BoundObject:
            fields = type(owner)(*(field.handle if type(field) is BoundObject else field for field in owner))
        self._fill_handle(fields, handle)
        return BoundObject(handle, owner)
