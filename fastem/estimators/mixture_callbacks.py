"""Report the iterations of a mixture's fit to its callbacks."""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any

from .base import Estimator
from .callbacks import StopFit, get_monitor
lazy from ..algorithms.mixture.fit import MixtureFitter
lazy from ..algorithms.mixture.runner import MixtureResult


def run_monitored_fit(
    estimator: Estimator, fitter: MixtureFitter, store_fit: Callable[[Any, MixtureFitter, MixtureResult], None]
) -> MixtureResult:
    """Return `fitter.run_full_fit()`, or the iteration at which a callback of `estimator` stops it."""
    monitor = get_monitor(estimator)
    if monitor is None:
        return fitter.run_full_fit()

    def store_iteration(model: Estimator, result: MixtureResult) -> None:
        fitter_copy = copy.copy(fitter)  # `store_fit` draws a seed, which must not affect the running fit
        fitter_copy.config = dataclasses.replace(fitter.config, rng=copy.deepcopy(fitter.config.rng))
        store_fit(model, fitter_copy, result)

    fitter.config.observer = lambda result: monitor.report_iteration(result, store_iteration)
    try:
        return fitter.run_full_fit()
    except StopFit as stop:
        return stop.result
