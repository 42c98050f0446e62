"""Kernels: cached entry points from Python into compiled code. Importing compiles nothing and starts no thread."""

import functools
from typing import Any

from llvmlite import ir
from numba import prange, types
from numba.extending import intrinsic, models, register_model

from .blocks import BlockPartition
from .cache import attach_cache, get_qualified_name
from .cpu import HAS_CYCLE_COUNTER
from .jit_functions import Function, JitValue, compile_jit_function, emit_indirect_call, jit_allocating, jit_function
from .numba_compat import cgutils, get_native_address, make_dispatcher
from .threads import run_on_pool, start_pool


def _make_kernel_dispatcher(function: Function, name: str | None, **options: Any) -> Function:
    """Return a Numba dispatcher for `function`, cached on disk as `name` unless that is None."""
    dispatcher = make_dispatcher(function, nogil=True, error_model="numpy", **options)
    return attach_cache(dispatcher, name) if name else dispatcher


def serial_kernel(function: Function) -> Function:
    """Make `function` a cached kernel that runs on the calling thread. Other kernels can call it too.

    It may return only a scalar: boxing any other object turns a pending Ctrl-C into a SystemError.
    """
    dispatcher = _make_kernel_dispatcher(function, get_qualified_name(function))
    entry = functools.wraps(function)(lambda *arguments: dispatcher(*arguments))
    return jit_allocating(function, alias=entry)


class _Job(types.Type):
    """Numba type of a pointer to the tuple (failure flag, next block, busy cycles, partition, kernel arguments)."""

    def __init__(self, content: Any) -> None:
        self.content = content
        super().__init__(f"Job({content})")


@register_model(_Job)
class _JobModel(models.PrimitiveModel):
    def __init__(self, manager: Any, job: _Job) -> None:
        super().__init__(manager, job, manager.lookup(job.content).get_value_type().as_pointer())


def _make_job_intrinsic(worker: Function) -> Any:
    """Return an intrinsic that creates a job for `worker` on the stack."""

    @intrinsic
    def create_job(_: Any, content: Any) -> Any:
        """Return the addresses of `worker` and the job. As integers, they give all kernels one launcher signature."""
        compiled = compile_jit_function(worker, (_Job(content),))

        def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            context.add_linking_libs([compiled.library])
            pointers = (
                context.declare_function(builder.module, compiled.fndesc),
                cgutils.alloca_once_value(builder, args[0]),
            )
            return context.make_tuple(
                builder, signature.return_type, [builder.ptrtoint(p, cgutils.intp_t) for p in pointers]
            )

        return types.UniTuple(types.intp, 2)(content), emit_ir

    return create_job


FAILED, NEXT_BLOCK, BUSY_CYCLES, PARTITION, ARGUMENTS = range(5)  # the field indices of a job


def _emit_field_pointer(builder: Any, job: Any, field: int) -> Any:
    """Emit a pointer to the intp at index `field` of the job whose integer address is `job`."""
    return builder.gep(builder.inttoptr(job, cgutils.intp_t.as_pointer()), [cgutils.intp_t(field)])


def _emit_cycle_count(builder: Any) -> Any:
    """Emit a read of the CPU's cycle counter, or the constant 0 if it is unavailable."""
    if not HAS_CYCLE_COUNTER:
        return cgutils.intp_t(0)
    counter = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(cgutils.intp_t, []), "llvm.readcyclecounter"
    )
    return builder.call(counter, [])


@intrinsic
def _read_cycle_counter(_: Any) -> Any:
    return types.intp(), lambda _, builder, __, ___: _emit_cycle_count(builder)


@intrinsic
def _call_worker(_: Any, worker: Any, job: Any) -> Any:
    """Call the function at address `worker` on `job`, add its cycles to `BUSY_CYCLES`, and set `FAILED` on error."""

    def emit_ir(context: Any, builder: Any, _: Any, args: Any) -> Any:
        function_type = context.call_conv.get_function_type(types.none, [types.voidptr])
        function = builder.inttoptr(args[0], function_type.as_pointer())
        job = builder.inttoptr(args[1], cgutils.voidptr_t)
        # The first two parameters point to the return value and the exception.
        slots = [cgutils.alloca_once(builder, slot.pointee) for slot in function_type.args[:2]]
        start_cycles, status = _emit_cycle_count(builder), builder.call(function, [*slots, job])
        builder.atomic_rmw(
            "add",
            _emit_field_pointer(builder, args[1], BUSY_CYCLES),
            builder.sub(_emit_cycle_count(builder), start_cycles),
            "monotonic",
        )
        with builder.if_then(builder.icmp_signed(">", status, status.type(0)), likely=False):
            builder.store(cgutils.intp_t(1), _emit_field_pointer(builder, args[1], FAILED))

    return types.void(types.intp, types.intp), emit_ir


@intrinsic
def _load_job_field(_: Any, job: Any, field: Any) -> Any:
    def emit_ir(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.load(builder.gep(_emit_field_pointer(builder, args[0], 0), [args[1]]))

    return types.intp(types.intp, types.intp), emit_ir


@intrinsic
def _claim_block(_: Any, job: Any) -> Any:
    """Atomically increment the job's `NEXT_BLOCK`, and return the previous value."""

    def emit_ir(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.atomic_rmw(
            "add", cgutils.gep_inbounds(builder, args[0], 0, NEXT_BLOCK), cgutils.intp_t(1), "monotonic"
        )

    return types.intp(job), emit_ir


@intrinsic
def _load_partition(_: Any, job: Any) -> Any:
    """Return the job's (stop_block, n_blocks, start, stop, grain)."""
    return job.content[PARTITION](job), lambda _, builder, __, args: builder.load(
        cgutils.gep_inbounds(builder, args[0], 0, PARTITION)
    )


@intrinsic
def _make_block_arguments(_: Any, job: Any, block: Any, start: Any, stop: Any) -> Any:
    """Return (block, start, stop, *kernel arguments)."""
    tuple_type = types.Tuple((types.intp,) * 3 + tuple(job.content[ARGUMENTS]))

    def emit_ir(context: Any, builder: Any, _: Any, args: Any) -> Any:
        kernel_arguments = cgutils.unpack_tuple(
            builder, builder.load(cgutils.gep_inbounds(builder, args[0], 0, ARGUMENTS))
        )
        return context.make_tuple(builder, tuple_type, [*args[1:], *kernel_arguments])

    return tuple_type(job, types.intp, types.intp, types.intp), emit_ir


def _launch_workers(n_threads: int, worker: int, job: int) -> None:
    """Call the function at address `worker` on `job` once on each of `n_threads` threads of Numba's pool."""
    for _ in prange(n_threads):
        _call_worker(worker, job)


# Numba starts its pool when it loads any `parallel=True` function. Kernels therefore call this one through a pointer,
# so that a process that runs them on one thread starts no pool.
_launcher = _make_kernel_dispatcher(_launch_workers, get_qualified_name(_launch_workers), parallel=True, nrt=False)
_LAUNCHER_SIGNATURE = types.none(types.intp, types.intp, types.intp)


@functools.cache
def load_pool_launcher() -> int:
    """Start Numba's pool, and load or compile the `prange` loop that all parallel kernels share. Return its address."""
    start_pool()
    return get_native_address(_launcher, _LAUNCHER_SIGNATURE.args)


@intrinsic
def _call_launcher(_: Any, launcher: Any, n_threads: Any, worker: Any, job: Any) -> Any:
    """Call `_launch_workers`, whose address is `launcher`."""

    def emit_ir(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return emit_indirect_call(context, builder, args[0], _LAUNCHER_SIGNATURE, args[1:])

    return types.none(types.intp, *_LAUNCHER_SIGNATURE.args), emit_ir


def parallel_kernel(block_function: Function, is_builtin: bool = True) -> Function:
    """Make `block_function(block, start, stop, *args)` a kernel `f(partition, *args)` that runs on Numba's pool.

    Each idle thread claims the next block. With one thread, the same binary bypasses the pool, so it is safe after
    `fork` and concurrently with other Python threads. Pass `is_builtin=False` if the kernel contains user code: it is
    then not cached on disk, and a failure raises `ValueError` instead of `MemoryError`.
    """

    def run_blocks(job: JitValue) -> None:
        """Claim and run blocks of `job` until none remain."""
        stop_block, n_blocks, start, stop, grain = _load_partition(job)
        n_grains, block = (stop - start + grain - 1) // grain, _claim_block(job)
        while block < stop_block:
            first = start + n_grains * block // n_blocks * grain
            last = min(start + n_grains * (block + 1) // n_blocks * grain, stop)
            if first < last:
                block_function(*_make_block_arguments(job, block, first, last))
            block = _claim_block(job)

    def dispatch_blocks(
        launcher: int,
        n_threads: int,
        first_block: int,
        stop_block: int,
        n_blocks: int,
        start: int,
        stop: int,
        grain: int,
        arguments: Any,
    ) -> float:
        """Run blocks `first_block:stop_block` of rows `start:stop`, and return the speedup over one thread."""
        worker, job = create_job((0, first_block, 0, (stop_block, n_blocks, start, stop, grain), arguments))
        start_cycles = _read_cycle_counter()
        if n_threads == 1:
            _call_worker(worker, job)
        else:
            _call_launcher(launcher, n_threads, worker, job)
        if _load_job_field(job, FAILED):
            raise error_type(message)
        return _load_job_field(job, BUSY_CYCLES) / (_read_cycle_counter() - start_cycles + 1)

    error_type, message = (
        (MemoryError, "Cannot allocate the kernel's scratch arrays")
        if is_builtin
        else (ValueError, "The user-supplied Numba function raised an exception")
    )
    name = get_qualified_name(block_function)
    for function in (run_blocks, dispatch_blocks):
        function.__qualname__ = f"{name}.{function.__name__}"  # symbols in cached code must be unique
    jit_allocating(block_function)
    create_job = _make_job_intrinsic(jit_function(run_blocks))
    dispatcher = _make_kernel_dispatcher(dispatch_blocks, name if is_builtin else None, nrt=False)

    def run_on_threads(n_threads: int, *arguments: Any) -> float:
        return dispatcher(load_pool_launcher() if n_threads > 1 else 0, n_threads, *arguments)

    @functools.wraps(block_function)
    def run_kernel(partition: BlockPartition, *arguments: Any) -> None:
        n_rows, n_blocks, rows_per_call, grain = partition
        if n_blocks == 1 and n_rows <= rows_per_call:
            dispatcher(0, 1, 0, 1, 1, 0, n_rows, grain, arguments)
            return
        for start in range(0, n_rows, rows_per_call):
            run_on_pool(run_on_threads, n_blocks, n_blocks, start, min(start + rows_per_call, n_rows), grain, arguments)

    return run_kernel


def get_block_function(kernel: Function) -> Function:
    """Return the per-block function of a parallel `kernel`, which other kernels can call on their current thread."""
    return kernel.__wrapped__  # type: ignore[attr-defined]
