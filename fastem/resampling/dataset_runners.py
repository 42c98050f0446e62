"""EM runs on many datasets of equal shape. Small datasets are fitted in compiled code, in parallel across runs."""

import functools
from typing import NamedTuple

import numpy as np

from ..algorithms.mixture.penalty import EVALUATE_ONLY, make_scorer
from ..algorithms.mixture.runner import MixtureRunner, count_initialization_steps, estimate_pass_cost, make_runner
from ..algorithms.mixture.sample import MixtureSample
from ..data.base import MemorySource
from ..data.chunk import Chunk
from ..distributions.base import Distribution
from ..distributions.compiled import FLOAT64, NO_FIXED_PARAMS, CompiledDistribution, DensitySpec, make_e_step_pass
from ..engine.blocks import MAX_CALL_COST, BlockPartition
from ..engine.interfaces import BoundObject
from ..engine.threads import count_available_threads
from ..kernels.em import EMOptions
from ..kernels.mixture import runs
from ..kernels.mixture.distribution import DISTRIBUTION, MixtureKernels
from ..kernels.mixture.responsibilities import E_STEP_PASS, NO_LABELS, NO_OUTPUTS, RowGrouping
from ..kernels.resampling import ReferenceClustering, compute_mixture_overlaps

MAX_COMPILED_ELEMENTS = 1 << 19  # per dataset; larger ones are too few per batch, so threads share each pass
BLOCKS_PER_THREAD = 4  # balances runs of different length
TYPICAL_PASSES = 20  # per run; sets how many runs complete between checks for Ctrl-C


def make_run_partition(n_runs: int, run_cost: float) -> BlockPartition:
    """Partition the runs into blocks for threads. Runs are independent, so the partition changes no result."""
    n_threads = count_available_threads()
    n_blocks = min(BLOCKS_PER_THREAD * n_threads, n_runs) if n_threads > 1 else 1
    return BlockPartition(n_runs, n_blocks, n_threads * max(int(MAX_CALL_COST / run_cost), 1), 1)


def compute_label_overlaps(reference: ReferenceClustering, labels: np.ndarray, n_clusters: int) -> np.ndarray:
    """Return the weighted contingency matrix of the reference labels and `labels`. Label -1 has the last index."""
    n_labels = n_clusters + 1
    return np.bincount(
        reference.labels % n_labels * n_labels + labels % n_labels, reference.weights, n_labels**2
    ).reshape(n_labels, n_labels)


class DatasetBatch(NamedTuple):
    """Datasets of equal total weight: consecutive slices of `rows`, or all of `rows` under each row of `weights`."""

    rows: Chunk
    n_rows: int  # per dataset
    weights: np.ndarray = runs.SINGLE_DATASET.weights

    @property
    def n_datasets(self) -> int:
        return len(self.weights) or self.rows.n_rows // self.n_rows

    @property
    def stride(self) -> int:
        return 0 if len(self.weights) else self.n_rows

    def get_row_slice(self, dataset_index: int) -> slice:
        return slice(dataset_index * self.stride, dataset_index * self.stride + self.n_rows)

    def get_dataset(self, dataset_index: int) -> Chunk:
        """Return one dataset, without the rows to which `weights` gives zero."""
        if len(self.weights):
            row_indices = np.flatnonzero(self.weights[dataset_index])
            return self.rows.take_rows(row_indices, self.weights[dataset_index, row_indices])
        row_slice = self.get_row_slice(dataset_index)
        return Chunk(self.rows.X[row_slice], self.rows.weights[row_slice], has_missing=self.rows.has_missing)


class DatasetRunResults(NamedTuple):
    """The results of several EM runs. An objective may omit a constant that depends on its dataset."""

    params: np.ndarray
    objectives: np.ndarray
    improvements: np.ndarray


class DatasetRunner:
    """Fits datasets one at a time, for any distribution. `dataset_indices` gives each run's dataset."""

    def __init__(self, distribution: Distribution, datasets: DatasetBatch, fixed: np.ndarray) -> None:
        self.distribution, self.datasets, self.fixed = distribution, datasets, fixed
        self._cached_runner: tuple[int, MixtureRunner] | None = None

    def _get_runner(self, dataset_index: int) -> MixtureRunner:
        if not self._cached_runner or self._cached_runner[0] != dataset_index:
            self._cached_runner = (
                dataset_index,
                make_runner(
                    self.distribution, MemorySource(self.datasets.get_dataset(dataset_index)), FLOAT64, self.fixed
                ),
            )
        return self._cached_runner[1]

    def run_em(self, initial_params: np.ndarray, dataset_indices: np.ndarray, options: EMOptions) -> DatasetRunResults:
        fits = [
            self._get_runner(dataset_index).run_em(params[None], options)[0]
            for params, dataset_index in zip(initial_params, dataset_indices, strict=True)
        ]
        return DatasetRunResults(
            *map(np.array, zip(*((fit.params, fit.objective, fit.improvement) for fit in fits), strict=True))
        )

    def initialize_from_labels(self, labels: np.ndarray, base_params: np.ndarray) -> np.ndarray:
        """Return parameters initialized from `labels`, (n_initializations, total_rows); those of a dataset are
        adjacent.
        """
        by_dataset = enumerate(np.split(base_params, self.datasets.n_datasets))
        return np.concatenate(
            [
                self._get_runner(t).initialize_from_labels(labels[:, self.datasets.get_row_slice(t)], params)
                for t, params in by_dataset
            ]
        )

    def compute_overlaps(self, params: np.ndarray, reference: ReferenceClustering) -> np.ndarray:
        """Return the contingency matrix of the reference labels and each run's labels, (n_runs, K + 1, K + 1)."""
        labelings = (self.distribution.evaluate_rows(self.datasets.rows, run_params, "labels") for run_params in params)
        return np.array([compute_label_overlaps(reference, labels, params.shape[1]) for labels in labelings])

    def compute_penalties(self, dataset_index: int, params: np.ndarray) -> np.ndarray:
        """Return the penalty for degenerate components of each run in `params`, on one dataset."""
        runner, n_observations = self._get_runner(dataset_index), self.distribution.n_observations
        assert isinstance(runner.source, MemorySource)
        scorer = make_scorer(runner, MixtureSample(runner.source.chunk, n_observations, None), n_observations)
        fits = runner.run_em(params, EVALUATE_ONLY)
        return np.array([fit.objective for fit in fits]) - scorer.score_fits(fits)


def _split_grouping_by_dataset(grouping: RowGrouping, stride: int) -> RowGrouping:
    """Return `grouping` with its row ranges split at dataset boundaries, which keeps each dataset's rows contiguous."""
    groups = np.arange(len(grouping.ends)).repeat(np.diff(grouping.ends, prepend=0))
    keys = grouping.order // stride * len(grouping.ends) + groups
    by_dataset = keys.argsort(kind="stable")
    return RowGrouping(grouping.order[by_dataset], np.append(np.flatnonzero(np.diff(keys[by_dataset])) + 1, len(keys)))


def _add_resample_weights(
    datasets: runs.RunDatasets, weights: np.ndarray, grouping: RowGrouping, n_blocks: int
) -> runs.RunDatasets:
    """Return `datasets` with `weights`, and per-block buffers for weights and a grouping without zero-weight rows."""
    n_rows = weights.shape[1]
    if not len(grouping.order):
        grouping = RowGrouping(np.arange(n_rows), np.array([n_rows]))
    buffers = runs.PassBuffers(
        *(np.empty((n_blocks, len(template)), template.dtype) for template in (weights[0], *grouping))
    )
    return datasets._replace(weights=weights, grouping=grouping, buffers=buffers)


class CompiledDatasetRunner(DatasetRunner):
    """Fits all datasets in one compiled call, so that Python overhead is independent of their number."""

    distribution: CompiledDistribution

    @functools.cached_property
    def _kernels(self) -> BoundObject:
        return DISTRIBUTION.bind_object(self.distribution.make_kernels(FLOAT64))

    def _make_density(self, n_components: int) -> DensitySpec:
        rows, stride = self.datasets.rows, self.datasets.stride
        density = self.distribution.make_density(rows, n_components)
        if not stride or not len(density.grouping.order):
            return density
        return density._replace(
            grouping=rows.get_or_compute("by table", lambda: _split_grouping_by_dataset(density.grouping, stride))
        )

    def _make_partition(self, params: np.ndarray) -> BlockPartition:
        fraction = self.datasets.n_rows / self.datasets.rows.n_rows
        cost = fraction * estimate_pass_cost(self.distribution, self.datasets.rows, params.shape[1])
        return make_run_partition(len(params), TYPICAL_PASSES * cost)

    def _run_batch(
        self, initial_params: np.ndarray, dataset_indices: np.ndarray, options: EMOptions, labels: np.ndarray | None
    ) -> runs.RunBatch:
        (rows, n_rows, weights), n_components, partition = (
            self.datasets,
            initial_params.shape[1],
            self._make_partition(initial_params),
        )
        densities = [self._make_density(n_components) for _ in range(partition.n_blocks)]
        e_steps = [make_e_step_pass(density, rows, n_components) for density in densities]
        datasets = runs.SINGLE_DATASET._replace(
            dataset_indices=np.ascontiguousarray(dataset_indices, np.intp), stride=self.datasets.stride
        )
        if len(weights):
            datasets = _add_resample_weights(datasets, weights, densities[0].grouping, partition.n_blocks)
            for block, (block_weights, order, ends) in enumerate(zip(*datasets.buffers, strict=True)):
                e_steps[block] = e_steps[block]._replace(weights=block_weights, grouping=RowGrouping(order, ends))
        bound = list(map(E_STEP_PASS.bind_object, e_steps))
        batch = runs.make_run_batch(
            initial_params, self.distribution.n_stats, NO_LABELS[None] if labels is None else labels, options
        )
        runs.run_em_batch(
            partition,
            MixtureKernels(self._kernels.handle, self.fixed),
            np.array([binding.handle for binding in bound]),
            (n_rows, densities[0].n_sums, self.distribution.n_coefficients),
            (1 / n_rows, 0.0),
            options,
            labels is not None,
            datasets,
            batch,
        )
        return batch

    def run_em(self, initial_params: np.ndarray, dataset_indices: np.ndarray, options: EMOptions) -> DatasetRunResults:
        batch = self._run_batch(initial_params, dataset_indices, options, None)
        return DatasetRunResults(batch.params, batch.results[:, runs.OBJECTIVE], batch.results[:, runs.IMPROVEMENT])

    def initialize_from_labels(self, labels: np.ndarray, base_params: np.ndarray) -> np.ndarray:
        options = EMOptions(0.0, count_initialization_steps(self.distribution, self.datasets.rows), False)
        return self._run_batch(base_params, np.arange(len(base_params)) // len(labels), options, labels).params

    def compute_overlaps(self, params: np.ndarray, reference: ReferenceClustering) -> np.ndarray:
        rows, n_components, partition = self.datasets.rows, params.shape[1], self._make_partition(params)
        labels = np.empty((partition.n_blocks, rows.n_rows), np.intp)
        outputs = (NO_OUTPUTS[FLOAT64]._replace(labels=block_output) for block_output in labels)
        bound = [
            E_STEP_PASS.bind_object(
                make_e_step_pass(self._make_density(n_components), rows, n_components, block_output)
            )
            for block_output in outputs
        ]
        mixture, handles = (
            MixtureKernels(self._kernels.handle, self.fixed),
            np.array([binding.handle for binding in bound]),
        )
        out = np.zeros((len(params), n_components + 1, n_components + 1))
        compute_mixture_overlaps(
            partition, mixture, handles, labels, self.distribution.n_coefficients, params, reference, out
        )
        return out


def make_dataset_runner(
    distribution: Distribution, datasets: DatasetBatch, fixed: np.ndarray = NO_FIXED_PARAMS
) -> DatasetRunner:
    """Return the compiled runner if the distribution and size allow it and no label is known. Rows must be float64."""
    is_compiled = (
        isinstance(distribution, CompiledDistribution)
        and datasets.rows.labels is None
        and datasets.n_rows * datasets.rows.row_size <= MAX_COMPILED_ELEMENTS
    )
    return (CompiledDatasetRunner if is_compiled else DatasetRunner)(distribution, datasets, fixed)
