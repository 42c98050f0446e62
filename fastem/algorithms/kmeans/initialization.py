"""K-means initialization: sample the source, seed centers, and improve them by local search."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from ...data.base import MemorySource, Source
from ...data.chunk import Chunk
from ...kernels.kmeans.grow_merge import ROUNDING_RTOL
from ...kernels.kmeans.lloyd_loop import get_lloyd_run
from ..projections import is_wide_sparse, project_on_principal_directions
from ..sampling import collect_or_sample_rows, compute_label_means, draw_importance_sample, should_use_all_rows
from .budget import compute_search_budget, compute_two_level_sample_size, count_affordable_rows
from .grow_merge import GrowMergeSearch, compute_run_means, count_concurrent_runs, estimate_step_cost, search_centers
from .lloyd import ProgressCallback
from .metrics import EUCLIDEAN, KMeansMetric
from .seeding import (
    FAST_SEEDING,
    MAX_COARSE_CENTERS,
    THOROUGH_SEEDING,
    draw_random_indices,
    gather_centers,
    select_coarse_centers,
    select_kmeanspp_centers,
)
from .two_level import FAST_FIT, THOROUGH_FIT, TwoLevelOptions, TwoLevelResult, fit_two_level, has_many_centers

InitFunction = Callable[[np.ndarray | sp.csr_array, np.random.RandomState], np.ndarray]

# enough to identify typical rows; a cluster that the pilot sample misses is kept as atypical
PILOT_ROWS, PILOT_ROWS_PER_CENTER = 4096, 20
SPECTRAL_STEPS = 200  # search budget in the principal subspace, where steps are cheap
OUTLIER_NORM_RATIO = 10  # times the median row norm
MIN_SPARSE_STEPS = 20  # a smaller budget is exhausted before one grow/merge cycle on wide rows completes


class KMeansInitializer(NamedTuple):
    """Initialization options. `init` is "k-means++", "random", an array of valid centers, or a callable."""

    n_centers: int
    metric: KMeansMetric
    init: str | np.ndarray | InitFunction
    n_init: int
    should_search: bool
    # Receives the inertias of the run that wins a grow/merge search, and whether that saw only a sample.
    record_search: Callable[[np.ndarray, bool], None] | None = None

    def make_initializations(
        self, source: Source, rng: np.random.Generator, size: int = 0, budget_fraction: float = 1.0
    ) -> tuple[list[np.ndarray], Chunk | None]:
        """Return candidate sets of centers to fit, and the sample of about `size` rows from which they were computed.

        The sample is None if `init` is used unchanged, and for many centers without a `size`. For a fixed seed, the
        sets for a smaller `n_init` are a prefix of those for a larger one.
        """
        if isinstance(self.init, np.ndarray) and not self.should_search:
            return [self.init], None
        is_seeded_by_distance = isinstance(self.init, str) and self.init == "k-means++"
        if has_many_centers(source, self.n_centers) and (self.should_search or is_seeded_by_distance):
            sample = self._draw_sample(source, size, rng) if size else None
            options = THOROUGH_FIT if self.should_search else FAST_FIT
            results = self.run_two_level_fits(MemorySource(sample) if sample else source, options, rng)
            return [result.centers for result in results], sample
        budget = compute_search_budget(source, self.n_centers)
        size = size or budget.sample_size
        sample = self._draw_sample(source, size, rng)
        if not self.should_search:
            return list(self._draw_seeds(source, sample, self.n_init, rng)), sample
        # so that weighted and repeated rows get the same budget
        if should_use_all_rows(source, size) and sample.n_rows != source.n_rows:
            budget = compute_search_budget(MemorySource(sample), self.n_centers)
        search, is_sampled = GrowMergeSearch(sample, self.metric, rng), not should_use_all_rows(source, size)
        return self._run_searches(source, search, budget_fraction * budget.max_cost, is_sampled), sample

    def run_two_level_fits(
        self, source: Source, options: TwoLevelOptions, rng: np.random.Generator, progress: ProgressCallback = None
    ) -> list[TwoLevelResult]:
        """Return a two-level fit of the dense `source`, or of a sample if it is large, from each initialization."""
        size = compute_two_level_sample_size(source, self.n_centers)
        sample = self._draw_sample(source, size, rng) if size else None
        initializations: Iterable[np.ndarray | None] = (
            [self.init] if isinstance(self.init, np.ndarray) else [None] * self.n_init
        )
        if callable(self.init):
            rows = sample or collect_or_sample_rows(source, count_affordable_rows(source, self.n_centers), rng)
            initializations = (self._draw_seeds(source, rows, 1, rng)[0] for _ in range(self.n_init))
        training_source = MemorySource(sample) if sample else source
        return fit_two_level(training_source, self.n_centers, self.metric, options, rng, initializations, progress)

    def _draw_sample(self, source: Source, size: int, rng: np.random.Generator) -> Chunk:
        """Return an importance sample of about `size` rows.

        Every row is compared with the centers of the pilot sample, so without a search their number is limited.
        """

        def select_centers(pilot_sample: Chunk) -> np.ndarray:
            if not has_many_centers(source, self.n_centers):
                return select_coarse_centers(pilot_sample, self.n_centers, rng, self.metric)
            if not self.should_search:
                return select_coarse_centers(pilot_sample, MAX_COARSE_CENTERS, rng, self.metric)
            return fit_two_level(MemorySource(pilot_sample), self.n_centers, self.metric, FAST_FIT, rng)[0].centers

        max_pilot_rows = max(PILOT_ROWS, PILOT_ROWS_PER_CENTER * self.n_centers)
        return draw_importance_sample(source, size, rng, select_centers, self.metric, max_pilot_rows)

    def _draw_seeds(self, source: Source, sample: Chunk, n_runs: int, rng: np.random.Generator) -> np.ndarray:
        """Return initial centers according to `init`, (n_runs, n_centers, n_features)."""
        if isinstance(self.init, np.ndarray):
            return self.init[None]
        if callable(self.init):
            random_state = np.random.RandomState(rng.integers(2**32))
            rows = source.chunk.X if isinstance(source, MemorySource) else sample.X
            return np.array([self.init(rows, random_state) for _ in range(n_runs)])
        if self.init == "random":
            return gather_centers(sample, draw_random_indices(sample, self.n_centers, n_runs, rng), self.metric)
        return select_kmeanspp_centers(
            sample, self.n_centers, n_runs, rng, self.metric, FAST_SEEDING if self.should_search else THOROUGH_SEEDING
        )

    def _run_searches(
        self, source: Source, search: GrowMergeSearch, max_cost: float, is_sampled: bool
    ) -> list[np.ndarray]:
        """Return the centers from one search, and from one more for each later initialization that beats the best."""
        sample, rng = search.sample, search.rng
        if isinstance(self.init, str) and self.init == "k-means++" and is_wide_sparse(sample):
            seeds = _compute_spectral_centers(sample, self.n_centers, self.metric, rng)[None]
            n_extra_runs = 0
        else:
            n_first_runs = count_concurrent_runs(sample, self.n_centers) if isinstance(self.init, str) else 1
            seeds = self._draw_seeds(source, sample, n_first_runs, rng)
            n_extra_runs = 0 if isinstance(self.init, np.ndarray) else self.n_init - len(seeds)
        has_few_rows = sample.is_sparse and sample.X.shape[1] > sample.n_rows
        if has_few_rows and max_cost < MIN_SPARSE_STEPS * estimate_step_cost(sample, self.n_centers):
            return [seeds[0]]  # with fewer rows than features, each row stays with the center that it contributes to
        best_runs = [search.find_best_run(seeds, max_cost)]
        if n_extra_runs > 0:
            seed_rng = np.random.default_rng(rng.integers(2**62))  # makes later searches independent of `n_extra_runs`
            results = search.run_candidates(self._draw_seeds(source, sample, n_extra_runs, seed_rng))
            for candidate in (get_lloyd_run(results, index) for index in range(n_extra_runs)):
                if candidate.inertia < best_runs[-1].inertia * (1 - ROUNDING_RTOL):
                    best_runs.append(search.improve_run(candidate, max_cost))
        if self.record_search:
            self.record_search(best_runs[-1].history, is_sampled)
        return [compute_run_means(run, self.metric) for run in best_runs]


def _remove_column_offsets(X: sp.csr_array) -> sp.csr_array:
    """Return `X` with its middle row subtracted from each fully stored column.

    Otherwise a column offset would be the dominant principal direction.
    """
    is_full = np.bincount(X.indices, minlength=X.shape[1]) == X.shape[0]
    if not is_full.any():
        return X
    offsets = is_full * X[[X.shape[0] // 2]].toarray()[0]
    return sp.csr_array((X.data - offsets[X.indices], X.indices, X.indptr), X.shape)


def _project_on_principal_directions(points: Chunk, n_centers: int) -> Chunk:
    """Return `points` projected on their principal directions.

    Rows with a large norm are downweighted in finding the directions, since rounding would otherwise erase all others.
    """
    shifted, weights = Chunk(_remove_column_offsets(points.X)), points.get_all_weights()
    inverse_norms = shifted.get_unit_rows().scales.astype(np.float64)
    outlier_threshold = np.median(inverse_norms) / OUTLIER_NORM_RATIO
    damping = np.square(
        np.divide(
            inverse_norms,
            outlier_threshold,
            out=np.ones(len(weights)),
            where=(inverse_norms > 0) & (inverse_norms < outlier_threshold),
        )
    )
    return Chunk(project_on_principal_directions(shifted.X, weights * damping, n_centers).X, weights)


def _compute_spectral_centers(
    sample: Chunk, n_centers: int, metric: KMeansMetric, rng: np.random.Generator
) -> np.ndarray:
    """Return centers for wide, sparse rows: the means of the clusters found in the principal subspace."""
    points = metric.embed_rows(sample)
    projected = _project_on_principal_directions(points, n_centers)
    max_cost = SPECTRAL_STEPS * estimate_step_cost(projected, n_centers)
    centers = search_centers(projected, select_kmeanspp_centers(projected, n_centers, 1, rng), EUCLIDEAN, max_cost, rng)
    return metric.project_centers(
        compute_label_means(points, EUCLIDEAN.assign_labels(projected, centers), n_centers)[0]
    )
