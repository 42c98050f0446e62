"""The user's options for a mixture fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...distributions.base import Distribution, NamedArrays
from ...kernels.search.config import DEFAULT_SEARCH_CONFIG, SearchConfig
from .initialization import MixtureInitializer
from .runner import Callback, Observer

MIN_TOL, EXACT_ROWS = 1e-7, 1000  # up to EXACT_ROWS rows, the log-likelihood is accurate to published digits
MAX_TOL = 4e-5


@dataclass
class FitConfig:
    """`initial_params` holds the user-supplied arrays. EM does not update those listed in `fixed_names`."""

    n_components: int
    tol: float | None  # None selects `compute_default_tol`
    max_iter: int
    accelerate: bool
    is_search_enabled: bool
    init_params: str
    n_init: int
    initial_params: NamedArrays
    fixed_names: Sequence[str]
    rng: np.random.Generator
    callback: Callback = None
    is_resumed: bool = False  # whether `warm_start` continues the previous fit
    # Returns the distribution with a prior, given the parameters of a preliminary fit.
    add_prior: Callable[[Distribution, np.ndarray], Distribution] | None = None
    search: SearchConfig = DEFAULT_SEARCH_CONFIG
    # Returns initial parameters, given `init_params`, in place of those from a partition of the raw sample.
    initialize: Callable[[MixtureInitializer, str], np.ndarray] | None = None
    observer: Observer = None  # follows the runs on all rows


def compute_default_tol(n_rows: Any) -> Any:
    """Return the default tolerance, which grows with the square of `n_rows` up to MAX_TOL.

    With many rows, the slow final steps cost more, and change the fit by less than its sampling error.
    """
    return np.minimum(MIN_TOL * np.maximum(n_rows / EXACT_ROWS, 1) ** 2, MAX_TOL)
