"""The parametric bootstrap likelihood-ratio test of K against K + 1 components (McLachlan, 1987).

The test has its nominal level only if the observed and simulated datasets are searched equally. All therefore get the
same short procedure instead of a full search: refit, split each of the best split candidates, and run EM.

Each statistic is capped at a value that its first iterations determine. If the observed statistic is large, the
simulated datasets then need no further iterations, and the same rule still applies to every dataset.
"""

from typing import NamedTuple

import numpy as np

from ..algorithms.mixture.fit import MixtureFitter
from ..algorithms.mixture.sample import MixtureSample
from ..algorithms.mixture.search import SampleBackend
from ..algorithms.projections import PROJECTION_WIDTH
from ..data.chunk import Chunk
from ..distributions.base import normalize_last_axis
from ..kernels.em import EMOptions
from ..kernels.resampling import score_dataset_splits
from ..kernels.search.config import DEFAULT_SEARCH_CONFIG
from .dataset_runners import DatasetBatch, DatasetRunner, DatasetRunResults, make_dataset_runner, make_run_partition
from .populations import BATCH_ELEMENTS
from .simulation import generate_datasets

TOL_NATS = 0.01  # the statistics of simulated datasets differ by more than 1 nat
NULL_ITERATIONS = 100
EARLY_ITERATIONS, LATER_ITERATIONS = 2, 18  # a true component needs a few; a redundant one, hundreds
# Added to the early statistic. A redundant component's statistic is about 2 per parameter, so the cap loses no power.
CAP_OFFSET, CAP_OFFSET_PER_PARAMETER = 20, 4
MIN_EXCEEDANCES = 10  # before stopping early; a large p-value then has a relative error below 1/3
INITIAL_BATCH_SIZE = 24  # datasets; each later batch doubles the total
SPLIT_SCORING_COST = 400  # per element


class LikelihoodRatioResult(NamedTuple):
    statistic: float  # twice the improvement in penalized log-likelihood
    p_value: float


class LikelihoodRatioTest:
    """Tests the mixture `params`, which `fitter` fitted to `observed`, against one with an additional component."""

    def __init__(self, fitter: MixtureFitter, params: np.ndarray, observed: Chunk) -> None:
        self._distribution, self._params, self._observed = fitter.distribution, params, observed
        self._initializer, self._accelerate = fitter.initializer, fitter.config.accelerate
        self._overfitting_threshold = np.inf  # if outliers need no component, no split is used on them
        if self._distribution.has_compact_components:
            self._overfitting_threshold = (
                SampleBackend(self._initializer).compute_state(params).overfitting_threshold
                * fitter.sample.n_observations
                / fitter.source.n_observations
            )
        self._weights = normalize_last_axis(observed.get_all_weights())
        n_added = (
            1 + self._distribution.count_parameters(len(params) + 1) - self._distribution.count_parameters(len(params))
        )
        self._cap_offset = CAP_OFFSET + CAP_OFFSET_PER_PARAMETER * n_added

    def _generate_datasets(self, n_datasets: int, rng: np.random.Generator) -> DatasetBatch:
        rows = generate_datasets(self._observed, n_datasets, self._distribution, self._params, rng)
        return DatasetBatch(rows, self._observed.n_rows)

    def _embed_rows(self, rows: Chunk) -> tuple[np.ndarray, np.ndarray]:
        return (
            MixtureSample(rows, rows.n_rows, None)
            .get_coordinates(self._distribution, len(self._params) + 1)
            .split_merge_inputs
        )

    def _score_splits(self, datasets: DatasetBatch, cluster_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return split improvements, (n_datasets, n_components + 1), and each row's side of its cluster's split."""
        improvements, sides = (
            np.full((len(cluster_indices), len(self._params) + 1), -np.inf),
            np.zeros(cluster_indices.shape, np.int32),
        )
        # High-cardinality features are projected on principal directions, which must be computed per dataset.
        is_wide = self._distribution.n_features + self._distribution.count_parameters(1) > PROJECTION_WIDTH
        parts = [(slice(t, t + 1), datasets.get_dataset(t)) for t in range(len(cluster_indices))] if is_wide else []
        for dataset_slice, rows in parts or [(slice(None), datasets.rows)]:
            points, rounding_variances = self._embed_rows(rows)
            points = points.reshape(-1, datasets.n_rows, points.shape[1])
            partition = make_run_partition(len(points), SPLIT_SCORING_COST * points[0].size)
            score_dataset_splits(
                partition,
                points,
                self._weights,
                cluster_indices[dataset_slice],
                rounding_variances,
                self._overfitting_threshold,
                improvements[dataset_slice],
                sides[dataset_slice],
            )
        return improvements, sides

    def _initialize_alternatives(self, runner: DatasetRunner, null_params: np.ndarray) -> np.ndarray:
        """Return several initializations with one more component for each dataset's `null_params`.

        The new, last component takes one side of a split cluster. The noise counts as a cluster.
        """
        datasets, n_components = runner.datasets, len(self._params)
        labels = self._distribution.evaluate_rows(datasets.rows, self._params, "labels").reshape(len(null_params), -1)
        cluster_indices = np.where(labels < 0, n_components, labels)
        improvements, sides = self._score_splits(datasets, cluster_indices)
        split_indices = np.argsort(-improvements, kind="stable")[
            :, : min(DEFAULT_SEARCH_CONFIG.n_choices, n_components)
        ]
        split_labels = np.where(sides == 1, n_components, np.where(sides == 0, labels, -1))
        initial_labels = np.where(cluster_indices == split_indices.T[:, :, None], split_labels, -1)
        if self._distribution.has_noise:  # the noise may hold the entire omitted cluster, which needs no split
            split_indices = np.column_stack([split_indices, np.full(len(split_indices), n_components)])
            initial_labels = np.concatenate([initial_labels, np.where(labels < 0, n_components, -1)[None]])
        initial_labels = initial_labels.reshape(split_indices.shape[1], -1)
        base_params = null_params.repeat(split_indices.shape[1], 0)
        # The new component starts as a copy of the split one, whose parameters impute its missing values.
        new_components = base_params[np.arange(len(base_params)), split_indices.ravel() % n_components]
        new_components[:, 0] = 0
        return self._initializer.smooth_params(
            runner.initialize_from_labels(initial_labels, np.concatenate([base_params, new_components[:, None]], 1))
        )

    def _compute_statistics(self, datasets: DatasetBatch, threshold: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """Return each dataset's statistic, minus the penalty for degenerate components, and its cap.

        A statistic is left at 0 as soon as it or its cap is known to be below `threshold`.
        """
        runner, all_indices, n_observations = (
            make_dataset_runner(self._distribution, datasets),
            np.arange(datasets.n_datasets),
            self._distribution.n_observations,
        )
        options = EMOptions(TOL_NATS / n_observations, NULL_ITERATIONS, self._accelerate)
        null_fits = runner.run_em(self._params[None].repeat(len(all_indices), 0), all_indices, options)
        initial_params = self._initialize_alternatives(runner, null_fits.params)
        dataset_indices = all_indices.repeat(len(initial_params) // len(all_indices))

        def compute_ratios(results: DatasetRunResults, dataset_indices: np.ndarray) -> np.ndarray:
            ratio_statistics = 2 * n_observations * (results.objectives - null_fits.objectives[dataset_indices])
            is_finite = np.isfinite(ratio_statistics)  # a custom family may have no variance floor
            return np.where(is_finite, ratio_statistics.clip(0), 0)

        early = runner.run_em(initial_params, dataset_indices, options._replace(max_iter=EARLY_ITERATIONS))
        caps, statistics = (
            compute_ratios(early, dataset_indices).reshape(len(all_indices), -1).max(1) + self._cap_offset,
            np.zeros(len(all_indices)),
        )
        is_active = caps[dataset_indices] >= threshold
        if is_active.any():
            dataset_indices = dataset_indices[is_active]
            alternatives = runner.run_em(
                early.params[is_active], dataset_indices, options._replace(max_iter=LATER_ITERATIONS)
            )
            ratio_statistics = compute_ratios(alternatives, dataset_indices)
            for dataset_index in np.unique(dataset_indices[ratio_statistics >= threshold]):
                is_selected = dataset_indices == dataset_index
                with np.errstate(invalid="ignore"):
                    penalties = runner.compute_penalties(
                        dataset_index, alternatives.params[is_selected]
                    ) - runner.compute_penalties(dataset_index, null_fits.params[dataset_index, None])
                statistics[dataset_index] = max(
                    (ratio_statistics[is_selected] - 2 * n_observations * np.fmax(penalties, 0)).max(), 0
                )
        return statistics, caps

    def run_test(self, n_resamples: int, significance: float, rng: np.random.Generator) -> LikelihoodRatioResult:
        """Return the statistic and p-value, from at most `n_resamples` simulated datasets.

        Simulation stops once enough statistics reach the observed one that rejection is impossible. The p-value is then
        their fraction, which keeps the test exact (Besag and Clifford, 1991).
        """
        observed = self._observed
        statistic, cap = (
            float(values[0]) for values in self._compute_statistics(DatasetBatch(observed, observed.n_rows))
        )
        capped_statistic = min(statistic, cap)
        max_exceedances = max(MIN_EXCEEDANCES, int(significance * (n_resamples + 1)) + 1)
        width = max(
            observed.X.shape[1],
            self._initializer.coordinates.split_merge_inputs[0].shape[1],
            2 * DEFAULT_SEARCH_CONFIG.n_choices,
        )
        max_batch_size = max(BATCH_ELEMENTS // (observed.n_rows * width), 1)
        exceedances = np.empty(0, bool)
        while len(exceedances) < n_resamples:
            n_datasets = min(max(len(exceedances), INITIAL_BATCH_SIZE), max_batch_size, n_resamples - len(exceedances))
            simulated_statistics = np.minimum(
                *self._compute_statistics(self._generate_datasets(n_datasets, rng), capped_statistic)
            )
            exceedances = np.append(exceedances, simulated_statistics >= capped_statistic)
            if exceedances.sum() >= max_exceedances:
                return LikelihoodRatioResult(
                    statistic, max_exceedances / (int(np.flatnonzero(exceedances)[max_exceedances - 1]) + 1)
                )
        return LikelihoodRatioResult(statistic, (int(exceedances.sum()) + 1) / (n_resamples + 1))
