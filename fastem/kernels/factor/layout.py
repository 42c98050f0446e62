"""The arrays of a factor analyzer with d features and q factors, whose covariance is C = Lambda Lambda' + Psi.

A component's row in each array starts with one number, and continues with vectors of length d:

    params        weight    means  noise variances  the q columns of Lambda
    coefficients  constant  means  noise variances  the q rows of the projection W, with inv(C) = inv(Psi) - W'W
    stats         weight    means  variances        the q columns of the sketch F, then the noise variances

For the sample covariance S, the sketch is the Nystroem approximation F F' = S W' inv(W S W') W S. It equals S in the
directions of W, and never exceeds it.

The sums of a pass are the counts, and then q + 2 padded vectors for each component. With delta = x - mean, these are
the weighted sums of delta^2, of delta, and of delta times each element of W delta.
"""

from ...engine.jit_functions import jit_inline
from ..rows import MAX_BLOCK_LANES, MAX_FLOAT64_LANES, round_up_to_multiple

MEANS, VARIANCES, FACTORS = range(3)  # vector indices in a row of `params`, `coefficients` or `stats`
SQUARES, DELTAS, PRODUCTS = range(3)  # vector indices in a component's sums


@jit_inline
def get_vector_offset(index: int, d: int) -> int:
    """Return the column at which the vector `index` starts."""
    return 1 + index * d


@jit_inline
def get_padded_length(d: int) -> int:
    """Return the length of one vector of sums: a multiple of the widest register block."""
    return round_up_to_multiple(d, MAX_BLOCK_LANES)


@jit_inline
def get_sums_offset(k: int, n_components: int, d: int, n_factors: int) -> int:
    """Return the index of the first sum of component `k`. For `k = n_components`, this is the number of sums."""
    return round_up_to_multiple(n_components, MAX_FLOAT64_LANES) + k * (PRODUCTS + n_factors) * get_padded_length(d)
