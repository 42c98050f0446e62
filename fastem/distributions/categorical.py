"""Latent class components: independent categorical columns, whose categories are concatenated on one axis."""

from typing import Self

import numpy as np
import scipy.sparse as sp
lazy from scipy.special import xlogy

from ..data.chunk import Chunk
from ..engine.blocks import MIN_THREADED_ROWS
from ..engine.jit_functions import JitValue
from ..engine.threads import map_on_threads
from ..kernels.mixture.counts import compute_category_codes
from ..kernels.mixture.discrete import CategoricalKernels
from ..kernels.mixture.distribution import TINY
from ..kernels.mixture.linear import OneHotRows
from .base import Distribution
from .compiled import DensitySpec, ensure_writable
from .discrete import LinearDistribution, make_linear_density
from .embedding import RowEmbedding
from .prepared import cache_per_model

IMPUTE_BLOCK_ELEMENTS = 1 << 18  # limit on rows times categories in one imputation block
MAX_DRAWN_ELEMENTS = 1 << 14  # columns are drawn in groups of this many values, which stay in the cache


def find_categories(chunk: Chunk, columns: list[int]) -> list[np.ndarray]:
    """Return the sorted distinct values in each of `columns`, ignoring NaN and rows of zero weight."""
    X = chunk.X if chunk.weights.all() else chunk.X[chunk.weights > 0]
    unique_values = map_on_threads(lambda j: np.unique(X[:, j]), columns, len(X) >= MIN_THREADED_ROWS)
    return [categories[~np.isnan(categories)].astype(np.float64) for categories in unique_values]


def merge_categories(first: list[np.ndarray], second: list[np.ndarray]) -> list[np.ndarray]:
    """Return the union of two lists of categories, column by column."""
    return list(map(np.union1d, first, second, strict=True))


class CategoricalDistribution(LinearDistribution):
    """Independent categorical columns. Statistics are the component's weight and one weighted count per category."""

    def __init__(self, categories: list[np.ndarray], smoothing: float | None = None) -> None:
        self.n_features, self.categories, self.smoothing = len(categories), np.concatenate(categories), smoothing
        self.fields = {"probs": (len(self.categories),)}
        self.n_coefficients = self.n_stats = 1 + len(self.categories)
        self.n_padded_sums = 1 + self.n_stats  # the last is that of the missing values
        self.category_counts = np.array([len(column) for column in categories])
        self.column_offsets = np.append(0, self.category_counts.cumsum())

    def encode_chunk(self, chunk: Chunk) -> np.ndarray:
        """Return each value's index in `categories`, or `len(categories)` if it is missing or unseen."""
        return self._encode_with_unseen_mask(chunk)[0]

    def find_unseen_values(self, chunk: Chunk) -> np.ndarray | None:
        """Return a mask of the values that are not among their column's categories, or None if there are none."""
        return self._encode_with_unseen_mask(chunk)[1]

    def _encode_with_unseen_mask(self, chunk: Chunk) -> tuple[np.ndarray, np.ndarray | None]:
        key = "codes", self.categories.tobytes()
        if key in chunk.cache:
            return chunk.cache[key]
        codes, is_unseen = compute_category_codes(chunk.rows.data, self.categories, self.column_offsets), None
        if codes.min() < 0:
            is_unseen = codes < 0
            codes[is_unseen] = len(self.categories)
        if chunk.is_resident:
            chunk.cache[key] = codes, is_unseen
        return codes, is_unseen

    def sum_within_columns(self, values: np.ndarray) -> np.ndarray:
        """Return, for each category, the sum of `values` over all categories of the same column."""
        return np.add.reduceat(values, self.column_offsets[:-1], axis=-1).repeat(self.category_counts, axis=-1)

    def split_by_column(self, values: np.ndarray) -> list[np.ndarray]:
        """Split the category axis of `values`, which is the last, into one array per column."""
        return np.split(values, self.column_offsets[1:-1], axis=-1)

    def make_kernels(self, dtype: np.dtype) -> JitValue:
        return CategoricalKernels(ensure_writable(self.column_offsets), *self.compute_smoothing())

    def make_density(self, chunk: Chunk, n_components: int) -> DensitySpec:
        return make_linear_density(
            OneHotRows(self.encode_chunk(chunk), chunk.X.shape), len(self.categories) + 1, n_components
        )

    def make_placeholder_params(self, n_components: int) -> np.ndarray:
        probs = (1 / self.category_counts).repeat(self.category_counts)
        return self.pack_params({"weights": np.array(1 / n_components), "probs": probs}, n_components)

    def convert_to_statistics(self, params: np.ndarray) -> np.ndarray:
        return np.hstack([params[:, :1], params[:, :1] * params[:, 1:]])

    def is_compatible(self, other: Distribution) -> bool:
        return isinstance(other, CategoricalDistribution) and np.array_equal(other.categories, self.categories)

    def count_parameters_by_field(self, n_components: int) -> dict[str, int]:
        return {"probs": n_components * int((self.category_counts - 1).sum())}

    @cache_per_model
    def _get_cumulative_probs(self, params: np.ndarray) -> np.ndarray:
        """Return the cumulative probabilities by column, then by component. The i-th range spans i to i + 1."""
        ranges = np.arange(self.n_features * len(params)).reshape(self.n_features, -1, 1)
        columns = zip(self.split_by_column(params[:, 1:]), ranges, strict=True)
        return np.concatenate([(probs.cumsum(1).clip(max=1) + offsets).ravel() for probs, offsets in columns])

    def draw_rows(self, params: np.ndarray, components: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        out, cumulative_probs = np.empty((len(components), self.n_features)), self._get_cumulative_probs(params)
        group_size = MAX_DRAWN_ELEMENTS // (len(components) + 1) + 1
        for first in range(0, self.n_features, group_size):
            columns = np.arange(first, min(first + group_size, self.n_features))[:, None]
            counts, offsets = self.category_counts[columns], self.column_offsets[columns]
            targets = columns * len(params) + components + rng.random((len(columns), len(components)))
            indices = cumulative_probs.searchsorted(targets, "right") - offsets * len(params) - components * counts
            out[:, first : first + group_size] = self.categories[offsets + indices.clip(0, counts - 1)].T
        return out

    def make_sampling_model(self, params: np.ndarray) -> tuple[Self, np.ndarray]:
        if not self.smoothing:
            return self, params
        ratios = self.smoothing / self.count_component_rows(params)[:, None]
        n_outcomes = self.category_counts.repeat(self.category_counts)
        values = np.maximum(params[:, 1:] * (1 + n_outcomes * ratios) - ratios, TINY)
        return self, np.hstack([params[:, :1], values / self.sum_within_columns(values)])

    def add_estimation_error(
        self, params: np.ndarray, rows: np.ndarray, components: np.ndarray, is_observed: np.ndarray
    ) -> np.ndarray | float:
        probabilities = params[components[:, None], 1 + self.encode_chunk(Chunk(rows))]
        counts = self.count_component_rows(params)[components, None]
        return self.compute_leave_one_out_changes(1, probabilities, counts)[:, is_observed].sum(1)

    def score_unseen_values(self, chunk: Chunk, params: np.ndarray) -> np.ndarray | float:
        is_unseen = self.find_unseen_values(chunk)
        return 0.0 if is_unseen is None else xlogy(is_unseen.sum(1), min(self.probability_floor, params[:, 1:].min()))

    def impute_missing(self, params: np.ndarray, X: np.ndarray, responsibilities: np.ndarray) -> np.ndarray:
        filled = X.copy()
        columns = zip(self.split_by_column(self.categories), self.split_by_column(params[:, 1:]), strict=True)
        for j, (categories, probs) in enumerate(columns):
            missing = np.flatnonzero(np.isnan(X[:, j]))
            for rows in np.array_split(missing, len(missing) * len(categories) // IMPUTE_BLOCK_ELEMENTS + 1):
                filled[rows, j] = categories[(responsibilities[rows] @ probs).argmax(1)]
        return filled

    def embed_rows(self, rows: Chunk, weights: np.ndarray) -> list[RowEmbedding]:
        return super().embed_rows(Chunk(self.encode_one_hot(rows), rows.weights), weights)

    def encode_one_hot(self, chunk: Chunk) -> sp.csr_array:
        """Return a sparse indicator matrix: one column per category, and a last column of zeros for missing values."""
        codes, n_categories = self.encode_chunk(chunk).ravel(), len(self.categories)
        row_offsets = np.arange(0, len(codes) + 1, self.n_features)
        return sp.csr_array((1.0 * (codes < n_categories), codes, row_offsets), shape=(chunk.n_rows, n_categories + 1))
