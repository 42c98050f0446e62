"""A ridge prior on the correlations (Schafer, 1997) of components that have too few complete rows.

A hyperplane passes through any d complete rows. Rows with a missing value do not constrain the variance across it, so
the likelihood is unbounded however many of them the component has.
"""

from typing import Any, NamedTuple

import numpy as np

from ...engine.jit_functions import jit_allocating
from ..arrays import copy_array
from ..mixture import distribution
from .delegation import register_m_step

PRIOR_ROWS = 2.0  # with a component's variances and no correlation
# The prior fades out over this range of expected complete rows per column, since the actual count varies.
FULL_PRIOR_ROWS, NO_PRIOR_ROWS = 2.0, 3.0


class CorrelationPriorKernels(NamedTuple):
    inner: Any  # handle of the wrapped distribution
    n_features: int
    n_observations: float
    complete_fraction: float  # of the rows, which have no missing value
    is_tied: bool


@register_m_step(CorrelationPriorKernels)
@jit_allocating
def _maximize_with_prior(model: CorrelationPriorKernels, stats: np.ndarray, old: np.ndarray, new: np.ndarray) -> float:
    d, shrunk_stats = model.n_features, np.empty(stats.shape)
    copy_array(stats, shrunk_stats)
    for k in range(len(stats)):
        count = model.n_observations * (1.0 if model.is_tied else stats[k, 0])
        strength = (NO_PRIOR_ROWS - count * model.complete_fraction / (d + 1)) / (NO_PRIOR_ROWS - FULL_PRIOR_ROWS)
        if strength > 0:
            factor = count / (count + PRIOR_ROWS * min(strength, 1.0))
            for index in range(d * d):
                shrunk_stats[k, 1 + d + index] *= factor if index % (d + 1) else 1.0
    return distribution.maximize_params(model.inner, shrunk_stats, old, new)
