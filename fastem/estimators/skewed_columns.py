"""Find the Gaussian columns of a mixture that a log-normal or negative binomial distribution would suit better."""

import numpy as np

from ..data.base import Source
from ..data.chunk import Chunk
from ..data.encoding import get_column_label
from ..summaries.columns import ColumnSummaries
from ..summaries.moments import divide_or_default
from .fitted_model import FittedMixture

MIN_SKEWNESS = 2.0  # that of an exponential distribution
MAX_LOG_SKEWNESS_RATIO = 0.5  # a small, distant cluster skews the logarithms about as much as the values
MIN_VARIATION = 0.5  # std / mean; a log-normal column with `MIN_SKEWNESS` has 0.6
MIN_LOG_VARIANCE = 1e-9  # below it, the positive values are equal, as in an indicator
MAX_ELEMENTS, MIN_ROWS = 1 << 20, 10_000  # that are examined, evenly spaced
MAX_NAMED_COLUMNS = 3


def _sum_powers(chunk: Chunk, columns: np.ndarray, scales: np.ndarray, stride: int) -> np.ndarray:
    """Return (10, len(columns)) weighted sums of the scaled values.

    They are the powers 0 to 3 of the values, the same for the logarithms of the positive ones, and the weights of the
    negative and the fractional values.
    """
    rows = slice(-chunk.first_row % stride, None, stride)
    X, weights = chunk.X[rows, columns].astype(np.float64), chunk.get_all_weights()[rows]
    scaled = np.nan_to_num(X / scales)
    logs = np.log(scaled, out=np.zeros(X.shape), where=scaled > 0)
    terms = [mask * values**power for mask, values in ((X == X, scaled), (X > 0, logs)) for power in range(4)]
    return np.array([np.einsum("i,ij->j", weights, term) for term in (*terms, X < 0, X % 1 > 0)])


def _compute_variance_and_skewness(power_sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    _, mean, square, cube = divide_or_default(power_sums, power_sums[0])
    variance = np.maximum(square - mean**2, 0)
    return variance, divide_or_default(cube - 3 * mean * variance - mean**3, variance**1.5)


def describe_skewed_columns(model: FittedMixture, source: Source, summaries: ColumnSummaries) -> str | None:
    """Return a note on the non-negative Gaussian columns whose strong skew the logarithm removes, or None."""
    columns = np.array(model.columns_by_type.get("gaussian", ()), np.intp)
    columns = columns[
        (summaries.mean[columns] > 0) & (summaries.std[columns] > MIN_VARIATION * summaries.mean[columns])
    ]
    if not len(columns):
        return None
    stride = max(source.n_rows // max(MAX_ELEMENTS // len(columns), MIN_ROWS), 1)
    sums = source.map_reduce(_sum_powers, columns, summaries.std[columns], stride)
    skewness = _compute_variance_and_skewness(sums[:4])[1]
    log_variance, log_skewness = _compute_variance_and_skewness(sums[4:8])
    is_skewed = (skewness > MIN_SKEWNESS) & (abs(log_skewness) < MAX_LOG_SKEWNESS_RATIO * skewness)
    indices = np.flatnonzero(is_skewed & (log_variance > MIN_LOG_VARIANCE) & (sums[8] == 0))
    if not len(indices):
        return None
    named = indices[np.argsort(-skewness[indices], kind="stable")[:MAX_NAMED_COLUMNS]]
    labels = [get_column_label(model.schema.feature_names, j) for j in columns[named].tolist()]
    listed = ", ".join(f"{label!r} ({value:.1f})" for label, value in zip(labels, skewness[named], strict=True))
    others = f" and {len(indices) - len(named):,} more" * (len(indices) > len(named))
    alternative = ", or 'negative_binomial' for counts" * bool((sums[9, named] == 0).any())
    return (
        f"Strongly skewed Gaussian columns may add clusters. Skewness is high in {listed}{others}. "
        f"Try MixedMixture(columns={ {'lognormal': labels} }){alternative}."
    )
