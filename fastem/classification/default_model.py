"""The classifier's default mixtures, which depend on the types and number of columns, and not on their units.

Each column is divided by its deviation within the classes. Up to `MAX_FULL_FEATURES` columns, the covariances are full,
with a ridge that vanishes as the rows outnumber the columns. Wider ones have low rank plus spherical noise.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..data.chunk import Chunk
from ..data.frames import is_frame, is_numeric_frame
from ..estimators.gaussian import GaussianMixture
from ..estimators.mixture import BaseMixture
lazy from ..estimators.factor_analysis import FactorAnalysisMixture
lazy from ..estimators.mixed import MixedMixture

MAX_FULL_FEATURES = 100  # above this, the time and rows that full covariances need grow impractical
RIDGE_FACTOR = 0.5  # times √(columns / rows of a class), the order of the error in a sample covariance's eigenvalues
FACTOR_COUNTS = 1, 2, 3, 5, 8, 12, 20, 32  # BIC changes little between neighbors
ROWS_PER_FACTOR = 4  # with fewer, the factors absorb the noise, whose variance is then underestimated
MIN_RELATIVE_SCALE = 1e-6  # of the range, for a column that is constant within each class


def make_reader(X: Any) -> BaseMixture:
    """Return the mixture that reads X: a mixed one if X has strings, booleans or categories."""
    if isinstance(X, np.ndarray):
        has_categories = X.dtype.kind in "OU" and any(isinstance(value, str) for value in X.flat)
    else:
        has_categories = is_frame(X) and not is_numeric_frame(X)
    return MixedMixture() if has_categories else GaussianMixture()


def compute_column_scales(class_rows: Sequence[Chunk]) -> np.ndarray:
    """Return √(m₄ / 3m₂) of each column, from its moments about the class means.

    For a Gaussian column that is the standard deviation. It is larger for one that seldom deviates, such as a pixel at
    the margin, whose variance in a class is the least reliable.
    """
    lows = np.fmin.reduce([np.fmin.reduce(rows.X) for rows in class_rows])
    highs = np.fmax.reduce([np.fmax.reduce(rows.X) for rows in class_rows])
    ranges = np.where(highs > lows, highs.astype(np.float64) - lows, 1.0)
    second_moments, fourth_moments = np.zeros((2, len(ranges)))
    for rows in class_rows:
        weights, is_observed = rows.get_all_weights(), ~np.isnan(rows.X)
        values = np.where(is_observed, (rows.X - lows) / ranges, 0.0)  # so that a fourth power cannot overflow
        means = np.einsum("i,ij->j", weights, values) / np.einsum("i,ij->j", weights, is_observed)
        squares = np.square(values - means) * is_observed
        second_moments += np.einsum("i,ij->j", weights, squares)
        fourth_moments += np.einsum("i,ij,ij->j", weights, squares, squares)
    relative_scales = np.sqrt(fourth_moments / (3 * np.maximum(second_moments, np.finfo(float).tiny)))
    return ranges * np.where(highs > lows, np.maximum(relative_scales, MIN_RELATIVE_SCALE), 1.0)


def make_numeric_mixture(n_features: int, rows_per_class: float) -> BaseMixture:
    """Return the mixture for the scaled columns."""
    ridge = RIDGE_FACTOR * min(n_features / rows_per_class, 1.0) ** 0.5
    if n_features <= MAX_FULL_FEATURES:
        return GaussianMixture(reg_covar=ridge)
    return FactorAnalysisMixture(noise_type="spherical", reg_covar=ridge)


def list_factor_counts(n_observations: float) -> list[int]:
    return [count for count in FACTOR_COUNTS if count * ROWS_PER_FACTOR <= n_observations] or [0]


def count_supported_components(mixture: Any, n_observations: float) -> float:
    """Return how many components of a numeric default `mixture` have enough rows for their covariances."""
    if isinstance(mixture, GaussianMixture):
        return n_observations / (mixture.n_features_in_ + 1)
    return n_observations / (ROWS_PER_FACTOR * (mixture.n_factors + 1))
