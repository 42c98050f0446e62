"""Thread limits, and exclusive access to Numba's thread pool."""

import functools
import multiprocessing
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from pathlib import Path

import joblib
import numba
import sklearn  # noqa: F401 (loads the OpenMP library in which threadpoolctl stores its limit)
from threadpoolctl import ThreadpoolController

from .contention import LONG_CALL_SECONDS, ContentionMonitor

FORKED_WITHOUT_EXEC = 0x40  # the Linux process flag PF_FORKNOEXEC
FORK_SERVER_COMMAND = "from multiprocessing.forkserver import main"  # its workers inherit the command line


def _get_threading_layer() -> str | None:
    """Return the name of Numba's threading layer, or None if its pool has not been started."""
    try:
        return numba.threading_layer()
    except ValueError:
        return None


def _is_forked() -> bool:
    """Return whether this process was forked without exec. Only Linux reports it, and only there is GNU OpenMP used."""
    try:
        status = Path("/proc/self/stat").read_bytes()
    except OSError:
        return False
    flags = status.rpartition(b")")[2].split()[6]  # the seventh field after the program's name
    return bool(int(flags) & FORKED_WITHOUT_EXEC)


def _is_parent_fork_server_without_pool() -> bool:
    """Return whether the parent process is a fork server that has not loaded Numba's OpenMP pool. Linux only."""
    parent = Path(f"/proc/{os.getppid()}")
    try:
        command, libraries = (parent / "cmdline").read_bytes(), (parent / "maps").read_bytes()
    except OSError:
        return False
    return FORK_SERVER_COMMAND.encode() in command and b"omppool" not in libraries


_thread_limit: ContextVar[int | None] = ContextVar("fastem_threads", default=None)
# Numba's workqueue layer aborts on concurrent use, so a caller that cannot acquire this lock runs serially.
_pool_lock = threading.Lock()
_contention_monitor = ContentionMonitor()
# GNU OpenMP terminates a child that uses its parent's pool. `_reset_after_fork` misses a fork before this import.
_is_pool_inherited = _get_threading_layer() == "omp" and _is_forked() and not _is_parent_fork_server_without_pool()
_has_fork_server_command = any(FORK_SERVER_COMMAND in argument for argument in sys.orig_argv)


def _is_fork_server() -> bool:
    """Return whether this is multiprocessing's fork server, which runs the main module's top-level code.

    If it started the pool, every worker would inherit a pool that it cannot use.
    """
    return _has_fork_server_command and multiprocessing.parent_process() is None


class limit_threads:
    """Context manager that limits kernels to `n_threads` threads. None keeps the enclosing limit."""

    def __init__(self, n_threads: int | None) -> None:
        self._n_threads = n_threads

    def __enter__(self) -> None:
        self._token = _thread_limit.set(self._n_threads or _thread_limit.get())

    def __exit__(self, *_: object) -> None:
        _thread_limit.reset(self._token)


@functools.cache
def _count_usable_cores() -> int:
    """Return the number of cores available to this process, capped by `OMP_NUM_THREADS`."""
    n_cores = joblib.cpu_count()  # respects CPU affinity and container quotas
    requested = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    return min(n_cores, int(requested)) if requested.isdigit() and int(requested) else n_cores


@functools.cache
def get_thread_pools(user_api: str) -> ThreadpoolController:
    """Return the loaded libraries for `user_api`, "openmp" or "blas". Cached, as the scan takes milliseconds."""
    return ThreadpoolController().select(user_api=user_api)


def _count_allowed_threads(numba_threads: int) -> int:
    """Return the `limit_threads` limit or, without one, the minimum of the core, OpenMP and `numba_threads` limits."""
    if _is_pool_inherited or _is_fork_server():
        return 1
    if explicit_limit := _thread_limit.get():
        return min(explicit_limit, numba.config.NUMBA_NUM_THREADS)
    n_threads = min(_count_usable_cores(), numba_threads)
    # threadpoolctl does not control Numba, so its limit is read from OpenMP.
    for library in get_thread_pools("openmp").lib_controllers:
        n_threads = min(n_threads, library.num_threads)
    return n_threads


def _get_numba_thread_limit() -> int:
    """Return `numba.get_num_threads()`, without starting the pool as that function does."""
    return numba.get_num_threads() if _get_threading_layer() else numba.config.NUMBA_NUM_THREADS


def count_available_threads() -> int:
    """Return the number of threads that a kernel called from this thread may use. This does not start the pool."""
    return _count_allowed_threads(_get_numba_thread_limit())


@functools.cache
def start_pool() -> None:
    """Start Numba's pool, and restore what that changes: the multiprocessing start method and OpenMP's limit."""
    start_method = multiprocessing.get_start_method(allow_none=True)
    with get_thread_pools("openmp").limit(limits=None):  # changes nothing, and restores the limits at the end
        numba.get_num_threads()
    if start_method is None:
        multiprocessing.set_start_method(None, force=True)


def run_on_pool(driver: Callable[..., float], n_blocks: int, *args: object) -> None:
    """Run `n_blocks` blocks by calling `driver(n_threads, first_block, stop_block, *args)`.

    `driver` returns its speedup over one thread. The blocks run serially if the pool is in use, or if the call is short
    and the CPU is contended. Only a call that uses several threads starts the pool.
    """
    first_block = 0
    if n_blocks > 1 and _contention_monitor.is_backing_off:  # time the first block to estimate the rest
        first_block, start_time = 1, time.perf_counter()
        driver(1, 0, 1, *args)
        if (time.perf_counter() - start_time) * (n_blocks - 1) < LONG_CALL_SECONDS:
            driver(1, 1, n_blocks, *args)
            return
    is_parallel = n_blocks - first_block > 1 and (_thread_limit.get() or _count_usable_cores()) > 1
    previous_threads = _get_numba_thread_limit() if is_parallel else 1  # costs as much as a small kernel
    n_threads = min(_count_allowed_threads(previous_threads), n_blocks - first_block) if is_parallel else 1
    if n_threads == 1 or not _pool_lock.acquire(blocking=False):
        driver(1, first_block, n_blocks, *args)
        return
    try:
        start_pool()
        if previous_threads != n_threads:
            numba.set_num_threads(n_threads)
        start_time = time.perf_counter()
        speedup = driver(n_threads, first_block, n_blocks, *args)
        if speedup:
            _contention_monitor.record_call(time.perf_counter() - start_time, speedup)
    finally:
        _pool_lock.release()
        if previous_threads != n_threads:
            numba.set_num_threads(previous_threads)


def map_on_threads[T, R](function: Callable[[T], R], items: Iterable[T], is_large: bool) -> list[R]:
    """Return `[function(item) for item in items]`, computed on Python threads if `is_large`.

    For independent NumPy operations, which release the GIL. Kernels called on those threads run serially.
    """
    n_threads = count_available_threads() if is_large else 1
    if n_threads == 1:
        return list(map(function, items))
    with ThreadPoolExecutor(n_threads, initializer=_thread_limit.set, initargs=(1,)) as pool:
        return list(pool.map(function, items))


def _reset_after_fork() -> None:
    global _pool_lock, _is_pool_inherited
    _pool_lock = threading.Lock()
    _is_pool_inherited = _get_threading_layer() == "omp"
    _count_usable_cores.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
