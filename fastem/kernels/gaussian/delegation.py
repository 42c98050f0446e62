"""Delegating methods for a distribution that wraps a Gaussian one.

The wrapper stores the Gaussian's handle as `inner`. Its additional columns come last in every array, where the
Gaussian kernels ignore them.
"""

from typing import Any

import numpy as np

from ...engine.jit_functions import jit_function
from ..mixture import distribution


@jit_function
def compute_inner_coefficients(model: Any, params: np.ndarray, coefficients: np.ndarray) -> float:
    return distribution.compute_coefficients(model.inner, params, coefficients)


@jit_function
def read_inner_statistics(
    model: Any, sums: np.ndarray, scale: float, coefficients: np.ndarray, stats: np.ndarray
) -> float:
    return distribution.read_statistics(model.inner, sums, scale, coefficients, stats)


@jit_function
def compute_inner_scales(model: Any, params: np.ndarray, scales: np.ndarray) -> None:
    distribution.compute_scales(model.inner, params, scales)


def register_m_step(kernels_class: type) -> Any:
    """Register the delegating methods for `kernels_class`, and return a decorator that registers its M-step."""
    distribution.compute_coefficients.register(kernels_class)(compute_inner_coefficients)
    distribution.read_statistics.register(kernels_class)(read_inner_statistics)
    distribution.compute_scales.register(kernels_class)(compute_inner_scales)
    distribution.repair_params.register(kernels_class)(distribution.skip_repair)
    return distribution.maximize_params.register(kernels_class)
