"""Measure default fits on two threads and beside a busy process, and bound their speedup on 16 cores.

    python -m benchmarks.cores [PATTERN] [--rows N ...] [--contention]

The process is pinned to two cores, which requires Linux.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import timeit
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import fastem

from .block_schedule import record_parallel_calls
from .datasets import Shape, make_discrete_rows, make_heavy_tailed_rows, make_regression_data

N_ROUNDS = 3
N_CORES = 16
CONTENTION_SECONDS = 0.4  # of consecutive calls, long enough to include the retries of a suspended thread pool

Case = tuple[str, Any, Callable[[], tuple[np.ndarray, ...]]]


def _iterate_cases(n: int) -> Iterator[Case]:
    separated, overlapping = Shape(n, 10, 16), Shape(n, 10, 16, center_scale=1)
    for shape in (separated, overlapping):
        for name in ("KMeans", "MiniBatchKMeans", "GaussianMixture"):
            yield f"{name}, {shape}", getattr(fastem, name)(shape.k), lambda shape=shape: (shape.make_rows(),)
    many_centers = Shape(n // 10, 64, 300, "float32", 1)
    yield f"KMeans, {many_centers}", fastem.KMeans(many_centers.k), lambda: (many_centers.make_rows(),)
    few_clusters = Shape(n, 10, 6, center_scale=1.5)
    yield f"KMedoids, {few_clusters}", fastem.KMedoids(few_clusters.k), lambda: (few_clusters.make_rows(),)
    yield (
        f"BayesianGaussianMixture, {few_clusters}",
        fastem.BayesianGaussianMixture(few_clusters.k),
        lambda: (few_clusters.make_rows(),),
    )
    yield (
        f"StudentMixture, {few_clusters}",
        fastem.StudentMixture(few_clusters.k),
        lambda: (make_heavy_tailed_rows(few_clusters),),
    )
    yield (
        f"RegressionMixture, {few_clusters}",
        fastem.RegressionMixture(few_clusters.k),
        lambda: make_regression_data(few_clusters),
    )
    yield f"BayesianRidge, {few_clusters}", fastem.BayesianRidge(), lambda: make_regression_data(few_clusters)
    for family in ("Bernoulli", "Poisson", "Categorical"):
        model = getattr(fastem, f"{family}Mixture")(few_clusters.k)
        yield (
            f"{family}Mixture, {few_clusters}",
            model,
            lambda family=family: (make_discrete_rows(few_clusters._replace(d=20), family.lower()),),
        )


def _make_fit_call(model: Any, rows: tuple[np.ndarray, ...], n_threads: int | None) -> Callable[[], object]:
    return lambda: model.set_params(n_threads=n_threads, random_state=0).fit(*rows)


def report_scaling(pattern: str, row_counts: list[int]) -> None:
    """Print the measured speedup on two threads, and the bound that each fit's blocks allow on `N_CORES` cores."""
    print(f"| Default fit | One thread, ms | Two threads | Parallel calls | Outside them | Bound, {N_CORES} cores |")
    print("|---|--:|--:|--:|--:|--:|")
    for label, model, rows in (case for n in row_counts for case in _iterate_cases(n) if re.search(pattern, case[0])):
        calls = [_make_fit_call(model, data, n_threads) for data in [rows()] for n_threads in (1, 2)]
        one_thread, two_threads = np.min(
            [[timeit.timeit(call, number=1) for call in calls] for _ in range(N_ROUNDS)], 0
        )
        schedule = record_parallel_calls(calls[1])
        print(
            f"| {label} | {1000 * one_thread:.0f} | {one_thread / two_threads:.2f}x | {len(schedule.calls)} "
            f"| {schedule.serial_seconds / schedule.compute_seconds(1):.0%} "
            f"| {schedule.compute_seconds(1) / schedule.compute_seconds(N_CORES):.1f}x |",
            flush=True,
        )


def report_contention() -> None:
    print("| Default fit, beside a busy process | One thread, ms | Default threads, over that |\n|---|--:|--:|")
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy_process:
        try:
            for label, model, rows in (case for n in (5000, 300_000) for case in list(_iterate_cases(n))[:6:2]):
                calls = [_make_fit_call(model, data, n_threads) for data in [rows()] for n_threads in (1, None)]
                number = int(CONTENTION_SECONDS / min(timeit.repeat(calls[0], number=1, repeat=2))) + 1
                rounds = [[timeit.timeit(call, number=number) / number for call in calls] for _ in range(N_ROUNDS)]
                one_thread, default = map(statistics.median, zip(*rounds, strict=True))
                print(f"| {label} | {1000 * one_thread:.3g} | {default / one_thread:.2f}x |", flush=True)
        finally:
            busy_process.kill()


if __name__ == "__main__":
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only the fits whose label matches")
    parser.add_argument("--rows", type=int, nargs="+", default=[200_000, 2_000_000])
    parser.add_argument("--contention", action="store_true", help="measure beside a busy process instead")
    options = parser.parse_args()
    if options.contention:
        report_contention()
    else:
        report_scaling(options.pattern, options.rows)
