"""The M-step of a mixture of regressions, represented as a Gaussian mixture over the rows (x, y).

All components have the same marginal distribution of x, so the responsibilities depend only on the regressions, and
missing values are marginalized exactly. Each component's slopes and noise variance come from the last row of its
inverse Cholesky factor.
"""

from typing import Any, NamedTuple

import numpy as np

from ...engine.jit_functions import jit_allocating
from ..cholesky import invert_cholesky
from ..mixture import distribution
from ..rows import MAX_FLOAT64_LANES
from .delegation import register_m_step
from .steps import GaussianKernels, add_outer_product, apply_variance_floors


class RegressionKernels(NamedTuple):
    inner: Any  # handle of the distribution with full covariances
    margin_kernels: GaussianKernels  # the same distribution, with only the relative floor `margin`
    has_equal_noise: bool


@register_m_step(RegressionKernels)
@jit_allocating
def _maximize_regression(model: RegressionKernels, stats: np.ndarray, old: np.ndarray, new: np.ndarray) -> float:
    """Run the unconstrained M-step, then pool the marginals of x in `new`. Return the number of floored variances."""
    n_floored = distribution.maximize_params(model.inner, stats, old, new)
    (n_components, width), d = new.shape, len(model.margin_kernels.floors)
    y, pooled, pooled_noise = d - 1, np.zeros(width), 0.0
    slopes, noise_variances = np.empty((n_components, d)), np.empty(n_components)
    inverse, deltas = np.empty(d * d + MAX_FLOAT64_LANES), np.empty(d)
    for k in range(n_components):
        invert_cholesky(new[k], 1 + d, d, deltas[:0], inverse, deltas)
        deviation = 1 / inverse[d * d - 1]
        for j in range(y):
            slopes[k, j] = -inverse[y * d + j] * deviation
        noise_variances[k] = deviation * deviation
        pooled_noise += new[k, 0] * noise_variances[k]
        for i in range(1, width):
            pooled[i] += new[k, 0] * (new[k, i] - (new[0, i] if i <= d else 0.0))
    for j in range(d):
        pooled[1 + j] += new[0, 1 + j]  # summed about the first mean, so that a constant feature stays exactly constant
    for k in range(n_components):
        for j in range(d):
            deltas[j] = new[k, 1 + j] - pooled[1 + j]
        add_outer_product(model.margin_kernels, new[k, 0], deltas, pooled)

    for k in range(n_components):
        component_params, variance = new[k], pooled_noise if model.has_equal_noise else noise_variances[k]
        for j in range(y):
            component_params[1 + y] += slopes[k, j] * (pooled[1 + j] - component_params[1 + j])
            component_params[1 + j], cross = pooled[1 + j], 0.0
            for i in range(y):
                component_params[1 + d + j * d + i] = pooled[1 + d + j * d + i]
                cross += pooled[1 + d + j * d + i] * slopes[k, i]
            component_params[1 + d + j * d + y] = component_params[1 + d + y * d + j] = cross
            variance += cross * slopes[k, j]
        component_params[d + d * d] = variance
    return n_floored + apply_variance_floors(model.margin_kernels, new)
