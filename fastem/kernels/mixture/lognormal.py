"""The log-normal distribution's computations between E-step passes.

A value x is 0 with a probability p, and otherwise log x is Gaussian. The log-density is linear in the four entries

    [x > 0],  log x,  (log x)^2,  [x = 0]

which are all 0 for a missing value, so the pass is that of `LinearDensity`. After the weight, the coefficients and
statistics have a block of d columns for each entry, and the parameters one each for the means, variances and p.
"""

from typing import NamedTuple

import numpy as np

from ...engine.jit_functions import jit_function
from . import distribution
from .discrete import MIN_OBSERVED_FRACTION, MIN_VARIANCE, transpose_sums
from .distribution import EXTRAPOLATION_FLOOR, TINY

N_ENTRIES = 4
MIN_RELATIVE_VARIANCE = 1e-9  # of the second moment of log x, so that 7 digits of the log-density survive cancellation
MAX_ROUNDING_VARIANCE = 1 / 12  # of log x: that of a value that equals the step of its column


class LogNormalKernels(NamedTuple):
    rounding: np.ndarray  # (d,): the variance of rounding x to the column's grid
    floor: float  # of p, in a column with zeros


@distribution.compute_coefficients.register(LogNormalKernels)
@jit_function
def _compute_lognormal_coefficients(model: LogNormalKernels, params: np.ndarray, coefficients: np.ndarray) -> float:
    d = len(model.rounding)
    for k in range(len(params)):
        for j in range(1, 1 + d):
            mean, variance, zero_prob = params[k, j], params[k, d + j], params[k, 2 * d + j]
            normalizer = (np.log(2 * np.pi * variance) + mean * mean / variance) / 2
            coefficients[k, j] = np.log(max(1 - zero_prob, TINY)) - normalizer
            coefficients[k, d + j] = mean / variance
            coefficients[k, 2 * d + j] = -0.5 / variance
            coefficients[k, 3 * d + j] = np.log(max(zero_prob, model.floor, TINY))
    return 0.0


@distribution.read_statistics.register(LogNormalKernels)
@jit_function
def _read_lognormal_statistics(
    model: LogNormalKernels, sums: np.ndarray, scale: float, coefficients: np.ndarray, stats: np.ndarray
) -> float:
    transpose_sums(sums, scale, stats.shape[1], stats)
    return 0.0


@jit_function
def _sum_column(stats: np.ndarray, column: int, first: int, stop: int) -> float:
    total = 0.0
    for k in range(first, stop):
        total += stats[k, column]
    return total


@distribution.maximize_params.register(LogNormalKernels)
@jit_function
def _maximize_lognormal(model: LogNormalKernels, stats: np.ndarray, old: np.ndarray, new: np.ndarray) -> float:
    """A component without positive values in a column gets the moments of all components."""
    d, n_components, n_floored = len(model.rounding), len(new), 0.0
    for j in range(1, 1 + d):
        floor = model.floor if _sum_column(stats, 3 * d + j, 0, n_components) > 0 else 0.0
        for k in range(n_components):
            min_weight = max(MIN_OBSERVED_FRACTION * stats[k, 0], TINY)
            first, stop = (k, k + 1) if stats[k, j] > min_weight else (0, n_components)
            weight = max(_sum_column(stats, j, first, stop), TINY)
            mean = _sum_column(stats, d + j, first, stop) / weight
            variance = _sum_column(stats, 2 * d + j, first, stop) / weight - mean * mean
            min_variance = max(
                min(model.rounding[j - 1] / max(np.exp(2 * mean), TINY), MAX_ROUNDING_VARIANCE),
                MIN_RELATIVE_VARIANCE * (1 + mean * mean),
            )
            n_floored += variance < min_variance
            observed = stats[k, j] + stats[k, 3 * d + j]
            zero_prob = stats[k, 3 * d + j] / observed if observed > min_weight else old[k, 2 * d + j]
            new[k, j], new[k, d + j] = mean, max(variance, min_variance)
            new[k, 2 * d + j] = min(max(zero_prob, floor), 1 - floor)
    return n_floored


@distribution.compute_scales.register(LogNormalKernels)
@jit_function
def _compute_lognormal_scales(model: LogNormalKernels, params: np.ndarray, scales: np.ndarray) -> None:
    d = len(model.rounding)
    for k in range(len(params)):
        for j in range(1, 1 + d):
            variance, zero_prob = params[k, d + j], params[k, 2 * d + j]
            scales[k, j] = np.sqrt((1 - zero_prob) / variance)
            scales[k, d + j] = np.sqrt((1 - zero_prob) / 2) / variance
            scales[k, 2 * d + j] = 1 / np.sqrt(zero_prob * (1 - zero_prob) + MIN_VARIANCE)


@distribution.repair_params.register(LogNormalKernels)
@jit_function
def _repair_lognormal(model: LogNormalKernels, em_params: np.ndarray, extrapolated: np.ndarray) -> None:
    d = len(model.rounding)
    for k in range(len(extrapolated)):
        for j in range(1 + d, 1 + 3 * d):
            extrapolated[k, j] = max(extrapolated[k, j], EXTRAPOLATION_FLOOR * em_params[k, j])
        for j in range(1 + 2 * d, 1 + 3 * d):
            extrapolated[k, j] = min(extrapolated[k, j], 1 - EXTRAPOLATION_FLOOR * (1 - em_params[k, j]))
