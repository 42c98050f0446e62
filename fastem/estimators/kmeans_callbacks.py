"""Report the iterations of a `KMeans` fit to its callbacks."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..algorithms.kmeans.lloyd import KMeansResult, ProgressCallback
from ..algorithms.kmeans.size_limits import SizeLimits, assign_within_limits
from ..data.base import MemorySource, Source
from ..kernels.kmeans.lloyd import COUNT, WEIGHT
from .base import Estimator
from .callbacks import StopFit, get_monitor
from .centroids import compute_center_order, get_kmeans_metric

type LloydRunner = Callable[[np.ndarray, ProgressCallback], KMeansResult]  # takes the initial centers


def find_best_run(
    estimator: Estimator,
    source: Source,
    limits: SizeLimits | None,
    run_lloyd: LloydRunner,
    initializations: Iterable[np.ndarray],
) -> KMeansResult:
    """Return the run with the least inertia, or the iteration at which a callback of `estimator` stops the fit."""
    monitor, metric = get_monitor(estimator), get_kmeans_metric(estimator)

    def store_iteration(model: Any, result: KMeansResult) -> None:
        order = compute_center_order(model, result.summary[:, COUNT if limits else WEIGHT], result.centers)
        model.cluster_centers_ = result.centers.copy() if order is None else result.centers[order]
        model.history_ = metric.compute_objective(source, result.history)
        model.inertia_, model.n_iter_ = float(model.history_[-1]), len(result.history)
        model.converged_ = result.converged

    def run_and_report(initial_centers: np.ndarray, progress: ProgressCallback) -> KMeansResult:
        inertias = list[float]()  # the first is that of `initial_centers`

        def report_step(objective: float, centers: np.ndarray | None = None, summary: Any = None) -> None:
            if progress:
                progress(objective)
            inertias.append(-objective)
            if monitor and centers is not None and len(inertias) > 1:
                monitor.report_iteration(KMeansResult(centers, summary, np.array(inertias[1:]), False), store_iteration)

        result = run_lloyd(initial_centers, report_step if monitor or progress else None)
        if monitor:
            monitor.report_iteration(result, store_iteration)
        return result

    with estimator._report_progress("inertia", -1) as progress:
        try:
            runs = (run_and_report(initial_centers, progress) for initial_centers in initializations)
            return min(runs, key=lambda run: run.history[-1])
        except StopFit as stop:
            result = stop.result
    if limits:
        assert isinstance(source, MemorySource)
        return result._replace(known_labels=assign_within_limits(source, result.centers, metric, limits))
    return result
