"""A factor analyzer's computations between E-step passes, each in O(d q^2) for a component.

The M-step is not the textbook one, which needs about as many iterations as the signal-to-noise ratio. Split the sample
covariance into the sketch F F' and a residual R. Since inv(C) <= inv(Psi), the log-likelihood is at least

    -(log |C| + tr(inv(C) F F') + tr(inv(Psi) R)) / 2,

with equality at the parameters of the pass. The M-step raises this bound, so the log-likelihood never decreases. For a
given Psi, the best loadings are the principal axes of the whitened sketch, as in probabilistic PCA.
"""

from typing import NamedTuple

import numpy as np

from ...engine.jit_functions import jit_allocating, jit_function, jit_inline
from ...engine.memory import broadcast_scalar, get_register_lanes, load_masked_vector, load_scalar, store_scalar
from ...engine.simd import multiply_add, reduce_sum
from ..cholesky import invert_cholesky
from ..draws import draw_uniform
from ..gaussian.coefficients import HALF_LOG_TAU, compute_log_product
from ..gaussian.rotations import diagonalize_matrix
from ..gaussian.steps import copy_elements
from ..mixture import distribution
from ..rows import MAX_FLOAT64_LANES
from .layout import (
    DELTAS,
    FACTORS,
    MEANS,
    PRODUCTS,
    SQUARES,
    VARIANCES,
    get_padded_length,
    get_sums_offset,
    get_vector_offset,
)

# A factor keeps this signal-to-noise ratio, since the next sketch needs its direction. It barely changes a density.
MIN_SIGNAL = 1e-10
# EM moves a noise variance by 1 - leverage of the way, and the multiplicative update by half of it.
MAX_EM_LEVERAGE = 0.5
MAX_NOISE_UPDATES = 3  # multiplicative updates in one M-step; the bound limits the progress of more
MIN_NOISE_RATIO = 0.01  # limits a multiplicative update, whose numerator may be rounding error
ROUNDING_FLOAT32, ROUNDING_FLOAT64 = 1e-6, 1e-14  # relative error of a sum of the pass


class FactorKernels(NamedTuple):
    floors: np.ndarray  # (d,): minimum noise variances
    reg_covar: float  # added to every variance
    margin: float  # relative floor: with a smaller fraction of a variance as noise, the log-density loses precision
    n_factors: int
    is_float32: bool
    is_spherical: bool


@jit_function
def _compute_dot(a: np.ndarray, a_offset: int, b: np.ndarray, b_offset: int, d: int) -> float:
    products = broadcast_scalar(a, 0)
    for j in range(0, d, get_register_lanes(a)):
        products = multiply_add(
            load_masked_vector(a, a, a_offset + j, d - j), load_masked_vector(a, b, b_offset + j, d - j), products
        )
    return reduce_sum(products)


@jit_function
def _multiply_matrix(matrix: np.ndarray, q: int, vectors: np.ndarray, d: int, out: np.ndarray) -> None:
    """Write `matrix`, (q, q), times `vectors`, (q, d), to `out`. All are flat. Zero elements are skipped."""
    for f in range(q):
        for j in range(d):
            store_scalar(out, f * d + j, 0.0)
        for c in range(q):
            factor = load_scalar(matrix, f * q + c)
            for j in range(d if factor != 0 else 0):
                store_scalar(out, f * d + j, load_scalar(out, f * d + j) + factor * load_scalar(vectors, c * d + j))


class _Scratch(NamedTuple):
    vectors: np.ndarray  # (q * d,)
    matrix: np.ndarray  # (q * q,), as is `transform`, with padding
    transform: np.ndarray
    floors: np.ndarray  # (q,), as is `lower`
    lower: np.ndarray


@jit_allocating
def _allocate_scratch(d: int, q: int) -> _Scratch:
    size = q * q + MAX_FLOAT64_LANES
    return _Scratch(np.empty(q * d), np.zeros(size), np.zeros(size), np.zeros(q), np.empty(q))


@jit_function
def _compute_whitened_gram(factors: np.ndarray, variances: np.ndarray, scratch: _Scratch) -> None:
    """Write `factors`, (q, d), over `variances`, (d,), to `scratch.vectors`, and those times factors' to its matrix."""
    d, q = len(variances), len(scratch.floors)
    for f in range(q):
        for j in range(d):
            store_scalar(scratch.vectors, f * d + j, load_scalar(factors, f * d + j) / load_scalar(variances, j))
        for c in range(f + 1):
            product = _compute_dot(scratch.vectors, f * d, factors, c * d, d)
            scratch.matrix[f * q + c] = scratch.matrix[c * q + f] = product


@jit_function
def _compute_projection(params: np.ndarray, d: int, scratch: _Scratch, out: np.ndarray) -> float:
    """Write W for the `params` of one component to `out`. Return -log |I + Lambda' inv(Psi) Lambda| / 2, or NaN."""
    q, factor_offset = len(scratch.floors), get_vector_offset(FACTORS, d)
    _compute_whitened_gram(params[factor_offset:], params[get_vector_offset(VARIANCES, d) : factor_offset], scratch)
    for f in range(q):
        scratch.matrix[f * q + f] += 1
    if invert_cholesky(scratch.matrix, 0, q, scratch.floors[:0], scratch.transform, scratch.lower) < 0:
        return np.nan
    _multiply_matrix(scratch.transform, q, scratch.vectors, d, out)
    return compute_log_product(scratch.transform, 0, q + 1, q)


@distribution.compute_coefficients.register(FactorKernels)
@jit_allocating
def _compute_factor_coefficients(model: FactorKernels, params: np.ndarray, coefficients: np.ndarray) -> float:
    d = len(model.floors)
    scratch, variance_offset = _allocate_scratch(d, model.n_factors), get_vector_offset(VARIANCES, d)
    for k in range(len(params)):
        component_params, out, n_valid = params[k], coefficients[k], 0
        for j in range(d):
            n_valid += load_scalar(component_params, variance_offset + j) > 0
        copy_elements(component_params, 1, 2 * d, out, 1)
        out[0] += _compute_projection(component_params, d, scratch, out[get_vector_offset(FACTORS, d) :])
        out[0] -= compute_log_product(component_params, variance_offset, 1, d) / 2 + d * HALF_LOG_TAU
        if n_valid < d or np.isnan(out[0]):
            return np.nan
    return 0.0


@distribution.read_statistics.register(FactorKernels)
@jit_allocating
def _read_factor_statistics(
    model: FactorKernels, sums: np.ndarray, scale: float, coefficients: np.ndarray, stats: np.ndarray
) -> float:
    """A variance is at least its rounding error, which is large if the mean moved far. The next pass corrects it."""
    d, q, length = len(model.floors), model.n_factors, get_padded_length(len(model.floors))
    scratch, shifts = _allocate_scratch(d, q), np.empty(d)
    rounding = ROUNDING_FLOAT32 if model.is_float32 else ROUNDING_FLOAT64
    mean_offset, variance_offset = get_vector_offset(MEANS, d), get_vector_offset(VARIANCES, d)
    for k in range(len(stats)):
        source, out, offset = coefficients[k], stats[k], get_sums_offset(k, len(stats), d, q)
        projection, inverse_count = source[get_vector_offset(FACTORS, d) :], 1 / max(sums[k], distribution.TINY)
        out[0] = sums[k] * scale
        for j in range(d):
            shift, mean = load_scalar(sums, offset + DELTAS * length + j) * inverse_count, source[mean_offset + j]
            square = load_scalar(sums, offset + SQUARES * length + j) * inverse_count
            store_scalar(shifts, j, shift)
            store_scalar(out, mean_offset + j, shift + (np.float64(np.float32(mean)) if model.is_float32 else mean))
            store_scalar(out, variance_offset + j, max(square - shift * shift, rounding * square))
        for f in range(q):  # row f of W S, and of W S W'
            projected_shift = _compute_dot(projection, f * d, shifts, 0, d)
            for j in range(d):
                product = load_scalar(sums, offset + (PRODUCTS + f) * length + j) * inverse_count
                store_scalar(scratch.vectors, f * d + j, product - projected_shift * load_scalar(shifts, j))
            for c in range(f + 1):
                scratch.matrix[f * q + c] = _compute_dot(scratch.vectors, f * d, projection, c * d, d)
            scratch.floors[f] = rounding * (abs(scratch.matrix[f * q + f]) + projected_shift**2 + MIN_SIGNAL)
        is_valid = invert_cholesky(scratch.matrix, 0, q, scratch.floors, scratch.transform, scratch.lower) >= 0
        for index in range(0 if is_valid else q * q):
            scratch.transform[index] = 0
        _multiply_matrix(scratch.transform, q, scratch.vectors, d, out[get_vector_offset(FACTORS, d) :])
        copy_elements(source, variance_offset, d, out, get_vector_offset(FACTORS + q, d))
    return 0.0


@jit_inline
def _average_in_place(values: np.ndarray) -> None:
    total = 0.0
    for j in range(len(values)):
        total += load_scalar(values, j)
    for j in range(len(values)):
        store_scalar(values, j, total / len(values))


@jit_function
def _fit_loadings(
    sketch: np.ndarray, noise: np.ndarray, scratch: _Scratch, loadings: np.ndarray, terms: np.ndarray
) -> None:
    """Write the best `loadings`, (q, d), for `sketch` and the `noise` variances, (d,).

    The diagonal of `scratch.matrix` gets the eigenvalues of the whitened sketch.
    `terms` is (2, d). It gets the variance that the loadings explain in each feature, and the feature's posterior
    variance in the factors, which is its leverage times its noise variance. The rotation is the smallest possible,
    so that successive iterates can be extrapolated.
    """
    d, q = len(noise), len(scratch.floors)
    _compute_whitened_gram(sketch, noise, scratch)
    diagonalize_matrix(scratch.matrix, q, scratch.transform)
    _multiply_matrix(scratch.transform, q, sketch, d, loadings)
    for index in range(2 * d):
        store_scalar(terms, index, 0.0)
    for f in range(q):
        eigenvalue = scratch.matrix[f * q + f]
        signal = max(eigenvalue - 1, MIN_SIGNAL)
        factor, posterior_variance = np.sqrt(signal / max(eigenvalue, MIN_SIGNAL)), 1 / (1 + signal)
        for j in range(d):
            loading = load_scalar(loadings, f * d + j) * factor
            store_scalar(loadings, f * d + j, loading)
            store_scalar(terms, j, load_scalar(terms, j) + loading * loading)
            store_scalar(terms, d + j, load_scalar(terms, d + j) + loading * loading * posterior_variance)


@distribution.maximize_params.register(FactorKernels)
@jit_allocating
def _maximize_factor_analyzers(model: FactorKernels, stats: np.ndarray, old: np.ndarray, new: np.ndarray) -> float:
    """Alternate between the loadings and the noise variances. An empty component keeps its parameters from `old`.

    The last noise update is that of EM, the variance that the loadings leave. In a Heywood case it approaches 0 only as
    1 / iterations, so features of high leverage first get the multiplicative update of Zhou, Hu, Zhou and Lange (2019).
    """
    d, q, n_floored = len(model.floors), model.n_factors, 0.0
    scratch, terms, variances = _allocate_scratch(d, q), np.empty(2 * d), np.empty(d)
    variance_offset, factor_offset = get_vector_offset(VARIANCES, d), get_vector_offset(FACTORS, d)
    for k in range(len(new)):
        source, out = stats[k], new[k]
        if not source[0] > 0:
            copy_elements(old[k], 1, len(out) - 1, out, 1)
            continue
        noise = out[variance_offset:factor_offset]
        copy_elements(source, 1, d, out, 1)
        copy_elements(source, variance_offset, d, variances, 0)
        copy_elements(source, get_vector_offset(FACTORS + q, d), d, noise, 0)
        if model.is_spherical:
            _average_in_place(variances)
        for update in range(MAX_NOISE_UPDATES + 1):
            _fit_loadings(source[factor_offset:], noise, scratch, out[factor_offset:], terms)
            if model.is_spherical:
                _average_in_place(terms[:d])
                _average_in_place(terms[d:])
            n_slow = 0
            for j in range(d if update < MAX_NOISE_UPDATES else 0):
                n_slow += load_scalar(terms, d + j) > MAX_EM_LEVERAGE * load_scalar(noise, j)
            for j in range(d):
                variance, current = load_scalar(variances, j) + model.reg_covar, load_scalar(noise, j)
                value, posterior_variance = variance - load_scalar(terms, j), load_scalar(terms, d + j)
                floor = max(load_scalar(model.floors, j), model.margin * max(variance, load_scalar(terms, j)))
                if not n_slow:
                    n_floored += value < floor
                    store_scalar(noise, j, max(value, floor))
                elif MAX_EM_LEVERAGE * current < posterior_variance < current:
                    ratio = max(value - posterior_variance, 0.0) / (current - posterior_variance)
                    store_scalar(noise, j, max(current * np.sqrt(max(ratio, MIN_NOISE_RATIO)), floor))
            if not n_slow:
                break
        for f in range(q):
            if not scratch.matrix[f * q + f] > MIN_SIGNAL:  # the sketch has no direction for this factor
                for j in range(d):
                    out[factor_offset + f * d + j] = (draw_uniform(f, j) - 0.5) * np.sqrt(MIN_SIGNAL * noise[j] / d)
    return n_floored


@distribution.compute_scales.register(FactorKernels)
@jit_allocating
def _compute_factor_scales(model: FactorKernels, params: np.ndarray, scales: np.ndarray) -> None:
    """The scales come from the diagonal of inv(C), which stays finite as a noise variance approaches 0."""
    d, q = len(model.floors), model.n_factors
    scratch = _allocate_scratch(d, q)
    variance_offset, factor_offset = get_vector_offset(VARIANCES, d), get_vector_offset(FACTORS, d)
    for k in range(len(params)):
        component_params, out = params[k], scales[k]
        _compute_projection(component_params, d, scratch, out[factor_offset:])
        for j in range(d):
            store_scalar(out, variance_offset + j, 1 / load_scalar(component_params, variance_offset + j))
        for f in range(q):
            for j in range(d):
                explained = load_scalar(out, factor_offset + f * d + j) ** 2
                store_scalar(out, variance_offset + j, load_scalar(out, variance_offset + j) - explained)
        for j in range(d):
            store_scalar(out, 1 + j, np.sqrt(abs(load_scalar(out, variance_offset + j))))
        for f in range(q):
            copy_elements(out, 1, d, out, factor_offset + f * d)


@distribution.repair_params.register(FactorKernels)
@jit_function
def _repair_noise_variances(model: FactorKernels, em_params: np.ndarray, extrapolated: np.ndarray) -> None:
    d = len(model.floors)
    for k in range(len(extrapolated)):
        for j in range(d):
            index = k * extrapolated.shape[1] + get_vector_offset(VARIANCES, d) + j
            floor = max(distribution.EXTRAPOLATION_FLOOR * load_scalar(em_params, index), load_scalar(model.floors, j))
            store_scalar(extrapolated, index, max(load_scalar(extrapolated, index), floor))
