"""The nonparametric bootstrap: the sampling variability of a fitted model."""

import copy
import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from ..data.limits import check_memory
from ..docstrings import fill_docstrings
from ..estimators.access import get_fitted_model, limit_estimator_threads, open_fit_source
from ..estimators.base import check_row_count
from ..estimators.clusterer import BaseClusterer
from ..estimators.fitted_model import FittedMixture
from ..estimators.mixture import BaseMixture
from ..estimators.mixture_fit import check_observed
from ..estimators.pipelines import apply_transformers, get_final_estimator
from ..estimators.validation import InputData, Seed, check_integer, check_number, make_generator
from ..kernels.resampling import RefitResults
from .attributes import map_arrays
from .clusterers import make_clusterer_refitter, make_population
from .matching import match_clusters
from .mixtures import MixtureRefitter
from .populations import BATCH_ELEMENTS, Population, load_into_memory
from .refitter import N_RESTARTS, Refitter
from .result import BootstrapResult

N_SEARCHED_RESAMPLES = 40  # an unstable cluster's mean Jaccard index then has a standard error of about 0.03
COPIES_OF_ESTIMATES = 4  # in memory at the same time


def _fit_resamples(
    refitter: Refitter, population: Population, n_resamples: int, rng: np.random.Generator
) -> tuple[np.ndarray, dict[str, np.ndarray], np.ndarray]:
    """Return the matched parameters of the resamples with a finite fit, masks of their undetermined elements by
    attribute name, and the searched resamples' Jaccard indices.
    """
    batch_size = max(BATCH_ELEMENTS // max(population.rows.n_rows, N_RESTARTS * refitter.n_clusters**2), 1)
    estimates, masks, jaccards = [], [], []
    for first in range(0, n_resamples, batch_size):
        weights = population.draw_weights(min(batch_size, n_resamples - first), rng)
        refits = refitter.fit_from_model(weights)
        params, n_searched = refits.params, max(N_SEARCHED_RESAMPLES - first, 0)
        if refitter.may_renumber:
            params = params[np.arange(len(params))[:, None], match_clusters(refits.overlaps)[0]]
        is_finite = np.isfinite(refits.objectives)
        estimates.append(params[is_finite])
        masks.append(refitter.find_undetermined(weights[is_finite]) if isinstance(refitter, MixtureRefitter) else {})
        if n_searched:  # a run initialized from the model stays near it, even if the resample has a better optimum
            overlaps = refitter.search_overlaps(
                weights[:n_searched], RefitResults(*(part[:n_searched] for part in refits))
            )
            jaccards.append(match_clusters(overlaps)[1])
    return np.concatenate(estimates), map_arrays(lambda *parts: np.concatenate(parts), *masks), np.concatenate(jaccards)


def _compute_standard_errors(values: np.ndarray) -> np.ndarray:
    """Return the standard deviation along axis 0, skipping NaN. It is exactly 0 for fixed parameters."""
    return np.nanstd(values - np.fmax.reduce(values), axis=0, ddof=1)


def _compute_interval(estimates: Any, level: float) -> tuple[Any, Any]:
    """Return (low, high) percentiles by Weibull's rule: the k-th of n sorted values is the k / (n + 1) quantile."""
    tails = (1 - level) / 2, (1 + level) / 2

    def compute_quantiles(values: np.ndarray) -> np.ndarray:
        quantile = np.nanquantile if np.isnan(values).any() else np.quantile  # nanquantile loops in Python
        return quantile(values, tails, axis=0, method="weibull")

    bounds = map_arrays(compute_quantiles, estimates)
    return map_arrays(lambda pair: pair[0], bounds), map_arrays(lambda pair: pair[1], bounds)


def _check_failures(n_fitted: int, n_resamples: int) -> None:
    message = f"{n_resamples - n_fitted} of {n_resamples} resamples had no finite fit, as when a component collapses"
    if n_fitted < 2:
        raise ValueError(f"{message}. Use fewer components, or give the family a variance floor.")
    if n_fitted < n_resamples:
        warnings.warn(
            f"{message}. They are excluded, so the standard errors may be too small.", ConvergenceWarning, stacklevel=3
        )


def _check_labels(model: BaseClusterer | BaseMixture, labels: ArrayLike | None) -> None:
    """Raise ValueError if `labels` is missing for a semi-supervised fit, or is passed for a model that takes none."""
    if labels is None and (hasattr(model, "n_labeled_rows_") or hasattr(model, "classes_")):
        raise ValueError("The model was fitted with labels, but labels=None. Pass the same labels to bootstrap.")
    if labels is not None and isinstance(model, BaseClusterer):
        raise ValueError(f"labels must be None, since {type(model).__name__}.fit takes no labels")


@fill_docstrings()
def bootstrap(
    model: Any,
    X: InputData,
    n_resamples: int = 200,
    *,
    y: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    labels: ArrayLike | None = None,
    covariates: Any = None,
    offset: ArrayLike | None = None,
    n_trials: ArrayLike | None = None,
    level: float = 0.95,
    random_state: Seed = None,
) -> BootstrapResult:
    """Estimate standard errors, confidence intervals and cluster stability by refitting to resamples of the rows.

    Each fit is initialized from the model's parameters, and its clusters are matched to the model's by their common
    rows. For `stability`, the first 40 resamples are also fitted from random initializations, and the best fit is used.
    A resample that leaves a regression coefficient undetermined is omitted from its standard error and interval.

    Parameters
    ----------
    model : mixture, hard clusterer, or a Pipeline that ends in one
        Fitted to X. It is not modified. A pipeline's transformers are not refitted, so the results are in the units
        of their output.
    X : table of shape (n_samples, n_features)
        An array or a frame. A file from `fastem.scan` or a Dask collection is read into memory, and may have up to
        50 million values.
    n_resamples : int, default=200
        The number of resamples. With 200, the standard errors have a relative error of about 5%.
    y : array-like of shape (n_samples,), default=None
        The response, for a `RegressionMixture`.
    sample_weight : array-like of shape (n_samples,), default=None
        Frequency weights count as repeated rows. With sampling weights, rows are drawn uniformly and keep their
        weights. A mixture's `weight_type` decides which they are; for a hard clusterer, integers are frequencies.
    labels : array-like of shape (n_samples,), default=None
        The known labels that were passed to a mixture's `fit`. They are required if it had any.
    covariates : table of shape (n_samples, n_covariates), or column names, default=None
        Those that were passed to a mixture's `fit`.
    offset : array-like of shape (n_samples,), default=None
        The one that was passed to the `fit` of a `RegressionMixture`.
    n_trials : int or array-like of shape (n_samples,), default=None
        Those that were passed to the `fit` of a `RegressionMixture`.
    level : float, default=0.95
        The nominal coverage probability of the intervals.
    {random_state}

    Returns
    -------
    BootstrapResult
        With `standard_errors` and `intervals`, which are dicts by attribute name, `stability` and `to_frame()`.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(300, 1))
    >>> X[200:] += 8
    >>> model = fastem.GaussianMixture(2, random_state=0).fit(X)
    >>> result = fastem.bootstrap(model, X, random_state=0)
    >>> result.standard_errors["weights_"].round(2)
    array([0.03, 0.03])
    >>> low, high = result.intervals["means_"]
    >>> bool((low < model.means_).all() and (model.means_ < high).all())
    True
    >>> result.stability.round(1)
    array([1., 1.])
    """
    pipeline, model = model, get_final_estimator(model)
    if not isinstance(model, BaseClusterer | BaseMixture):
        raise TypeError(f"model must be one of fastem's fitted mixtures or clusterers, not {model!r}")
    check_integer("n_resamples", n_resamples, 2)
    check_number("level", level, exclusive=True)
    if level >= 1:
        raise ValueError(f"level must be a probability below 1, such as 0.95, not {level}")
    _check_labels(model, labels)
    model = copy.copy(model)  # opening X may add categories to it
    fitted_model = get_fitted_model(model)
    params = fitted_model.params if isinstance(fitted_model, FittedMixture) else fitted_model.centers
    check_memory(COPIES_OF_ESTIMATES * 8 * n_resamples * params.size, f"n_resamples={n_resamples}", "Use fewer.")
    X, rng = apply_transformers(pipeline, X), make_generator(random_state)
    inputs = {"covariates": covariates, "offset": offset, "n_trials": n_trials}
    with limit_estimator_threads(model), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # a resample may lack a cluster; see `stability`
        source = load_into_memory(open_fit_source(model, X, y, sample_weight, labels, reset=False, **inputs))
        check_row_count(source, "the model's clusters", len(params))
        if isinstance(model, BaseClusterer):
            population = make_population(model, source)
            refitter = make_clusterer_refitter(model, population, rng)
        else:
            check_observed(model, source)
            population = Population(source)
            refitter = MixtureRefitter(model, population, rng)
        estimates, undetermined_masks, jaccards = _fit_resamples(refitter, population, int(n_resamples), rng)
    _check_failures(len(estimates), n_resamples)
    attributes = refitter.compute_attributes(estimates)
    for name, mask in undetermined_masks.items():
        attributes[name][mask] = np.nan
    has_rows = np.isin(np.arange(len(params)), refitter.reference.labels)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # a category or undetermined coefficient may always be NaN
        errors = map_arrays(_compute_standard_errors, attributes)
        intervals = {name: _compute_interval(values, level) for name, values in attributes.items()}
    return BootstrapResult(
        errors, intervals, np.where(has_rows, jaccards.mean(0), np.nan), float(level), len(estimates), model
    )
