"""`fastem warmup`: runs the tasks that compile every kernel, in a process pool."""

import itertools
import multiprocessing
import time
from collections.abc import Collection
from concurrent.futures import ProcessPoolExecutor, as_completed

import numpy as np

from ..engine.cache import KernelSignature, find_stored_entry, get_cache_directories, get_loaded_kernels
from ..engine.jit import load_pool_launcher
from ..engine.threads import count_available_threads, limit_threads
from .options import ModelName
from .warmup_tasks import CLUSTERER_TASKS, MIXTURE_TASKS, TASKS, run_task

MAX_PROCESSES = 6  # each needs hundreds of MB, and more would compile the same kernels repeatedly


def _schedule_tasks(names: Collection[str]) -> list[tuple[str, type]]:
    """Return (name, dtype) tasks in an order in which neighbors, which run concurrently, share few kernels."""
    mixtures = [(name, dtype) for dtype in (np.float64, np.float32) for name in MIXTURE_TASKS if name in names]
    clusterers = [(name, dtype) for dtype in (np.float32, np.float64) for name in CLUSTERER_TASKS if name in names]
    return [task for pair in itertools.zip_longest(mixtures, clusterers) for task in pair if task]


def _run_and_report(name: str, dtype: type) -> tuple[str, set[KernelSignature]]:
    """Run a task. Return its line of the report, and the kernels that this process has loaded so far."""
    start_time = time.perf_counter()
    run_task(name, dtype)
    return f"{name}, {dtype.__name__}: {time.perf_counter() - start_time:.1f} s", get_loaded_kernels()


def make_process_pool(n_tasks: int) -> ProcessPoolExecutor:
    """Return a pool for compiling. Its workers are new interpreters, which read Numba's environment variables."""
    n_processes = min(count_available_threads(), n_tasks, MAX_PROCESSES)
    return ProcessPoolExecutor(n_processes, multiprocessing.get_context("spawn"))


def compile_tasks(names: Collection[str]) -> set[KernelSignature]:
    """Run the tasks `names` for both dtypes, print a line for each, and return the kernels that they use."""
    tasks, kernels = _schedule_tasks(names), set()
    with make_process_pool(len(tasks)) as pool:
        for future in as_completed([pool.submit(_run_and_report, *task) for task in tasks]):
            line, loaded = future.result()
            print(line, flush=True)
            kernels |= loaded
    load_pool_launcher()  # even on one core, since the cache may be used on a machine with more
    return kernels | get_loaded_kernels()


def run_command(models: list[ModelName], include_extra_tasks: bool, threads: int | None) -> None:
    with limit_threads(threads):
        kernels = compile_tasks(TASKS if include_extra_tasks else models)
    if not all(map(find_stored_entry, kernels)):
        raise ValueError("No cache directory is writable, so no kernel was saved. Set NUMBA_CACHE_DIR to one that is.")
    directories = [directory for directory in get_cache_directories() if any(directory.glob("*.nbc"))]
    print(f"The kernels are in {directories[0] if directories else 'the installed package'}")
