"""The sample of rows on which a mixture is initialized and searched."""

from dataclasses import dataclass, field

import numpy as np

from ...data.base import MemorySource, Source
from ...data.chunk import Chunk
from ...distributions.base import Distribution, normalize_last_axis
from ...kernels.search.config import DEFAULT_SEARCH_CONFIG, SearchConfig
from ..sampling import collect_weighted_rows, draw_stratified_sample, merge_duplicate_rows, should_use_all_rows
from .coordinates import Coordinates

MIN_ROWS = DEFAULT_SEARCH_CONFIG.min_sample_rows  # by default, a source of up to this size is not sampled
TARGET_ELEMENTS, ELEMENTS_PER_PARAMETER = 2**21, 20  # wide rows are more informative, so fewer suffice
MAX_ELEMENTS, MAX_SPARSE_ROWS = 2**24, 20_000  # bound the memory of the sample
MIN_ROWS_PER_COMPONENT = 50  # overrides those bounds


def compute_sample_size(distribution: Distribution, n_components: int, source: Source, config: SearchConfig) -> int:
    """Return the number of rows to sample from `source` for a search with `n_components` components."""
    n_parameters = distribution.count_parameters(n_components)
    n_elements = min(max(TARGET_ELEMENTS, ELEMENTS_PER_PARAMETER * n_parameters), MAX_ELEMENTS)
    max_rows = MAX_SPARSE_ROWS if source.is_sparse else n_elements // distribution.n_features
    affordable_rows = int(config.max_source_fraction * source.weight_and_count[1])
    target_rows = min(affordable_rows, config.target_rows_per_parameter * n_parameters)
    requested_rows = max(config.min_sample_rows, config.min_rows_per_parameter * n_parameters, target_rows)
    return min(requested_rows, max(max_rows, MIN_ROWS_PER_COMPONENT * n_components))


class MixtureSample:
    """Distinct rows in an order that depends only on their values, so that weights and repeated rows are equivalent.

    `n_observations` counts the rows drawn. `origin` is their source, or None if the sample holds all of it.
    """

    def __init__(self, chunk: Chunk, n_observations: float, origin: Source | None) -> None:
        self.chunk, self.source = chunk, MemorySource(chunk)
        self.n_observations, self.origin = n_observations, origin
        self.source.n_observations = n_observations
        self.weights = normalize_last_axis(chunk.get_all_weights())

    @classmethod
    def draw_from_source(cls, source: Source, size: int, rng: np.random.Generator) -> MixtureSample:
        if should_use_all_rows(source, size):
            return cls(merge_duplicate_rows(collect_weighted_rows(source)), source.n_observations, None)
        return cls(
            merge_duplicate_rows(draw_stratified_sample(source, size, rng)), min(size, source.n_observations), source
        )

    def get_coordinates(self, distribution: Distribution, n_components: int) -> Coordinates:
        """Return the embeddings of the sample for `distribution`, cached on the chunk."""
        is_projected = self.chunk.is_sparse or "probs" in distribution.fields
        key = "coordinates", n_components * is_projected, distribution.embedding_key
        return self.chunk.get_or_compute(key, lambda: Coordinates(self.chunk, self.weights, distribution, n_components))


@dataclass
class SampleCache:
    """The samples drawn from `source`, which several fits may share."""

    source: Source
    samples_by_size: dict[int, MixtureSample] = field(default_factory=dict)

    def get_sample(self, size: int, rng: np.random.Generator) -> MixtureSample:
        """Return a cached sample that has at least `size` rows or the whole source, or draw a new one."""
        for cached_size, sample in self.samples_by_size.items():
            if sample.origin is None or size <= cached_size:
                return sample
        self.samples_by_size[size] = MixtureSample.draw_from_source(self.source, size, rng)
        return self.samples_by_size[size]
