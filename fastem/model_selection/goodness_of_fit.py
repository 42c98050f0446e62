"""The likelihood-ratio statistic G² of a mixture against the contingency table of its categorical columns."""

import functools
import math

import numpy as np

from ..algorithms.mixture.criteria import sum_log_likelihood
from ..algorithms.sampling import concatenate_chunks, merge_duplicate_rows
from ..data.base import Source
from ..data.chunk import Chunk
from ..estimators.density import MixtureDensity
from ..estimators.identifiability import count_possible_rows

MAX_TABLE_ELEMENTS = 1 << 24  # bounds the memory of the distinct rows; a larger table is too sparse for a test


def _collect_patterns(chunk: Chunk) -> list[Chunk]:
    """Return the distinct complete rows of `chunk` with their total weights, as a list of at most one chunk."""
    is_used = chunk.get_all_weights() > 0
    if chunk.has_missing:
        is_used &= ~np.isnan(chunk.X @ np.ones(chunk.X.shape[1], chunk.dtype))
    return [merge_duplicate_rows(chunk.take_rows(np.flatnonzero(is_used)))] if is_used.any() else []


def _merge_patterns(first: list[Chunk], second: list[Chunk]) -> list[Chunk]:
    return [merge_duplicate_rows(concatenate_chunks(first + second))] if first and second else first + second


class ContingencyTable:
    """The frequencies of the complete rows of `source`. They are counted on first use."""

    def __init__(self, source: Source) -> None:
        self._source = source

    @functools.cached_property
    def _patterns(self) -> list[Chunk]:
        return self._source.map_reduce(_collect_patterns, combine=_merge_patterns)

    def compute_statistics(self, density: MixtureDensity, n_parameters: int) -> dict[str, float]:
        """Return "g_squared" and "residual_df", or nothing unless `density` has finitely many possible rows."""
        n_possible_rows, source = count_possible_rows(density.distribution), self._source
        if n_possible_rows == math.inf:
            return {}
        g_squared = math.nan
        if min(n_possible_rows, source.n_rows) * source.n_features <= MAX_TABLE_ELEMENTS and self._patterns:
            (patterns,) = self._patterns
            saturated = patterns.compute_weighted_sum(np.log(patterns.get_all_weights() / patterns.total_weight))
            scale = source.n_observations / source.weight_and_count[0]
            g_squared = max(2 * scale * (saturated - sum_log_likelihood(patterns, *density)), 0.0)
        residual_df = n_possible_rows - 1 - n_parameters
        return {"g_squared": g_squared, "residual_df": int(residual_df) if residual_df < 2**53 else residual_df}
