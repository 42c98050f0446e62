"""The initialization of factor analyzers, for clusters that may differ by subspace more than by mean.

In many columns, EM hardly changes a partition, since each row pulls its own component toward itself. So the clusters
are found in the leading principal directions, which span all their means and loadings. There, a cycle splits every
component, runs EM, and merges the cheapest pairs, for as long as that improves the fit.
"""

import itertools

import numpy as np

from ...data.chunk import Chunk
from ...distributions.embedding import impute_medians
from ...distributions.factor_analysis import FactorDistribution
from ...engine.threads import get_thread_pools
from ...kernels.em import EMOptions
from ...kernels.mixture.distribution import TINY
from ..projections import PROJECTION_WIDTH
from .initialization import MixtureInitializer
from .penalty import make_scorer
from .runner import MixtureResult, make_runner
from .sample import MixtureSample

EXTRA_DIRECTIONS = 6  # beyond the rank of the signal; they make the leading directions accurate, and measure the noise
N_POWER_ITERATIONS = 3  # with fewer, the directions of a cluster with 1% of the rows are often missed
MIN_INCOMPLETE_REDUCTION = 3  # columns per direction, from which a projection averages out the errors of imputation
CYCLE_OPTIONS = EMOptions(1e-2, 8, False)
SPLIT_FRACTION = 1 / 3  # of a component's rows, which a split gives to the new component
# Consecutive cycles without an improvement that end the search: one for each kind of split or, once an improvement has
# shown that the problem has poor local optima, two.
INITIAL_FAILURES, MAX_FAILURES = 2, 4
MIN_IMPROVEMENT = 0.02  # nats per row; smaller ones are left to the final EM run
MAX_MERGE_ELEMENTS = 1 << 20  # bounds the memory of the pooled statistics


def _project_sample(initializer: MixtureInitializer, width: int) -> Chunk:
    """Return the sample in about its `width` leading principal directions, by subspace iteration.

    A projection replaces missing values by medians, so an incomplete sample with few columns is only rescaled.
    """
    coordinates, sample, weights = initializer.coordinates, initializer.sample.chunk, initializer.sample.weights
    is_spherical = initializer.distribution.gaussian.covariance_type.is_spherical
    rows = coordinates.raw if is_spherical else coordinates.standardized
    X = rows.X - np.einsum("i,ij->j", weights, rows.X).astype(rows.dtype) if is_spherical else rows.X
    if sample.has_missing and X.shape[1] < MIN_INCOMPLETE_REDUCTION * width:
        is_missing = np.isnan(initializer.distribution.select_gaussian_columns(sample).X)
        return Chunk(np.where(is_missing, np.nan, X.astype(float)), rows.weights, has_missing=True)
    if width < X.shape[1]:
        basis = initializer.rng.standard_normal((X.shape[1], width), X.dtype)
        with get_thread_pools("blas").limit(limits=1):  # more BLAS threads would change the rounding
            for _ in range(N_POWER_ITERATIONS):
                basis = np.linalg.qr(X.T @ (X @ basis * weights.astype(X.dtype)[:, None]))[0]
            X = X @ basis
    return Chunk(np.ascontiguousarray(X, float), rows.weights)


class _SubspaceSearch:
    """Fits `n_components` components with spherical noise to `sample`, which has few columns."""

    def __init__(self, sample: MixtureSample, n_components: int, n_factors: int, rng: np.random.Generator) -> None:
        d = sample.chunk.X.shape[1]
        distribution = FactorDistribution(d, min(n_factors, d - 1), "spherical").calibrate_to_data(sample.chunk, None)
        self._distribution = distribution.copy_with_n_observations(sample.n_observations)
        self._runner = make_runner(self._distribution, sample.source)
        self._scorer = make_scorer(self._runner, sample, sample.n_observations)
        self._sample, self._n_components, self._rng = sample, n_components, rng

    def _run_em(self, params: np.ndarray) -> MixtureResult:
        return self._runner.run_em(params[None], CYCLE_OPTIONS)[0]

    def _fit_labels(self, labels: np.ndarray, n_components: int) -> MixtureResult:
        initializer = MixtureInitializer(self._runner, self._sample, n_components, self._rng)
        return self._run_em(initializer.initialize_from_partitions(labels[None])[0])

    def _compute_pooled_losses(self, first: np.ndarray, second: np.ndarray, default_noise: float) -> np.ndarray:
        """Return the negative classification log-likelihood of one component for each pair of statistics.

        A component with too few rows to estimate its noise variance has at least `default_noise`.
        """
        distribution, weights = self._distribution, first[:, 0] + second[:, 0] + TINY
        sketches, total_variances = distribution.pool_sketches(first, second, second[:, 0] / weights)
        eigenvalues = np.linalg.eigvalsh(sketches @ sketches.swapaxes(1, 2))[:, distribution.n_factors + 1 :]
        n_noise = distribution.n_features - distribution.n_factors
        is_small = weights * distribution.n_observations < 2 * distribution.min_rows
        floors = np.maximum(default_noise * is_small, distribution.floors[0])
        noise = np.maximum((total_variances - eigenvalues.sum(1)) / n_noise, floors)
        log_determinants = np.log(np.maximum(eigenvalues, noise[:, None])).sum(1) + n_noise * np.log(noise)
        return weights * (log_determinants / 2 - np.log(weights))

    def _merge_components(self, fit: MixtureResult) -> np.ndarray:
        """Return parameters for `n_components` components, by repeatedly merging the cheapest pair in `fit`."""
        stats, is_active = fit.stats.copy(), np.ones(len(fit.stats), bool)
        default_noise = float(stats[:, 0] @ self._distribution.get_moment_views(fit.params)[2][:, 0])
        losses = self._compute_pooled_losses(stats, np.zeros_like(stats), default_noise)
        costs, pairs = np.full((len(stats), len(stats)), np.inf), np.transpose(np.triu_indices(len(stats), 1))
        for _ in range(len(stats) - self._n_components):
            for part in np.array_split(pairs, len(pairs) * stats.shape[1] // MAX_MERGE_ELEMENTS + 1):
                first, second = part.T
                pooled_losses = self._compute_pooled_losses(stats[first], stats[second], default_noise)
                costs[first, second] = pooled_losses - losses[first] - losses[second]
            kept, removed = np.unravel_index(costs.argmin(), costs.shape)
            losses[kept] += losses[removed] + costs[kept, removed]
            stats[[kept]] = self._distribution.combine_statistics(stats[[kept]], 1.0, stats[[removed]], 1.0)
            costs[[kept, removed]] = costs[:, [kept, removed]] = np.inf
            is_active[removed] = False
            pairs = np.array([(kept, other) for other in np.flatnonzero(is_active) if other != kept])
        return self._runner.run_m_step(stats[is_active], fit.params[is_active])[0]

    def _split_components(self, params: np.ndarray, is_by_score: bool) -> np.ndarray:
        """Return labels in which component k gives part of its rows to component k + n_components.

        If `is_by_score`, those are its lowest-scoring rows. Otherwise they form a cone around one of them.
        """
        chunk, means = self._sample.chunk, self._distribution.unpack_params(params)["means"]
        labels, scores = (self._distribution.evaluate_rows(chunk, params, output) for output in ("labels", "scores"))
        for k in range(self._n_components):
            members = np.flatnonzero(labels == k)
            size = int(SPLIT_FRACTION * len(members))
            if size < self._distribution.min_rows:
                continue
            order = scores[members].argsort(kind="stable")
            if not is_by_score:
                deltas = np.nan_to_num(chunk.X[members] - means[k])
                directions = deltas / (np.linalg.norm(deltas, axis=1, keepdims=True) + TINY)
                axis = directions[order[self._rng.integers(size)]]
                order = (-np.einsum("ij,j->i", directions, axis)).argsort(kind="stable")
            labels[members[order[:size]]] = k + self._n_components
        return labels

    def _run_cycle(self, labels: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the parameters and the score after EM from `labels`, which have twice the components, and merges."""
        fit = self._fit_labels(labels, 2 * self._n_components)
        with get_thread_pools("blas").limit(limits=1):
            params = self._merge_components(fit)
        fit = self._run_em(params)
        return fit.params, float(self._scorer.score_fits([fit])[0])

    def find_labels(self, method: str) -> np.ndarray:
        """Return each row's cluster. `method` is the value of `init_params` for the first partition."""
        chunk = self._sample.chunk
        n_parts = min(2 * self._n_components, chunk.n_rows)
        initializer = MixtureInitializer(self._runner, self._sample, n_parts, self._rng)
        labels = initializer.draw_partitions(impute_medians(chunk), method, 1)
        (params, score), n_remaining = self._run_cycle(labels[0]), INITIAL_FAILURES
        for is_by_score in itertools.cycle((False, True)):
            new_params, new_score = self._run_cycle(self._split_components(params, is_by_score))
            n_remaining = MAX_FAILURES if new_score > score + MIN_IMPROVEMENT else n_remaining - 1
            if new_score > score:
                params, score = new_params, new_score
            if not n_remaining:
                break
        return self._distribution.evaluate_rows(chunk, params, "labels")


def initialize_subspaces(initializer: MixtureInitializer, method: str) -> np.ndarray:
    """Return initial parameters for the `FactorDistribution` of `initializer`. `method` is `init_params`."""
    sample, n_components, n_factors = (
        initializer.sample,
        initializer.n_components,
        initializer.distribution.gaussian.n_factors,
    )
    if n_components == 1:
        labels = np.zeros((1, sample.chunk.n_rows))
    elif sample.chunk.n_rows <= n_components:
        labels = initializer.draw_partitions(initializer.coordinates.raw, method, 1)
    else:
        width = min(n_components * (n_factors + 1), max(PROJECTION_WIDTH, 2 * n_factors)) + EXTRA_DIRECTIONS
        points = MixtureSample(_project_sample(initializer, width), sample.n_observations, None)
        labels = _SubspaceSearch(points, n_components, n_factors, initializer.rng).find_labels(method)[None]
    return initializer.initialize_from_partitions(labels.astype(np.int32))[0]
