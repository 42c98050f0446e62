"""The steps of a mixture's fit, from an opened source to stored attributes. Each `estimator` is a `BaseMixture`."""

import math

import numpy as np

from ..algorithms.mixture.online import OnlineEMState
from ..algorithms.numbering import compute_cluster_order
from ..data.base import Source
from ..data.chunk import Chunk
from ..data.weights import MIN_AMBIGUOUS_MEAN_WEIGHT, warn_if_ambiguous
from ..distributions.base import Distribution, NamedArrays
from .base import Estimator, check_row_count
from .density import MixtureDensity
from .mixture_callbacks import run_monitored_fit
from .mixture_covariates import (
    compute_logits,
    count_covariates,
    has_covariates,
    make_covariate_distribution,
    store_log_odds,
)
from .search_history import set_search_history
from .validation import make_generator
lazy from ..algorithms.mixture.config import FitConfig
lazy from ..algorithms.mixture.fit import MixtureFitter
lazy from ..algorithms.mixture.runner import Callback, MixtureResult
lazy from ..algorithms.mixture.sample import SampleCache
lazy from ..distributions.covariates import LOGIT_FIELD


def _find_observed_columns(chunk: Chunk) -> np.ndarray:
    """Return a mask, (n_features,), of the columns with an observed value in a row of positive weight."""
    is_observed = np.full(chunk.X.shape[1], bool(chunk.total_weight))
    if chunk.has_missing and not chunk.is_sparse:
        has_weight = chunk.get_all_weights() > 0
        is_observed = ~np.isnan(chunk.X[:256][has_weight[:256]]).all(0)  # the first rows decide most columns
        is_observed[~is_observed] = ~np.isnan(chunk.X[:, ~is_observed][has_weight]).all(0)
    return is_observed


def _compute_component_order(distribution: Distribution, params: np.ndarray) -> np.ndarray:
    """Return the permutation that numbers the components. The first parameter field serves as their location."""
    distribution, params = distribution.remove_covariates(params)
    has_scalar_location = distribution.n_features == 1 == math.prod(next(iter(distribution.fields.values())))
    return compute_cluster_order(
        distribution.compute_weights(params), params[:, 1 : 2 if has_scalar_location else None]
    )


def check_observed(estimator: Estimator, source: Source) -> None:
    """Raise ValueError if a column of `source` has only missing values."""
    is_observed = source.map_reduce(_find_observed_columns, combine=np.logical_or)
    if not is_observed.all():
        column = getattr(estimator, "feature_names_in_", range(source.n_features))[int(is_observed.argmin())]
        raise ValueError(f"X has only missing values in column {column!r}. Exclude that column.")


def check_weights_ambiguity(source: Source) -> None:
    """Warn if the weights of `source` count as repeats, but its first rows suggest rounded survey weights."""
    total_weight, n_rows = source.weight_and_count
    if total_weight >= MIN_AMBIGUOUS_MEAN_WEIGHT * n_rows and source.has_frequency_weights:
        chunk = next(source.iterate_chunks())
        warn_if_ambiguous(chunk.X, chunk.weights)


def get_fixed_names(estimator: Estimator) -> tuple[str, ...]:
    """Return the names of the parameters that the fit does not update."""
    return (estimator.fixed,) if isinstance(estimator.fixed, str) else tuple(estimator.fixed or ())


def get_fixed_params(estimator: Estimator, params: NamedArrays) -> NamedArrays:
    """Return the entries of `params` that the `fixed` argument names."""
    return estimator._select_params(params, get_fixed_names(estimator))


def is_warm_start(estimator: Estimator) -> bool:
    return bool(estimator.warm_start) and estimator.__sklearn_is_fitted__()


def should_search(estimator: Estimator, initial_params: NamedArrays) -> bool:
    """Resolve `refine`: "auto" searches unless there are `initial_params` or `max_iter` is 0."""
    return not (initial_params or estimator.max_iter == 0) if estimator.refine == "auto" else bool(estimator.refine)


def get_compatible_density(estimator: Estimator, distribution: Distribution) -> MixtureDensity:
    """Return the fitted density, or raise ValueError if it does not match `n_components` and `distribution`."""
    density = estimator._get_density()
    if len(density.params) != estimator.n_components or not distribution.is_compatible(density.distribution):
        raise ValueError(
            f"n_components={estimator.n_components} (fitted: {len(density.params)}) and the component type must match "
            "the fitted model to continue from it. Call fit without warm_start to reinitialize."
        )
    return density


def make_fit_config(
    estimator: Estimator, distribution: Distribution, initial_params: NamedArrays, callback: Callback
) -> FitConfig:
    config = FitConfig(
        estimator.n_components,
        None if estimator.tol == "auto" else float(estimator.tol),
        int(estimator.max_iter),
        bool(estimator.accelerate),
        should_search(estimator, initial_params),
        estimator.init_params,
        estimator.n_init,
        initial_params,
        list(get_fixed_params(estimator, initial_params)),
        make_generator(estimator.random_state),
        callback,
    )
    estimator._configure_fit(config)
    return config


def make_fitter(estimator: Estimator, samples: SampleCache, callback: Callback = None) -> MixtureFitter:
    """Return the object that fits `samples`. A warm start initializes it from the fitted parameters."""
    check_row_count(samples.source, "n_components", estimator.n_components)
    distribution = estimator._make_distribution(samples.source.n_features - count_covariates(estimator))
    initial_params = estimator._get_initial_params(distribution)
    if is_warm_start(estimator):
        previous, params = get_compatible_density(estimator, distribution)
        distribution.fields = previous.fields
        initial_params = previous.unpack_params(params) | get_fixed_params(estimator, initial_params)
    if has_covariates(estimator):
        distribution = make_covariate_distribution(estimator, distribution, samples.source)
        if is_warm_start(estimator) and hasattr(estimator, "weight_coef_"):
            initial_params[LOGIT_FIELD] = compute_logits(estimator, distribution.scaling, initial_params["weights"])
        elif initial_params:
            initial_params[LOGIT_FIELD] = np.zeros((estimator.n_components, distribution.n_terms))
    return MixtureFitter(distribution, samples, make_fit_config(estimator, distribution, initial_params, callback))


def store_fit(estimator: Estimator, fitter: MixtureFitter, result: MixtureResult) -> None:
    """Renumber the components, unless initial parameters or labels define their order, and store `result`."""
    search_offsets, result = result.search_history - result.objective, estimator._adjust_result(fitter, result)
    distribution, params, stats = fitter.distribution, result.params, result.stats
    if len(params) > 1 and not fitter.config.initial_params and fitter.sample.chunk.labels is None:
        order = _compute_component_order(distribution, params)
        distribution, params, stats = distribution.reorder_components(order), params[order], stats[order]
    source, result = fitter.source, result._replace(params=params, stats=stats)
    store_result(estimator, distribution, result, source.weight_and_count[0], source.dtype, fitter.config.rng)
    if len(search_offsets):
        set_search_history(estimator, search_offsets + result.objective, fitter.sample.origin is not None)


def store_result(
    estimator: Estimator,
    distribution: Distribution,
    result: MixtureResult,
    weight: float,
    dtype: np.dtype,
    rng: np.random.Generator,
) -> None:
    """Set the fitted attributes and the `partial_fit` state from `result`. `weight` is the total sample weight."""
    estimator._set_density(MixtureDensity(*distribution.remove_covariates(result.params)), dtype)
    estimator._reset_draw_seed(rng)
    if distribution.n_covariates:
        store_log_odds(estimator, distribution, result.params)
        estimator.__dict__.pop("_online_state", None)
    else:
        estimator._online_state = OnlineEMState.make_from_fit(distribution, result.params, result.stats, weight)
    estimator.__dict__.pop("_buffered_rows", None)
    store_objectives(estimator, result.objective, result.history.copy())
    estimator.n_iter_, estimator.converged_ = len(result.history), result.converged


def store_objectives(estimator: Estimator, objective: float, history: np.ndarray) -> None:
    """Set `lower_bound_`, `history_`, and `lower_bounds_`, which is scikit-learn's name for the history."""
    estimator.lower_bound_, estimator.history_, estimator.lower_bounds_ = objective, history, history.tolist()


def complete_fit(estimator: Estimator, fitter: MixtureFitter) -> MixtureResult:
    """Run `fitter` to convergence, store the fit, and return the result in the fitter's component order."""
    with estimator._report_progress("log-likelihood") as fitter.config.callback:
        result = fitter.run_full_fit()
    store_fit(estimator, fitter, result)
    return result


def fit_source(estimator: Estimator, source: Source, max_iter: int | None = None) -> None:
    """Fit an opened `source` and store the result. `max_iter`, if given, overrides the constructor argument."""
    with estimator._report_progress("log-likelihood") as callback:
        fitter = make_fitter(estimator, SampleCache(source), callback)
        fitter.config.max_iter = max_iter or fitter.config.max_iter
        fitter.config.is_resumed = is_warm_start(estimator)
        store_fit(estimator, fitter, run_monitored_fit(estimator, fitter, store_fit))


def initialize_from_density[T: Estimator](estimator: T, density: MixtureDensity) -> T:
    """Make `estimator` fitted with `density`, without data, and return it."""
    estimator.n_features_in_ = density.distribution.n_features
    estimator._set_density(density, np.dtype(np.float64))
    estimator._reset_draw_seed(make_generator(estimator.random_state))
    return estimator
