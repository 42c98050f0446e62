"""Negative binomial columns, with mean m and variance m + a m^2. The dispersion a = 0 is the Poisson distribution.

    log p(y) = F(y) + y log m - (y + 1 / a) log(1 + a m) - log y!,    F(y) = sum of log(1 + a j) over 0 <= j < y

A pass tabulates this for the distinct values of each column, so that a row costs only lookups.

The dispersion has no sufficient statistic. The log-likelihood is approximated by that of a Gaussian variance,
-c (log v + s / v) with v = 1 + a m, whose c and s match its first two derivatives (Minka, 2002). The statistics are
each column's observed weight, sum, and sum of squares, where the squares are those that give the variance s m. So
they are additive, and the M-step matches moments.

After the weight, the parameters and coefficients are the d means and then the d dispersions.
"""

from typing import NamedTuple

import numpy as np

from ...engine.jit_functions import JitValue, jit_function
from ...engine.memory import accumulate_vector, get_register_lanes, load_scalar, load_vector
from ..rows import MAX_FLOAT64_LANES, round_up_to_multiple
from . import distribution
from .discrete import MIN_OBSERVED_FRACTION, MIN_VARIANCE
from .distribution import EXTRAPOLATION_FLOOR, TINY
from .linear import OneHotRows, add_linear_log_densities, make_linear_workspace, transpose_responsibilities
from .responsibilities import accumulate_statistics, add_log_densities, load_coefficients, make_density_workspace

N_TERMS = 4  # that a value adds to its column's sums: 1, y, dF/da and -d2F/da2
MAX_SUMMED_TERMS = 64  # of F; beyond them, the Euler-Maclaurin formula has an error below 1e-12
MAX_SERIES_ARGUMENT, SERIES_LENGTH = 0.05, 14  # the closed forms of the integrals cancel below this a x
# Limits on the approximation, where the log-likelihood is nearly flat or convex in a.
MIN_CURVATURE = 0.02  # c per row, which is 0.5 for Gaussian rows
MIN_VARIANCE_RATIO, MAX_VARIANCE_RATIO = 1 / 8, 4.0  # s / v


class NegativeBinomialKernels(NamedTuple):
    floor: float  # of the means


class NegativeBinomialDensity(NamedTuple):
    """The sums are a row of counts and then `N_TERMS` rows per column, each padded like a row of `slopes`."""

    data: OneHotRows  # each element's index in `values`
    slopes: np.ndarray  # (n_values, n_components padded to MAX_FLOAT64_LANES): the log-densities
    terms: np.ndarray  # (n_values, N_TERMS, padded n_components)
    values: np.ndarray  # the ascending distinct values of each column in turn; any NaN is its column's last
    offsets: np.ndarray  # (d + 1,): the index of each column's first value, then `len(values)`


make_density_workspace.register(NegativeBinomialDensity)(make_linear_workspace)
add_log_densities.register(NegativeBinomialDensity)(add_linear_log_densities)


@jit_function
def _integrate_terms(x: float, dispersion: float) -> tuple[float, float, float]:
    """Return the integral of log(1 + a u) over u from 0 to `x`, its derivative in a, and minus its second one."""
    t, value, slope, curvature = dispersion * x, 0.0, 0.0, 0.0
    if t < MAX_SERIES_ARGUMENT:
        for n in range(SERIES_LENGTH, 0, -1):
            value, slope = 1 / (n * (n + 1)) - t * value, 1 / (n + 1) - t * slope
            curvature = n / (n + 2) - t * curvature
        value *= t
    else:
        log = np.log1p(t)
        value, slope, curvature = (1 + t) * log / t - 1, (t - log) / (t * t), (t - 2 * log + t / (1 + t)) / t**3
    return x * value, x * x * slope, x**3 * curvature


@jit_function
def _compute_antidifferences(x: float, dispersion: float) -> tuple[float, float, float]:
    """Return F(`x`), dF/da and -d2F/da2, each up to a constant, by the Euler-Maclaurin formula."""
    value, slope, curvature = _integrate_terms(x, dispersion)
    q = 1 / (1 + dispersion * x)
    w = dispersion * q
    correction = q * q * (1 / 12 - w * w / 120)
    return (
        value - np.log1p(dispersion * x) / 2 + w * (1 / 12 - w * w / 360),
        slope - x * q / 2 + correction,
        curvature - (x * q) ** 2 / 2 + 2 * x * q * correction + q**4 * w / 60,
    )


@jit_function
def _tabulate_column(density: NegativeBinomialDensity, column: int, k: int, mean: float, dispersion: float) -> None:
    """Fill the entries of component `k` in `density.slopes` and `density.terms`, for the values of `column`."""
    log_odds = np.log(max(mean, TINY)) - np.log1p(dispersion * mean)
    log_zero_prob = -np.log1p(dispersion * mean) / dispersion if dispersion > TINY else -mean
    origin = _compute_antidifferences(np.float64(MAX_SUMMED_TERMS), dispersion)
    j = value = slope = curvature = 0.0
    for i in range(density.offsets[column], density.offsets[column + 1]):
        y = density.values[i]
        if y != y:
            break
        while j < min(y, MAX_SUMMED_TERMS):
            ratio = j / (1 + dispersion * j)
            value, slope, curvature, j = value + np.log1p(dispersion * j), slope + ratio, curvature + ratio**2, j + 1
        end = _compute_antidifferences(y, dispersion) if y > MAX_SUMMED_TERMS else origin
        density.slopes[i, k] = value + (end[0] - origin[0]) + y * log_odds + log_zero_prob
        density.terms[i, 0, k], density.terms[i, 1, k] = 1.0, y
        density.terms[i, 2, k], density.terms[i, 3, k] = slope + (end[1] - origin[1]), curvature + (end[2] - origin[2])


@load_coefficients.register(NegativeBinomialDensity)
@jit_function
def _tabulate_values(density: NegativeBinomialDensity, coefficients: np.ndarray, constants: np.ndarray) -> None:
    d = len(density.offsets) - 1
    for k in range(len(coefficients)):
        for j in range(d):
            _tabulate_column(density, j, k, coefficients[k, 1 + j], coefficients[k, 1 + d + j])


@accumulate_statistics.register(NegativeBinomialDensity)
@jit_function
def _accumulate_terms(
    density: NegativeBinomialDensity,
    row_indices: np.ndarray,
    count: int,
    workspace: JitValue,
    responsibilities: np.ndarray,
    sums: np.ndarray,
    _: bool,
) -> None:
    d, width = len(density.offsets) - 1, density.slopes.shape[1]
    transpose_responsibilities(responsibilities, count, width, workspace)
    for k in range(0, width, get_register_lanes(sums)):
        for r in range(count):
            weight = load_vector(workspace.by_row, r * width + k)
            accumulate_vector(sums, k, weight)
            for j in range(d):
                code = np.intp(load_scalar(density.data.codes, load_scalar(row_indices, r) * d + j))
                for term in range(N_TERMS):
                    value = load_vector(density.terms, (code * N_TERMS + term) * width + k)
                    accumulate_vector(sums, (1 + j * N_TERMS + term) * width + k, weight * value)


@distribution.compute_coefficients.register(NegativeBinomialKernels)
@jit_function
def _copy_params(model: NegativeBinomialKernels, params: np.ndarray, coefficients: np.ndarray) -> float:
    for k in range(len(params)):
        for j in range(1, params.shape[1]):
            coefficients[k, j] = params[k, j]
    return 0.0


@jit_function
def _estimate_variance(mean: float, dispersion: float, mean_slope: float, mean_curvature: float) -> float:
    """Return the variance that maximizes the approximation at `dispersion`, given the means of dF/da and -d2F/da2."""
    _, slope, curvature = _integrate_terms(mean, dispersion)
    unit = 1 / max(mean, MIN_OBSERVED_FRACTION) + dispersion  # da / d log v
    gradient = (mean_slope - slope) * unit
    row_curvature = max((mean_curvature - curvature) * unit * unit - 2 * gradient, MIN_CURVATURE)
    ratio = min(max(1 + gradient / row_curvature, MIN_VARIANCE_RATIO), MAX_VARIANCE_RATIO)
    return ratio * mean * (1 + dispersion * mean)


@distribution.read_statistics.register(NegativeBinomialKernels)
@jit_function
def _read_moments(
    model: NegativeBinomialKernels, sums: np.ndarray, scale: float, coefficients: np.ndarray, stats: np.ndarray
) -> float:
    d, width = coefficients.shape[1] // 2, round_up_to_multiple(len(stats), MAX_FLOAT64_LANES)
    for k in range(len(stats)):
        stats[k, 0] = sums[k] * scale
        for j in range(d):
            first = (1 + j * N_TERMS) * width + k
            divisor, weight = max(sums[first], TINY), sums[first] * scale
            mean, slope, curvature = sums[first + width], sums[first + 2 * width], sums[first + 3 * width]
            mean /= divisor
            variance = _estimate_variance(mean, coefficients[k, 1 + d + j], slope / divisor, curvature / divisor)
            stats[k, 1 + j], stats[k, 1 + d + j] = weight, weight * mean
            stats[k, 1 + 2 * d + j] = weight * (variance + mean * mean)
    return 0.0


@distribution.maximize_params.register(NegativeBinomialKernels)
@jit_function
def _match_moments(model: NegativeBinomialKernels, stats: np.ndarray, old: np.ndarray, new: np.ndarray) -> float:
    d = new.shape[1] // 2
    for k in range(len(new)):
        for j in range(1, 1 + d):
            mean, dispersion = old[k, j], old[k, d + j]
            if stats[k, j] > max(MIN_OBSERVED_FRACTION * stats[k, 0], TINY):
                mean = stats[k, d + j] / stats[k, j]
                excess = stats[k, 2 * d + j] / stats[k, j] - mean * mean - mean
                dispersion = max(excess, 0.0) / (mean * mean) if mean > model.floor else 0.0
            new[k, j], new[k, d + j] = max(mean, model.floor), dispersion
    return 0.0


@distribution.compute_scales.register(NegativeBinomialKernels)
@jit_function
def _compute_scales(model: NegativeBinomialKernels, params: np.ndarray, scales: np.ndarray) -> None:
    d = params.shape[1] // 2
    for k in range(len(params)):
        for j in range(1, 1 + d):
            mean, variance_ratio = params[k, j], 1 + params[k, j] * params[k, d + j]
            scales[k, j] = 1 / np.sqrt(mean * variance_ratio + MIN_VARIANCE)
            scales[k, d + j] = mean / (np.sqrt(2) * variance_ratio)


@distribution.repair_params.register(NegativeBinomialKernels)
@jit_function
def _repair_params(model: NegativeBinomialKernels, em_params: np.ndarray, extrapolated: np.ndarray) -> None:
    for k in range(len(extrapolated)):
        for j in range(1, extrapolated.shape[1]):
            extrapolated[k, j] = max(extrapolated[k, j], EXTRAPOLATION_FLOOR * em_params[k, j])
