"""Runners, which execute EM for one distribution on one source."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...data.base import MemorySource, Source, add_tuples
from ...data.chunk import Chunk
from ...distributions.base import Distribution
from ...distributions.compiled import (
    NO_FIXED_PARAMS,
    RESPONSIBILITY_COST,
    CompiledDistribution,
    add_sums,
    make_e_step_pass,
)
from ...distributions.custom import CustomDistribution
from ...engine.blocks import MAX_CALL_COST, MIN_BLOCK_COST, BlockPartition
from ...engine.threads import count_available_threads
from ...kernels.em import N_SLOTS, EMOptions, run_em
from ...kernels.mixture import runs
from ...kernels.mixture.distribution import DISTRIBUTION, MixtureKernels, run_mixture_m_step
from ...kernels.mixture.responsibilities import E_STEP_PASS, NO_LABELS
from ..em import FunctionSteps
from .search_history import NO_HISTORY

Callback = Callable[[float], None] | None

MIN_PARALLEL_PASS_COST = 8 * MIN_BLOCK_COST  # below this, Python overhead outweighs a parallel pass
MISSING_COST_FACTOR = 3  # cost of rows with missing values, relative to complete rows
PARAMETER_COST = 300  # cost of the M-step and the coefficients, per parameter
STEPS_WITH_MISSING = 4  # when initializing from labels; each step improves the imputed values


class MixtureResult(NamedTuple):
    """The result of one EM run."""

    params: np.ndarray
    stats: np.ndarray  # evaluated at `params`
    objective: float  # for a total weight of 1
    improvement: float  # of the objective over the last two iterations
    converged: bool
    history: np.ndarray  # the objective after each iteration
    search_history: np.ndarray = NO_HISTORY  # the same for the run of the search that this one continues

    @property
    def max_decrease(self) -> float:
        """The largest decrease of the objective in one iteration, or 0."""
        return -float(np.diff(self.history).min(initial=0))


Observer = Callable[[MixtureResult], None] | None  # receives the run's state after each iteration


def count_initialization_steps(distribution: Distribution, chunk: Chunk) -> int:
    """Return the number of EM steps that compute initial parameters from labels of the rows of `chunk`."""
    return max(distribution.min_initialization_steps, STEPS_WITH_MISSING if chunk.has_missing else 1)


def estimate_pass_cost(distribution: Distribution, chunk: Chunk, n_components: int) -> float:
    """Return the multiply-adds of one E-step and M-step. For wide sparse rows, the M-step dominates."""
    row_cost = n_components * (distribution.estimate_row_cost(chunk.row_size) + RESPONSIBILITY_COST)
    row_cost *= MISSING_COST_FACTOR if chunk.has_missing else 1
    return chunk.n_rows * row_cost + PARAMETER_COST * distribution.count_parameters(n_components)


class MixtureRunner(ABC):
    """Runs EM on `source`. `fixed_params` holds the values that the M-step must keep, and NaN elsewhere."""

    def __init__(self, distribution: Distribution, source: Source, dtype: np.dtype, fixed_params: np.ndarray) -> None:
        self.distribution, self.source, self.dtype, self.fixed_params = distribution, source, dtype, fixed_params
        self.total_weight = source.weight_and_count[0]

    @abstractmethod
    def run_observed_em(
        self, initial_params: np.ndarray, options: EMOptions, callback: Callback, observer: Observer
    ) -> MixtureResult:
        """Run EM once, in Python, so that `observer` can follow it."""

    @abstractmethod
    def run_em(self, params_batch: np.ndarray, options: EMOptions, callback: Callback = None) -> list[MixtureResult]:
        """Run EM from each entry of `params_batch`, (n_runs, n_components, n_params)."""

    @abstractmethod
    def initialize_from_labels(self, labels: np.ndarray, base_params_batch: np.ndarray) -> np.ndarray:
        """Return a batch of parameters from `labels`, (n_runs, n_rows), for an in-memory source.

        Rows labeled -1 get their responsibilities from `base_params_batch`.
        """

    @abstractmethod
    def run_e_step(self, params: np.ndarray, known_labels: np.ndarray | None = None) -> tuple[np.ndarray, float]:
        """Return the statistics and the objective at `params`. `known_labels` overrides the source's labels."""

    @abstractmethod
    def run_m_step(self, stats: np.ndarray, old_params: np.ndarray) -> tuple[np.ndarray, bool]:
        """Return the new parameters, and whether any of them is at its floor."""


def make_runner(
    distribution: Distribution,
    source: Source,
    dtype: np.dtype | None = None,
    fixed_params: np.ndarray = NO_FIXED_PARAMS,
) -> MixtureRunner:
    """Return the runner for `distribution`. `dtype` is the precision of the passes, by default that of `source`."""
    if distribution.is_compiled:
        return CompiledMixtureRunner(distribution, source, dtype or source.dtype, fixed_params)
    return CustomMixtureRunner(distribution, source, source.dtype, fixed_params)


def _accumulate_sums(
    chunk: Chunk, distribution: CompiledDistribution | CustomDistribution, *arguments: object
) -> object:
    return distribution.accumulate_sums(chunk, *arguments)  # type: ignore[arg-type]


class _SourceSteps:
    """The steps of `kernels.em` for any source, with each pass on all threads. It also serves as its own `rows`."""

    run_e_step = runs.run_e_step
    run_m_step = runs.run_m_step
    estimate_step_improvement = runs.estimate_step_improvement
    extrapolate_params = runs.extrapolate_params

    def __init__(
        self,
        runner: CompiledMixtureRunner,
        initial_params: np.ndarray,
        known_labels: np.ndarray | None,
        callback: Callback,
    ):
        self._runner, self._known_labels, self._callback = runner, known_labels, callback
        self.mixture, self.scale = runner.mixture, 1 / runner.total_weight
        self.slots, self.scales = np.empty((N_SLOTS, *initial_params.shape)), np.empty(initial_params.shape)
        self.slots[0] = initial_params
        self.coefficients = np.empty((len(initial_params), runner.distribution.n_coefficients))
        self.stats = np.empty((len(initial_params), runner.distribution.n_stats))
        self.history: list[float] = []

    @property
    def rows(self) -> _SourceSteps:
        return self

    def run_pass(self, coefficients: np.ndarray) -> float:
        runner = self._runner
        arguments = runner.distribution, coefficients, self._known_labels, runner.dtype
        self.sums, log_likelihood = runner.source.map_reduce(_accumulate_sums, *arguments, combine=add_sums)
        return float(log_likelihood * self.scale)

    def record_iteration(self, n_iter: int, slot: int, objective: float) -> bool:
        self.history.append(objective)
        if n_iter and self._callback:
            self._callback(objective)
        return False


def _run_steps(steps: _SourceSteps | FunctionSteps, options: EMOptions, observer: Observer = None) -> MixtureResult:
    """Run the EM loop in Python on `steps`, and collect its result."""
    record_iteration = steps.record_iteration

    def make_result(slot: int, objective: float, improvement: float, converged: bool) -> MixtureResult:
        stats = steps.stats[0] if isinstance(steps, FunctionSteps) else steps.stats.copy()
        history = np.array(steps.history[1:])
        return MixtureResult(steps.slots[slot].copy(), stats, objective, improvement, converged, history)

    def record_and_observe(n_iter: int, slot: int, objective: float) -> bool:
        should_stop = record_iteration(n_iter, slot, objective)
        if observer and n_iter and not np.isnan(objective):
            observer(make_result(slot, objective, np.inf, False))
        return should_stop

    if observer:
        steps.record_iteration = record_and_observe  # type: ignore[method-assign]
    slot, _, converged, objective, improvement = run_em(steps, options)
    return make_result(slot, objective, improvement, bool(converged))


class CompiledMixtureRunner(MixtureRunner):
    """Runs compiled distributions. Small runs execute entirely in compiled code, several in parallel."""

    distribution: CompiledDistribution

    def __init__(self, distribution: Distribution, source: Source, dtype: np.dtype, fixed_params: np.ndarray) -> None:
        super().__init__(distribution, source, dtype, fixed_params)
        self._bound = DISTRIBUTION.bind_object(self.distribution.make_kernels(dtype))
        self.mixture = MixtureKernels(self._bound.handle, fixed_params)
        self._e_step_passes: dict[tuple[int, int], tuple[np.ndarray, int, object]] = {}

    @functools.cached_property
    def _chunk(self) -> Chunk:
        assert isinstance(self.source, MemorySource)
        chunk = self.source.chunk
        if chunk.dtype == self.dtype:
            return chunk
        return Chunk(chunk.X.astype(self.dtype), chunk.weights, chunk.labels, chunk.has_missing)

    def _count_blocks(self, params_batch: np.ndarray, n_steps: int) -> int:
        """Return the number of threads that take whole runs, or 0 if each pass should be parallelized instead."""
        if not isinstance(self.source, MemorySource):
            return 0
        pass_cost = estimate_pass_cost(self.distribution, self.source.chunk, params_batch.shape[1])
        total_cost = pass_cost * len(params_batch) * (n_steps + 1)
        if total_cost > 2 * MAX_CALL_COST or (len(params_batch) == 1 and pass_cost > MIN_PARALLEL_PASS_COST):
            return 0
        return min(len(params_batch), count_available_threads()) if total_cost > 2 * MIN_BLOCK_COST else 1

    def _get_pass_handles(self, n_components: int, n_blocks: int) -> tuple[np.ndarray, int]:
        """Return one E-step handle per block, since each prepares its own parameters, and the number of sums."""
        if (n_components, n_blocks) not in self._e_step_passes:
            densities = [self.distribution.make_density(self._chunk, n_components) for _ in range(n_blocks)]
            bound = [
                E_STEP_PASS.bind_object(make_e_step_pass(density, self._chunk, n_components)) for density in densities
            ]
            self._e_step_passes[n_components, n_blocks] = (
                np.array([bound_pass.handle for bound_pass in bound]),
                densities[0].n_sums,
                bound,
            )
        return self._e_step_passes[n_components, n_blocks][:2]

    def _run_batch(
        self, params_batch: np.ndarray, options: EMOptions, n_blocks: int, labels: np.ndarray | None
    ) -> runs.RunBatch:
        chunk, (n_runs, n_components, _) = self._chunk, params_batch.shape
        known_labels = (NO_LABELS if chunk.labels is None else chunk.labels)[None] if labels is None else labels
        batch = runs.make_run_batch(params_batch, self.distribution.n_stats, known_labels, options)
        handles, n_sums = self._get_pass_handles(n_components, n_blocks)
        sizes = chunk.n_rows, n_sums, self.distribution.n_coefficients
        scale_and_offset = 1 / chunk.n_rows, self.distribution.compute_base_log_likelihood(chunk) / self.total_weight
        partition = BlockPartition(n_runs, n_blocks, n_runs, 1)
        runs.run_em_batch(
            partition,
            self.mixture,
            handles,
            sizes,
            scale_and_offset,
            options,
            labels is not None,
            runs.SINGLE_DATASET,
            batch,
        )
        return batch

    def run_observed_em(
        self, initial_params: np.ndarray, options: EMOptions, callback: Callback, observer: Observer
    ) -> MixtureResult:
        return _run_steps(_SourceSteps(self, initial_params, None, callback), options, observer)

    def run_em(self, params_batch: np.ndarray, options: EMOptions, callback: Callback = None) -> list[MixtureResult]:
        n_blocks = self._count_blocks(params_batch, options.max_iter)
        if not n_blocks:
            return [self.run_observed_em(initial_params, options, callback, None) for initial_params in params_batch]
        batch, fits = self._run_batch(params_batch, options, n_blocks, None), []
        for run, (objective, improvement, n_iter, converged) in enumerate(batch.results.tolist()):
            history = batch.histories[run, 1 : int(n_iter) + 1]
            fits.append(
                MixtureResult(batch.params[run], batch.stats[run], objective, improvement, bool(converged), history)
            )
            for value in history if callback else ():
                callback(value)  # type: ignore[misc]
        return fits

    def initialize_from_labels(self, labels: np.ndarray, base_params_batch: np.ndarray) -> np.ndarray:
        n_steps = count_initialization_steps(self.distribution, self._chunk)
        n_blocks = self._count_blocks(base_params_batch, n_steps)
        if n_blocks:
            return self._run_batch(base_params_batch, EMOptions(0.0, n_steps, False), n_blocks, labels).params
        all_steps = (
            _SourceSteps(self, base_params, run_labels.astype(np.int32), None)
            for base_params, run_labels in zip(base_params_batch, labels, strict=True)
        )
        return np.array([steps.slots[runs.run_unaccelerated_steps(steps, n_steps)] for steps in all_steps])

    def run_e_step(self, params: np.ndarray, known_labels: np.ndarray | None = None) -> tuple[np.ndarray, float]:
        steps = _SourceSteps(self, params, known_labels, None)
        return steps.stats, steps.run_e_step(0, False)

    def run_m_step(self, stats: np.ndarray, old_params: np.ndarray) -> tuple[np.ndarray, bool]:
        new_params = np.empty_like(old_params)
        return new_params, run_mixture_m_step(self.mixture, stats, old_params, new_params) > 0


class CustomMixtureRunner(MixtureRunner):
    """Runs the E-steps and M-steps of a user's family in Python."""

    distribution: CustomDistribution

    def run_e_step(self, params: np.ndarray, known_labels: np.ndarray | None = None) -> tuple[np.ndarray, float]:
        if params[:, 0].min() < 0:
            raise ValueError(f"Extrapolation gave the weight {params[:, 0].min():g}, but weights must be at least 0")
        stats, log_likelihood = self.source.map_reduce(
            _accumulate_sums, self.distribution, params, known_labels, combine=add_tuples
        )
        return stats / self.total_weight, log_likelihood / self.total_weight

    def run_m_step(self, stats: np.ndarray, old_params: np.ndarray) -> tuple[np.ndarray, bool]:
        new_params = self.distribution.run_m_step(stats, old_params)
        if self.fixed_params.size:
            new_params = np.where(np.isnan(self.fixed_params), new_params, self.fixed_params)
        return new_params, False

    def run_observed_em(
        self, initial_params: np.ndarray, options: EMOptions, callback: Callback, observer: Observer
    ) -> MixtureResult:
        def run_e_step(params: np.ndarray) -> tuple[tuple[np.ndarray, np.ndarray], float]:
            stats, objective = self.run_e_step(params)
            return (stats, params), objective

        with np.errstate(all="ignore"):  # a user's family may have no floor
            steps = FunctionSteps(
                run_e_step, lambda stats_and_params: self.run_m_step(*stats_and_params)[0], initial_params, callback
            )
            return _run_steps(steps, options, observer)

    def run_em(self, params_batch: np.ndarray, options: EMOptions, callback: Callback = None) -> list[MixtureResult]:
        return [self.run_observed_em(initial_params, options, callback, None) for initial_params in params_batch]

    def initialize_from_labels(self, labels: np.ndarray, base_params_batch: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            all_stats = (
                self.run_e_step(base_params, run_labels.astype(np.int32))[0]
                for base_params, run_labels in zip(base_params_batch, labels, strict=True)
            )
            return np.array(
                [
                    self.run_m_step(stats, base_params)[0]
                    for stats, base_params in zip(all_stats, base_params_batch, strict=True)
                ]
            )
