"""The Student-t distribution's computations between E-step passes (Peel and McLachlan, 2000).

The parameters are those of a Gaussian with the scale matrix as covariance, followed by the degrees of freedom v. The
statistics are the weight, the u-weighted mean and covariance, and then the sums of u and of u - log u - 1.

The update of v is that of Hasannasab et al. (2021). With phi(x) = psi(x) - log x, it solves

    phi((v + d) / 2) - phi(v / 2) = mean(u - log u - 1),

which increases the likelihood like the EM update, but converges much faster.
"""

from typing import Any, NamedTuple

import numpy as np

from ...engine.jit_functions import jit_allocating, jit_function
from ..mixture import distribution
from ..special import compute_digamma_minus_log
from .steps import copy_elements

MIN_DEGREES, MAX_DEGREES = 1.0, 200.0
FIXED, SHARED, FREE = range(3)  # v is given, estimated once for all components, or estimated for each
SECANT_STEPS, SECANT_TOL = 30, 1e-12


class StudentKernels(NamedTuple):
    inner: Any  # handle of the Gaussian distribution
    n_features: int
    degrees_mode: int  # FIXED, SHARED or FREE


@distribution.compute_coefficients.register(StudentKernels)
@jit_function
def _compute_student_coefficients(model: StudentKernels, params: np.ndarray, coefficients: np.ndarray) -> float:
    for k in range(len(params)):
        coefficients[k, -1] = params[k, -1]
    return distribution.compute_coefficients(model.inner, params, coefficients)


@distribution.read_statistics.register(StudentKernels)
@jit_function
def _read_student_statistics(
    model: StudentKernels, sums: np.ndarray, scale: float, coefficients: np.ndarray, stats: np.ndarray
) -> float:
    n_components = len(stats)
    is_stale = distribution.read_statistics(model.inner, sums[2 * n_components :], scale, coefficients, stats)
    for k in range(n_components):
        stats[k, -2], stats[k, -1], stats[k, 0] = stats[k, 0], sums[n_components + k] * scale, sums[k] * scale
    return is_stale


@jit_function
def compute_expected_excess(degrees: float, d: int) -> float:
    """Return phi((v + d) / 2) - phi(v / 2) for v = `degrees`: the left side of the update equation."""
    return compute_digamma_minus_log((degrees + d) / 2) - compute_digamma_minus_log(degrees / 2)


@jit_function
def _compute_log_excess(log_degrees: float, d: int) -> float:
    """Return the log of `compute_expected_excess`, which decreases almost linearly in `log_degrees`."""
    return np.log(compute_expected_excess(np.exp(log_degrees), d))


@jit_function
def _solve_degrees(excess: float, d: int) -> float:
    """Solve the update equation for v by the secant method, with `excess` as its right side, within the bounds on v."""
    target, a, b = np.log(max(excess, distribution.TINY)), np.log(MIN_DEGREES), np.log(MAX_DEGREES)
    residual_a, residual_b = _compute_log_excess(a, d) - target, _compute_log_excess(b, d) - target
    if residual_a <= 0 or residual_b >= 0:
        return MIN_DEGREES if residual_a <= 0 else MAX_DEGREES
    for _ in range(SECANT_STEPS):
        a, residual_a, b = b, residual_b, b - residual_b * (b - a) / (residual_b - residual_a)
        residual_b = _compute_log_excess(b, d) - target
        if abs(residual_b) < SECANT_TOL:
            break
    return np.exp(b)


@distribution.maximize_params.register(StudentKernels)
@jit_allocating
def _maximize_student(model: StudentKernels, stats: np.ndarray, old: np.ndarray, new: np.ndarray) -> float:
    d, width, scaled = model.n_features, stats.shape[1], np.empty(stats.shape)
    total_weight = excesses = 0.0
    for k in range(len(new)):
        copy_elements(stats[k], 0, width, scaled[k], 0)
        for i in range(1 + d, width - 2):
            scaled[k, i] *= stats[k, -2] / max(stats[k, 0], distribution.TINY)
        total_weight, excesses = total_weight + stats[k, 0], excesses + stats[k, -1]
    shared_degrees = _solve_degrees(excesses / total_weight, d) if model.degrees_mode == SHARED else 0.0
    for k in range(len(new)):
        new[k, -1] = shared_degrees or old[k, -1]
        if model.degrees_mode == FREE and stats[k, 0] > 0:
            new[k, -1] = _solve_degrees(stats[k, -1] / stats[k, 0], d)
    return distribution.maximize_params(model.inner, scaled, old, new)


@distribution.compute_scales.register(StudentKernels)
@jit_function
def _compute_student_scales(model: StudentKernels, params: np.ndarray, scales: np.ndarray) -> None:
    distribution.compute_scales(model.inner, params, scales)
    d = model.n_features
    for k in range(len(params)):
        scales[k, -1] = np.sqrt(d * (d + 6) / 2) / (params[k, -1] * (params[k, -1] + d))


@distribution.repair_params.register(StudentKernels)
@jit_function
def _repair_degrees(model: StudentKernels, em_params: np.ndarray, extrapolated: np.ndarray) -> None:
    for k in range(len(extrapolated)):
        extrapolated[k, -1] = (
            em_params[k, -1] if model.degrees_mode == FIXED else min(max(extrapolated[k, -1], MIN_DEGREES), MAX_DEGREES)
        )
