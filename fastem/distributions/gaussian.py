"""Gaussian components."""

from collections.abc import Hashable
from typing import Any, Self

import numpy as np

from ..data.base import Source
from ..data.chunk import Chunk
from ..engine.jit_functions import JitValue
from ..kernels.draws import draw_gaussian_rows
from ..kernels.gaussian.correlation_prior import CorrelationPriorKernels
from ..kernels.gaussian.density import GaussianDensity, count_moments
from ..kernels.gaussian.diagonal import DiagonalMissingWhitener, DiagonalWhitener
from ..kernels.gaussian.full import FullWhitener
from ..kernels.gaussian.full_missing import FullMissingWhitener, group_by_pattern
from ..kernels.gaussian.penalty import (
    IS_PENALIZED,
    OBSERVED,
    PIVOT,
    REDUNDANT,
    REFERENCE_SCALE,
    ROUNDING,
    PenaltyParams,
)
from ..kernels.gaussian.steps import GaussianKernels
from ..kernels.gaussian.tied import TiedDensity
from ..kernels.mixture.distribution import DISTRIBUTION
from ..kernels.mixture.responsibilities import MAX_TILE_ROWS, UNGROUPED, RowGrouping
from ..kernels.rows import MAX_FLOAT64_LANES, round_up_to_multiple
from .base import Distribution
from .compiled import FLOAT64, CompiledDistribution, DensitySpec, ensure_writable
from .covariances import COVARIANCE_TYPES, CovarianceType, get_covariance_type
from .embedding import RowEmbedding, clip_outliers
from .feature_statistics import (
    FEATURE_STATISTICS_KEYS,
    FeatureStatistics,
    measure_feature_statistics,
    refine_feature_statistics,
)
from .gross_outliers import compress_outliers, label_outlier_groups
from .penalty import EXTRA_ROWS, GaussianPenalty, Penalty, PenaltyContext
from .predictive import inflate_gaussian_rows
from .prepared import cache_per_model

# A Cholesky pivot is at least this fraction of its column's variance; rounding errors would dominate a smaller one.
MARGIN_IN_FLOAT32, MARGIN_IN_FLOAT64 = 1e-5, 1e-13
# If a conditional variance falls below these limits, a pass over float32 rows runs in float64.
MIN_PIVOT_FRACTION, MIN_VARIANCE = 1e-4, 1e-30
MEAN_ERROR = 1e-14  # a standard deviation below this fraction of the values is the mean's rounding error
SAFETY_FLOOR = 1e-10  # scales the floors if the user sets `reg_covar`; they then only keep the likelihood finite
DIAGONAL_TILE_BYTES = 1 << 17  # a diagonal pass is bound by loads, so its tile stays well within the L2 cache
MIN_TIED_ELEMENTS = 24  # components times columns, below which shared whitening is no faster


class GaussianDistribution(CompiledDistribution):
    """Multivariate Gaussian components. Statistics are each component's weight, mean and covariance.

    `reg_covar` is added to the variances, or is None for floors derived from the data.
    """

    has_gaussian_components = True
    degeneracy_penalty = 0.0  # fixed penalty in nats for a component with too few rows to determine it
    complete_fraction: float | None = None  # of the rows, if missing values require a prior on the correlations
    has_optimistic_objective = True  # the training objective overestimates the held-out one

    def __init__(
        self,
        covariance_type: CovarianceType,
        n_features: int,
        reg_covar: float | None = None,
        has_fixed_means: bool = False,
    ):
        self.covariance_type = covariance_type
        self.storage = covariance_type.storage
        self.n_features = n_features
        self.reg_covar = reg_covar
        self.has_fixed_means = has_fixed_means
        self.is_matrix = covariance_type.storage.rank == 2
        self.fields = {"means": (n_features,), "covariances": (n_features,) * covariance_type.storage.rank}
        self.n_stats = 1 + n_features + n_features**covariance_type.storage.rank
        self.n_coefficients = self.n_stats + n_features
        self.feature_statistics: FeatureStatistics | None = None
        self.floors = np.full(n_features, 1e-300)
        # For the penalty: whether one component can collapse independently, and in which columns that is penalized.
        self.may_shrink = not covariance_type.is_tied
        self.is_penalized = np.ones(n_features, bool)
        self.min_rows = covariance_type.count_regressors(n_features) + EXTRA_ROWS

    @property
    def gaussian(self) -> Self:
        return self

    @property
    def embedding_key(self) -> Hashable:
        return self.is_matrix, self.allows_outliers

    def get_moment_views(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return views of the weights, means and covariances in parameters or statistics, which may be wider."""
        d, shape = self.n_features, self.fields["covariances"]
        return (
            values[:, 0],
            values[:, 1 : 1 + d],
            values[:, 1 + d : 1 + d + d ** len(shape)].reshape(len(values), *shape),
        )

    def needs_calibration(self, initializes_from_rows: bool) -> bool:
        return initializes_from_rows or not self.reg_covar

    def needs_float64(self) -> bool:
        feature_statistics = self.feature_statistics
        assert feature_statistics is not None
        min_pivots = MARGIN_IN_FLOAT32 * feature_statistics.variances + MIN_VARIANCE
        return bool((feature_statistics.pivots < min_pivots)[feature_statistics.observed > 0].any())

    def calibrate_to_data(self, sample: Chunk, origin: Source | None) -> Self:
        key = "feature statistics", self.is_matrix
        distribution = self.copy_with_feature_statistics(
            sample.get_or_compute(key, lambda: measure_feature_statistics(sample, origin, self.is_matrix))
        )
        if sample.has_missing and self.is_matrix and self.reg_covar is None:
            complete_weight = sample.compute_weighted_sum(~np.isnan(sample.X).any(1))
            distribution.complete_fraction = complete_weight / sample.total_weight
        return distribution

    def refine_floors(self, batch: Chunk) -> Self:
        if self.feature_statistics is None:
            return self
        return self.copy_with_feature_statistics(refine_feature_statistics(self.feature_statistics, batch))

    def copy_with_feature_statistics(self, feature_statistics: FeatureStatistics) -> Self:
        """Return a copy with `feature_statistics` and the variance floors derived from them."""
        distribution = self.copy_with_n_observations(self.n_observations)
        distribution.feature_statistics = feature_statistics
        distribution.floors = distribution.compute_floors(
            feature_statistics.floors * (1 if self.reg_covar is None else SAFETY_FLOOR)
        )
        return distribution

    def compute_floors(self, requested_floors: np.ndarray) -> np.ndarray:
        """Return `requested_floors` mapped to the covariance type and raised above the rounding error of the means."""
        feature_statistics = self.feature_statistics
        assert feature_statistics is not None
        mean_error_floors = (
            MEAN_ERROR**2
            * (np.square(feature_statistics.means) + feature_statistics.variances)
            * (feature_statistics.observed > 0)
        )
        return np.maximum(
            self.map_to_variances(requested_floors),
            mean_error_floors.max(-1, keepdims=True) if self.covariance_type.is_spherical else mean_error_floors,
        )

    def map_to_variances(self, values: np.ndarray) -> np.ndarray:
        """Map per-column `values` to the variances. A spherical type takes the minimum over non-constant columns."""
        if (
            not self.covariance_type.is_spherical
            or self.feature_statistics is None
            or not self.feature_statistics.observed.any()
        ):
            return values
        minimum = np.where(self.feature_statistics.observed > 0, values, np.inf).min(-1, keepdims=True)
        return minimum.repeat(self.n_features, -1)

    def embed_rows(self, rows: Chunk, weights: np.ndarray) -> list[RowEmbedding]:
        if self.feature_statistics is None:
            return super().embed_rows(rows, weights)
        statistics = self.feature_statistics
        if (labels := self.label_gross_outliers(rows)) is not None:
            rows = compress_outliers(rows, labels >= 0, statistics.means, statistics.variances)
        return [RowEmbedding(clip_outliers(rows) if self.allows_outliers else rows, 2 * statistics.rounding)]

    def label_gross_outliers(self, rows: Chunk) -> np.ndarray | None:
        if self.feature_statistics is None:
            return None
        means, variances = self.feature_statistics.means, self.feature_statistics.variances
        key = "gross outliers", means.tobytes(), variances.tobytes()
        return rows.get_or_compute(key, lambda: label_outlier_groups(rows.X, means, variances))

    def find_collinear_columns(self, max_fraction: float) -> np.ndarray:
        if self.feature_statistics is None:
            return super().find_collinear_columns(max_fraction)
        pivots, variances = self.feature_statistics.pivots, self.feature_statistics.variances
        return np.flatnonzero((pivots > 0) & (pivots < max_fraction * variances))

    def make_penalty_params(self, n_observations: float) -> PenaltyParams:
        """Return the parameters of the penalty kernels. Batched feature statistics give batched `feature_params`."""
        feature_statistics = self.feature_statistics
        assert feature_statistics is not None
        is_redundant = (feature_statistics.pivots == 0) & (feature_statistics.observed > 0)
        feature_params = np.full((*feature_statistics.pivots.shape[:-1], REFERENCE_SCALE + 1, self.n_features), np.nan)
        feature_params[..., ROUNDING, :] = self.map_to_variances(feature_statistics.rounding)
        feature_params[..., OBSERVED, :] = feature_statistics.observed
        feature_params[..., IS_PENALIZED, :] = self.is_penalized
        feature_params[..., PIVOT, :] = feature_statistics.pivots
        feature_params[..., REDUNDANT, :] = is_redundant * feature_statistics.variances
        is_optimistic = self.may_shrink and self.has_optimistic_objective
        return PenaltyParams(
            feature_params,
            float(n_observations),
            float(self.min_rows * self.may_shrink),
            float(self.covariance_type.count_regressors(self.n_features) + EXTRA_ROWS),
            float(is_optimistic * (self.count_parameters(2) - self.count_parameters(1))),
            is_optimistic * self.degeneracy_penalty,
            self.has_noise,
        )

    def compute_redundancy_correction(self, variances: np.ndarray) -> float:
        """Return the log-likelihood lost by raising each feature's variance from its floor to a nonzero `variances`."""
        return np.log(variances[variances > 0] / self.floors[variances > 0]).sum() / 2

    def make_penalty(self, context: PenaltyContext) -> Penalty:
        kernels = self.make_unconstrained_kernels(context.dtype)
        penalty_params = self.make_penalty_params(context.n_observations)
        return GaussianPenalty(context, kernels, penalty_params, self.compute_redundancy_correction)

    def make_subcomponent_probe(self) -> Distribution:
        """Compact components get a tied covariance, so that only a mean can overfit."""
        if not self.has_compact_components:
            return self
        assert self.feature_statistics is not None
        covariance_type = get_covariance_type("tied" if self.is_matrix else "tied-diag")
        tied = GaussianDistribution(covariance_type, self.n_features, self.reg_covar)
        return tied.copy_with_feature_statistics(self.feature_statistics)

    def make_kernels(self, dtype: np.dtype) -> JitValue:
        kernels = self.covariance_type.wrap_kernels(self.make_unconstrained_kernels(dtype))
        if self.complete_fraction is None:
            return kernels
        settings = self.n_features, float(self.n_observations), self.complete_fraction, self.covariance_type.is_tied
        return CorrelationPriorKernels(DISTRIBUTION.bind_object(kernels), *settings)

    def make_unconstrained_kernels(self, dtype: np.dtype) -> GaussianKernels:
        """Return the Gaussian kernels for `dtype`, before the covariance type adds any mclust constraint."""
        is_float32 = dtype.itemsize == 4
        margin = (MARGIN_IN_FLOAT32 if is_float32 else MARGIN_IN_FLOAT64) * self.is_matrix
        flags = (
            is_float32,
            self.is_matrix,
            self.covariance_type.is_spherical,
            self.covariance_type.is_tied,
            self.has_fixed_means,
        )
        return GaussianKernels(ensure_writable(self.floors), self.reg_covar or 0.0, margin, *flags)

    def select_dtype(self, params: np.ndarray, dtype: np.dtype) -> np.dtype:
        if dtype == FLOAT64:
            return dtype
        covariances = self.unpack_params(params)["covariances"]
        return self.select_dtype_for_covariances(covariances, self.storage.compute_whiteners(covariances))

    def select_dtype_for_covariances(self, covariances: np.ndarray, whiteners: np.ndarray) -> np.dtype:
        """Return float32, or float64 if any column's variance given the other columns is too small for float32."""
        conditional_variances = 1 / np.square(whiteners).sum(-2) if self.is_matrix else covariances
        is_well_conditioned = (
            conditional_variances > MIN_PIVOT_FRACTION * self.storage.get_diagonal(covariances) + MIN_VARIANCE
        )
        return np.dtype(np.float32) if is_well_conditioned.all() else FLOAT64

    def is_compatible(self, other: Distribution) -> bool:
        return (
            isinstance(other, GaussianDistribution)
            and other.covariance_type == self.covariance_type
            and other.has_noise == self.has_noise
        )

    def estimate_row_cost(self, row_size: float) -> float:
        return (self.n_features + 4) ** 2 if self.is_matrix else 4 * (self.n_features + 4)

    def _allocate_covariance_kernel(self, n_components: int, dtype: np.dtype) -> FullWhitener | DiagonalWhitener:
        """Allocate the covariance kernel's buffers for rows without missing values."""
        d = self.n_features
        return (FullWhitener if self.is_matrix else DiagonalWhitener)(
            np.zeros((n_components, d), dtype),
            np.empty((n_components, *self.fields["covariances"]), dtype),
            np.zeros(n_components * d, dtype),
            np.zeros(n_components * d + 4, dtype),
        )

    def make_covariance_kernel(self, chunk: Chunk, n_components: int) -> tuple[JitValue, RowGrouping]:
        """Return the covariance kernel for `chunk`, and the grouping of its rows by missing-value pattern."""
        d = self.n_features
        covariance_kernel = self._allocate_covariance_kernel(n_components, chunk.dtype)
        if not chunk.has_missing:
            return covariance_kernel, UNGROUPED
        if isinstance(covariance_kernel, DiagonalWhitener):
            return DiagonalMissingWhitener(
                covariance_kernel.means, covariance_kernel, np.empty_like(covariance_kernel.means)
            ), UNGROUPED
        grouping, is_ungrouped = chunk.get_or_compute("patterns", lambda: group_by_pattern(chunk.X))
        padded_width = round_up_to_multiple(d, MAX_FLOAT64_LANES)
        means, precisions = np.zeros((n_components, padded_width)), np.zeros((n_components, d, padded_width))
        return FullMissingWhitener(
            covariance_kernel.means, covariance_kernel, means, precisions, is_ungrouped
        ), grouping

    def make_untied_density(self, chunk: Chunk, n_components: int) -> DensitySpec:
        """Return the density kernel that whitens each row once per component, even if covariances are tied."""
        d, dtype = self.n_features, chunk.dtype
        covariance_kernel, grouping = self.make_covariance_kernel(chunk, n_components)
        # Approximate cycles to accumulate one row's moments, and to gather one row.
        dense_cost, gather_cost = self.estimate_row_cost(d) * dtype.itemsize / 256, 6 + d * dtype.itemsize / 16
        kernel = GaussianDensity(chunk.rows.data, covariance_kernel, dense_cost / (dense_cost + gather_cost))
        tile_rows = MAX_TILE_ROWS if self.is_matrix else DIAGONAL_TILE_BYTES // (d * dtype.itemsize)
        return DensitySpec(kernel, dtype, n_components * (1 + count_moments(d, self.is_matrix)), grouping, tile_rows)

    def make_density(self, chunk: Chunk, n_components: int) -> DensitySpec:
        d = self.n_features
        density = self.make_untied_density(chunk, n_components)
        covariance_kernel = density.kernel.whitener
        if not (
            self.covariance_type.is_tied
            and isinstance(covariance_kernel, FullWhitener)
            and n_components * d >= MIN_TIED_ELEMENTS
        ):
            return density
        shared_kernel = self._allocate_covariance_kernel(1, chunk.dtype)._replace(factors=covariance_kernel.factors)
        tied_buffers = (
            shared_kernel,
            np.empty(d, chunk.dtype),
            np.empty_like(covariance_kernel.means),
            np.empty(1, bool),
        )
        return density._replace(kernel=TiedDensity._make((*density.kernel, *tied_buffers)))

    def make_placeholder_params(self, n_components: int) -> np.ndarray:
        assert self.feature_statistics is not None
        variances = np.maximum(self.feature_statistics.variances, self.feature_statistics.floors)
        if self.covariance_type.is_spherical:
            variances = np.full(self.n_features, variances.mean())
        row = np.concatenate(
            [[1 / n_components], self.feature_statistics.means, self.storage.make_from_diagonal(variances).ravel()]
        )
        return row[None].repeat(n_components, 0)

    def convert_to_statistics(self, params: np.ndarray) -> np.ndarray:
        return params.copy()

    def export_state(self) -> dict[str, Any]:
        return super().export_state() | {
            "resolution": self.feature_statistics
            and dict(zip(FEATURE_STATISTICS_KEYS, self.feature_statistics, strict=True))
        }

    def restore_state(self, state: dict[str, Any]) -> None:
        super().restore_state(state)
        if state["resolution"] is not None:
            feature_statistics = FeatureStatistics(
                *(np.array(state["resolution"][key], float) for key in FEATURE_STATISTICS_KEYS)
            )
            is_valid = all(
                value.shape == (self.n_features,) and np.isfinite(value).all() for value in feature_statistics
            )
            if not is_valid or feature_statistics.floors.min() <= 0:
                raise ValueError(
                    f"each array in the saved resolution must hold n_features={self.n_features} finite numbers, "
                    "with floors above 0"
                )
            self.__dict__.update(self.copy_with_feature_statistics(feature_statistics).__dict__)

    def combine_statistics(
        self, first: np.ndarray, first_weight: float, second: np.ndarray, second_weight: float
    ) -> np.ndarray:
        """Pool the means and covariances. Any columns after the covariances are added as weighted sums."""
        stats = first_weight * first + second_weight * second
        _, means, covariances = self.get_moment_views(stats)
        _, first_means, first_covariances = self.get_moment_views(first)
        _, mean_differences, covariance_differences = self.get_moment_views(second - first)
        second_fraction = second_weight * second[:, 0] / np.maximum(stats[:, 0], 1e-300)
        means[:] = first_means + second_fraction[:, None] * mean_differences
        covariances[:] = first_covariances + self.storage.expand_scalars(second_fraction) * (
            covariance_differences
            + self.storage.expand_scalars(1 - second_fraction) * self.storage.compute_outer_products(mean_differences)
        )
        return stats

    def count_parameters_by_field(self, n_components: int) -> dict[str, int]:
        d = self.n_features
        return {"means": n_components * d, "covariances": self.covariance_type.count_parameters(n_components, d)}

    def condition_on_row(
        self, params: np.ndarray, row: np.ndarray, covariance_type: CovarianceType
    ) -> tuple[Any, np.ndarray]:
        """Return the distribution and parameters of the columns where `row` is NaN, given its other values."""
        is_unknown = np.isnan(row)
        _, all_means, all_covariances = self.get_moment_views(params)
        weights = self.evaluate_rows(Chunk(row[None], has_missing=True), params, "probabilities")[0, : len(params)]
        means, covariances = all_means[:, is_unknown], all_covariances[:, is_unknown]
        if self.is_matrix:
            slopes = _compute_regression_slopes(all_covariances, is_unknown)
            means = means + np.einsum("ko,kou->ku", (row - all_means)[:, ~is_unknown], slopes)
            covariances = covariances[:, :, is_unknown] - covariances[:, :, ~is_unknown] @ slopes
            covariances = (covariances + covariances.swapaxes(1, 2)) / 2
        conditional = GaussianDistribution(covariance_type, means.shape[1])
        return conditional, conditional.pack_params(
            {"weights": weights, "means": means, "covariances": covariances}, len(params)
        )

    @cache_per_model
    def get_sampling_arrays(self, params: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the means and the covariances' Cholesky factors, as contiguous arrays for `draw_gaussian_rows`."""
        _, means, covariances = self.get_moment_views(params)
        return means.copy(), np.ascontiguousarray(self.storage.compute_cholesky_factors(covariances))

    def draw_rows(self, params: np.ndarray, components: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return draw_gaussian_rows(components, *self.get_sampling_arrays(params), int(rng.integers(2**62)))

    def make_summary_distribution(self) -> GaussianDistribution | None:
        """Omit any prior, noise, tails or tied covariance, since those would smooth the summary."""
        if not self.feature_statistics:
            return None
        gaussian = GaussianDistribution(COVARIANCE_TYPES["full" if self.is_matrix else "diag"], self.n_features)
        return gaussian.copy_with_feature_statistics(self.feature_statistics)

    def compute_covariance_influences(self, params: np.ndarray) -> np.ndarray | float:
        """Return the influence of a row on its component's covariance, relative to a maximum likelihood fit."""
        return 1.0

    def add_estimation_error(
        self, params: np.ndarray, rows: np.ndarray, components: np.ndarray, is_observed: np.ndarray
    ) -> np.ndarray | float:
        rows[:] = inflate_gaussian_rows(self, params, rows, components, is_observed, MARGIN_IN_FLOAT32)
        return 0.0

    def impute_missing(self, params: np.ndarray, X: np.ndarray, responsibilities: np.ndarray) -> np.ndarray:
        _, means, covariances = self.get_moment_views(params)
        filled = responsibilities @ (means - means[0]) + means[0]
        if self.is_matrix:
            order, ends = group_by_pattern(X, min_rows=1)[0]
            for rows in np.split(order, ends[:-2]):
                missing = np.isnan(X[rows[0]])
                slopes, observed = _compute_regression_slopes(covariances, missing), X[rows][:, ~missing]
                for k, mean in enumerate(means):
                    shift = responsibilities[rows, k, None] * ((observed - mean[~missing]) @ slopes[k])
                    filled[np.ix_(rows, missing)] += shift
        return filled


def _compute_regression_slopes(covariances: np.ndarray, is_unknown: np.ndarray) -> np.ndarray:
    """Return the slopes of the `is_unknown` columns on the others, (n_components, n_observed, n_unknown)."""
    observed_covariances = covariances[:, ~is_unknown]
    return np.linalg.solve(observed_covariances[:, :, ~is_unknown], observed_covariances[:, :, is_unknown])
