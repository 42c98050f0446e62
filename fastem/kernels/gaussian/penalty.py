"""Penalties for ranking Gaussian mixtures: for rounding, components with too few rows, and zero-variance directions.

A fit is scored by the expected log-likelihood of its rows after adding noise at the resolution of the data, minus
its optimism (the amount by which a training log-likelihood overestimates the held-out one).
"""

from typing import NamedTuple

import numpy as np

from ...engine.jit import serial_kernel
from ...engine.jit_functions import jit_function
from ..arrays import argsort_stable
from ..cholesky import invert_cholesky
from ..mixture.split_merge_scores import compute_point_distances
from ..rows import MAX_FLOAT64_LANES
from .steps import GaussianKernels, copy_elements, get_diagonal_stride

FLOOR_TOLERANCE = 1.01  # a Cholesky pivot within this factor of its floor counts as zero variance
# nats per parameter, so that fits whose components all have enough rows are ranked only by the criterion
UNPENALIZED_OPTIMISM = 0.2
NEGLIGIBLE_NATS = 0.05  # regularization that changes the total log-likelihood by less needs no new E-step
N_PROBES, MAX_PROBED_ROWS = 48, 2048  # rows whose nearest neighbor is found, and the most rows searched for each
# a zero-variance direction gets a standard deviation of 1/4 of the upper-quartile step between neighboring rows
STEP_QUANTILE, STEP_VARIANCE_FRACTION = 0.75, 1 / 16
# Row indices of `PenaltyParams.feature_params`. REDUNDANT is the variance of a feature that is a linear combination of
# others, and otherwise 0. REFERENCE_SCALE is the variance assigned to a direction that a component's rows do not
# determine; it is NaN until first needed.
ROUNDING, OBSERVED, IS_PENALIZED, PIVOT, REDUNDANT, REFERENCE_SCALE = range(6)


class PenaltyParams(NamedTuple):
    """The data-dependent inputs of `regularize_and_penalize`."""

    feature_params: np.ndarray  # (6, n_features)
    n_observations: float
    min_rows: float  # the variances of a component with fewer rows count as undetermined
    required_rows: float  # rows required to determine a variance
    n_component_parameters: float  # parameters per component, excluding shared ones
    degeneracy_nats: float  # penalty for a component with fewer than `required_rows`
    has_noise: bool


@jit_function
def mark_degenerate_features(
    model: GaussianKernels, params: np.ndarray, workspace: np.ndarray, is_degenerate: np.ndarray
) -> None:
    """Set `is_degenerate`, (d,), for the features whose variance given the earlier features is at its floor.

    `params`, (n_params,), describes one component. `workspace` is (4, n_params + MAX_FLOAT64_LANES).
    """
    d, stride, component_params, floors = len(model.floors), get_diagonal_stride(model), workspace[0], workspace[1]
    copy_elements(params, 0, len(params), component_params, 0)
    for j in range(d):
        floors[j] = FLOOR_TOLERANCE * max(model.floors[j], model.margin * component_params[1 + d + j * stride])
        component_params[1 + d + j * stride] -= model.reg_covar
        is_degenerate[j] = component_params[1 + d + j * stride] <= floors[j]
    if model.is_matrix:
        invert_cholesky(component_params, 1 + d, d, floors, workspace[2], workspace[3])
        for j in range(d):
            is_degenerate[j] = component_params[1 + d + j * stride] > params[1 + d + j * stride] - model.reg_covar


@jit_function
def regularize_covariance(
    model: GaussianKernels,
    rounding: np.ndarray,
    min_pivots: np.ndarray,
    is_degenerate: np.ndarray,
    workspace: np.ndarray,
    component_params: np.ndarray,
) -> None:
    """Add `rounding`, (d,), to the variances in `component_params`, and raise each pivot to `min_pivots`, (d,).

    `min_pivots[j]` is then overwritten with E_j inv(covariance)_jj / 2, where E_j is the component's variance in
    excess of its sample variance. This is the expected decrease of a row's log-density under added noise of variance
    E_j.
    """
    d, stride, sample_variances, inverse = len(model.floors), get_diagonal_stride(model), workspace[0], workspace[2]
    for j in range(d):
        offset = 1 + d + j * stride
        sample_variances[j] = component_params[offset] - is_degenerate[j] * max(model.floors[j], model.reg_covar)
        component_params[offset] += rounding[j]
        min_pivots[j] = max(min_pivots[j], model.margin * component_params[offset] / 2)
        component_params[offset] = max(component_params[offset], min_pivots[j])
    if model.is_matrix:
        invert_cholesky(component_params, 1 + d, d, min_pivots, inverse, workspace[3])
    for j in range(d):
        variance = component_params[1 + d + j * stride]
        precision = 1 / variance
        if model.is_matrix:
            precision = 0.0
            for c in range(j, d):
                precision += inverse[c * d + j] ** 2
        min_pivots[j] = (variance - sample_variances[j]) * precision / 2


@jit_function
def _compute_optimism(penalty_params: PenaltyParams, count: float) -> float:
    """Return the optimism in nats of a Gaussian fitted to `count` rows, beyond the criteria's one nat per parameter."""
    required_rows = penalty_params.required_rows
    excess = max((required_rows - 1) / max(count - required_rows + 1, 1.0) - UNPENALIZED_OPTIMISM, 0.0)
    optimism = penalty_params.n_component_parameters * min(excess, count / required_rows)
    return optimism + penalty_params.degeneracy_nats * (count < required_rows)


@serial_kernel
def regularize_and_penalize(
    model: GaussianKernels,
    penalty_params: PenaltyParams,
    params_batch: np.ndarray,
    penalties: np.ndarray,
    is_changed: np.ndarray,
) -> bool:
    """Regularize `params_batch`, (n_runs, n_components, n_params), in place, and compute each run's penalty.

    Writes `penalties`, (n_runs,), per unit of weight, and `is_changed`, (n_runs,): whether the log-likelihood must
    be recomputed. Returns False, with incomplete outputs, if `compute_reference_scales` must be called first.
    """
    feature_params, d = penalty_params.feature_params, len(model.floors)
    workspace = np.empty((4, params_batch.shape[2] + MAX_FLOAT64_LANES))
    is_degenerate = np.empty(d)
    costs = np.empty(d)
    max_observed = 0.0
    for j in range(d):
        max_observed = max(max_observed, feature_params[OBSERVED, j])
    for run in range(len(params_batch)):
        penalty = change = 0.0
        for k in range(params_batch.shape[1]):
            component_params = params_batch[run, k]
            weight = component_params[0] * (1 - component_params[-1] if penalty_params.has_noise else 1.0)
            count = weight * penalty_params.n_observations
            mark_degenerate_features(model, component_params, workspace, is_degenerate)
            for j in range(d):
                is_undetermined = (
                    is_degenerate[j] and feature_params[PIVOT, j] > 0
                ) or count * max_observed < penalty_params.min_rows
                if is_undetermined and np.isnan(feature_params[REFERENCE_SCALE, j]):
                    return False
                # Rounding counts twice (component and row), which keeps adjacent grid values in one cluster.
                min_variance = max(
                    feature_params[REFERENCE_SCALE, j] if is_undetermined else 0.0, 2 * feature_params[ROUNDING, j]
                )
                # A redundant feature is uninformative. With its full variance, regularizing others does not affect it.
                costs[j] = feature_params[REDUNDANT, j] or min_variance
            regularize_covariance(model, feature_params[ROUNDING], costs, is_degenerate, workspace, component_params)
            for j in range(d):
                penalty += (
                    weight
                    * costs[j]
                    * feature_params[OBSERVED, j]
                    * feature_params[IS_PENALIZED, j]
                    * (feature_params[REDUNDANT, j] == 0)
                )
                change += count * costs[j] ** 2 * feature_params[OBSERVED, j]
            penalty += _compute_optimism(penalty_params, count) / penalty_params.n_observations
        # The likelihood is at a maximum, so slight regularization leaves it unchanged to first order.
        penalties[run], is_changed[run] = penalty, change > NEGLIGIBLE_NATS
    return True


@serial_kernel
def compute_reference_scales(X: np.ndarray, points: np.ndarray, is_spherical: bool, feature_params: np.ndarray) -> None:
    """Write `feature_params[REFERENCE_SCALE]` from the typical squared step between nearest neighbors in each feature.

    Neighbors are found in `points` and steps are measured in `X`, (n_rows, d). Zero and missing steps are ignored.
    """
    (n_rows, d), stride = X.shape, -(-len(X) // MAX_PROBED_ROWS)
    probe, distances, steps = np.empty(1, np.intp), np.empty((1, n_rows)), np.zeros((d, N_PROBES))
    for probe_index in range(min(N_PROBES, n_rows)):
        probe[0] = nearest = probe_index * n_rows // min(N_PROBES, n_rows)
        compute_point_distances(points, probe, distances)
        min_distance = np.inf
        for i in range(0, n_rows, stride):
            if i != probe[0] and 0 < distances[0, i] < min_distance:
                nearest, min_distance = i, distances[0, i]
        for j in range(d):
            step = np.float64(X[nearest, j]) - X[probe[0], j]
            steps[j, probe_index] = step * step if step == step else 0.0
    total = 0.0
    for j in range(d):
        n_steps = 0
        for step in steps[j]:
            n_steps += step > 0
        typical_step = steps[j, argsort_stable(steps[j])[N_PROBES - 1 - int((1 - STEP_QUANTILE) * n_steps)]]
        feature_params[REFERENCE_SCALE, j] = (
            STEP_VARIANCE_FRACTION * min(typical_step, feature_params[PIVOT, j]) * feature_params[IS_PENALIZED, j]
        )
        total += feature_params[REFERENCE_SCALE, j]
    if is_spherical:
        feature_params[REFERENCE_SCALE].fill(total / d)
