"""The tasks of `fastem warmup` reach every kernel, and every class for which a kernel is specialized."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

from fastem.cli.warmup import _schedule_tasks
from fastem.cli.warmup_tasks import TASKS, run_task
from fastem.engine import cache

NOT_CALLED_BY_TASKS = {
    "_launch_workers",  # the command loads it separately
    "compute_expected_log_weights",  # only tests call it from Python
}
CLASSES_BUILT_IN_KERNELS = {"GaussianBackend", "MixtureSteps", "PassRows"}


def run_float64_tasks():
    """Return the names of all kernels, and the name and argument types of each that the tasks load."""
    for name in TASKS:
        run_task(name, np.float64)
    cache.import_all_kernels()
    return list(cache.DISPATCHERS), [(name, str(signature)) for name, signature in cache.get_loaded_kernels()]


@pytest.mark.slow
def test_tasks_reach_every_kernel():
    """One dtype suffices, since each task runs the same code for both. Other tests share most of these kernels."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:  # this process has loaded other kernels
        names, loaded = pool.submit(run_float64_tasks).result()
    missed = {name.rpartition(".")[2] for name in set(names) - {name for name, _ in loaded}}
    assert missed - NOT_CALLED_BY_TASKS == set()

    source = "".join(path.read_text("utf-8") for path in (cache.PACKAGE_DIRECTORY / "kernels").rglob("*.py"))
    classes = set(re.findall(r"\.register\(([A-Z]\w+)\)", source)) - CLASSES_BUILT_IN_KERNELS
    assert classes - set(re.findall(r"\w+", " ".join(signature for _, signature in loaded))) == set()

    sparse_kernels = {
        dtype: {name for name, signature in loaded if re.search(rf"Csr\([^)]*\), [a-z ]*array\({dtype}", signature)}
        for dtype in ("int32", "int64")
    }
    assert sparse_kernels["int32"] == sparse_kernels["int64"] != set()


def test_schedule_has_each_task_once_per_dtype():
    expected = [(name, dtype) for name in TASKS for dtype in (np.float32, np.float64)]
    assert sorted(_schedule_tasks(TASKS), key=str) == sorted(expected, key=str)
