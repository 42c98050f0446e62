"""An added uniform component: p(x) = (1 - noise_weight) sum_k weight_k p_k(x) + noise_weight / volume.

The component weights still sum to 1. The last column of the parameters repeats `noise_weight`, the last column of
the coefficients is the weighted log-density of the noise, and the last column of the statistics sums to its fraction
of the rows.
"""

from typing import Any, NamedTuple

import numpy as np

from ...engine.jit_functions import jit_function
from ..mixture import distribution


class NoiseKernels(NamedTuple):
    inner: Any  # handle of the wrapped distribution
    log_volume: float
    floor: float  # lower bound on `noise_weight` and on 1 - `noise_weight`


@distribution.compute_coefficients.register(NoiseKernels)
@jit_function
def _compute_noise_coefficients(model: NoiseKernels, params: np.ndarray, coefficients: np.ndarray) -> float:
    noise_weight = params[0, -1]
    for k in range(len(params)):
        coefficients[k, 0] += np.log1p(-noise_weight)
        coefficients[k, -1] = np.log(max(noise_weight, distribution.TINY)) - model.log_volume
    return distribution.compute_coefficients(model.inner, params, coefficients)


@distribution.read_statistics.register(NoiseKernels)
@jit_function
def _read_noise_statistics(
    model: NoiseKernels, sums: np.ndarray, scale: float, coefficients: np.ndarray, stats: np.ndarray
) -> float:
    is_stale, remaining_weight = distribution.read_statistics(model.inner, sums, scale, coefficients, stats), 1.0
    for k in range(len(stats)):
        remaining_weight -= stats[k, 0]
    for k in range(len(stats)):
        stats[k, -1] = max(remaining_weight, 0.0) / len(stats)
    return is_stale


@distribution.maximize_params.register(NoiseKernels)
@jit_function
def _maximize_noise(model: NoiseKernels, stats: np.ndarray, old: np.ndarray, new: np.ndarray) -> float:
    noise = component_weight = 0.0
    for k in range(len(new)):
        noise, component_weight = noise + stats[k, -1], component_weight + stats[k, 0]
    for k in range(len(new)):
        new[k, -1] = min(max(noise / (noise + component_weight), model.floor), 1 - model.floor)
        if component_weight == 0:
            new[k, 0] = old[k, 0]
    return distribution.maximize_params(model.inner, stats, old, new)


@distribution.compute_scales.register(NoiseKernels)
@jit_function
def _compute_noise_scales(model: NoiseKernels, params: np.ndarray, scales: np.ndarray) -> None:
    distribution.compute_scales(model.inner, params, scales)
    for k in range(len(params)):
        scales[k, -1] = 1 / np.sqrt(params[0, -1] + distribution.WEIGHT_EPSILON)


@distribution.repair_params.register(NoiseKernels)
@jit_function
def _repair_noise_weight(model: NoiseKernels, em_params: np.ndarray, extrapolated: np.ndarray) -> None:
    noise_weight, min_fraction = em_params[0, -1], distribution.EXTRAPOLATION_FLOOR
    for k in range(len(extrapolated)):
        extrapolated[k, -1] = min(
            max(extrapolated[k, -1], min_fraction * noise_weight), 1 - min_fraction * (1 - noise_weight)
        )
