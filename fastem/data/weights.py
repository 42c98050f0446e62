"""The meaning of `sample_weight`: whether weights count rows, and the sample size that they imply."""

import math
import os
import warnings
from typing import Any, NamedTuple

import numpy as np

PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(__file__)) + os.sep  # warnings point to the caller outside it
WEIGHT_TYPES = ("auto", "frequency", "sampling")
RELATIVE_TOLERANCE = 1e-6  # a few float32 operations on a count
MAX_TOLERANCE = 1e-3  # without a limit, every large weight would be close to an integer
MIN_AMBIGUOUS_MEAN_WEIGHT = 10  # smaller integers are too coarse to be rounded survey weights
MAX_DISCRETE_VALUES = 10  # a column with at most this many distinct values is a category or a rating
MIN_GRID_POINTS_PER_ROW = 10  # on a grid this sparsely occupied, most rows of a frequency table would occur once
MAX_PROBED_ROWS = 100_000  # bounds the cost of sorting the columns


class AmbiguousWeightsWarning(UserWarning):
    """Integer weights were taken as counts, although they may be rounded survey weights."""


def is_near_integer(values: Any) -> Any:
    """Return whether each of the non-negative `values` is an integer to within rounding error."""
    rounded = np.rint(values)
    return abs(values - rounded) <= np.minimum(RELATIVE_TOLERANCE * np.maximum(rounded, 1), MAX_TOLERANCE)


class WeightStatistics(NamedTuple):
    """What determines the sample size of weighted rows. For several groups of rows, each field is an array."""

    total: Any
    effective_size: Any  # Kish's (Σw)² / Σw², which unlike Σw² neither underflows nor overflows
    are_integers: Any

    def merge(self, other: WeightStatistics) -> WeightStatistics:
        """Return the statistics of the union of both sets of rows."""
        if not (self.total and other.total):
            return self if self.total else other
        total = self.total + other.total
        effective_size = 1 / sum((part.total / total) ** 2 / part.effective_size for part in (self, other))
        return WeightStatistics(total, effective_size, self.are_integers and other.are_integers)

    def is_frequency(self, weight_type: str = "auto") -> Any:
        """Return whether the weights count rows. Weights that all round to 0 do not."""
        return self.are_integers & (self.total > 0.5) if weight_type == "auto" else weight_type == "frequency"

    def count_observations(self, weight_type: str = "auto") -> Any:
        """Return the sample size: the sum of frequency weights, or the effective size of sampling weights."""
        total = np.where(self.are_integers & (self.total > 0.5), np.rint(self.total), self.total)
        sizes = np.where(self.is_frequency(weight_type), total, self.effective_size)
        return sizes if sizes.ndim else float(sizes)


def compute_weight_statistics(weights: np.ndarray, n_rows: int) -> WeightStatistics:
    """Return the statistics of the `weights` of `n_rows` rows. Empty `weights` mean that all are 1."""
    if not len(weights):
        return WeightStatistics(n_rows, n_rows, True)
    if not (max_weight := weights.max()):
        return WeightStatistics(0.0, 0.0, True)
    scaled = weights / max_weight
    effective_size = float(scaled.sum() ** 2 / np.square(scaled).sum())
    return WeightStatistics(float(weights.sum()), effective_size, bool(is_near_integer(weights).all()))


def compute_group_weight_statistics(weights: np.ndarray, group_of_row: np.ndarray, n_groups: int) -> WeightStatistics:
    """Return the statistics of each group, as arrays of shape (n_groups,). `group_of_row` holds group indices."""
    totals = np.bincount(group_of_row, weights, n_groups)
    with np.errstate(all="ignore"):  # a group may be empty
        effective_sizes = 1 / np.bincount(group_of_row, np.square(weights / totals[group_of_row]), n_groups)
    return WeightStatistics(
        totals, effective_sizes, np.bincount(group_of_row, ~is_near_integer(weights), n_groups) == 0
    )


def count_stream_observations(
    total_weight: float, n_observations: float, batch: WeightStatistics, weight_type: str
) -> float:
    """Return the sample size of a stream after `batch`, given its `total_weight` and `n_observations` before it."""
    are_counts = math.isclose(total_weight, n_observations, rel_tol=RELATIVE_TOLERANCE)
    return WeightStatistics(total_weight, n_observations, are_counts).merge(batch).count_observations(weight_type)


def _has_continuous_rows(X: np.ndarray) -> bool:
    """Return whether the rows of `X` occupy a small part of the grid that their columns' smallest steps define.

    The bin centers of a histogram occupy most of it.
    """
    n_grid_points = 1.0
    for column in X.T:
        values = np.unique(column[~np.isnan(column)]).astype(np.float64)
        if len(values) > MAX_DISCRETE_VALUES:
            n_grid_points *= 1 + float(values[-1] - values[0]) / float(np.diff(values).min())
            if n_grid_points > MIN_GRID_POINTS_PER_ROW * len(X):
                return True
    return False


def warn_if_ambiguous(X: Any, weights: np.ndarray) -> None:
    """Warn if `weights` are large integers although the rows of `X` are continuous, and so would rarely repeat."""
    if not isinstance(X, np.ndarray) or X.dtype.kind not in "fiu" or not weights.any():
        return
    X, weights = X[:MAX_PROBED_ROWS], weights[:MAX_PROBED_ROWS]
    mean_weight = weights.sum() / max(np.count_nonzero(weights), 1)
    if mean_weight >= MIN_AMBIGUOUS_MEAN_WEIGHT and is_near_integer(weights).all() and _has_continuous_rows(X):
        warnings.warn(
            f'sample_weight holds integers with a mean of {mean_weight:.4g}, so weight_type="auto" counts them as '
            'repeats, although the rows of X are continuous. Set weight_type="sampling" if they are survey weights, '
            'or weight_type="frequency" if they are counts.',
            AmbiguousWeightsWarning,
            skip_file_prefixes=(PACKAGE_DIRECTORY,),
        )
