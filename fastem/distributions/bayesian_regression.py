"""Bayesian linear regression (Bishop, section 3.3): mergeable statistics and posterior predictions."""

import functools
from typing import NamedTuple

import numpy as np

from ..data.chunk import Chunk
from ..data.weights import WeightStatistics
from ..kernels.scatter import compute_joint_moments, predict_linear

ROUNDING_TOLERANCE = 1e-14  # the fraction of a sum of squares that may be rounding error
SLICE_ELEMENTS = 1 << 15  # temporaries of this size stay in the CPU cache
MIN_SLICE_ROWS = 256  # a matrix product of fewer rows is slow
SPARSE_SLICE_ELEMENTS = 1 << 21  # sparse rows are densified 16 MB at a time
MAX_CANCELLED_FRACTION = 0.99  # centering that cancels this fraction of a sum of squares loses two digits
CANCELLATION_TOLERANCE = 1e-8  # a difference below this fraction of its operands is recomputed directly

# The keys of `Scatter` in a saved model, in field order. They are part of the file format.
SCATTER_KEYS = ("weight", "mean", "matrix", "n_rows", "has_whole_weights")


class Scatter(NamedTuple):
    """The weighted mean and centered cross products of the rows [x, y].

    `matrix` holds the cross products or, if it has fewer rows than columns, a root R whose R'R equals them.
    """

    weight: float
    mean: np.ndarray
    matrix: np.ndarray
    effective_size: float = 0
    has_integer_weights: bool = True

    @property
    def weight_statistics(self) -> WeightStatistics:
        return WeightStatistics(self.weight, self.effective_size, self.has_integer_weights)

    @property
    def n_observations(self) -> float:
        """The equivalent of `Source.n_observations` for all merged batches."""
        return self.weight_statistics.count_observations()

    @property
    def is_root(self) -> bool:
        return len(self.matrix) < len(self.mean)

    def compute_products(self) -> np.ndarray:
        """Return the centered cross products, (n_features + 1, n_features + 1)."""
        return self.matrix.T @ self.matrix if self.is_root else self.matrix

    def reduce_root(self) -> Scatter:
        """Return the scatter with a triangular root, which reveals only the cross products.

        The initial root consists of the centered rows themselves.
        """
        if not (self.is_root and self.weight):
            return self
        return self._replace(matrix=np.ascontiguousarray(np.linalg.qr(self.matrix, mode="r")))

    def compute_root(self) -> np.ndarray:
        """Return a new matrix R such that R'R is the cross products."""
        if self.is_root:
            return self.matrix.copy()
        factor, inverse = _factorize_products(self.matrix[:-1, :-1])
        root = np.zeros_like(self.matrix)
        root[:-1, :-1] = factor
        root[:-1, -1] = explained = inverse @ self.matrix[:-1, -1]
        root[-1, -1] = np.sqrt(max(self.matrix[-1, -1] - explained @ explained, 0))
        return root


def _factorize_products(products: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return F such that F'F is `products`, and a generalized inverse of F'.

    Directions that hold only rounding error become zero rows. The columns are scaled first, so that their units do
    not reduce the precision.
    """
    norms = np.sqrt(np.maximum(products.diagonal(), 0))
    scales = 1 / np.where(norms > 0, norms, np.inf)
    values, vectors = np.linalg.eigh(products * scales * scales[:, None])
    is_significant = values > ROUNDING_TOLERANCE * values[-1]
    singular_values = np.sqrt(values * is_significant)
    factor = (vectors * singular_values).T * norms
    return factor, (vectors / np.where(is_significant, singular_values, np.inf)).T * scales


def compute_scatter(chunk: Chunk) -> Scatter:
    """Return the scatter of `chunk`, whose `labels` hold the targets."""
    y = np.require(chunk.labels, np.float64, ("C", "W"))
    if chunk.is_sparse:
        return _compute_sparse_scatter(chunk, y)
    d = chunk.X.shape[1] + 1
    weight = chunk.total_weight
    if not weight:
        return Scatter(0.0, np.zeros(d), np.empty((0, d)))
    max_weight_index = int(chunk.weights.argmax()) if len(chunk.weights) else 0
    # Sums about a row avoid cancellation from a large offset.
    reference_point = np.append(chunk.X[max_weight_index], y[max_weight_index])
    summarize = _compute_centered_rows if chunk.n_rows < d else _compute_centered_products
    mean, matrix = summarize(chunk, y, reference_point)
    return Scatter(weight, mean, matrix, *chunk.compute_weight_statistics()[1:])


def _compute_sparse_scatter(chunk: Chunk, y: np.ndarray) -> Scatter:
    size = max(SPARSE_SLICE_ELEMENTS // chunk.X.shape[1], MIN_SLICE_ROWS)
    slices = (slice(start, start + size) for start in range(0, chunk.n_rows, size))
    parts = (Chunk(chunk.get_dense_rows(rows), chunk.weights[rows], y[rows]) for rows in slices)
    return functools.reduce(merge_scatters, map(compute_scatter, parts))


def _compute_centered_rows(chunk: Chunk, y: np.ndarray, reference_point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of [x, y], and the centered rows scaled by the square roots of their weights."""
    weights = chunk.get_all_weights()
    rows = np.column_stack([chunk.X, y])
    rows -= reference_point
    shift = np.einsum("i,ij->j", weights, rows) / chunk.total_weight
    rows -= shift
    rows *= np.sqrt(weights)[:, None]
    return reference_point + shift, rows


def _compute_centered_products(
    chunk: Chunk, y: np.ndarray, reference_point: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of [x, y] and the centered cross products, in two passes if `reference_point` is distant."""
    weight = chunk.total_weight
    first_moments, second_moments = compute_joint_moments(chunk.rows, y, reference_point)
    if (first_moments * (first_moments / weight) > MAX_CANCELLED_FRACTION * second_moments.diagonal()).any():
        reference_point = reference_point + first_moments / weight
        first_moments, second_moments = compute_joint_moments(chunk.rows, y, reference_point)
    symmetric = np.where(np.tri(len(second_moments), dtype=bool), second_moments, second_moments.T)
    shift = first_moments / weight
    return reference_point + shift, symmetric - first_moments[:, None] * shift


def merge_scatters(a: Scatter, b: Scatter) -> Scatter:
    """Return the scatter of the union of the rows of `a` and `b`."""
    if not (a.weight and b.weight):
        return a if a.weight else b
    weight = a.weight + b.weight
    mean_difference = b.mean - a.mean
    between_term = np.sqrt(a.weight / weight * b.weight) * mean_difference
    if len(a.matrix) + len(b.matrix) + 1 < len(mean_difference):
        matrix = np.vstack([a.matrix, b.matrix, between_term])
    else:
        matrix = a.compute_products() + b.compute_products() + np.outer(between_term, between_term)
    mean = a.mean + b.weight / weight * mean_difference
    return Scatter(weight, mean, matrix, *a.weight_statistics.merge(b.weight_statistics)[1:])


class CoefficientCovariance(NamedTuple):
    """The covariance of the coefficients, as `variances` along the rows of `basis`.

    If `basis` has fewer rows than columns, they are orthonormal, and all other directions have `complement_variance`.
    """

    basis: np.ndarray
    variances: np.ndarray
    complement_variance: float

    @classmethod
    def make_from_posterior(
        cls, basis: np.ndarray, eigenvalues: np.ndarray, alpha: float, lambda_: float
    ) -> CoefficientCovariance:
        """Return the inverse of alpha X'X + lambda I, from the eigenvectors and eigenvalues of X'X."""
        is_complete = len(basis) == basis.shape[1]
        return cls(basis, 1 / (alpha * eigenvalues + lambda_), 0.0 if is_complete else 1 / lambda_)

    @classmethod
    def make_from_matrix(cls, matrix: np.ndarray) -> CoefficientCovariance:
        factor, _ = _factorize_products((matrix + matrix.T) / 2)
        return cls(factor, np.ones(len(matrix)), 0.0)

    def compute_matrix(self) -> np.ndarray:
        matrix = (self.basis.T * (self.variances - self.complement_variance)) @ self.basis
        matrix[np.diag_indices_from(matrix)] += self.complement_variance
        return matrix

    def compute_quadratic_form(self, X: np.ndarray) -> np.ndarray:
        """Return x'Σx for each row x of `X`."""
        squared_projections = X @ self.basis.T
        squared_projections *= squared_projections
        basis_variances = squared_projections @ self.variances
        if not self.complement_variance:
            return basis_variances
        squared_norms = np.einsum("ij,ij->i", X, X)
        complement_norms = squared_norms - squared_projections.sum(1)
        is_cancelled = complement_norms < CANCELLATION_TOLERANCE * squared_norms  # e.g. if one column has a large scale
        remainders = X[is_cancelled] - X[is_cancelled] @ self.basis.T @ self.basis
        complement_norms[is_cancelled] = np.einsum("ij,ij->i", remainders, remainders)
        return basis_variances + self.complement_variance * complement_norms


def predict_means(chunk: Chunk, coef: np.ndarray, intercept: float) -> np.ndarray:
    if chunk.is_sparse:
        return (chunk.X @ coef + intercept).astype(chunk.dtype, copy=False)
    return predict_linear(chunk.rows.data, coef, intercept)


def predict_standard_deviations(
    chunk: Chunk, offset: np.ndarray, covariance: CoefficientCovariance, noise: float
) -> np.ndarray:
    """Return sqrt(noise + (x - offset)'Σ(x - offset)) for each row x of `chunk`, where Σ is `covariance`."""
    out = np.empty(chunk.n_rows, chunk.dtype)
    size = max(SLICE_ELEMENTS // len(offset), MIN_SLICE_ROWS)
    offsets = np.tile(offset, min(size, chunk.n_rows))  # NumPy broadcasts slowly over short rows
    for start in range(0, chunk.n_rows, size):
        rows = slice(start, start + size)
        elements = chunk.get_dense_rows(rows).ravel()
        X = (elements - offsets[: len(elements)]).reshape(-1, len(offset))
        out[rows] = np.sqrt(noise + covariance.compute_quadratic_form(X))
    return out
