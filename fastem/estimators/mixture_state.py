"""The part of a saved mixture that is not in its public attributes. Every key here is part of the file format."""

from typing import Any

import numpy as np

from ..algorithms.mixture.online import OnlineEMState
from .base import Estimator
from .density import MixtureDensity
from .mixture_covariates import export_covariate_state, import_covariate_state
from .validation import check_integer, check_number, validate_array, validate_weights
lazy from ..algorithms.mixture.stream_summary import SUMMARY_SIZE_FACTOR


def export_mixture_state(estimator: Estimator) -> dict[str, Any]:
    """Return the internal state of a `BaseMixture`, with any edits to its attributes applied."""
    density = estimator._get_density()
    estimator._ensure_draw_seed()
    state = {"params": density.params, "emission": density.distribution.export_state(), "stream": None}
    if "_online_state" in estimator.__dict__:
        online = estimator._get_online_state(density)
        state["stream"] = {"stats": online.stats, "weight": online.weight, "n_observations": online.n_observations}
        with estimator._limit_threads():
            if density is estimator._density and (summary := online.compute_summary()) is not None:
                state["stream"]["summary"] = summary
    return (
        state | {"draw_seed": estimator._draw_seed, "n_draws": estimator._n_draws} | export_covariate_state(estimator)
    )


def _validate_summary(saved: Any, density: MixtureDensity) -> np.ndarray:
    """Return `saved` as the parameters of a summary. Raise ValueError unless rows can be drawn from them."""
    family, max_size = density.distribution.make_summary_distribution(), SUMMARY_SIZE_FACTOR * len(density.params)
    if family is None:
        raise ValueError("stream.summary requires emission.resolution, which is null")
    if np.ndim(saved) != 2 or not 1 <= len(saved) <= max_size:
        raise ValueError(f"stream.summary must be a matrix of 1 to {max_size} rows, but has shape {np.shape(saved)}")
    summary = validate_array("stream.summary", saved, (len(saved), family.pack_params({}, 0).shape[1]))
    validate_weights("the weights in stream.summary", summary[:, 0], len(summary))
    n_gaussian_params = family.gaussian.pack_params({}, 0).shape[1] if family.gaussian else 1
    if (min_value := summary[:, n_gaussian_params:].min(initial=0)) < 0:
        raise ValueError(f"stream.summary has the probability or rate {min_value:g}, below 0")
    try:
        with np.errstate(all="ignore"):
            rows = family.draw_rows(summary, np.arange(len(summary)), np.random.default_rng(0))
    except ValueError as error:
        raise ValueError(f"stream.summary has invalid parameters: {error}") from None
    if not np.isfinite(rows).all():
        raise ValueError("stream.summary has a covariance that is not positive definite")
    return summary


def _restore_online_state(saved: dict[str, Any], density: MixtureDensity) -> OnlineEMState:
    """Validate the saved `partial_fit` state of `density`. Statistics of None are derived from the parameters."""
    distribution, params = density
    for name in ("weight", "n_observations"):
        check_number(name, saved[name], 0, exclusive=True)
    stats = distribution.convert_to_statistics(params) if saved["stats"] is None else saved["stats"]
    stats = validate_array("stream.stats", stats, (len(params), distribution.n_stats))
    summary = _validate_summary(saved["summary"], density) if "summary" in saved else None
    return OnlineEMState(distribution, params, stats, saved["weight"], saved["n_observations"], summary=summary)


def import_mixture_state(estimator: Estimator, state: dict[str, Any]) -> None:
    """Validate and restore the result of `export_mixture_state`. The public attributes must already be set."""
    if np.size(state["params"]) < estimator.n_features_in_:
        raise ValueError(f"params has size {np.size(state['params'])}, below n_features_in_={estimator.n_features_in_}")
    distribution = estimator._restore_distribution(state["emission"])
    width = distribution.pack_params({}, 0).shape[1]
    params = validate_array("params", state["params"], (len(state["params"]), width))
    validate_weights("weights", params[:, 0], len(params))
    density = MixtureDensity(distribution, params)
    estimator._set_density(density, np.asarray(estimator.weights_).dtype)
    estimator._check_restored_params()
    for name in ("draw_seed", "n_draws"):
        check_integer(name, state[name], 0)
    estimator._draw_seed, estimator._n_draws = state["draw_seed"], state["n_draws"]
    if "covariates" in state:
        import_covariate_state(estimator, state["covariates"])
    if state["stream"]:
        estimator._online_state = _restore_online_state(state["stream"], density)
