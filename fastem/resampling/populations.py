"""The population of rows to resample, and the weight vectors that represent resamples."""

import numpy as np

from ..algorithms.sampling import collect_weighted_rows, concatenate_chunks, merge_duplicate_rows
from ..data.base import MemorySource, Source
from ..data.chunk import Chunk

MAX_ELEMENTS = 50_000_000  # loaded into memory: 400 MB per copy, and resampling holds a few copies
MAX_REPEATS = 2**53  # the largest count that float64 represents exactly
BATCH_ELEMENTS = 1 << 22  # in the weights or rows of the datasets that are fitted together
DRAWS_PER_BINOMIAL = 8  # one binomial draw costs as much as drawing this many row indices


def check_element_count(n_elements: float, message_prefix: str) -> None:
    if n_elements > MAX_ELEMENTS:
        raise ValueError(
            f"{message_prefix} {n_elements:,.0f} values, and the limit is {MAX_ELEMENTS:,}. Pass a sample of the rows."
        )


def load_into_memory(source: Source) -> MemorySource:
    """Return `source` as a `MemorySource`. Each resample takes many passes, so files and Dask are read only once."""
    if isinstance(source, MemorySource):
        return source
    check_element_count(source.n_rows * source.n_features, "Resampling holds all of X in memory. It has")
    copies = [chunk.take_rows(np.arange(chunk.n_rows)) for chunk in source.iterate_chunks()]  # sources reuse buffers
    loaded_source = MemorySource(concatenate_chunks(copies))
    loaded_source.weight_type = source.weight_type
    return loaded_source


def cast_to_float64(rows: Chunk) -> Chunk:
    """Return `rows` in float64. Fits to resamples differ by a few nats in total, which float32 cannot resolve."""
    return Chunk(rows.X.astype(np.float64, copy=False), rows.weights, rows.labels, rows.has_missing)


class Population:
    """Rows to resample.

    Frequency weights count as repeated rows. With sampling weights, rows are drawn uniformly and keep their weights,
    so that estimates vary as with the effective sample size, `n_observations`. Unless `keep_order` is true, duplicate
    rows are merged and sorted, so that duplicates and frequency weights give equal draws.
    """

    def __init__(self, source: MemorySource, keep_order: bool = False) -> None:
        self.n_observations, self.has_repeats = source.n_observations, source.has_frequency_weights
        self.n_draws = max(round(source.n_represented_rows), 1)  # per resample
        if self.n_draws > MAX_REPEATS:
            raise ValueError(
                f"Integer sample_weight counts repeated rows, and {source.n_observations:.3g} are too many to draw"
            )
        rows = source.chunk if keep_order else collect_weighted_rows(source)
        self.rows = merge_duplicate_rows(rows) if self.has_repeats and not keep_order else rows
        self.weights = self.rows.get_all_weights()
        self._counts = self.weights if self.has_repeats else (self.weights > 0).astype(np.float64)
        self._has_integer_counts = not self.has_repeats or source.weight_statistics.is_frequency("auto")

    def get_observation_indices(self) -> np.ndarray:
        """Return the index in `rows` of each observation. Fractional counts are rounded so as to keep their sum."""
        counts = self._counts if self._has_integer_counts else np.diff(np.rint(self._counts.cumsum()), prepend=0)
        return np.arange(self.rows.n_rows).repeat(np.rint(counts).astype(np.int64))

    def _draw_counts(self, n_resamples: int, rng: np.random.Generator) -> np.ndarray:
        n_rows, size = self.rows.n_rows, self.n_draws
        if size > DRAWS_PER_BINOMIAL * n_rows or not self._has_integer_counts:
            return rng.multinomial(size, self._counts / self._counts.sum(), n_resamples)
        observation_indices = self.get_observation_indices()
        drawn_indices = observation_indices.take(rng.integers(len(observation_indices), size=(n_resamples, size)))
        drawn_indices += n_rows * np.arange(n_resamples)[:, None]
        return np.bincount(drawn_indices.ravel(), minlength=n_resamples * n_rows).reshape(n_resamples, n_rows)

    def draw_weights(self, n_resamples: int, rng: np.random.Generator) -> np.ndarray:
        """Return weights of shape (n_resamples, n_rows). Each resample has the same total weight as `rows`."""
        counts = self._draw_counts(n_resamples, rng)
        if self.has_repeats:
            return counts * (self.n_observations / self.n_draws)
        weights = counts * self.weights
        return weights * (self.rows.total_weight / weights.sum(1, keepdims=True))
