"""Dissimilarity metrics for K-medoids."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numba.extending import is_jitted
from numpy.typing import DTypeLike

from ...data.chunk import make_read_only
from ...engine.blocks import MIN_THREADED_ROWS
from ...engine.threads import map_on_threads
from ...kernels.checks import compute_inverse_norms
from ...kernels.medoids.gower import CATEGORICAL, compute_gower
from ...kernels.medoids.pairwise import (
    EUCLIDEAN,
    HAMMING,
    MANHATTAN,
    SQUARED,
    RowFunction,
    compute_pairwise,
    compute_pairwise_jitted,
    find_column_minima,
)

METRIC_CODES = {
    "euclidean": EUCLIDEAN,
    "sqeuclidean": SQUARED,
    "manhattan": MANHATTAN,
    "cosine": SQUARED,
    "hamming": HAMMING,
}
CACHE_BLOCK_ELEMENTS = (
    2**20
)  # dissimilarities per block; a few megabytes stay cached between computing and scanning them


class OrdinalFeature(NamedTuple):
    """A feature of ordered categories: its index, its sorted codes, and the scaled rank of each code."""

    column: int
    codes: tuple[float, ...]
    ranks: tuple[float, ...]


@dataclass(frozen=True)
class Gower:
    """Gower's dissimilarity (Gower, 1971), for rows of category codes and numbers, with NaN for missing values."""

    scales: tuple[float, ...]  # per feature: 1 / range, or CATEGORICAL
    min_observed: int = 0  # observed values that a row needs to be a medoid
    ordinals: tuple[OrdinalFeature, ...] = ()

    @classmethod
    def from_ranges(cls, ranges: np.ndarray, ordinals: tuple[OrdinalFeature, ...] = ()) -> Gower:
        """Build the metric from `ranges`, (d,), with NaN for categorical features. A zero range gets scale 0."""
        scales = np.divide(1, ranges, out=np.zeros(len(ranges)), where=ranges > 0)
        scales[np.isnan(ranges)] = CATEGORICAL
        scales[[feature.column for feature in ordinals]] = 1
        return cls(tuple(scales.tolist()), ordinals=ordinals)

    def convert_to_ranks(self, X: np.ndarray) -> np.ndarray:
        """Return `X` with the codes of ordered categories replaced by their scaled ranks, or NaN if they have none."""
        X = X.copy() if self.ordinals else X
        for column, codes, ranks in self.ordinals:
            indices = np.searchsorted(codes, X[:, column]).clip(max=len(codes) - 1)
            X[:, column] = np.where(np.take(codes, indices) == X[:, column], np.take(ranks, indices), np.nan)
        return make_read_only(X)

    def restrict_medoids(self, X: np.ndarray, n_medoids: int) -> Gower:
        """Return a copy that requires a medoid to have over half the observed values of the most complete rows.

        The reference is the `n_medoids`-th most complete row of `X`. A row with few observed values is close to every
        row that matches them, so it would minimize the loss without representing its cluster.
        """
        n_observed = int(np.sort(_count_observed(X))[-n_medoids:].min())
        return replace(self, min_observed=min(n_observed // 2 + 1, n_observed))


Dissimilarity = str | Gower | RowFunction


def _count_observed(X: np.ndarray) -> np.ndarray:
    return X.shape[1] - np.isnan(X).sum(axis=1)


def find_eligible_rows(X: np.ndarray, metric: Dissimilarity) -> np.ndarray:
    """Return a boolean mask, (n_rows,), of the rows of `X` that have enough observed values to be medoids."""
    return _count_observed(X) >= metric.min_observed if isinstance(metric, Gower) else np.ones(len(X), bool)


def is_python_metric(metric: Dissimilarity) -> bool:
    """Return whether `metric` needs one interpreted Python call per pair of rows."""
    return callable(metric) and not is_jitted(metric)


def _normalize_rows(X: np.ndarray) -> np.ndarray:
    """Return unit-norm rows, (n_rows, d + 1). Zero rows map to the extra axis, orthogonal to all other rows."""
    scales = compute_inverse_norms(make_read_only(X), np.dtype(np.float64), X.shape[1])
    out = np.empty((len(X), X.shape[1] + 1), X.dtype)
    np.multiply(X, scales[:, None], out=out[:, :-1])
    out[:, -1] = scales == 0
    return out


def compute_dissimilarities(
    A: np.ndarray, B: np.ndarray, metric: Dissimilarity, dtype: DTypeLike | None = None, factor: float = 1.0
) -> np.ndarray:
    """Return `factor * metric(a, b)` for each row a of `A` and b of `B`, (len(A), len(B)), in `dtype`.

    `metric` is a key of `METRIC_CODES`, a `Gower` or a function of two rows. `dtype` defaults to that of the inputs.
    """
    precision = np.result_type(A, B)
    A, B = np.ascontiguousarray(A, precision), np.ascontiguousarray(B, precision)
    out = np.empty((len(A), len(B)), dtype or precision)
    if isinstance(metric, str):
        if metric == "cosine":
            A, B = _normalize_rows(A), _normalize_rows(B)
            factor /= 2
        elif metric == "hamming":
            factor /= A.shape[1]
        compute_pairwise(make_read_only(A), make_read_only(B), METRIC_CODES[metric], factor, out)
        return out
    A, B = make_read_only(A), make_read_only(B)
    if isinstance(metric, Gower):
        compute_gower(metric.convert_to_ranks(A), metric.convert_to_ranks(B), np.array(metric.scales), factor, out)
        return out
    if is_jitted(metric):
        compute_pairwise_jitted(A, B, metric, factor, out)
    else:
        columns = list(B)
        for row, a in zip(out, A, strict=True):
            row[:] = [factor * metric(a, b) for b in columns]
    if not (out.min() >= 0 and out.max() < np.inf):
        raise ValueError(f"metric must return finite, non-negative numbers, but metric={metric!r} did not")
    return out


def compute_float32_scale(typical: np.ndarray) -> float:
    """Return the power of two that scales `typical.max()` to [0.5, 1): exactly, and into the float32 range."""
    return 2.0 ** -int(np.frexp(typical.max())[1])


def find_nearest_medoids(X: np.ndarray, medoids: np.ndarray, metric: Dissimilarity) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's nearest medoid index and its dissimilarity, both (n_rows,), computed in cache-sized blocks."""
    labels, nearest = np.empty(len(X), np.intp), np.empty(len(X))
    size = max(CACHE_BLOCK_ELEMENTS // len(medoids), 64)

    def label_block(start: int) -> None:
        rows = slice(start, start + size)
        if not callable(metric):  # symmetric, and the kernel vectorizes over its second argument
            matrix = compute_dissimilarities(medoids, X[rows], metric)
        else:
            matrix = np.ascontiguousarray(compute_dissimilarities(X[rows], medoids, metric).T)
        find_column_minima(matrix, labels[rows], nearest[rows])

    map_on_threads(label_block, range(0, len(X), size), len(X) >= MIN_THREADED_ROWS and not is_python_metric(metric))
    return labels, nearest
