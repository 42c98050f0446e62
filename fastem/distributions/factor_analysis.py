"""Factor analyzers: Gaussian components whose covariance is a low-rank matrix plus diagonal noise."""

from collections.abc import Iterator

import numpy as np

from ..data.chunk import Chunk
from ..engine.threads import get_thread_pools
from ..kernels.factor.density import FactorDensity
from ..kernels.factor.layout import FACTORS, MEANS, VARIANCES, get_sums_offset
from ..kernels.factor.missing import WHITENED
from ..kernels.factor.products import LINEAR_WEIGHTS
from ..kernels.factor.steps import MIN_SIGNAL, FactorKernels
from ..kernels.gaussian.penalty import PenaltyParams
from ..kernels.mixture.distribution import TINY
from ..kernels.rows import MAX_FLOAT64_LANES
from ..kernels.search.config import SearchConfig
from .base import Distribution
from .compiled import FLOAT64, DensitySpec, ensure_writable
from .covariances import COVARIANCE_TYPES
from .gaussian import MIN_VARIANCE, GaussianDistribution
from .penalty import EXTRA_ROWS, Penalty, PenaltyContext

# A noise variance is at least this fraction of its column's variance. The log-density is a difference of two terms
# that exceed it by the inverse of the fraction.
MARGIN_IN_FLOAT32, MARGIN_IN_FLOAT64 = 1e-4, 1e-8
# A pass over float32 rows runs in float64 if a noise variance is below these fractions of a variance or squared mean.
MIN_NOISE_FRACTION, MIN_NOISE_PER_SQUARED_MEAN = 3e-3, 1e-9
MAX_THOROUGH_FEATURES = 20  # with few columns, the initialization's spherical noise is a poor approximation
MAX_POSTERIOR_ELEMENTS = 1 << 21  # bounds the memory of the rows' posterior precisions in an imputation


class _ConditionalPenalty(Penalty):
    """Applies the penalty of diagonal Gaussians to each column's variance given the others.

    Unlike the noise variance, that is not 0 in a Heywood case, whose likelihood is bounded.
    """

    def __init__(self, distribution: FactorDistribution, context: PenaltyContext) -> None:
        self._distribution, d = distribution, distribution.n_features

        def evaluate_objectives(extended_batch: np.ndarray) -> np.ndarray:
            params_batch = extended_batch[..., :-d].copy()
            distribution.unpack_params(params_batch)["covariances"] -= extended_batch[..., -d:]
            return context.evaluate_objectives(params_batch)

        self._penalty = GaussianDistribution.make_penalty(
            distribution, context._replace(evaluate_objectives=evaluate_objectives)
        )

    def penalize_objectives(self, params_batch: np.ndarray, objectives: np.ndarray) -> np.ndarray:
        params = params_batch.reshape(-1, params_batch.shape[2])
        noise = self._distribution.unpack_params(params)["covariances"]
        projections = self._distribution.compute_projections(params)
        leverages = noise * np.einsum("kfj,kfj->kj", projections, projections)
        excess = noise * leverages / np.maximum(1 - leverages, MARGIN_IN_FLOAT64**2)
        extended = np.hstack([params, excess])
        self._distribution.unpack_params(extended)["covariances"] += excess
        return self._penalty.penalize_objectives(extended.reshape(*params_batch.shape[:2], -1), objectives)


class FactorDistribution(GaussianDistribution):
    """Extends diagonal or spherical Gaussians, whose "covariances" are the noise variances, by "loadings", (q, d).

    `kernels.factor.layout` describes the statistics. No method forms a d x d array.
    """

    min_initialization_steps = 3  # each is one subspace iteration for the loadings

    def __init__(self, n_features: int, n_factors: int, noise_type: str, reg_covar: float | None = None) -> None:
        super().__init__(COVARIANCE_TYPES[noise_type], n_features, reg_covar)
        self.n_factors = n_factors
        self.fields["loadings"] = n_factors, n_features
        self.n_coefficients = 1 + (FACTORS + n_factors) * n_features
        self.n_stats = self.n_coefficients + n_features
        self.min_rows = min(n_factors, n_features - 1) + EXTRA_ROWS

    def _get_vectors(self, values: np.ndarray) -> np.ndarray:
        """Return a view, (n_components, n_vectors, d), of parameters, coefficients or statistics."""
        return values[:, 1:].reshape(len(values), -1, self.n_features)

    def compute_projections(self, params: np.ndarray) -> np.ndarray:
        """Return each component's W, (n_components, q, d), for which inv(covariance) = inv(noise) - W'W."""
        return self._get_vectors(self.compute_coefficients(params))[:, FACTORS:]

    def compute_variances(self, params: np.ndarray) -> np.ndarray:
        """Return the diagonal of each covariance, (n_components, d)."""
        vectors = self._get_vectors(params)
        return vectors[:, VARIANCES] + np.einsum("kfj,kfj->kj", vectors[:, FACTORS:], vectors[:, FACTORS:])

    def rotate_loadings(self, params: np.ndarray) -> np.ndarray:
        """Return `params` with orthogonal whitened loadings, the longest first, whose largest element is positive."""
        params = params.copy()
        arrays = self.unpack_params(params)
        loadings = _find_principal_axes(arrays["loadings"], arrays["covariances"], self.n_factors)
        arrays["loadings"][:] = np.where(loadings.max(2) < -loadings.min(2), -1, 1)[..., None] * loadings
        return params

    def make_kernels(self, dtype: np.dtype) -> FactorKernels:
        is_float32 = dtype.itemsize == 4
        return FactorKernels(
            ensure_writable(self.floors),
            self.reg_covar or 0.0,
            MARGIN_IN_FLOAT32 if is_float32 else MARGIN_IN_FLOAT64,
            self.n_factors,
            is_float32,
            self.covariance_type.is_spherical,
        )

    def make_density(self, chunk: Chunk, n_components: int) -> DensitySpec:
        d, q, dtype = self.n_features, self.n_factors, chunk.dtype
        kernel = FactorDensity(
            chunk.rows.data,
            np.empty((n_components, d), dtype),
            np.empty((n_components, d, LINEAR_WEIGHTS + q), dtype),
            np.zeros((n_components * chunk.has_missing, d * (WHITENED + q) + MAX_FLOAT64_LANES)),
        )
        return DensitySpec(kernel, dtype, get_sums_offset(n_components, n_components, d, q))

    def estimate_row_cost(self, row_size: float) -> float:
        return 2 * (self.n_features + 4) * (self.n_factors + 3)

    def select_dtype(self, params: np.ndarray, dtype: np.dtype) -> np.dtype:
        if dtype == FLOAT64:
            return dtype
        _, means, noise = self.get_moment_views(params)
        limits = MIN_NOISE_FRACTION * self.compute_variances(params) + MIN_NOISE_PER_SQUARED_MEAN * np.square(means)
        return dtype if (noise > limits + MIN_VARIANCE).all() else FLOAT64

    def is_compatible(self, other: Distribution) -> bool:
        return super().is_compatible(other) and other.fields == self.fields

    def count_parameters_by_field(self, n_components: int) -> dict[str, int]:
        """The loadings are determined up to a rotation, and no covariance has more than d (d + 1) / 2 parameters."""
        d, q = self.n_features, min(self.n_factors, self.n_features)
        n_loadings = min(d * q - q * (q - 1) // 2, d * (d + 1) // 2 - self.covariance_type.count_parameters(1, d))
        return super().count_parameters_by_field(n_components) | {"loadings": n_components * n_loadings}

    def configure_search(self, config: SearchConfig) -> SearchConfig:
        """On wide data, search only if a split scores above 0, since the initialization has tried other splits.

        Clusters that differ by subspace never count as well separated, so a thorough search would not stop early.
        """
        config = super().configure_search(config)
        is_wide = self.n_features > MAX_THOROUGH_FEATURES
        return config._replace(max_thorough_rows=0, gaussian_split_threshold=0.0) if is_wide else config

    def make_penalty_params(self, n_observations: float) -> PenaltyParams:
        return super().make_penalty_params(n_observations)._replace(required_rows=float(self.min_rows))

    def make_penalty(self, context: PenaltyContext) -> Penalty:
        return _ConditionalPenalty(self, context)

    def make_subcomponent_probe(self) -> Distribution:
        return self

    def make_summary_distribution(self) -> None:
        """Smaller components would have too few rows for their loadings."""

    def make_placeholder_params(self, n_components: int) -> np.ndarray:
        """The loadings are negligible. Their fixed random directions start the subspace iteration of the M-steps."""
        params = super().make_placeholder_params(n_components)
        directions = np.random.default_rng(0).standard_normal(self.fields["loadings"])
        loadings = directions * np.sqrt(MIN_SIGNAL * self.get_moment_views(params)[2][0])
        return np.hstack([params, loadings.reshape(1, -1).repeat(n_components, 0)])

    def convert_to_statistics(self, params: np.ndarray) -> np.ndarray:
        vectors = self._get_vectors(params := self.rotate_loadings(params))
        noise, loadings = vectors[:, VARIANCES].copy(), vectors[:, FACTORS:]
        vectors[:, VARIANCES] = self.compute_variances(params) - (self.reg_covar or 0)
        signals = np.einsum("kfj,kfj,kj->kf", loadings, loadings, 1 / noise)
        loadings *= np.sqrt(1 + 1 / np.maximum(signals, MIN_SIGNAL))[..., None]
        return np.hstack([params, noise])

    def pool_sketches(
        self, first: np.ndarray, second: np.ndarray, fractions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the sketch, (n, 2 q + 1, d), and the total variance of the union of each pair of statistics.

        `fractions`, (n,), of each union's weight belong to `second`.
        """
        first, second, p = self._get_vectors(first), self._get_vectors(second), fractions.clip(0, 1)[:, None, None]
        gaps = np.sqrt(p * (1 - p)) * (second[:, [MEANS]] - first[:, [MEANS]])
        sketches = np.concatenate([np.sqrt(1 - p) * first[:, FACTORS:-1], np.sqrt(p) * second[:, FACTORS:-1], gaps], 1)
        return sketches, ((1 - p) * first[:, [VARIANCES]] + p * second[:, [VARIANCES]] + gaps * gaps).sum((1, 2))

    def combine_statistics(
        self, first: np.ndarray, first_weight: float, second: np.ndarray, second_weight: float
    ) -> np.ndarray:
        """The pooled sketch is truncated to its q principal axes."""
        stats, d = super().combine_statistics(first, first_weight, second, second_weight), self.n_features
        fractions = second_weight * second[:, 0] / np.maximum(stats[:, 0], TINY)
        stats[:, -d:] = noise = (1 - fractions[:, None]) * first[:, -d:] + fractions[:, None] * second[:, -d:]
        sketches = self.pool_sketches(first, second, fractions)[0]
        self._get_vectors(stats)[:, FACTORS:-1] = _find_principal_axes(sketches, noise, self.n_factors)
        return stats

    def draw_rows(self, params: np.ndarray, components: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        rows, factors = (
            super().draw_rows(params, components, rng),
            rng.standard_normal((len(components), self.n_factors)),
        )
        loadings = self.unpack_params(params)["loadings"]
        for k, members in _iterate_members(components):
            rows[members] += factors[members] @ loadings[k]
        return rows

    def add_estimation_error(
        self, params: np.ndarray, rows: np.ndarray, components: np.ndarray, is_observed: np.ndarray
    ) -> np.ndarray | float:
        """Each column is a regression on the factors, so a residual grows as a new row's prediction error does."""
        (_, means, noise), projections = self.get_moment_views(params), self.compute_projections(params)
        loadings, q = self.unpack_params(params)["loadings"], min(self.n_factors, self.n_features - 1)
        observed = self.feature_statistics.observed if self.feature_statistics else np.ones(self.n_features)
        counts = self.count_component_rows(params) * (observed[observed > 0].mean() if observed.any() else 1)
        # A spherical noise variance is an average that includes the constant columns.
        dilution = (self.n_features - q) / max(int(np.count_nonzero(observed)) - q, 1)
        for k, members in _iterate_members(components):
            deltas, degrees = rows[members] - means[k], max(counts[k] - q - 1, EXTRA_ROWS)
            projected = deltas @ projections[k].T
            explained = projected @ (projections[k] * noise[k])
            factors = deltas / noise[k] @ loadings[k].T - projected @ (projections[k] @ loadings[k].T)
            leverages = (1 + np.square(factors).sum(1)) / degrees
            inflation = counts[k] * (dilution / degrees if self.covariance_type.is_spherical else 1 / (degrees - 2))
            scales = np.sqrt(inflation * (1 + leverages))[:, None] * (observed > 0)
            rows[members] = means[k] + explained + scales * (deltas - explained)
        return 0.0

    def impute_missing(self, params: np.ndarray, X: np.ndarray, responsibilities: np.ndarray) -> np.ndarray:
        arrays, q = self.unpack_params(params), self.n_factors
        means, filled = arrays["means"], np.empty(X.shape)
        filled[:] = means[0]  # offsets from it keep a constant column exact
        size = max(MAX_POSTERIOR_ELEMENTS // (q * q + 1), 1)
        with get_thread_pools("blas").limit(limits=1):
            for k, (loadings, noise) in enumerate(zip(arrays["loadings"], arrays["covariances"], strict=True)):
                members, weighted = np.flatnonzero(responsibilities[:, k]), loadings / noise
                outer_products = (weighted[:, None] * loadings).reshape(q * q, self.n_features).T
                for start in range(0, len(members), size):
                    rows = members[start : start + size]
                    deltas = X[rows] - means[k]
                    precisions = np.eye(q) + (~np.isnan(deltas) @ outer_products).reshape(len(rows), q, q)
                    factors = np.linalg.solve(precisions, (np.nan_to_num(deltas) @ weighted.T)[..., None])[..., 0]
                    filled[rows] += responsibilities[rows, k, None] * (means[k] - means[0] + factors @ loadings)
        return filled


def _iterate_members(components: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each component index and its row indices. Meanwhile BLAS has one thread, since more change the rounding."""
    with get_thread_pools("blas").limit(limits=1):
        for k in np.unique(components).tolist():
            yield k, np.flatnonzero(components == k)


def _find_principal_axes(vectors: np.ndarray, noise: np.ndarray, count: int) -> np.ndarray:
    """Return the `count` leading principal axes of each of `vectors`, (n, m, d), in the metric of `noise`, (n, d).

    The axes have the units of `vectors`, and keep as much as possible of the sum of their outer products.
    """
    with get_thread_pools("blas").limit(limits=1):
        gram = np.nan_to_num((vectors / noise[:, None]) @ vectors.swapaxes(1, 2), posinf=0, neginf=0)
        return np.linalg.eigh(gram)[1].swapaxes(1, 2)[:, ::-1][:, :count] @ vectors
