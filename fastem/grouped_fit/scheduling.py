"""Split the groups into batches and run them on threads, processes or Dask. Results depend on neither choice."""

import functools
import itertools
import uuid
from collections.abc import Callable, Iterator

import joblib
import numpy as np
lazy import dask
lazy from dask.callbacks import Callback

from ..data.factory import is_dask
from ..engine.blocks import MAX_CALL_COST
from ..engine.threads import count_available_threads, limit_threads
from . import gaussians, kmeans
from .batches import GroupBatch, GroupFitJob, PackedFits, fit_batch
from .inputs import GroupedRows, get_matrix, replace_matrix, take_rows
lazy from ..data.distributed import _get_client

GroupProgressCallback = Callable[[int], object]  # receives the number of groups in a finished batch

MAX_COMPILED_GROUPS = 4096  # per batch: amortizes Python overhead, and their histories take 10 MB
MAX_INDIVIDUAL_GROUPS = 16  # per batch: such fits take milliseconds, so progress is smooth and load is balanced
MAX_TASK_GROUPS = 128  # the same limit for Dask, where each task also gathers its rows from every block
MAX_BATCH_ELEMENTS = 1 << 23  # in a batch's copy of its rows, unless a single group is larger
TYPICAL_PASSES = 100  # over a group's rows in the compiled path
GROUPS_PER_THREAD = 4  # limits idle threads at the end of a batch of large groups
MIN_FITS_FOR_PROCESSES = 1000  # a fit takes milliseconds, and starting the workers takes seconds


def split_groups(offsets: np.ndarray, max_groups: int, max_rows: int, min_groups: int = 1) -> Iterator[tuple[int, int]]:
    """Yield (first, stop) ranges of at most `max_groups` groups. `min_groups` takes precedence over `max_rows`."""
    first, n_groups = 0, len(offsets) - 1
    while first < n_groups:
        row_limit_stop = int(offsets.searchsorted(offsets[first] + max_rows, "right")) - 1
        stop = min(max(row_limit_stop, first + min_groups), first + max_groups, n_groups)
        yield first, stop
        first = stop


def make_batch(grouped: GroupedRows, first: int, stop: int) -> GroupBatch:
    offsets = grouped.offsets[first : stop + 1]
    rows = grouped.order[offsets[0] : offsets[-1]]
    is_range = len(rows) and (np.diff(rows) == 1).all()  # contiguous rows need no copy
    index = slice(int(rows[0]), int(rows[-1]) + 1) if is_range else rows
    weights, targets = (None if column is None else column[index] for column in (grouped.weights, grouped.targets))
    return GroupBatch(take_rows(grouped.values, index), offsets - offsets[0], rows, weights, targets)


def _iterate_batches(job: GroupFitJob, grouped: GroupedRows) -> Iterator[GroupBatch]:
    d, is_lazy = grouped.values.shape[1], is_dask(get_matrix(grouped.values))
    max_rows = MAX_BATCH_ELEMENTS // d
    if job.is_compiled:
        n_threads = 1 if is_lazy else count_available_threads()
        if job.is_kmeans:
            row_cost = TYPICAL_PASSES * float(kmeans.compute_iteration_cost(np.array(1), d, job.template.n_clusters))
        else:
            row_cost = TYPICAL_PASSES * gaussians.compute_row_cost(job.template, job.candidate_grid, d)
        max_rows = min(max_rows, int(n_threads * MAX_CALL_COST / row_cost))
        min_groups = GROUPS_PER_THREAD * n_threads if n_threads > 1 else 1
        ranges = split_groups(grouped.offsets, MAX_COMPILED_GROUPS, max_rows, min_groups)
    else:
        ranges = split_groups(grouped.offsets, MAX_TASK_GROUPS if is_lazy else MAX_INDIVIDUAL_GROUPS, max_rows)
    return (make_batch(grouped, first, stop) for first, stop in ranges)


def _fit_in_worker(job: GroupFitJob, batch: GroupBatch) -> PackedFits:
    with limit_threads(1):  # there is one worker per core
        return fit_batch(job, batch)


def _fit_in_task(job: GroupFitJob, batch: GroupBatch, matrix: np.ndarray) -> PackedFits:
    return _fit_in_worker(job, batch._replace(values=replace_matrix(batch.values, matrix)))


def _fit_on_dask(
    job: GroupFitJob, batches: Iterator[GroupBatch], report_progress: GroupProgressCallback
) -> list[PackedFits]:
    """Fit all batches in one Dask graph, so that each block is read once."""
    tasks = []
    for batch in batches:
        task = functools.partial(_fit_in_task, job, batch._replace(values=replace_matrix(batch.values, None)))
        blocks = get_matrix(batch.values).rechunk(-1).to_delayed(optimize_graph=False)
        tasks.append(dask.delayed(task, name=f"fastem-groups-{uuid.uuid4().hex}")(blocks[0, 0]))
    if client := _get_client():
        return list(_iterate_with_progress((future.result() for future in client.compute(tasks)), report_progress))

    def record_progress(key: object, result: object, *_: object) -> None:
        if isinstance(result, PackedFits):
            report_progress(len(result.n_steps))

    with Callback(posttask=record_progress):
        return list(dask.compute(*tasks, num_workers=count_available_threads()))


def _fit_on_processes(job: GroupFitJob, batches: Iterator[GroupBatch]) -> Iterator[PackedFits]:
    """Fit the batches in worker processes. Small fits run mostly in Python, so threads would contend for the GIL."""
    for batch in itertools.islice(batches, 1):  # compiles the kernels once; workers load them from the cache
        yield fit_batch(job, batch)
    pool = joblib.Parallel(count_available_threads(), return_as="generator", max_nbytes=None)
    yield from pool(joblib.delayed(_fit_in_worker)(job, batch) for batch in batches)


def _iterate_with_progress(parts: Iterator[PackedFits], report_progress: GroupProgressCallback) -> Iterator[PackedFits]:
    for part in parts:
        report_progress(len(part.n_steps))
        yield part


def fit_batches(job: GroupFitJob, grouped: GroupedRows, report_progress: GroupProgressCallback) -> list[PackedFits]:
    """Fit all groups, and return one `PackedFits` per batch in group order."""
    batches = _iterate_batches(job, grouped)
    if is_dask(get_matrix(grouped.values)):
        return _fit_on_dask(job, batches, report_progress)
    n_fits = 0 if job.is_compiled else len(grouped.keys) * len(job.candidate_grid.candidates)
    if (
        n_fits >= MIN_FITS_FOR_PROCESSES
        and len(grouped.keys) > 2 * MAX_INDIVIDUAL_GROUPS
        and count_available_threads() > 1
    ):
        return list(_iterate_with_progress(_fit_on_processes(job, batches), report_progress))
    return list(_iterate_with_progress((fit_batch(job, batch) for batch in batches), report_progress))
