"""Standardization, which keeps the column with the largest scale from dominating the clustering."""

import numpy as np
lazy from sklearn.preprocessing import StandardScaler

from ..data.factory import NamedArray
from ..data.validation import ChunkSchema

MAX_DEVIATION_RATIO = 10  # beyond this, a column contributes under 1% as much as another to a squared distance
UNSCALED_METRICS = "cosine", "hamming", "gower"  # centering changes angles; the others are scale-free
SLICE_ELEMENTS = 1 << 16  # fits the CPU cache


def _compute_deviations(X: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Return the weighted standard deviation of each column, in one pass.

    Sums are taken about the row with the largest weight, so that a constant column gives exactly 0.
    """
    weights = np.ones(len(X)) if weights is None else weights
    reference_point = X[weights.argmax()].astype(np.float64)
    sums = np.zeros(X.shape[1])
    squared_sums = np.zeros(X.shape[1])
    slice_rows = max(SLICE_ELEMENTS // X.shape[1], 1)
    for start in range(0, len(X), slice_rows):
        rows = slice(start, start + slice_rows)
        offsets = X[rows] - reference_point
        sums += weights[rows] @ offsets
        squared_sums += weights[rows] @ np.square(offsets, out=offsets)
    total = weights.sum()
    return np.sqrt(squared_sums / total - (sums / total) ** 2)


def find_standardization_reason(X: NamedArray, weights: np.ndarray | None) -> str | None:
    """Return a note for the user if the columns' deviations differ by more than `MAX_DEVIATION_RATIO`, else None."""
    with np.errstate(all="ignore"):  # the fit reports invalid values
        deviations = _compute_deviations(X.values, weights)
    varying = np.flatnonzero(np.isfinite(deviations) & (deviations > 0))
    if not len(varying):
        return None
    max_index = varying[deviations[varying].argmax()]
    min_index = varying[deviations[varying].argmin()]
    ratio = deviations[max_index] / deviations[min_index]
    if ratio <= MAX_DEVIATION_RATIO:
        return None
    return (
        f"Standardized, since {X.columns[max_index]} varies {ratio:,.0f} times as much as {X.columns[min_index]}. "
        "--no-standardize keeps the units."
    )


def fit_scaler(X: NamedArray, weights: np.ndarray | None) -> StandardScaler:
    ChunkSchema("StandardScaler", True, feature_names=X.columns).make_chunk(np.asarray(X.values))  # validates X
    return StandardScaler().fit(X.values, sample_weight=weights)
