"""Special functions that Numba lacks."""

import numpy as np

from ..engine.jit_functions import jit_function

MIN_SERIES_ARGUMENT = 12  # from this argument on, the asymptotic series has float64 precision


@jit_function
def compute_digamma_minus_log(x: float) -> float:
    """Return digamma(x) - log(x) for x > 0, without cancellation at large x."""
    value, initial_x = 0.0, x
    while x < MIN_SERIES_ARGUMENT:
        value, x = value - 1 / x, x + 1
    y = 1 / (x * x)
    series = y * (1 / 12 - y * (1 / 120 - y * (1 / 252 - y * (1 / 240 - y * (1 / 132 - y * 691 / 32760)))))
    return value + np.log(x / initial_x) - 0.5 / x - series


@jit_function
def compute_digamma(x: float) -> float:
    return compute_digamma_minus_log(x) + np.log(x)
