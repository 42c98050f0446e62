"""Components with independent negative binomial columns."""

import numpy as np

from ..data.chunk import Chunk
from ..engine.buffers import allocate_aligned_zeros
from ..engine.jit_functions import JitValue
from ..kernels.mixture.linear import OneHotRows
from ..kernels.mixture.negative_binomial import N_TERMS, NegativeBinomialDensity, NegativeBinomialKernels
from .base import NamedArrays
from .compiled import FLOAT64, DensitySpec
from .discrete import (
    COUNT_REGULARIZATION,
    BaseMeasureDistribution,
    allocate_slopes,
    evaluate_log_base_measure,
    smooth_toward_mean,
)
from .embedding import RowEmbedding

MIN_DRAWN_DISPERSION = 1e-30  # stands for 0, which has no gamma distribution


def _encode_distinct_values(X: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the codes, `values` and `offsets` of a `NegativeBinomialDensity`."""
    values, codes = zip(*(np.unique(column, return_inverse=True) for column in X.T), strict=True)
    offsets = np.cumsum([0, *map(len, values)])
    return (np.column_stack(codes) + offsets[:-1]).astype(np.int32, order="C"), np.concatenate(values), offsets


class NegativeBinomialDistribution(BaseMeasureDistribution):
    """Counts with the variance mean + dispersion * mean^2."""

    def __init__(self, n_features: int) -> None:
        self.n_features, self._cache_key = n_features, "negative binomial"
        self.fields = dict.fromkeys(("count_means", "dispersions"), (n_features,))
        self.n_coefficients, self.n_stats = 1 + 2 * n_features, 1 + 3 * n_features
        self.n_padded_sums = 1 + N_TERMS * n_features

    def make_kernels(self, dtype: np.dtype) -> JitValue:
        return NegativeBinomialKernels(self.probability_floor)

    def make_density(self, chunk: Chunk, n_components: int) -> DensitySpec:
        codes, values, offsets = chunk.get_or_compute("distinct values", lambda: _encode_distinct_values(chunk.X))
        slopes = allocate_slopes(len(values), n_components)
        terms = allocate_aligned_zeros(N_TERMS * slopes.size, FLOAT64).reshape(len(values), N_TERMS, -1)
        kernel = NegativeBinomialDensity(OneHotRows(codes, chunk.X.shape), slopes, terms, values, offsets)
        return DensitySpec(kernel, FLOAT64, self.n_padded_sums * slopes.shape[1])

    def _evaluate_log_base_measure(self, chunk: Chunk) -> np.ndarray:
        return evaluate_log_base_measure(chunk, np.full(self.n_features, np.inf))

    def embed_rows(self, rows: Chunk, weights: np.ndarray) -> list[RowEmbedding]:
        """The inverse hyperbolic sine of the square root stabilizes the variance at a dispersion of 1."""
        points = 2 * np.arcsinh(np.sqrt(rows.X))
        return [RowEmbedding(Chunk(points, rows.weights, None, rows.has_missing), self._compute_regularization(rows))]

    def _compute_regularization(self, rows: Chunk) -> np.ndarray:
        """Return `COUNT_REGULARIZATION` in the embedding's units, at each column's median."""
        medians = np.median(np.nan_to_num(rows.X), 0)
        return COUNT_REGULARIZATION / np.maximum(medians * (1 + medians), 1)

    def smooth_fields(self, arrays: NamedArrays) -> None:
        smooth_toward_mean(arrays["count_means"], arrays["weights"])

    def make_placeholder_params(self, n_components: int) -> np.ndarray:
        """The M-step lowers a dispersion in fewer steps than it raises one, so these are high."""
        return np.tile(np.append(1 / n_components, np.ones(2 * self.n_features)), (n_components, 1))

    def count_parameters_by_field(self, n_components: int) -> dict[str, int]:
        return dict.fromkeys(self.fields, n_components * self.n_features)

    def estimate_row_cost(self, row_size: float) -> float:
        return 8 * N_TERMS * row_size + 60

    def compute_means_and_variances(self, params: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each component's means and variances, (n_components, n_features)."""
        _, means, dispersions = self.unpack_params(params).values()
        return means, means * (1 + dispersions * means)

    def draw_rows(self, params: np.ndarray, components: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        _, means, dispersions = self.unpack_params(params[components]).values()
        dispersions = np.maximum(dispersions, MIN_DRAWN_DISPERSION)
        return rng.poisson(rng.gamma(1 / dispersions, dispersions * means))

    def impute_missing(self, params: np.ndarray, X: np.ndarray, responsibilities: np.ndarray) -> np.ndarray:
        return responsibilities @ self.unpack_params(params)["count_means"]

    def convert_to_statistics(self, params: np.ndarray) -> np.ndarray:
        means, variances = self.compute_means_and_variances(params)
        ones = np.ones((len(params), 1 + self.n_features))
        return params[:, :1] * np.hstack([ones, means, variances + np.square(means)])
