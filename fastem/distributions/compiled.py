"""Distributions with compiled kernels, and their E-step passes over a chunk."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..data.chunk import NO_WEIGHTS, Chunk
from ..engine.blocks import MAX_BLOCKS, BlockPartition, partition_rows
from ..engine.buffers import allocate_aligned_zeros
from ..engine.jit_functions import JitValue
from ..kernels.mixture.distribution import DISTRIBUTION, MixtureKernels, compute_mixture_coefficients
from ..kernels.mixture.responsibilities import (
    E_STEP_PASS,
    MAX_TILE_ROWS,
    NO_LABELS,
    NO_OUTPUTS,
    UNGROUPED,
    EStepPass,
    RowGrouping,
    RowOutputs,
    prepare_e_step_pass,
    run_pass_blocks,
)
from ..kernels.rows import MAX_BLOCK_LANES, MAX_FLOAT64_LANES, round_up_to_multiple
from .base import Distribution, RowOutputName
from .loaded_pass import load_pass
from .prepared import cache_per_model, get_cached_values

FLOAT64 = np.dtype(np.float64)
NO_FIXED_PARAMS = np.empty((0, 0))
_NO_SUMS, _UNUSED_LOG_LIKELIHOODS = np.empty((MAX_BLOCKS, 0)), np.zeros(MAX_BLOCKS)
RESPONSIBILITY_COST = 60  # multiply-adds for the exponential and normalization, per row and component
FALSE_SHARING_PADDING = 32  # elements between blocks' sums; sharing a cache line is slower than one thread
TILE_ELEMENTS = 1 << 16  # limit on a tile's responsibilities, so that they fit the L2 cache
UPCAST_BLOCK_ELEMENTS = 1 << 20  # float32 elements that are converted to float64 at a time


class DensitySpec(NamedTuple):
    """A distribution's density kernel bound to a chunk, with the settings of its E-step pass."""

    kernel: JitValue
    dtype: np.dtype
    n_sums: int
    grouping: RowGrouping = UNGROUPED
    tile_rows: int = MAX_TILE_ROWS
    noise: np.ndarray = np.empty(0)


def ensure_writable(array: np.ndarray) -> np.ndarray:
    """Return `array`, copied if it is read-only. Unpickled arrays may be, and Numba types those differently."""
    return array if array.flags.writeable else array.copy()


def allocate_outputs(
    name: RowOutputName, n_rows: int, n_components: int, dtype: np.dtype
) -> tuple[np.ndarray, RowOutputs]:
    """Return an array for the output `name`, and a `RowOutputs` that requests only that output."""
    labels, scores, probabilities = NO_OUTPUTS[dtype]
    out: np.ndarray
    if name == "labels":
        out = labels = np.empty(n_rows, np.intp)
    elif name == "scores":
        out = scores = np.empty(n_rows, dtype)
    else:
        out = probabilities = np.empty((n_rows, n_components), dtype)
    return out, RowOutputs(labels, scores, probabilities)


def make_e_step_pass(
    density: DensitySpec, chunk: Chunk, n_components: int, outputs: RowOutputs | None = None
) -> EStepPass:
    """Return an E-step pass that accumulates weighted sums or, given `outputs`, fills those and ignores weights."""
    max_rows = min(density.tile_rows, MAX_TILE_ROWS, chunk.n_rows + MAX_BLOCK_LANES - 1, TILE_ELEMENTS // n_components)
    return EStepPass(
        density.kernel,
        np.empty(n_components),
        NO_WEIGHTS if outputs else chunk.weights,
        1.0 if outputs else chunk.total_weight / chunk.n_rows or 1.0,
        density.grouping,
        max(max_rows // MAX_BLOCK_LANES, 1) * MAX_BLOCK_LANES,
        density.noise,
        outputs or NO_OUTPUTS[density.dtype],
    )


def _make_output_pass(density: DensitySpec, chunk: Chunk, n_components: int, outputs: RowOutputs) -> EStepPass:
    """Return a pass that fills `outputs`. Without statistics to accumulate, the smallest tile is the fastest."""
    return make_e_step_pass(density._replace(tile_rows=MAX_BLOCK_LANES), chunk, n_components, outputs)


def run_e_step_pass(
    e_step_pass: EStepPass,
    coefficients: np.ndarray,
    partition: BlockPartition,
    n_sums: int = 0,
    known_labels: np.ndarray = NO_LABELS,
) -> tuple[np.ndarray, float]:
    """Run the pass over the blocks of `partition`, and return its `n_sums` sums and the log-likelihood.

    `known_labels` fixes the component of each row whose label is not negative.
    """
    bound = E_STEP_PASS.bind_object(e_step_pass)
    width = round_up_to_multiple(n_sums, MAX_FLOAT64_LANES) + FALSE_SHARING_PADDING if n_sums else 0
    log_likelihoods = np.zeros(partition.n_blocks)
    sums = allocate_aligned_zeros(partition.n_blocks * width, FLOAT64).reshape(partition.n_blocks, width)
    prepare_e_step_pass(bound.handle, ensure_writable(coefficients))
    run_pass_blocks(partition, bound.handle, known_labels, sums, n_sums, log_likelihoods)
    sums = sums[:, :n_sums]
    if partition.n_blocks == 1:
        sums, log_likelihood = sums[0], log_likelihoods[0]
    else:
        sums, log_likelihood = sums.sum(0), log_likelihoods.sum()
    if e_step_pass.weight_unit == 1:
        return sums, log_likelihood
    return sums * e_step_pass.weight_unit, log_likelihood * e_step_pass.weight_unit


def run_output_pass(e_step_pass: EStepPass, partition: BlockPartition) -> None:
    """Fill the outputs of a pass whose coefficients are loaded."""
    bound = E_STEP_PASS.bind_object(e_step_pass)
    run_pass_blocks(partition, bound.handle, NO_LABELS, _NO_SUMS, 0, _UNUSED_LOG_LIKELIHOODS)


def add_sums(first: tuple[np.ndarray, float], second: tuple[np.ndarray, float]) -> tuple[np.ndarray, float]:
    """Add the (sums, log-likelihood) pairs of two chunks. A chunk without missing values may lack the last sums."""
    shorter, longer = sorted((first[0], second[0]), key=len)
    sums = longer.copy()
    sums[: len(shorter)] += shorter
    return sums, first[1] + second[1]


def iterate_upcast_slices(chunk: Chunk, dtype: np.dtype) -> Iterator[tuple[slice, Chunk]]:
    """Yield (row slice, those rows converted to `dtype`), in slices of bounded size."""
    size = max(UPCAST_BLOCK_ELEMENTS // chunk.X.shape[1], MAX_BLOCK_LANES)
    for start in range(0, chunk.n_rows, size):
        rows = slice(start, start + size)
        yield rows, Chunk(chunk.X[rows].astype(dtype), chunk.weights[rows], has_missing=chunk.has_missing)


class CompiledDistribution(Distribution):
    """A distribution whose density, statistics and M-step are compiled kernels."""

    is_compiled = True
    n_coefficients: int
    n_stats: int

    @abstractmethod
    def make_kernels(self, dtype: np.dtype) -> JitValue:
        """Return the implementation of the compiled distribution interface for passes in `dtype`."""

    @abstractmethod
    def make_density(self, chunk: Chunk, n_components: int) -> DensitySpec:
        """Return the density kernel for `chunk`, with buffers for `n_components` components."""

    def compute_base_log_likelihood(self, chunk: Chunk) -> float:
        """Return the part of the log-likelihood of `chunk` that depends on no parameter. The kernels omit it."""
        return 0.0

    def compute_coefficients(self, params: np.ndarray) -> np.ndarray:
        """Return the log-density coefficients, (n_components, n_coefficients).

        Raise `ValueError` if `params` is invalid.
        """
        bound = DISTRIBUTION.bind_object(self.make_kernels(FLOAT64))
        mixture = MixtureKernels(bound.handle, NO_FIXED_PARAMS)
        coefficients = np.empty((len(params), self.n_coefficients))
        if np.isnan(compute_mixture_coefficients(mixture, ensure_writable(params), coefficients)):
            raise ValueError("The model's parameters are not valid")
        return coefficients

    @cache_per_model
    def get_coefficients(self, params: np.ndarray) -> np.ndarray:
        """Return the result of `compute_coefficients`, which the caller must not modify."""
        return self.compute_coefficients(params)

    @cache_per_model
    def get_evaluation_dtype(self, params: np.ndarray, dtype: np.dtype) -> np.dtype:
        """Return the result of `select_dtype`."""
        return self.select_dtype(params, dtype)

    def make_partition(self, chunk: Chunk, n_components: int, n_sums: int = 0) -> BlockPartition:
        """Return the row blocks into which threads divide an E-step pass over `chunk`."""
        return partition_rows(
            chunk.n_rows, n_components * (self.estimate_row_cost(chunk.row_size) + RESPONSIBILITY_COST), n_sums
        )

    def accumulate_sums(
        self, chunk: Chunk, coefficients: np.ndarray, known_labels: np.ndarray | None, dtype: np.dtype
    ) -> tuple[np.ndarray, float]:
        """Return the sums and the log-likelihood of `chunk`, which are additive across chunks.

        `known_labels` overrides the chunk's labels, and `dtype` is the precision of the pass.
        """
        if known_labels is None:
            known_labels = NO_LABELS if chunk.labels is None else chunk.labels
        if chunk.dtype.itemsize < dtype.itemsize:
            total = np.empty(0), 0.0
            for rows, part in iterate_upcast_slices(chunk, dtype):
                total = add_sums(total, self.accumulate_sums(part, coefficients, known_labels[rows], dtype))
            return total
        density = self.make_density(chunk, len(coefficients))
        partition = self.make_partition(chunk, len(coefficients), density.n_sums)
        sums, log_likelihood = run_e_step_pass(
            make_e_step_pass(density, chunk, len(coefficients)), coefficients, partition, density.n_sums, known_labels
        )
        return sums, log_likelihood + self.compute_base_log_likelihood(chunk)

    def prepare_evaluation(
        self, chunk: Chunk, params: np.ndarray, output: RowOutputName
    ) -> tuple[DensitySpec, np.ndarray]:
        """Return the density kernel and the coefficients with which `evaluate_rows` computes `output`."""
        return self.make_density(chunk, len(params)), self.get_coefficients(params)

    def load_evaluation_pass(self, chunk: Chunk, params: np.ndarray, output: RowOutputName) -> EStepPass:
        """Return a pass over `chunk` that can compute `output`, with loaded coefficients and empty outputs."""
        density, coefficients = self.prepare_evaluation(chunk, params, output)
        e_step_pass = _make_output_pass(density, chunk, len(params), NO_OUTPUTS[density.dtype])
        return load_pass(e_step_pass, coefficients, get_cached_values(self, params), output == "scores")

    def evaluate_rows(self, chunk: Chunk, params: np.ndarray, output: RowOutputName) -> np.ndarray:
        dtype = self.get_evaluation_dtype(params, chunk.dtype)
        if dtype != chunk.dtype:
            parts = [self.evaluate_rows(part, params, output) for _, part in iterate_upcast_slices(chunk, dtype)]
            return np.concatenate(parts, dtype=np.intp if output == "labels" else chunk.dtype)
        *settings, no_outputs = self.load_evaluation_pass(chunk, params, output)
        out, outputs = allocate_outputs(output, chunk.n_rows, len(params) + self.has_noise, no_outputs.scores.dtype)
        run_output_pass(EStepPass._make((*settings, outputs)), self.make_partition(chunk, len(params)))
        return out

    def compute_row_outputs(
        self, chunk: Chunk, density: DensitySpec, coefficients: np.ndarray, output: RowOutputName
    ) -> np.ndarray:
        """Run an E-step pass without statistics, and return `output` for each row."""
        out, outputs = allocate_outputs(output, chunk.n_rows, len(coefficients) + self.has_noise, density.dtype)
        e_step_pass = _make_output_pass(density, chunk, len(coefficients), outputs)
        run_e_step_pass(e_step_pass, coefficients, self.make_partition(chunk, len(coefficients)))
        return out
