"""The variational Gaussian mixture (Bishop, section 10.2): its prior, its posterior and its predictive density."""

from typing import Any, NamedTuple, Self

import numpy as np
lazy from scipy.special import gammaln

from ..data.chunk import Chunk
from ..engine.jit_functions import JitValue
from ..engine.threads import get_thread_pools
from ..kernels.gaussian.variational import VariationalKernels, compute_variational_posterior
from ..kernels.search.config import SearchConfig
from .base import RowOutputName, normalize_last_axis
from .compiled import FLOAT64, DensitySpec, ensure_writable
from .covariances import remove_floors
from .gaussian import MARGIN_IN_FLOAT64, GaussianDistribution
from .gross_outliers import label_outlier_groups
from .prepared import cache_submodel
from .student import StudentDistribution

# The keys of `VariationalPrior` in a saved model, in field order. They are part of the file format.
PRIOR_KEYS = ("is_process", "concentration", "mean_precision", "mean", "degrees", "covariance", "n_observations")
# The evidence of a covariance matrix falls with its d² parameters, unless the prior's degrees of freedom keep pace.
# They may reach d² / WISHART_COLUMNS, so up to this many columns they are d.
WISHART_COLUMNS = 10
N_DEGREES_CANDIDATES = 6
POSTERIOR_FRACTION = 1e-6  # of the posterior covariance, which makes an empirical covariance positive definite


class VariationalPrior(NamedTuple):
    """The hyperparameters of the priors on the weights, means and precisions."""

    is_process: bool  # stick-breaking rather than a Dirichlet distribution
    concentration: float
    mean_precision: float
    mean: np.ndarray
    degrees: float
    covariance: np.ndarray  # in the layout of one component's entry
    n_observations: float  # sample size from which the defaults were estimated


def estimate_prior_scale(
    distribution: GaussianDistribution, params: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the overall mean, a typical cluster covariance, and a mean precision that covers all clusters.

    `params` is a preliminary fit, whose components of gross outliers are ignored. For one cluster, the results are
    the sample mean, the sample covariance and 1.
    """
    storage, (weights, means, covariances) = distribution.storage, distribution.unpack_params(params).values()
    all_means, statistics = means[weights > 0], distribution.feature_statistics
    labels = label_outlier_groups(means, statistics.means, statistics.variances) if statistics else None
    if labels is not None and weights[is_inlier := labels < 0].any():
        weights, means, covariances = normalize_last_axis(weights[is_inlier]), means[is_inlier], covariances[is_inlier]
    mean, variances = np.einsum("k,kj->j", weights, means), storage.get_diagonal(covariances)
    relative_variances = (variances / np.einsum("k,kj->j", weights, variances)).mean(1)
    has_rows = weights * distribution.n_observations > distribution.n_features + 2
    has_variance = has_rows & (variances > 2 * (distribution.floors + (distribution.reg_covar or 0))).any(1)
    median_variance = (
        np.sort(relative_variances[has_variance])[(has_variance.sum() - 1) // 2] if has_variance.any() else np.inf
    )
    covariance = (
        storage.expand_scalars(weights * np.minimum(median_variance / relative_variances, 1)) * covariances
    ).sum(0)
    covariance *= distribution.n_observations / max(distribution.n_observations - len(params), 1)
    # Redundant components may all have collapsed onto the values of a rounded column.
    if len(params) > 1 and distribution.feature_statistics:
        diagonal = storage.get_diagonal(covariance)
        np.maximum(diagonal, distribution.map_to_variances(distribution.feature_statistics.rounding), out=diagonal)
    storage.get_diagonal(covariance)[:] *= 1 + 10 * MARGIN_IN_FLOAT64
    # A mean beyond the prior's span inflates its component's covariance, which if tied is that of every component.
    mean_offsets = (all_means if distribution.covariance_type.is_tied else means[weights > 0]) - mean
    whitener = storage.compute_whiteners(covariance)
    mean_offsets = np.einsum("ij,kj->ki", whitener, mean_offsets) if distribution.is_matrix else whitener * mean_offsets
    return mean, covariance, 1 / (1 + float(np.square(mean_offsets).max()))


def estimate_prior_degrees(distribution: GaussianDistribution, params: np.ndarray, covariance: np.ndarray) -> float:
    """Return the default degrees of freedom for a prior that expects the inverse of `covariance` as the precision.

    For separate matrices in many columns, they maximize the evidence of the covariances in the preliminary fit
    `params`: the more alike those are, the stronger the prior. Diagonal types get a Gamma prior, since a Wishart would
    penalize even a diagonal for d² / 2 parameters.
    """
    d, (weights, _, covariances) = distribution.n_features, distribution.get_moment_views(params)
    if not distribution.is_matrix:
        return 1.0
    if d <= WISHART_COLUMNS or distribution.covariance_type.is_tied:
        return float(d)
    whitener, counts = (
        distribution.storage.compute_whiteners(covariance),
        weights[:, None] * distribution.n_observations,
    )
    with get_thread_pools("blas").limit(limits=1):
        eigenvalues = np.maximum(np.linalg.eigvalsh(np.nan_to_num(whitener @ covariances @ whitener.T)), 0)
    degrees = np.geomspace(d, d * d / WISHART_COLUMNS, N_DEGREES_CANDIDATES).round()[:, None, None]
    posterior_degrees, offsets = degrees + counts, np.arange(d)
    log_evidences = (
        gammaln((posterior_degrees - offsets) / 2)
        - gammaln((degrees - offsets) / 2)
        + degrees / 2 * np.log(degrees)
        - posterior_degrees / 2 * np.log(degrees + counts * eigenvalues)
    )
    return float(degrees[log_evidences.sum((1, 2)).argmax(), 0, 0])


class VariationalDistribution(GaussianDistribution):
    """Parameters are each component's empirical weight, mean and covariance, which determine the posterior."""

    stick_order = np.empty(0, np.intp)  # component indices in stick-breaking order; unlisted ones follow
    has_optimistic_objective = False  # the lower bound already accounts for overfitting

    def __init__(self, gaussian: GaussianDistribution, prior: VariationalPrior) -> None:
        self.__dict__.update(gaussian.__dict__)
        self.prior, self._prior_cholesky = prior, gaussian.storage.compute_cholesky_factors(prior.covariance).flatten()

    @property
    def prefers_descending_weights(self) -> bool:
        return self.prior.is_process

    @property
    def _is_wishart(self) -> bool:
        """False if the prior has too few degrees of freedom for a Wishart, so that each precision has a Gamma prior."""
        return bool(self.prior.degrees > self.n_features - 1)

    def configure_search(self, config: SearchConfig) -> SearchConfig:
        """An empty component can improve the lower bound, so the prune stage applies."""
        return config._replace(base_no_improvement=config.pruning_no_improvement, no_improvement_per_component=0)

    def compute_redundancy_correction(self, variances: np.ndarray) -> float:
        """Return 0, since the prior may keep the variance of a redundant feature far above its floor."""
        return 0.0

    def make_point_estimate_distribution(self) -> GaussianDistribution:
        """Return the Gaussian distribution that takes the posterior expectations as its parameters."""
        return GaussianDistribution(self.covariance_type, self.n_features)

    def make_kernels(self, dtype: np.dtype) -> JitValue:
        unconstrained, prior = self.make_unconstrained_kernels(dtype), self.prior
        return VariationalKernels(
            remove_floors(unconstrained),
            unconstrained._replace(is_spherical=False, is_tied=False),
            float(self.n_observations),
            bool(prior.is_process),
            float(prior.concentration),
            float(prior.mean_precision),
            float(prior.degrees),
            self._is_wishart,
            np.array(prior.mean),
            prior.covariance.flatten(),
            ensure_writable(self._prior_cholesky),
            ensure_writable(self.stick_order),
        )

    def _get_full_stick_order(self, n_components: int) -> np.ndarray:
        """Return `stick_order` followed by the components that it does not list."""
        return np.append(self.stick_order, np.arange(len(self.stick_order), n_components))

    def reorder_components(self, order: np.ndarray) -> Self:
        distribution = self.copy_with_n_observations(self.n_observations)
        distribution.stick_order = order.argsort()[self._get_full_stick_order(len(order))]
        return distribution

    def export_state(self) -> dict[str, Any]:
        return super().export_state() | {
            "prior": dict(zip(PRIOR_KEYS, self.prior, strict=True)),
            "sticks": self.stick_order,
        }

    def compute_posterior(self, params: np.ndarray) -> np.ndarray:
        """Return each component's degrees of freedom, mean and inverse expected precision, shaped like `params`."""
        if len(self.stick_order) > len(params):
            raise ValueError(
                f"The posterior has {len(params)} components, fewer than the {len(self.stick_order)} "
                "in its stick-breaking order"
            )
        posterior = np.empty_like(params)
        compute_variational_posterior(self.make_kernels(FLOAT64), ensure_writable(params), posterior)
        return posterior

    def select_dtype(self, params: np.ndarray, dtype: np.dtype) -> np.dtype:
        if dtype == FLOAT64:
            return dtype
        return self.make_point_estimate_distribution().select_dtype(self.compute_posterior(params), dtype)

    def compute_mean_precisions(self, params: np.ndarray) -> np.ndarray:
        return self.prior.mean_precision + params[:, 0] * self.n_observations

    def compute_concentration(self, params: np.ndarray) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Return the posterior of the weights: Dirichlet parameters, or two arrays of Beta parameters for a process."""
        counts, prior = params[:, 0] * self.n_observations, self.prior.concentration
        stick_order, remaining_counts = self._get_full_stick_order(len(params)), np.empty(len(params))
        remaining_counts[stick_order] = np.append(counts[stick_order][:0:-1].cumsum()[::-1], 0)
        return (1 + counts, prior + remaining_counts) if self.prior.is_process else prior + counts

    def compute_weights(self, params: np.ndarray) -> np.ndarray:
        weights = self.compute_concentration(params)
        if isinstance(weights, tuple):
            stick_fractions, remaining_fractions = np.array(weights) / sum(weights)
            stick_order = self._get_full_stick_order(len(params))
            stick_fractions[stick_order] *= np.append(1, np.cumprod(remaining_fractions[stick_order])[:-1])
            weights = stick_fractions
        return weights / weights.sum()

    @cache_submodel
    def _make_predictive_model(self, params: np.ndarray) -> tuple[StudentDistribution, np.ndarray]:
        """Return the posterior predictive Student-t distribution and its parameters."""
        student_params, d = self.compute_posterior(params), self.n_features
        wishart_degrees = student_params[:, 0] * (len(params) if self.covariance_type.is_tied else 1)
        degrees, student_params[:, 0] = wishart_degrees - (d - 1) * self._is_wishart, self.compute_weights(params)
        inflation = wishart_degrees / degrees * (1 + 1 / self.compute_mean_precisions(params))
        student_params[:, 1 + d :] *= inflation[:, None]
        untied = GaussianDistribution(getattr(self.covariance_type, "inner", self.covariance_type), d)
        return StudentDistribution(untied, "free"), np.column_stack([student_params, degrees])

    def prepare_evaluation(
        self, chunk: Chunk, params: np.ndarray, output: RowOutputName
    ) -> tuple[DensitySpec, np.ndarray]:
        if output != "scores":
            return super().prepare_evaluation(chunk, params, output)
        distribution, student_params = self._make_predictive_model(params)
        return distribution.prepare_evaluation(chunk, student_params, output)

    def sample_mixture(
        self, params: np.ndarray, n_rows: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        distribution, student_params = self._make_predictive_model(params)
        return distribution.sample_mixture(student_params, n_rows, rng)

    def make_sampling_model(self, params: np.ndarray) -> tuple[GaussianDistribution, np.ndarray]:
        empirical_params = params.copy()
        posterior_covariances = self.get_moment_views(self.compute_posterior(params))[2]
        self.get_moment_views(empirical_params)[2][:] += POSTERIOR_FRACTION * posterior_covariances
        return self.make_point_estimate_distribution(), empirical_params

    def compute_covariance_influences(self, params: np.ndarray) -> np.ndarray | float:
        if self.covariance_type.is_tied:
            return 1.0
        storage, counts = self.storage, self.count_component_rows(params)
        posterior_covariances = self.get_moment_views(self.compute_posterior(params))[2]
        precisions = storage.compute_precisions(storage.compute_whiteners(posterior_covariances))
        mean_distances = (precisions * self.get_moment_views(params)[2]).reshape(len(params), -1).sum(1)
        prior_count = self.prior.degrees  # the default prior pools the components, so it holds the row too
        row_fractions = (counts + prior_count * params[:, 0]) / (counts + prior_count)
        return np.maximum(row_fractions * mean_distances / self.n_features, POSTERIOR_FRACTION)

    def impute_missing(self, params: np.ndarray, X: np.ndarray, responsibilities: np.ndarray) -> np.ndarray:
        return super().impute_missing(self._make_predictive_model(params)[1], X, responsibilities)
