"""Any distribution, with mixture weights that depend on covariates. The covariates are the last columns of a chunk."""

from collections.abc import Callable, Hashable
from typing import Any, Self

import numpy as np

from ..data.base import Source
from ..data.chunk import Chunk
from ..data.derived import make_derived_source
from ..data.row_inputs import append_columns, select_leading_columns
from ..engine.jit_functions import JitValue
from ..kernels.mixture.covariates import CovariateKernels, LogitDensity, count_logit_sums
from ..kernels.mixture.distribution import DISTRIBUTION
from ..kernels.mixture.product import ProductDensity
from ..kernels.search.config import SearchConfig
from .base import Distribution, FieldShapes, NamedArrays, RowOutputName
from .compiled import FLOAT64, CompiledDistribution, DensitySpec
from .embedding import RowEmbedding
from .logit import CovariateScaling, compute_log_priors
from .penalty import Penalty, PenaltyContext

LOGIT_FIELD = "logits"
# Of the log-odds per standard deviation of a covariate. It keeps them finite under separation, and shifts any
# other estimate by a negligible fraction of its standard error.
SLOPE_PRIOR_STD = 30.0
LOGIT_COST = 40  # multiply-adds for the exponential and normalization, per row and component
_INHERITED_ATTRIBUTES = (
    "n_observations",
    "has_noise",
    "has_compact_components",
    "allows_outliers",
    "has_extended_components",
    "has_common_unit",
    "is_matrix",
    "may_decrease_objective",
    "min_rows",
    "min_initialization_steps",
)


class _CovariatePenalty(Penalty):
    """The inner distribution's penalty, whose trial parameters are evaluated with the logits of their run."""

    def __init__(self, distribution: CovariateDistribution, context: PenaltyContext) -> None:
        def evaluate_objectives(inner_batch: np.ndarray) -> np.ndarray:
            return context.evaluate_objectives(np.array([np.hstack([params, self._logits]) for params in inner_batch]))

        self._split_params = distribution.split_params
        inner_context = context._replace(
            evaluate_objectives=evaluate_objectives,
            sample=distribution.select_inner_columns(context.sample),
            fit_single_component=lambda: distribution.split_params(context.fit_single_component())[0],
        )
        self._inner = distribution.inner.make_penalty(inner_context)

    def penalize_objectives(self, params_batch: np.ndarray, objectives: np.ndarray) -> np.ndarray:
        for run, params in enumerate(params_batch):
            inner_params, self._logits = self._split_params(params)
            objectives[run] = self._inner.penalize_objectives(inner_params[None], objectives[run : run + 1])[0]
        return objectives


class CovariateDistribution(Distribution):
    """Wraps `inner`. Its parameters are followed by each component's coefficients for `scaling.make_terms`.

    Initialization and the search's moves look only at the columns of `inner`. Methods that involve no mixture weights
    are those of `inner`, so online updates, sampling and imputation are left to it.
    """

    def __init__(self, inner: Any, scaling: CovariateScaling) -> None:
        self.inner, self.scaling = inner, scaling
        self.n_covariates, self.n_terms = len(scaling.center), scaling.n_terms
        self.n_features = inner.n_features + self.n_covariates
        self.__dict__.update((name, getattr(inner, name)) for name in _INHERITED_ATTRIBUTES)

    @property
    def fields(self) -> FieldShapes:  # type: ignore[override]
        return self.inner.fields | {LOGIT_FIELD: (self.n_terms,)}

    @property
    def display_name(self) -> str:
        return self.inner.display_name

    @property
    def embedding_key(self) -> Hashable:
        return self.inner.embedding_key

    @property
    def gaussian(self) -> Any:
        return self.inner.gaussian

    @property
    def regression(self) -> Any:
        return self.inner.regression

    @property
    def slope_precision(self) -> float:
        """The precision of the prior on each slope, for a total weight of 1."""
        return 1 / (SLOPE_PRIOR_STD**2 * self.n_observations)

    def replace_inner(self, inner: Distribution) -> Self:
        return type(self)(inner, self.scaling)

    def select_inner_columns(self, chunk: Chunk) -> Chunk:
        return select_leading_columns(chunk, self.inner.n_features)

    def split_params(self, params: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a copy of the inner parameters, and a view of the logits. `params` may have leading batch axes."""
        return params[..., : -self.n_terms].copy(), params[..., -self.n_terms :]

    def remove_covariates(self, params: np.ndarray) -> tuple[Any, np.ndarray]:
        return self.inner, self.split_params(params)[0]

    def split_covariates(self, chunk: Chunk, params: np.ndarray) -> tuple[Any, Chunk, np.ndarray]:
        return self.inner, self.select_inner_columns(chunk), self.split_params(params)[0]

    def compute_prior_probabilities(self, chunk: Chunk, params: np.ndarray) -> np.ndarray:
        terms = self.scaling.make_terms(chunk).X
        return np.exp(compute_log_priors(terms, params[:, 0], self.split_params(params)[1]))

    def _calibrate_inner(self, calibrate: Callable[..., Any], sample: Chunk, origin: Source | None, *args: Any) -> Self:
        inner_origin = origin and make_derived_source(origin, self.select_inner_columns, self.inner.n_features, FLOAT64)
        return self.replace_inner(calibrate(self.select_inner_columns(sample), inner_origin, *args))

    def calibrate_for_fit(self, sample: Chunk, origin: Source | None, params: np.ndarray | None) -> Self:
        inner_params = None if params is None else self.split_params(params)[0]
        return self._calibrate_inner(self.inner.calibrate_for_fit, sample, origin, inner_params)

    def calibrate_to_data(self, sample: Chunk, origin: Source | None) -> Self:
        return self._calibrate_inner(self.inner.calibrate_to_data, sample, origin)

    def copy_with_n_observations(self, n_observations: float) -> Self:
        return self.replace_inner(self.inner.copy_with_n_observations(n_observations))

    def reorder_components(self, order: np.ndarray) -> Self:
        return self.replace_inner(self.inner.reorder_components(order))

    def make_subcomponent_probe(self) -> Distribution:
        return self.replace_inner(self.inner.make_subcomponent_probe())

    def make_penalty(self, context: PenaltyContext) -> Penalty:
        return _CovariatePenalty(self, context)

    def is_fully_initialized(self, initial_params: NamedArrays) -> bool:
        inner_params = {name: values for name, values in initial_params.items() if name != LOGIT_FIELD}
        return self.inner.is_fully_initialized(inner_params)

    def is_compatible(self, other: Distribution) -> bool:
        return isinstance(other, CovariateDistribution) and self.inner.is_compatible(other.inner)

    def needs_calibration(self, initializes_from_rows: bool) -> bool:
        return self.inner.needs_calibration(initializes_from_rows)

    def configure_search(self, config: SearchConfig) -> SearchConfig:
        return self.inner.configure_search(config)

    def select_gaussian_columns(self, chunk: Chunk) -> Chunk:
        return self.inner.select_gaussian_columns(self.select_inner_columns(chunk))

    def embed_rows(self, rows: Chunk, weights: np.ndarray) -> list[RowEmbedding]:
        return self.inner.embed_rows(self.select_inner_columns(rows), weights)

    def label_gross_outliers(self, rows: Chunk) -> np.ndarray | None:
        return self.inner.label_gross_outliers(self.select_inner_columns(rows))

    def mask_fill_values(self, chunk: Chunk) -> Chunk:
        rows = self.select_inner_columns(chunk)
        if (masked := self.inner.mask_fill_values(rows)) is rows:
            return chunk
        X = append_columns(masked.X, self.scaling.select_covariates(chunk))
        return Chunk(X, chunk.weights, chunk.labels, True, chunk.first_row, chunk.is_resident)

    def find_collinear_columns(self, max_fraction: float) -> np.ndarray:
        return self.inner.find_collinear_columns(max_fraction)

    def smooth_fields(self, arrays: NamedArrays) -> None:
        self.inner.smooth_fields(arrays)

    def compute_residuals(self, X: np.ndarray, params: np.ndarray) -> np.ndarray:
        return self.inner.compute_residuals(X[:, : self.inner.n_features], self.split_params(params)[0])

    def compute_separations(self, params: np.ndarray) -> np.ndarray:
        return self.inner.compute_separations(self.split_params(params)[0])

    def compute_predictor_log_likelihood(self, chunk: Chunk, params: np.ndarray) -> float:
        inner, rows, inner_params = self.split_covariates(chunk, params)
        return inner.compute_predictor_log_likelihood(rows, inner_params)

    def get_predictors(self, chunk: Chunk) -> np.ndarray | None:
        return self.inner.get_predictors(self.select_inner_columns(chunk))

    def make_placeholder_params(self, n_components: int) -> np.ndarray:
        return np.hstack([self.inner.make_placeholder_params(n_components), np.zeros((n_components, self.n_terms))])

    def count_parameters_by_field(self, n_components: int) -> dict[str, int]:
        """The intercepts of the logits are counted as the weights."""
        n_slopes = (n_components - 1) * (self.n_terms - 1)
        return self.inner.count_parameters_by_field(n_components) | {LOGIT_FIELD: n_slopes}

    def estimate_row_cost(self, row_size: float) -> float:
        return self.inner.estimate_row_cost(row_size - self.n_covariates) + LOGIT_COST + self.n_terms**2

    def draw_rows(self, params: np.ndarray, components: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return rows without covariates, whose distribution is not modeled."""
        return self.inner.draw_rows(self.split_params(params)[0], components, rng)

    def impute_missing(self, params: np.ndarray, X: np.ndarray, responsibilities: np.ndarray) -> np.ndarray:
        width = self.inner.n_features
        imputed = self.inner.impute_missing(self.split_params(params)[0], X[:, :width], responsibilities)
        return np.hstack([imputed, X[:, width:]])


class CompiledCovariateDistribution(CovariateDistribution, CompiledDistribution):
    """Computes the logit's statistics in the same pass as those of a compiled `inner`."""

    def __init__(self, inner: CompiledDistribution, scaling: CovariateScaling) -> None:
        super().__init__(inner, scaling)
        self.n_coefficients = inner.n_coefficients + 1 + self.n_terms
        self.n_stats = inner.n_stats + 1 + self.n_terms

    def make_kernels(self, dtype: np.dtype) -> JitValue:
        bound = DISTRIBUTION.bind_object(self.inner.make_kernels(FLOAT64))
        return CovariateKernels(bound, self.n_terms, self.slope_precision)

    def combine_statistics(
        self, first: np.ndarray, first_weight: float, second: np.ndarray, second_weight: float
    ) -> np.ndarray:
        """The union keeps the logits of `first`, and the M-step scales their intercept to its weight."""
        width = self.inner.n_stats
        inner_stats = self.inner.combine_statistics(first[:, :width], first_weight, second[:, :width], second_weight)
        return np.hstack([inner_stats, first[:, width:]])

    def _wrap_density(self, density: DensitySpec, chunk: Chunk, n_components: int) -> DensitySpec:
        logit = LogitDensity(self.scaling.make_terms(chunk).rows.data, np.empty((n_components, 1 + self.n_terms)))
        n_sums = count_logit_sums(n_components, self.n_terms)
        kernel = ProductDensity(logit, density.kernel, 2 + self.n_terms, n_sums)
        return density._replace(kernel=kernel, n_sums=n_sums + density.n_sums)

    def make_density(self, chunk: Chunk, n_components: int) -> DensitySpec:
        density = self.inner.make_density(self.select_inner_columns(chunk), n_components)
        return self._wrap_density(density, chunk, n_components)

    def compute_base_log_likelihood(self, chunk: Chunk) -> float:
        return self.inner.compute_base_log_likelihood(self.select_inner_columns(chunk))

    def evaluate_rows(self, chunk: Chunk, params: np.ndarray, output: RowOutputName) -> np.ndarray:
        inner, rows, inner_params = self.split_covariates(chunk, params)
        density, inner_coefficients = inner.prepare_evaluation(rows, inner_params, output)
        logit_coefficients = self.compute_coefficients(params)[:, 1 : 2 + self.n_terms]
        coefficients = np.hstack([inner_coefficients[:, :1], logit_coefficients, inner_coefficients[:, 1:]])
        values = self.compute_row_outputs(chunk, self._wrap_density(density, chunk, len(params)), coefficients, output)
        if output == "scores":  # `inner` adds terms that are equal for all components outside its kernel
            values += inner.evaluate_rows(rows, inner_params, output) - inner.compute_row_outputs(
                rows, density, inner_coefficients, output
            )
        return values
