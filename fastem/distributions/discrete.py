"""Components with independent discrete columns. Missing values are omitted from the likelihood and statistics."""

from abc import abstractmethod
from collections.abc import Hashable
from typing import Self

import numpy as np
lazy from scipy.special import xlogy

from ..data.chunk import Chunk
from ..data.validation import InvalidValueError
from ..engine.buffers import allocate_aligned_zeros
from ..engine.jit_functions import JitValue
from ..kernels.mixture.counts import compute_log_base_measure
from ..kernels.mixture.discrete import CountKernels
from ..kernels.mixture.distribution import TINY
from ..kernels.mixture.linear import LinearDensity, MissingIndicatorRows
from ..kernels.rows import MAX_FLOAT64_LANES, round_up_to_multiple
from .base import Distribution, NamedArrays, RowOutputName
from .compiled import FLOAT64, CompiledDistribution, DensitySpec, ensure_writable
from .embedding import RowEmbedding

# With smoothing="auto", no probability or rate is below FLOOR_COUNT / n_observations. Each floored parameter changes
# the log-likelihood by about FLOOR_COUNT, and an event that a component never observed costs about 12 nats.
FLOOR_COUNT = 1e-3
LOG_ZERO = float(np.log(TINY))
# Twice the variance of rounding to integers, so that adjacent counts are not taken for separate clusters.
COUNT_REGULARIZATION = 1 / 6
SMOOTHING_FRACTION = 0.1  # of each initial probability or rate, taken from the mean over all components


def allocate_slopes(n_entries: int, n_components: int) -> np.ndarray:
    """Return zeros for `LinearDensity.slopes`."""
    width = round_up_to_multiple(n_components, MAX_FLOAT64_LANES)
    return allocate_aligned_zeros(n_entries * width, np.float64).reshape(n_entries, width)


def make_linear_density(data: JitValue, n_entries: int, n_components: int) -> DensitySpec:
    slopes = allocate_slopes(n_entries, n_components)
    return DensitySpec(LinearDensity(data, slopes), FLOAT64, (1 + n_entries) * slopes.shape[1])


def smooth_toward_mean(values: np.ndarray, weights: np.ndarray) -> None:
    """Move the probabilities or rates `values`, (..., n_components, n), toward their mean under `weights`, in place."""
    offsets = (weights[..., None] * values).sum(-2, keepdims=True) - values
    # The mean may be any number of standard deviations from a Poisson rate. No probability reaches this limit.
    max_offsets = np.sqrt(np.maximum(values, 1))
    values += SMOOTHING_FRACTION * offsets.clip(-max_offsets, max_offsets)


class FlooredDistribution(CompiledDistribution):
    """A distribution whose probabilities or rates have a floor that depends on the sample size."""

    n_padded_sums: int  # for a factor of a product: the sums per component, with components padded to MAX_FLOAT64_LANES

    @property
    def probability_floor(self) -> float:
        """The probability or rate of an event that no training row had; 0 for a model built from parameters."""
        return FLOOR_COUNT / self.n_observations


class BaseMeasureDistribution(FlooredDistribution):
    """A distribution whose log-density has a term without parameters, which is computed once per chunk."""

    _cache_key: Hashable  # identifies the base measure

    @abstractmethod
    def _evaluate_log_base_measure(self, chunk: Chunk) -> np.ndarray:
        """Return each row's log base measure. Raise `InvalidValueError` for the first value outside the support."""

    def get_log_base_measure(self, chunk: Chunk) -> np.ndarray:
        """Return each row's log base measure, cached on `chunk`."""
        return chunk.get_or_compute(("base measure", self._cache_key), lambda: self._evaluate_log_base_measure(chunk))

    def compute_base_log_likelihood(self, chunk: Chunk) -> float:
        return chunk.get_or_compute(
            ("base likelihood", self._cache_key), lambda: chunk.compute_weighted_sum(self.get_log_base_measure(chunk))
        )

    def evaluate_rows(self, chunk: Chunk, params: np.ndarray, output: RowOutputName) -> np.ndarray:
        values = super().evaluate_rows(chunk, params, output)
        return values + self.get_log_base_measure(chunk) if output == "scores" else values


class LinearDistribution(FlooredDistribution):
    """A distribution whose log-density is linear in the row. Its one field is (n_components, n_entries).

    `smoothing` is a pseudo-count, or None for the automatic floor.
    """

    smoothing: float | None

    def compute_smoothing(self) -> tuple[float, float]:
        """Return the pseudo-count and the parameter floor, both scaled to a total weight of 1."""
        if self.smoothing is None:
            return 0.0, min(FLOOR_COUNT / self.n_observations, 0.5)
        return self.smoothing / self.n_observations, 0.0

    def compute_leave_one_out_changes(
        self, events: np.ndarray | int, rates: np.ndarray, counts: np.ndarray
    ) -> np.ndarray:
        """Return `events` times the change in the logarithm of `rates` when they are removed from `counts` rows."""
        rates = np.maximum(rates, self.probability_floor)
        return xlogy(events, np.maximum((counts * rates - events) / (counts - 1), self.probability_floor) / rates)

    def estimate_row_cost(self, row_size: float) -> float:
        return 8 * row_size + 60

    def embed_rows(self, rows: Chunk, weights: np.ndarray) -> list[RowEmbedding]:
        return [RowEmbedding(rows, COUNT_REGULARIZATION)]

    def smooth_fields(self, arrays: NamedArrays) -> None:
        for name in self.fields:
            smooth_toward_mean(arrays[name], arrays["weights"])

    def _make_violation_coefficients(self, params: np.ndarray) -> np.ndarray | None:
        """Return coefficients under which a row's log-density is LOG_ZERO times its count of zero-probability events.

        Return None if no event has probability 0.
        """
        if params.min() > 0:
            return None
        coefficients = np.zeros((len(params), self.n_coefficients))
        coefficients[:, : params.shape[1]] = LOG_ZERO * (params == 0)
        return coefficients

    def evaluate_rows(self, chunk: Chunk, params: np.ndarray, output: RowOutputName) -> np.ndarray:
        values = super().evaluate_rows(chunk, params, output)
        violation_coefficients = self._make_violation_coefficients(params) if output == "scores" else None
        # The kernels keep log(0) finite, so that every row has a most likely component.
        if violation_coefficients is not None:
            density = self.make_density(chunk, len(params))
            values[self.compute_row_outputs(chunk, density, violation_coefficients, output) < LOG_ZERO / 2] = -np.inf
        return values


def evaluate_log_base_measure(chunk: Chunk, limits: np.ndarray) -> np.ndarray:
    """Return each row's log base measure. Raise an error that locates the first value outside the support."""
    values = compute_log_base_measure(chunk.rows.data, limits, chunk.row_size)
    if np.isnan(values).any():
        row = int(np.isnan(values).argmax())
        row_values = chunk.get_dense_rows([row])[0]
        column = int(((row_values < 0) | (row_values > limits) | (row_values % 1 > 0)).argmax())
        limit = limits[column]
        allowed = "0 or 1" if limit == 1 else "whole numbers from 0" + (f" to {limit:g}" if limit < np.inf else " up")
        raise InvalidValueError(f"{row_values[column]:g}", row, column, f"Values in this column must be {allowed}.")
    return values


class CountDistribution(BaseMeasureDistribution, LinearDistribution):
    """Integer columns from 0 to `limits`, which may be infinite.

    Statistics are the component's weight, each column's sum, and each column's weight of observed values.
    """

    field_name: str

    def __init__(self, limits: np.ndarray, smoothing: float | None = None) -> None:
        self.limits, self.n_features, self.smoothing = limits, len(limits), smoothing
        self.fields = {self.field_name: (len(limits),)}
        self.n_coefficients = self.n_stats = 1 + 2 * len(limits)
        self._cache_key = hash(limits.tobytes())

    def make_kernels(self, dtype: np.dtype) -> JitValue:
        return CountKernels(ensure_writable(self.limits), *self.compute_smoothing())

    def make_density(self, chunk: Chunk, n_components: int) -> DensitySpec:
        data = chunk.rows.data
        if chunk.has_missing:
            return make_linear_density(MissingIndicatorRows(data, data.shape), 2 * self.n_features, n_components)
        return make_linear_density(data, self.n_features, n_components)

    def _evaluate_log_base_measure(self, chunk: Chunk) -> np.ndarray:
        return evaluate_log_base_measure(chunk, self.limits)

    def make_sampling_model(self, params: np.ndarray) -> tuple[Self, np.ndarray]:
        if not self.smoothing:
            return self, params
        is_poisson = np.isinf(self.limits)
        ratios = self.smoothing / self.count_component_rows(params)[:, None] / np.where(is_poisson, 1, self.limits)
        values = params[:, 1:] * (1 + np.where(is_poisson, 1, 2) * ratios) - ratios
        return self, np.hstack([params[:, :1], values.clip(0, np.where(is_poisson, np.inf, 1))])

    def is_compatible(self, other: Distribution) -> bool:
        return isinstance(other, CountDistribution) and np.array_equal(other.limits, self.limits)

    def count_parameters_by_field(self, n_components: int) -> dict[str, int]:
        return {self.field_name: n_components * self.n_features}

    def convert_to_statistics(self, params: np.ndarray) -> np.ndarray:
        weights, means = params[:, :1], params[:, 1:] * np.where(self.limits < np.inf, self.limits, 1)
        return np.hstack([weights, weights * means, weights.repeat(self.n_features, 1)])


class BinomialDistribution(CountDistribution):
    field_name = "probs"

    def _make_violation_coefficients(self, params: np.ndarray) -> np.ndarray | None:
        is_certain, coefficients = params[:, 1:] == 1, super()._make_violation_coefficients(params)
        if not is_certain.any():
            return coefficients
        coefficients = np.zeros((len(params), self.n_coefficients)) if coefficients is None else coefficients
        all_failures = LOG_ZERO * is_certain * self.limits
        coefficients[:, 0] += all_failures.sum(1)
        coefficients[:, 1:] -= np.hstack([LOG_ZERO * is_certain, all_failures])
        return coefficients

    def make_placeholder_params(self, n_components: int) -> np.ndarray:
        return self.pack_params({"weights": np.array(1 / n_components), "probs": np.array(0.5)}, n_components)

    def draw_rows(self, params: np.ndarray, components: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        probs = params[:, 1:].take(components, 0)
        if self.limits.max() == 1:
            return (rng.random(probs.shape) < probs).astype(np.int64)
        return rng.binomial(self.limits.astype(np.int64), probs)

    def add_estimation_error(
        self, params: np.ndarray, rows: np.ndarray, components: np.ndarray, is_observed: np.ndarray
    ) -> np.ndarray | float:
        counts, means = self.count_component_rows(params)[components, None], params[components, 1:] * self.limits
        changes = self.compute_leave_one_out_changes(rows, means, counts)
        changes += self.compute_leave_one_out_changes(self.limits - rows, self.limits - means, counts)
        return changes[:, is_observed].sum(1)

    def impute_missing(self, params: np.ndarray, X: np.ndarray, responsibilities: np.ndarray) -> np.ndarray:
        return responsibilities @ params[:, 1:] * self.limits


class PoissonDistribution(CountDistribution):
    field_name = "rates"

    def embed_rows(self, rows: Chunk, weights: np.ndarray) -> list[RowEmbedding]:
        """The square root stabilizes the variance across rates."""
        X = rows.X.sqrt() if rows.is_sparse else np.sqrt(rows.X)
        return super().embed_rows(Chunk(X, rows.weights, None, rows.has_missing), weights)

    def make_placeholder_params(self, n_components: int) -> np.ndarray:
        return self.pack_params({"weights": np.array(1 / n_components), "rates": np.array(1.0)}, n_components)

    def draw_rows(self, params: np.ndarray, components: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.poisson(params[:, 1:].take(components, 0))

    def add_estimation_error(
        self, params: np.ndarray, rows: np.ndarray, components: np.ndarray, is_observed: np.ndarray
    ) -> np.ndarray | float:
        counts, rates = self.count_component_rows(params)[components, None], params[components, 1:]
        changes = self.compute_leave_one_out_changes(rows, rates, counts) + (rows - rates) / (counts - 1)
        return changes[:, is_observed].sum(1)

    def impute_missing(self, params: np.ndarray, X: np.ndarray, responsibilities: np.ndarray) -> np.ndarray:
        return responsibilities @ params[:, 1:]
