"""Compile the kernels of `fastem warmup` for each CPU level of this architecture.

The tasks run once, at the lowest level, to find the signatures. These are the same at every level, so the others are
compiled without being run, and the building machine need not support them.
"""

import argparse
import contextlib
import itertools
import multiprocessing
import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

from fastem.cli.warmup import compile_tasks, make_process_pool
from fastem.cli.warmup_tasks import TASKS
from fastem.engine.cache import KernelSignature, export_entry
from fastem.engine.cpu_levels import LEVELS, CpuLevel, list_supported_levels

KERNELS_PER_BATCH = 8  # kernels with adjacent names share JIT functions, which a process compiles once


@contextlib.contextmanager
def _target_level(level: CpuLevel, cache_directory: str) -> Iterator[None]:
    """Make new processes compile for `level`, with Numba's default settings."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")} | {
        **level.make_environment(),
        "NUMBA_CACHE_DIR": cache_directory,
        "NUMBA_DISABLE_INTEL_SVML": "1",  # a library that users may lack
    }
    with mock.patch.dict(os.environ, environment, clear=True):
        yield


def _export_entries(kernels: tuple[KernelSignature, ...], level: CpuLevel, output_directory: Path) -> None:
    for kernel in kernels:
        export_entry(kernel, level, output_directory)


def build_kernels(output_directory: Path, levels: list[CpuLevel], task_names: list[str]) -> None:
    """Write the kernels that the tasks `task_names` use to a subdirectory of `output_directory` for each level."""
    with tempfile.TemporaryDirectory() as cache_directory:
        spawn_context = multiprocessing.get_context("spawn")
        with _target_level(LEVELS[0], cache_directory), ProcessPoolExecutor(1, spawn_context) as pool:
            kernels = sorted(pool.submit(compile_tasks, task_names).result(), key=str)
        batches = list(itertools.batched(kernels, KERNELS_PER_BATCH, strict=False))
        for level in levels:
            with _target_level(level, cache_directory), make_process_pool(len(batches)) as pool:
                for future in [pool.submit(_export_entries, batch, level, output_directory) for batch in batches]:
                    future.result()
            print(f"{level.name}: {len(kernels)} kernels", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--levels", nargs="+", choices=[level.name for level in LEVELS], help="by default, all")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS), help="by default, all")
    arguments = parser.parse_args()
    if not list_supported_levels():
        parser.error(f"this CPU supports none of the levels {[level.name for level in LEVELS]}")
    levels = [level for level in LEVELS if not arguments.levels or level.name in arguments.levels]
    build_kernels(arguments.output_directory, levels, arguments.tasks)


if __name__ == "__main__":
    main()
