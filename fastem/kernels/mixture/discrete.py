"""The discrete distributions' computations between E-step passes.

A component's parameters are its weight, then one probability or rate per feature or category:

    p_kj = (sum_n gamma_nk x_nj + pseudo_count) / (the rows or trials in which j could occur + their pseudo-counts)
"""

from typing import NamedTuple

import numpy as np

from ...engine.jit_functions import jit_function, jit_inline
from ...engine.memory import load_scalar, store_scalar
from ..rows import MAX_FLOAT64_LANES, round_up_to_multiple
from . import distribution
from .distribution import EXTRAPOLATION_FLOOR, TINY

MIN_OBSERVED_FRACTION = 1e-13  # of a component's weight: a feature observed less keeps its old parameter
MIN_VARIANCE = 1e-3  # keeps the Fisher metric finite at a probability of 0


class CountKernels(NamedTuple):
    """Binomial features, or Poisson features where the limit is infinite.

    The coefficients are the slopes for each feature's value, then for its missing indicator. The statistics are each
    feature's weighted sum, then its observed weight.
    """

    limits: np.ndarray
    pseudo_count: float  # for a total weight of 1, as is `floor`
    floor: float


class CategoricalKernels(NamedTuple):
    """Categorical features. The coefficients are log-probabilities, and the statistics are each category's weight."""

    offsets: np.ndarray  # (d + 1,): index of each feature's first category, then the category count
    pseudo_count: float
    floor: float


@jit_inline
def _compute_clipped_log(value: float) -> float:
    return np.log(max(value, TINY))


@distribution.compute_coefficients.register(CountKernels)
@jit_function
def _compute_count_coefficients(model: CountKernels, params: np.ndarray, coefficients: np.ndarray) -> float:
    d, prior = len(model.limits), 0.0
    for k in range(len(params)):
        component_params, out, constant = params[k], coefficients[k], 0.0
        last = success = failure = np.nan
        for j in range(d):
            value, limit = load_scalar(component_params, 1 + j), load_scalar(model.limits, j)
            if value != last:  # reuse the logarithms: in sparse data, most parameters equal the floor
                last, success = value, _compute_clipped_log(value)
                failure = -value if limit == np.inf else _compute_clipped_log(1 - value)
            intercept = failure if limit == np.inf else limit * failure
            store_scalar(out, 1 + j, success if limit == np.inf else success - failure)
            store_scalar(out, 1 + d + j, -intercept)
            constant += intercept
            prior += success + failure
        out[0] += constant
    return model.pseudo_count * prior


@jit_function
def transpose_sums(sums: np.ndarray, scale: float, n_rows: int, stats: np.ndarray) -> None:
    """Write `scale` times the transpose of `sums`, (n_rows, n_components padded to MAX_FLOAT64_LANES), to `stats`."""
    width = round_up_to_multiple(len(stats), MAX_FLOAT64_LANES)
    for j in range(n_rows):
        for k in range(len(stats)):
            store_scalar(stats, k * stats.shape[1] + j, load_scalar(sums, j * width + k) * scale)


@distribution.read_statistics.register(CountKernels)
@jit_function
def _read_count_statistics(
    model: CountKernels, sums: np.ndarray, scale: float, coefficients: np.ndarray, stats: np.ndarray
) -> float:
    d, n_rows = len(model.limits), len(sums) // round_up_to_multiple(len(stats), MAX_FLOAT64_LANES)
    has_missing = n_rows > 1 + d
    transpose_sums(sums, scale, n_rows, stats)
    for k in range(len(stats)):
        component_stats, weight = stats[k], stats[k, 0]
        for j in range(1 + d, 1 + 2 * d):
            store_scalar(component_stats, j, weight - load_scalar(component_stats, j) if has_missing else weight)
    return 0.0


@distribution.maximize_params.register(CountKernels)
@jit_function
def _maximize_counts(model: CountKernels, stats: np.ndarray, old: np.ndarray, new: np.ndarray) -> float:
    d, pseudo_count = len(model.limits), model.pseudo_count
    for k in range(len(new)):
        component_stats, old_params, out = stats[k], old[k], new[k]
        for j in range(d):
            limit = load_scalar(model.limits, j)
            observed = load_scalar(component_stats, 1 + d + j)
            value = load_scalar(old_params, 1 + j)
            if observed + pseudo_count > MIN_OBSERVED_FRACTION * component_stats[0]:
                exposure = observed + pseudo_count if limit == np.inf else observed * limit + 2 * pseudo_count
                value = (load_scalar(component_stats, 1 + j) + pseudo_count) / exposure
            if limit == np.inf:
                store_scalar(out, 1 + j, max(value, model.floor))
            else:
                store_scalar(out, 1 + j, min(max(value, model.floor / limit), 1 - model.floor / limit))
    return 0.0


@distribution.compute_scales.register(CountKernels)
@jit_function
def _compute_count_scales(model: CountKernels, params: np.ndarray, scales: np.ndarray) -> None:
    for k in range(len(params)):
        component_params, out = params[k], scales[k]
        for j in range(len(model.limits)):
            value, limit = load_scalar(component_params, 1 + j), load_scalar(model.limits, j)
            variance = value if limit == np.inf else value * (1 - value) / limit
            store_scalar(out, 1 + j, 1 / np.sqrt(variance + MIN_VARIANCE))


@distribution.repair_params.register(CountKernels)
@jit_function
def _repair_counts(model: CountKernels, em_params: np.ndarray, extrapolated: np.ndarray) -> None:
    for k in range(len(extrapolated)):
        component_params, out = em_params[k], extrapolated[k]
        for j in range(len(model.limits)):
            value = max(load_scalar(out, 1 + j), EXTRAPOLATION_FLOOR * load_scalar(component_params, 1 + j))
            upper_bound = (
                np.inf
                if load_scalar(model.limits, j) == np.inf
                else 1 - EXTRAPOLATION_FLOOR * (1 - load_scalar(component_params, 1 + j))
            )
            store_scalar(out, 1 + j, min(value, upper_bound))


@distribution.compute_coefficients.register(CategoricalKernels)
@jit_function
def _compute_category_coefficients(model: CategoricalKernels, params: np.ndarray, coefficients: np.ndarray) -> float:
    prior = 0.0
    for k in range(len(params)):
        for j in range(1, params.shape[1]):
            coefficients[k, j] = _compute_clipped_log(params[k, j])
            prior += coefficients[k, j]
    return model.pseudo_count * prior


@distribution.read_statistics.register(CategoricalKernels)
@jit_function
def _read_category_statistics(
    model: CategoricalKernels, sums: np.ndarray, scale: float, coefficients: np.ndarray, stats: np.ndarray
) -> float:
    transpose_sums(sums, scale, stats.shape[1], stats)
    return 0.0


@jit_function
def _normalize_probabilities(row: np.ndarray, first: int, stop: int, floor: float) -> None:
    """Normalize `row[first:stop]` to sum to 1, setting values below `floor` to it and rescaling the others."""
    total = unfloored_mass = 0.0
    for j in range(first, stop):
        total += row[j]
    remaining_mass = 1.0
    for j in range(first, stop):
        if row[j] < floor * total:
            remaining_mass -= floor
        else:
            unfloored_mass += row[j]
    for j in range(first, stop):
        row[j] = floor if row[j] < floor * total else row[j] * (remaining_mass / unfloored_mass)


@distribution.maximize_params.register(CategoricalKernels)
@jit_function
def _maximize_categories(model: CategoricalKernels, stats: np.ndarray, old: np.ndarray, new: np.ndarray) -> float:
    for k in range(len(new)):
        for column in range(len(model.offsets) - 1):
            first, stop, observed = 1 + model.offsets[column], 1 + model.offsets[column + 1], model.pseudo_count
            for j in range(first, stop):
                observed += stats[k, j]
            for j in range(first, stop):
                new[k, j] = (
                    stats[k, j] + model.pseudo_count if observed > MIN_OBSERVED_FRACTION * stats[k, 0] else old[k, j]
                )
            _normalize_probabilities(new[k], first, stop, min(model.floor, 0.5 / (stop - first)))
    return 0.0


@distribution.compute_scales.register(CategoricalKernels)
@jit_function
def _compute_category_scales(model: CategoricalKernels, params: np.ndarray, scales: np.ndarray) -> None:
    for i in range(scales.size):
        store_scalar(scales, i, 1 / np.sqrt(load_scalar(params, i) + MIN_VARIANCE))


@distribution.repair_params.register(CategoricalKernels)
@jit_function
def _repair_categories(model: CategoricalKernels, em_params: np.ndarray, extrapolated: np.ndarray) -> None:
    for k in range(len(extrapolated)):
        for j in range(1, extrapolated.shape[1]):
            extrapolated[k, j] = max(extrapolated[k, j], EXTRAPOLATION_FLOOR * em_params[k, j])
        for column in range(len(model.offsets) - 1):
            _normalize_probabilities(extrapolated[k], 1 + model.offsets[column], 1 + model.offsets[column + 1], 0.0)
