"""Contract tests: one for each behavior of Numba's internals that `fastem.engine` relies on."""

import ast
import operator
import re
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np
import pytest
from numba import types
from numba.core import event
from numba.core.runtime import _nrt_python, rtsys
from numba.extending import intrinsic, lower_builtin

import fastem
from fastem.engine import cache, numba_compat
from fastem.engine.buffers import allocate_arena, allocate_buffer
from fastem.engine.interfaces import NUMBER, Interface
from fastem.engine.jit_functions import emit_indirect_call, generic, jit_allocating, jit_function
from fastem.engine.numba_compat import cgutils, make_dispatcher

PACKAGE_DIRECTORY = Path(fastem.__file__).parent
OTHER_MODULES = sorted(set(PACKAGE_DIRECTORY.rglob("*.py")) - set(Path(numba_compat.__file__).parent.iterdir()))


def test_no_other_module_names_numba_core():
    pattern = re.compile(rb"numba\.core|from numba import .*\bcore\b")
    assert len(OTHER_MODULES) > 100
    assert not [path for path in OTHER_MODULES if pattern.search(path.read_bytes())]


def test_no_other_engine_module_uses_private_names():
    """Outside `numba_compat`, a private attribute belongs to `self`, and no keyword argument is private."""
    for path in filter(lambda path: path.parent.name == "engine", OTHER_MODULES):
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
        names = [node.attr for node in nodes if isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self"]
        names += [node.arg for node in nodes if isinstance(node, ast.keyword) and node.arg]
        assert not [name for name in names if re.match("_[a-z]", name)], path


def test_host_cpu_features_are_signed_flags():
    assert all(flag[0] in "+-" for flag in filter(None, numba_compat.get_host_cpu_features().split(",")))


def test_dispatcher_without_runtime_cannot_allocate():
    def allocate_array(size):
        return len(np.empty(size))

    assert make_dispatcher(allocate_array)(3) == 3
    with pytest.raises(numba.NumbaError, match="NRT required"):
        make_dispatcher(allocate_array, nrt=False)(3)


class MemoryCache(numba_compat.NullCache):
    def __init__(self):
        self.entries = {}

    def load_overload(self, signature, context):
        content = self.entries.get(str(signature))
        return content and numba_compat.deserialize_compile_result(context, content)

    def save_overload(self, signature, result):
        self.entries[str(signature)] = numba_compat.serialize_compile_result(result)


def test_dispatcher_loads_serialized_code_from_its_cache():
    """The second dispatcher runs the first one's code, so it cannot have compiled its own function."""
    memory_cache = MemoryCache()
    for function in (lambda x: x + 1, lambda x: x + 2):
        dispatcher = make_dispatcher(function)
        numba_compat.set_dispatcher_cache(dispatcher, memory_cache)
        assert dispatcher(10) == 11
    assert len(memory_cache.entries) == 1


def test_dispatcher_compiles_through_its_compile_attribute():
    dispatcher, signatures = make_dispatcher(lambda x: x), []
    compile_signature = dispatcher.compile
    dispatcher.compile = lambda signature: signatures.append(signature) or compile_signature(signature)
    assert dispatcher(1.5) == dispatcher(1.5) == 1.5
    assert signatures == [(types.float64,)]


def test_native_address_is_callable_from_compiled_code():
    callee_signature = types.intp(types.intp)

    @intrinsic
    def call_address(_, address, x):
        def emit_ir(context, builder, signature, args):
            return emit_indirect_call(context, builder, args[0], callee_signature, args[1:])

        return types.intp(types.intp, types.intp), emit_ir

    callee = make_dispatcher(lambda x: 3 * x)
    address = numba_compat.get_native_address(callee, callee_signature.args)
    assert make_dispatcher(lambda address, x: call_address(address, x))(address, 5) == 15


def test_codegen_identifies_the_target_cpu():
    triple, cpu_name, features = make_dispatcher(lambda: 0).targetctx.codegen().magic_tuple()
    assert triple
    assert cpu_name
    assert isinstance(features, str)


def test_template_types_and_lowers_a_global_function():
    def negate_number(x): ...

    class Template(numba_compat.AbstractTemplate):
        key = negate_number

        def generic(self, arguments, keywords):
            return types.float64(*arguments)

    numba_compat.infer_global(negate_number, types.Function(Template))
    lower_builtin(negate_number, types.float64)(lambda context, builder, signature, args: builder.fneg(args[0]))
    assert make_dispatcher(lambda x: negate_number(x))(2.0) == -2.0


def test_cgutils_emits_stack_slots_and_loops():
    @intrinsic
    def sum_even_numbers(_, stop):
        def emit_ir(context, builder, signature, args):
            total = cgutils.alloca_once(builder, cgutils.intp_t)  # `gather_vector` relies on the initial zero
            with cgutils.for_range_slice(builder, cgutils.intp_t(0), args[0], cgutils.intp_t(2)) as (value, _):
                builder.store(builder.add(builder.load(total), value), total)
            return builder.load(total)

        return types.intp(types.intp), emit_ir

    assert make_dispatcher(lambda stop: sum_even_numbers(stop))(7) == 12


def test_struct_value_is_an_array_view():
    @make_dispatcher
    def write_through_view(arena, like):
        allocate_buffer(arena, 2, like)[1] = 12345

    arena = allocate_arena(256)
    arena[1:] = 0
    write_through_view(arena, np.empty(0, np.intp))
    assert np.count_nonzero(arena == 12345) == 1


def test_linked_function_has_no_machine_code():
    result = numba_compat.compile_for_linking(lambda x: x * 0.5, (types.intp,), {"nrt": False})
    assert result.signature == types.float64(types.intp)
    assert result.entry_point is None


def test_shared_transitive_callee_links():
    """The call graph is a diamond, and the kernel also calls its shared leaf directly."""
    increment = jit_function(lambda x: x + 1)
    double = jit_function(lambda x: 2 * increment(x))
    triple = jit_function(lambda x: 3 * increment(x))
    combine = jit_function(lambda x: double(x) + triple(x))
    assert make_dispatcher(lambda x: combine(x) + increment(x))(1) == 12


def test_linked_function_uses_numpy_error_model():
    divide = jit_function(lambda a, b: operator.truediv(a, b))
    assert make_dispatcher(lambda a, b: divide(a, b))(1.0, 0.0) == np.inf


@intrinsic
def has_meminfo(_, array):
    def emit_ir(context, builder, signature, args):
        return cgutils.is_not_null(builder, context.make_array(array)(context, builder, args[0]).meminfo)

    return types.boolean(array), emit_ir


def test_callee_borrows_arrays_unless_it_returns_one():
    is_counted = jit_allocating(lambda array: has_meminfo(array))
    slice_array = jit_allocating(lambda array: array[1:])
    kernel = make_dispatcher(lambda array: (is_counted(array), has_meminfo(slice_array(array))))
    assert kernel(np.zeros(3)) == (False, True)


class Scale(NamedTuple):
    factor: float


class Shift(NamedTuple):
    offset: float


def test_named_tuple_type_exposes_its_class():
    get_value = generic(lambda transform: None)
    get_value.register(Scale)(jit_function(lambda transform: transform.factor))
    get_value.register(Shift)(jit_function(lambda transform: -transform.offset))
    assert make_dispatcher(lambda a, b: (get_value(a), get_value(b)))(Scale(2.0), Shift(2.0)) == (2.0, -2.0)


def test_call_through_pointer_returns_value_or_raises(monkeypatch):
    monkeypatch.setattr(cache, "get_cache_directories", list)
    interface = Interface("contract")

    @interface.declare_method(NUMBER)
    def apply_transform(transform, x) -> float: ...

    @apply_transform.register(Scale)
    @jit_function
    def apply_scale(transform, x):
        if x < 0:
            raise ValueError("x is negative")
        return transform.factor * x

    kernel, bound = make_dispatcher(lambda handle, x: apply_transform(handle, x)), interface.bind_object(Scale(3.0))
    assert kernel(bound.handle, 2.0) == 6.0
    with pytest.raises(ValueError, match="x is negative"):
        kernel(bound.handle, -1.0)


def compute_extrema(a, b):
    return min(a, b), max(a, b), max(b, a, 2), a**2


def allocate_arrays(size, like):
    return (
        np.zeros((size, 2), like.dtype),
        np.zeros(size),
        np.zeros(3, dtype=np.int8),
        np.empty((2, size), np.int32)[:0],
    )


def merge_branches(size, flag):
    """Has variables that are assigned once but not on every path, in a loop, and before an early exit."""
    total = previous = 0
    if flag:
        offset = size + 1
    for i in range(size):
        values = np.zeros(i + 1)
        if i > 0:
            total += previous
        previous = len(values)
        if i == 3:
            break
    return total + offset if flag else total


@pytest.mark.parametrize(
    ("function", "calls"),
    [
        (compute_extrema, [(np.float32(1.5), 3), (np.nan, 1.0), (1.0, np.nan), (np.int32(-4), np.uint8(7))]),
        (allocate_arrays, [(3, np.empty(0, np.float32))]),
        (merge_branches, [(0, True), (3, False), (9, True)]),
    ],
)
def test_minimal_pipeline_agrees_with_numba(function, calls):
    actual, expected = make_dispatcher(function), numba.njit(function)
    for arguments in calls:
        assert repr(actual(*arguments)) == repr(expected(*arguments))
    assert actual.nopython_signatures == expected.nopython_signatures


def test_minimal_pipeline_frees_arrays():
    kernel = make_dispatcher(merge_branches)
    kernel(1, True)
    _nrt_python.memsys_enable_stats()
    try:
        before = rtsys.get_allocation_stats()
        kernel(9, True)
        after = rtsys.get_allocation_stats()
    finally:
        _nrt_python.memsys_disable_stats()
    assert after.alloc - before.alloc == after.free - before.free == 4


def test_common_builtins_compile_no_function():
    make_dispatcher(lambda size: len(np.empty(size)))(1)  # compiles the allocator, which all arrays share
    with event.install_recorder("numba:compile") as recorder:
        assert make_dispatcher(lambda size: max(len(np.zeros((size, 3), np.uint16)), np.int8(1)))(2) == 2
    assert len({record.data["dispatcher"] for _, record in recorder.buffer}) == 1


def test_negative_size_raises():
    with pytest.raises(ValueError, match="negative dimensions"):
        make_dispatcher(lambda size: len(np.zeros(size)))(-1)
