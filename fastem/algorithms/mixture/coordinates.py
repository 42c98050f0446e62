"""Dense embeddings of a sample that separate its clusters, for initialization and split/merge moves."""

import functools

import numpy as np
import scipy.sparse as sp

from ...data.chunk import Chunk, make_read_only
from ...distributions.base import Distribution, normalize_last_axis
from ...distributions.embedding import MIN_REGULARIZATION, RowEmbedding, impute_medians, multiply_serially
from ...kernels.cholesky import compute_inverse_cholesky
from ...kernels.rows import MAX_FLOAT64_LANES
from ..projections import is_wide_sparse, make_dense_sample, project_on_principal_directions

MAX_COLLINEAR_COLUMNS = 8  # limit on extra residual coordinates, since each slows split/merge scoring
COLLINEAR_FRACTION = 0.01  # with less variance left given earlier columns, the residual may hide clusters
WHITENING_RIDGE = 1e-12  # bounds the scaling of a direction without variance


def _make_dense_embedding(embedding: RowEmbedding, n_components: int) -> tuple[Chunk, np.ndarray]:
    """Return the rows of `embedding` in dense form, projected if they are wide, and each column's regularization."""
    rows, regularization = embedding
    if is_wide_sparse(rows):
        X = sp.csr_array((np.nan_to_num(rows.X.data), rows.X.indices, rows.X.indptr), shape=rows.X.shape)
        rows = project_on_principal_directions(X, rows.get_all_weights(), n_components)
        regularization = 0.0
    rows = make_dense_sample(rows)
    return rows, np.full(rows.X.shape[1], regularization)


class Coordinates:
    """Lazily computed embeddings of a sample. `raw`, `standardized` and `whitened` impute the column medians.

    Gross outliers remain distant points, but do not affect the centering, scaling or whitening.
    """

    def __init__(self, rows: Chunk, weights: np.ndarray, distribution: Distribution, n_components: int) -> None:
        outlier_labels = distribution.label_gross_outliers(rows)
        if outlier_labels is not None and outlier_labels.min() < 0:
            weights = normalize_last_axis(weights * (outlier_labels < 0))
        self._weights = weights
        self._has_common_unit = distribution.has_common_unit
        parts = [_make_dense_embedding(part, n_components) for part in distribution.embed_rows(rows, weights)]
        if self._has_common_unit:
            [(self._rows, self._regularization)] = parts
        else:
            self._rows = Chunk(np.hstack([part.X for part, _ in parts]), rows.weights, None, rows.has_missing)
            self._regularization = np.concatenate([regularization for _, regularization in parts])
        self._imputed = impute_medians(self._rows)
        self._collinear_columns = distribution.find_collinear_columns(COLLINEAR_FRACTION)[-MAX_COLLINEAR_COLUMNS:]

    @property
    def raw(self) -> Chunk:
        """The points in their original units, or standardized if the columns have several types."""
        return self._imputed if self._has_common_unit else self.standardized

    @functools.cached_property
    def _scaled(self) -> tuple[np.ndarray, np.ndarray]:
        """The standardized points in float64, and the regularization variances on the same scale."""
        centered = self._imputed.X - np.einsum("i,ij->j", self._weights, self._imputed.X)
        variances = np.einsum("i,ij,ij->j", self._weights, centered, centered) + self._regularization
        variances[variances == 0] = 1
        centered /= np.sqrt(variances)
        return centered, self._regularization / variances

    @functools.cached_property
    def _whitener(self) -> np.ndarray:
        X, regularization = self._scaled
        correlation = multiply_serially((X * self._weights[:, None]).T, X)
        correlation.flat[:: len(correlation) + 1] += WHITENING_RIDGE + regularization
        return np.nan_to_num(compute_inverse_cholesky(correlation))

    @functools.cached_property
    def points(self) -> np.ndarray:
        """The standardized columns with NaN for missing values, then the residual of each nearly collinear column."""
        X = np.where(np.isnan(self._rows.X), np.nan, self._scaled[0]) if self._rows.has_missing else self._scaled[0]
        if not len(self._collinear_columns):
            return X
        return np.hstack([X, multiply_serially(X, self._whitener[self._collinear_columns].T)])

    @functools.cached_property
    def split_merge_inputs(self) -> tuple[np.ndarray, np.ndarray]:
        """The points for split/merge scoring, in any units, and their regularization variances, padded for SIMD."""
        if np.any(self._regularization) and not len(self._collinear_columns):
            points, regularization = self._rows.X, self._regularization
        else:
            points, regularization = self.points, self._scaled[1] + MIN_REGULARIZATION
            if len(self._collinear_columns):
                residual_variances = (np.square(self._whitener[self._collinear_columns]) * regularization).sum(1)
                regularization = np.append(regularization, residual_variances)
        padding = np.zeros(-len(regularization) % MAX_FLOAT64_LANES)
        return make_read_only(points), np.concatenate([regularization, padding])

    def _make_chunk(self, X: np.ndarray) -> Chunk:
        return Chunk(np.ascontiguousarray(X, self._imputed.dtype), self._imputed.weights)

    @functools.cached_property
    def standardized(self) -> Chunk:
        return self._make_chunk(self._scaled[0])

    @functools.cached_property
    def whitened(self) -> Chunk:
        """The decorrelated points. A factor common to all columns, such as size, may otherwise hide the clusters."""
        return self._make_chunk(multiply_serially(self._scaled[0], self._whitener.T))
