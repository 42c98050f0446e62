"""A mixture's computations between E-step passes: those on the weights, and the interface to the distribution.

Each of these is a float64 array with one row per component, whose column 0 belongs to the mixing weight:

    params        the weight, then the distribution's parameters
    coefficients  the log weight plus the log-density's constant, then the values that the pass needs for the rest
    stats         the fraction of the rows, then the distribution's statistics for a total weight of 1
"""

from typing import Any, NamedTuple

import numpy as np

from ...engine.interfaces import MATRIX, NUMBER, VECTOR, Interface
from ...engine.jit import serial_kernel
from ...engine.jit_functions import jit_function
from ...engine.memory import load_scalar, store_scalar
from ..em import extrapolate_squarem

DISTRIBUTION = Interface("distribution")
TINY = 1e-300  # replaces 0 in a logarithm, so that 0 log 0 is 0
# The fraction of a weight or probability that extrapolation must keep, since 0 is a fixed point of EM.
EXTRAPOLATION_FLOOR = 0.1
WEIGHT_EPSILON = 1e-4  # keeps the Fisher metric finite for an empty component


@DISTRIBUTION.declare_method(MATRIX, MATRIX)
def compute_coefficients(distribution: Any, params: np.ndarray, coefficients: np.ndarray) -> float:
    """Add the log-density constants to column 0 of `coefficients`, and fill its other columns from `params`.

    Returns the prior's contribution to the objective, or NaN if `params` is invalid.
    """
    raise NotImplementedError


@DISTRIBUTION.declare_method(VECTOR, NUMBER, MATRIX, MATRIX)
def read_statistics(
    distribution: Any, sums: np.ndarray, scale: float, coefficients: np.ndarray, stats: np.ndarray
) -> float:
    """Fill `stats` from the flat `sums` of a pass, multiplied by `scale`.

    Returns nonzero if it changed `coefficients` so that repeating the pass gives more precise sums.
    """
    raise NotImplementedError


@DISTRIBUTION.declare_method(MATRIX, MATRIX, MATRIX)
def maximize_params(distribution: Any, stats: np.ndarray, old: np.ndarray, new: np.ndarray) -> float:
    """Write the M-step's parameters to `new`, whose weights are already set. Return how many are floored."""
    raise NotImplementedError


@DISTRIBUTION.declare_method(MATRIX, MATRIX)
def compute_scales(distribution: Any, params: np.ndarray, scales: np.ndarray) -> None:
    """Write the approximate square root of each parameter's Fisher information to `scales`, for a weight of 1."""


@DISTRIBUTION.declare_method(MATRIX, MATRIX)
def repair_params(distribution: Any, em_params: np.ndarray, extrapolated: np.ndarray) -> None:
    """Project `extrapolated` onto the valid parameters in place, given the unaccelerated step's `em_params`."""


@jit_function
def skip_repair(distribution: Any, em_params: np.ndarray, extrapolated: np.ndarray) -> None:
    """Implement `repair_params` as a no-op, where `compute_coefficients` returns NaN for any invalid extrapolation."""


class MixtureKernels(NamedTuple):
    distribution: np.ndarray  # an interface handle
    fixed_params: np.ndarray  # values of the fixed parameters and NaN for the free ones; empty if none is fixed


@jit_function
def _normalize_weights(params: np.ndarray) -> None:
    total = 0.0
    for k in range(len(params)):
        total += params[k, 0]
    for k in range(len(params)):
        params[k, 0] /= total


@serial_kernel
def compute_mixture_coefficients(mixture: MixtureKernels, params: np.ndarray, coefficients: np.ndarray) -> float:
    """Fill `coefficients` from `params`. Return the prior's part of the objective, or NaN for invalid parameters."""
    for k in range(len(params)):
        coefficients[k, 0] = np.log(max(params[k, 0], TINY))
    return compute_coefficients(mixture.distribution, params, coefficients)


@serial_kernel
def read_mixture_statistics(
    mixture: MixtureKernels, sums: np.ndarray, scale: float, coefficients: np.ndarray, stats: np.ndarray
) -> float:
    """Call `read_statistics` on the mixture's distribution."""
    return read_statistics(mixture.distribution, sums, scale, coefficients, stats)


@serial_kernel
def run_mixture_m_step(mixture: MixtureKernels, stats: np.ndarray, old: np.ndarray, new: np.ndarray) -> float:
    """Set pi_k = N_k / N in `new`, run the distribution's M-step, and restore the fixed parameters.

    Returns the number of floored parameters.
    """
    for k in range(len(new)):
        new[k, 0] = stats[k, 0]
    _normalize_weights(new)
    n_floored = maximize_params(mixture.distribution, stats, old, new)
    for i in range(mixture.fixed_params.size):
        if not np.isnan(load_scalar(mixture.fixed_params, i)):
            store_scalar(new, i, load_scalar(mixture.fixed_params, i))
    return n_floored


@jit_function
def _compute_mixture_scales(mixture: MixtureKernels, params: np.ndarray, scales: np.ndarray) -> None:
    compute_scales(mixture.distribution, params, scales)
    width = scales.shape[1]
    for k in range(len(params)):
        root = np.sqrt(params[k, 0] + WEIGHT_EPSILON)
        scales[k, 0] = 1 / root
        for i in range(k * width + 1, (k + 1) * width):
            store_scalar(scales, i, load_scalar(scales, i) * root)


@serial_kernel
def estimate_mixture_improvement(
    mixture: MixtureKernels, first: np.ndarray, second: np.ndarray, scales: np.ndarray
) -> float:
    """Return the squared length of the step from `first` to `second` in the Fisher metric, stored in `scales`."""
    _compute_mixture_scales(mixture, first, scales)
    squared_length = 0.0
    for i in range(scales.size):
        squared_length += ((load_scalar(second, i) - load_scalar(first, i)) * load_scalar(scales, i)) ** 2
    return squared_length


@serial_kernel
def extrapolate_mixture(
    mixture: MixtureKernels,
    slots: np.ndarray,
    path: tuple[int, int, int],
    max_length: float,
    target: int,
    scales: np.ndarray,
) -> float:
    """Write the SQUAREM extrapolation of the three iterates `slots[path]` to `slots[target]`, and repair it.

    `slots` is (N_SLOTS, n_components, n_params). Returns the step length before it is limited to `max_length`.
    """
    em_params, extrapolated = slots[path[2]], slots[target]
    _compute_mixture_scales(mixture, slots[path[1]], scales)
    step_length = extrapolate_squarem(slots[path[0]], slots[path[1]], em_params, scales, max_length, extrapolated)
    for k in range(len(extrapolated)):
        extrapolated[k, 0] = max(extrapolated[k, 0], EXTRAPOLATION_FLOOR * em_params[k, 0])
    _normalize_weights(extrapolated)
    repair_params(mixture.distribution, em_params, extrapolated)
    return step_length
