"""Linear regression components. Rows are (x, y), and all components share one Gaussian distribution of x."""

from typing import Any, Self

import numpy as np

from ..data.chunk import Chunk
from ..data.row_inputs import select_leading_columns
from ..engine.jit_functions import JitValue
from ..kernels.gaussian.regression import RegressionKernels
from ..kernels.gaussian.steps import GaussianKernels
from ..kernels.mixture.distribution import DISTRIBUTION
from .base import Distribution, NamedArrays, RowOutputName, normalize_last_axis
from .compiled import FLOAT64, DensitySpec
from .covariances import COVARIANCE_TYPES, remove_floors
from .embedding import RowEmbedding, compute_influences
from .feature_statistics import FeatureStatistics
from .fill_values import FillMaskingDistribution
from .gaussian import SAFETY_FLOOR, GaussianDistribution
from .penalty import EXTRA_ROWS
from .prepared import cache_per_model, cache_submodel
from .regression import MIN_ROWS_PER_COEFFICIENT, BaseRegressionDistribution

SLOPE_RIDGE = 1e-6  # fraction of the predictors' variances; a new online component may have too few rows for a fit


class RegressionDistribution(BaseRegressionDistribution, FillMaskingDistribution):
    """Regressions parameterized as Gaussians over (x, y).

    Scores are log p(x, y), or log p(y | x) if `is_conditional`.
    """

    is_conditional = False
    degeneracy_penalty = 10.0  # exceeded only by a row that is far from every other regression

    def __init__(self, n_predictors: int, shares_noise: bool) -> None:
        super().__init__(COVARIANCE_TYPES["full"], n_predictors + 1)
        self.n_predictors, self.shares_noise = n_predictors, shares_noise
        self.may_shrink = not shares_noise
        self.is_penalized = np.arange(self.n_features) == n_predictors
        self.min_rows = MIN_ROWS_PER_COEFFICIENT * self.n_features + EXTRA_ROWS

    def describe_covariance(self, n_columns: int) -> str:
        return "a regression"

    def make_conditional(self) -> Self:
        """Return a copy whose scores are log p(y | x)."""
        distribution = self.copy_with_n_observations(self.n_observations)
        distribution.is_conditional = True
        return distribution

    def copy_with_feature_statistics(self, feature_statistics: FeatureStatistics) -> Self:
        """Scale the predictors' floors down to keep the slopes finite only; a full floor would bias them toward 0."""
        distribution = super().copy_with_feature_statistics(
            feature_statistics._replace(rounding=feature_statistics.rounding * self.is_penalized)
        )
        is_redundant = (feature_statistics.pivots == 0) & (feature_statistics.variances > 0)
        is_predictor = ~self.is_penalized & (feature_statistics.observed > 0) & ~is_redundant
        distribution.floors = distribution.compute_floors(
            feature_statistics.floors * np.where(is_predictor, SAFETY_FLOOR, 1)
        )
        return distribution

    def embed_rows(self, rows: Chunk, weights: np.ndarray) -> list[RowEmbedding]:
        return [RowEmbedding(compute_influences(super().embed_rows(rows, weights)[0].rows, weights))]

    def find_collinear_columns(self, max_fraction: float) -> np.ndarray:
        """Return no columns, since the embedding is already whitened."""
        return np.empty(0, np.intp)

    def make_kernels(self, dtype: np.dtype) -> JitValue:
        unconstrained: GaussianKernels = self.make_unconstrained_kernels(dtype)
        return RegressionKernels(
            DISTRIBUTION.bind_object(unconstrained), remove_floors(unconstrained), self.shares_noise
        )

    def make_density(self, chunk: Chunk, n_components: int) -> DensitySpec:
        return super().make_density(self.mask_fill_values(chunk), n_components)

    def is_compatible(self, other: Distribution) -> bool:
        return isinstance(other, RegressionDistribution) and other.shares_noise == self.shares_noise

    def count_parameters_by_field(self, n_components: int) -> dict[str, int]:
        return {"coefficients": n_components * self.n_features, "noises": 1 if self.shares_noise else n_components}

    def compute_regressions(self, params: np.ndarray) -> NamedArrays:
        """Return "slopes", (n_components, n_predictors), "intercepts", and "noises", the residual variances."""
        _, means, covariances = self.get_moment_views(params)
        response_whiteners = self.storage.compute_whiteners(covariances)[:, -1]
        slopes = -response_whiteners[:, :-1] / response_whiteners[:, -1:]
        intercepts = means[:, -1] - np.einsum("kj,kj->k", slopes, means[:, :-1])
        return {"slopes": slopes, "intercepts": intercepts, "noises": response_whiteners[:, -1] ** -2.0}

    def compute_residuals(self, X: np.ndarray, params: np.ndarray) -> np.ndarray:
        """Return the residuals, (n_components, n_rows). A missing predictor is replaced by its mean."""
        means = self.get_moment_views(params)[1]
        offsets = np.nan_to_num(X - means[0])
        slopes = self.compute_regressions(params)["slopes"]
        mean_responses = means[:, -1:]
        return X[:, -1] - mean_responses - np.einsum("kj,ij->ki", slopes, offsets[:, :-1])

    def _compute_squared_distances(self, params: np.ndarray) -> np.ndarray:
        """The unit is the larger of the two noise variances."""
        points, noise_variances = self.compute_moments(params)
        return np.square(points[:, None] - points).sum(2) / np.maximum(noise_variances[:, :1], noise_variances[:, 0])

    def make_params_from_regressions(
        self, params: np.ndarray, weights: np.ndarray, regressions: NamedArrays
    ) -> np.ndarray:
        """Return parameters with the given `weights` and `regressions`, and the predictor distribution of `params`."""
        slopes, intercepts, noise_variances = regressions.values()
        new_params = params[:1].repeat(len(weights), 0)
        new_params[:, 0] = weights
        _, means, covariances = self.get_moment_views(new_params)
        means[:, -1] = intercepts + slopes @ means[0, :-1]
        covariances[:, -1, :-1] = covariances[:, :-1, -1] = cross_covariance = slopes @ covariances[0, :-1, :-1]
        covariances[:, -1, -1] = noise_variances + np.einsum("kj,kj->k", cross_covariance, slopes)
        return new_params

    @cache_submodel
    def make_predictor_model(self, params: np.ndarray) -> tuple[GaussianDistribution, np.ndarray]:
        """Return the distribution and parameters of x, as a mixture with one component."""
        distribution = GaussianDistribution(self.covariance_type, self.n_features - 1)
        _, means, covariances = self.get_moment_views(params)
        return distribution, np.concatenate([[1.0], means[0, :-1], covariances[0, :-1, :-1].ravel()])[None]

    def score_predictors(self, chunk: Chunk, params: np.ndarray) -> np.ndarray:
        """Return log p(x) for each row of `chunk`."""
        distribution, predictor_params = self.make_predictor_model(params)
        return distribution.evaluate_rows(select_leading_columns(chunk, self.n_predictors), predictor_params, "scores")

    def get_predictor_means(self, params: np.ndarray) -> np.ndarray:
        return self.get_moment_views(params)[1][0, :-1]

    def _impute_predictors(self, X: np.ndarray, params: np.ndarray) -> np.ndarray:
        """Return the predictors `X` with each NaN replaced by its mean, given the other predictors."""
        distribution, predictor_params = self.make_predictor_model(params)
        return np.where(np.isnan(X), distribution.impute_missing(predictor_params, X, np.ones((len(X), 1))), X)

    @cache_per_model
    def _get_regressions(self, params: np.ndarray) -> NamedArrays:
        return self.compute_regressions(params)

    def predict_responses(self, chunk: Chunk, params: np.ndarray, priors: np.ndarray, exposure: None) -> np.ndarray:
        """Return the expected response for each row of predictors, under the weights `priors`, (n_rows or 1, K)."""
        slopes, intercepts, _ = self._get_regressions(params).values()
        X = self._impute_predictors(chunk.X, params) if chunk.has_missing else chunk.X
        return np.einsum("ij,ij->i", X, np.einsum("ik,kj->ij", priors, slopes)) + np.einsum(
            "ik,k->i", priors, intercepts
        )

    def condition_draws(
        self, rows: np.ndarray, components: np.ndarray, observed: np.ndarray, params: np.ndarray, rng: Any
    ) -> None:
        """Shift the responses along the regressions. A missing predictor stays random, given the rest of its row."""
        shifts = observed[:, :-1] - rows[:, :-1]
        if (is_missing := np.isnan(shifts)).any():
            observed_predictors, drawn_predictors = (
                self._impute_predictors(np.where(is_missing, np.nan, X[:, :-1]), params) for X in (observed, rows)
            )
            shifts = observed_predictors - drawn_predictors
        rows[:, -1] += np.einsum("ij,ij->i", shifts, self.compute_regressions(params)["slopes"][components])
        rows[:, :-1] = observed[:, :-1]

    def compute_predictor_log_likelihood(self, chunk: Chunk, params: np.ndarray) -> float:
        return chunk.compute_weighted_sum(self.score_predictors(self.mask_fill_values(chunk), params))

    def evaluate_rows(self, chunk: Chunk, params: np.ndarray, output: RowOutputName) -> np.ndarray:
        values = super().evaluate_rows(chunk, params, output)
        return values - self.score_predictors(chunk, params) if self.is_conditional and output == "scores" else values

    def select_dtype(self, params: np.ndarray, dtype: np.dtype) -> np.dtype:
        return FLOAT64

    def _compute_predictor_moments(self, stats: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each component's mean of x minus the overall mean, and the overall covariance of x."""
        weights, means, covariances = self.get_moment_views(stats)
        weights = normalize_last_axis(weights + 1e-300)
        mean_offsets = (means - weights @ means)[:, :-1]
        return mean_offsets, np.einsum(
            "k,kij->ij", weights, covariances[:, :-1, :-1] + self.storage.compute_outer_products(mean_offsets)
        )

    def _fit_regressions(self, stats: np.ndarray, predictor_covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each component's ridge regression slopes and residual variance, from its statistics."""
        covariances = self.get_moment_views(stats)[2]
        slopes = np.linalg.solve(
            covariances[:, :-1, :-1] + self._make_ridge(predictor_covariance), covariances[:, :-1, -1:]
        )[..., 0]
        noise_variances = covariances[:, -1, -1] - np.einsum("kj,kj->k", slopes, covariances[:, -1, :-1])
        return slopes, np.maximum(noise_variances, 0)

    def _make_ridge(self, predictor_covariance: np.ndarray) -> np.ndarray:
        return np.diag(SLOPE_RIDGE * predictor_covariance.diagonal() + self.floors[:-1])

    def compute_moments(self, stats: np.ndarray) -> tuple[Any, Any]:
        """Return one point per regression, and its residual variance.

        The Euclidean distance between two points is the RMS difference of the two regressions over x.
        """
        mean_offsets, predictor_covariance = self._compute_predictor_moments(stats)
        slopes, noise_variances = self._fit_regressions(stats, predictor_covariance)
        mean_responses = self.get_moment_views(stats)[1][:, -1] - np.einsum("kj,kj->k", slopes, mean_offsets)
        factor = self.storage.compute_cholesky_factors(predictor_covariance + self._make_ridge(predictor_covariance))
        points = np.column_stack([slopes @ factor.T, mean_responses])
        return points, np.broadcast_to((noise_variances + self.floors[-1])[:, None], points.shape)
