"""The layout of `details`: one float64 row per group that stores its fit, in memory and in saved files.

A row holds the scalars indexed below, the `FeatureStatistics`, the parameters and the sufficient statistics. The last
two are padded to the size of the largest candidate.
"""

from typing import Any

import numpy as np

from ...algorithms.mixture.runner import MixtureResult
from ...distributions.feature_statistics import FEATURE_STATISTICS_KEYS, FeatureStatistics
from ...estimators.access import check_arguments, check_restored_params, copy_with_arguments, make_distribution
from ...estimators.gaussian import GaussianMixture
from ...estimators.mixture_fit import store_result
from .candidates import CandidateGrid, compute_max_params_size

BEST_INDEX, TOTAL_WEIGHT, N_OBSERVATIONS, CRITERION, IS_FLOAT32, N_SCALARS = range(6)


def _compute_params_offset(d: int) -> int:
    return N_SCALARS + len(FeatureStatistics._fields) * d


def are_details_valid(template: GaussianMixture, candidate_grid: CandidateGrid, d: int, details: np.ndarray) -> bool:
    """Return whether `details`, loaded from a file, has the expected width and valid candidate indices."""
    width = _compute_params_offset(d) + 2 * compute_max_params_size(template, candidate_grid, d)
    return details.shape[1] == width and bool(
        np.isin(details[:, BEST_INDEX], range(len(candidate_grid.candidates))).all()
    )


def unpack_summary(
    template: GaussianMixture, candidate_grid: CandidateGrid, details: np.ndarray, history: np.ndarray
) -> dict[str, Any]:
    """Return a group's entries in `table_` from its row of `details`."""
    best_params = candidate_grid.candidates[int(details[BEST_INDEX])]
    summary = best_params | ({candidate_grid.criterion: float(details[CRITERION])} if candidate_grid.criterion else {})
    n_components = int(best_params.get("n_components", template.n_components))
    return summary | {"n_components": n_components, "log_likelihood": float(history[-1] * details[TOTAL_WEIGHT])}


def unpack_estimator(
    template: GaussianMixture,
    candidate_grid: CandidateGrid,
    d: int,
    details: np.ndarray,
    history: np.ndarray,
    converged: bool,
) -> GaussianMixture:
    """Return a fitted estimator from a group's row of `details`."""
    model = copy_with_arguments(template, candidate_grid.candidates[int(details[BEST_INDEX])])
    check_arguments(model)
    model.n_features_in_ = d

    feature_statistics = FeatureStatistics(*details[N_SCALARS : _compute_params_offset(d)].reshape(-1, d))
    distribution = make_distribution(model, d)
    distribution.restore_state(
        {
            "n_observations": details[N_OBSERVATIONS],
            "resolution": dict(zip(FEATURE_STATISTICS_KEYS, feature_statistics, strict=True)),
        }
    )

    arrays = details[_compute_params_offset(d) :].reshape(2, -1)[:, : model.n_components * distribution.n_stats]
    params, stats = arrays.reshape(2, model.n_components, -1).copy()
    fit = MixtureResult(params, stats, float(history[-1]), 0.0, converged, history)
    dtype = np.dtype(np.float32 if details[IS_FLOAT32] else np.float64)
    store_result(
        model, distribution, fit, float(details[TOTAL_WEIGHT]), dtype, np.random.default_rng(template.random_state)
    )
    check_restored_params(model)
    return model
