"""Coordinates in which the clusters of a distribution are compact, for initialization and split/merge moves."""

from typing import NamedTuple

import numpy as np

from ..data.chunk import Chunk
from ..engine.threads import get_thread_pools
from ..kernels.cholesky import compute_inverse_cholesky

MIN_REGULARIZATION = 1e-30  # prevents division by 0 in a constant column
CLIP_QUANTILE = 0.02  # values are clipped half an interquantile range beyond this quantile on each side
INFLUENCE_RIDGE = 1e-9  # keeps the scatter of collinear predictors invertible


class RowEmbedding(NamedTuple):
    """The coordinates of the columns of one type. `rows` may be sparse, and may have missing values."""

    rows: Chunk
    regularization: np.ndarray | float = 0.0  # each coordinate's variance below which clusters are indistinguishable


def multiply_serially(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return `a @ b` on one BLAS thread. More would change the rounding, and busy-wait beside the kernel threads."""
    with get_thread_pools("blas").limit(limits=1):
        return a @ b


def impute_medians(rows: Chunk) -> Chunk:
    """Return `rows` with each missing value replaced by its column's median."""
    if not rows.has_missing:
        return rows
    sorted_values = np.sort(rows.X, axis=0)  # NaN comes last
    n_observed = np.count_nonzero(sorted_values == sorted_values, axis=0)
    medians = sorted_values[n_observed // 2, np.arange(sorted_values.shape[1])]
    return Chunk(np.where(np.isnan(rows.X), np.nan_to_num(medians), rows.X), rows.weights)


def clip_outliers(rows: Chunk) -> Chunk:
    """Clip extreme values, which would otherwise each attract an initial center and dominate the column scales."""
    sorted_values = np.sort(rows.X, axis=0)  # NaN comes last
    columns = np.arange(rows.X.shape[1])
    last_indices = np.count_nonzero(sorted_values == sorted_values, axis=0) - 1
    low, high = (
        sorted_values[np.rint(quantile * last_indices).astype(int), columns]
        for quantile in (CLIP_QUANTILE, 1 - CLIP_QUANTILE)
    )
    margins = np.where(high > low, (high - low) / 2, np.inf)
    return Chunk(rows.X.clip(low - margins, high + margins), rows.weights, None, rows.has_missing)


def shrink_distant_rows(rows: Chunk, weights: np.ndarray) -> Chunk:
    """Move the rows beyond the median standardized distance from the mean toward it, to a logarithmic distance.

    In many columns, a heavy-tailed row is farther from all others than a small cluster is, without any extreme value.
    """
    X = impute_medians(rows).X
    mean = np.einsum("i,ij->j", weights, X)
    squares = np.square(X - mean)
    precisions = 1 / (np.einsum("i,ij->j", weights, squares) + MIN_REGULARIZATION)
    distances = np.sqrt(np.einsum("ij,j->i", squares, precisions))
    ratios = np.maximum(distances / (np.median(distances) or np.inf), 1)
    shrunk = mean + (rows.X - mean) * ((1 + np.log(ratios)) / ratios)[:, None]
    return Chunk(shrunk.astype(rows.dtype), rows.weights, None, rows.has_missing)


def compute_influences(rows: Chunk, weights: np.ndarray) -> Chunk:
    """Return each row's influence on one regression of all rows: its residual times each whitened predictor and 1."""
    X = impute_medians(rows).X
    centered = X - np.einsum("i,ij->j", weights, X)
    scatter = multiply_serially((centered * weights[:, None]).T, centered)
    scatter.flat[:: len(scatter) + 1] += INFLUENCE_RIDGE * scatter.diagonal() + MIN_REGULARIZATION
    whitened = multiply_serially(centered, np.nan_to_num(compute_inverse_cholesky(scatter)).T)
    whitened[:, :-1] *= whitened[:, -1:]
    return Chunk(whitened, rows.weights)
