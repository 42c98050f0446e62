"""Components over columns of several types, as a product of one independent distribution per type."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ..data.base import Source
from ..data.chunk import Chunk
from ..data.derived import make_derived_source, replace_columns
from ..engine.jit_functions import JitValue
from ..kernels.gaussian.density import count_moments
from ..kernels.mixture.distribution import DISTRIBUTION
from ..kernels.mixture.product import ProductDensity, ProductKernels
from .base import Distribution, NamedArrays, RowOutputName
from .categorical import CategoricalDistribution
from .compiled import FLOAT64, CompiledDistribution, DensitySpec
from .dependence import mask_independent_categories
from .discrete import BaseMeasureDistribution
from .embedding import RowEmbedding
from .gaussian import GaussianDistribution
from .penalty import Penalty, PenaltyContext
from .prepared import cache_submodel


class ProductFactor(NamedTuple):
    """One factor of the product, and the indices of the columns that it models."""

    distribution: Any
    columns: np.ndarray

    def select_columns(self, chunk: Chunk) -> Chunk:
        """Return this factor's columns of `chunk` in float64, which the discrete kernels require."""
        key = "columns", self.columns.tobytes()
        return replace_columns(chunk, key, lambda: chunk.X.take(self.columns, 1).astype(float, copy=False))


def _compute_offsets(widths: Iterable[int]) -> list[int]:
    """Return the first column of each factor, then the end of the last. Each of `widths` includes the weight column."""
    return list(itertools.accumulate((width - 1 for width in widths), initial=1))


def _split_by_factor(values: np.ndarray, offsets: list[int]) -> list[np.ndarray]:
    """Split parameters or statistics into one array per factor, each with a copy of the weight column."""
    return [np.hstack([values[:, :1], values[:, start:stop]]) for start, stop in itertools.pairwise(offsets)]


def _concatenate_factors(arrays: Iterable[np.ndarray]) -> np.ndarray:
    """Invert `_split_by_factor`, keeping the weight column of the first array."""
    first, *others = arrays
    return np.hstack([first, *(values[:, 1:] for values in others)])


class ProductPenalty(Penalty):
    """The sum of the factors' penalties, each paired with the columns of `params` that it reads."""

    def __init__(self, penalties: list[tuple[Penalty, Any]]) -> None:
        self._penalties = penalties

    def penalize_objectives(self, params_batch: np.ndarray, objectives: np.ndarray) -> np.ndarray:
        for penalty, columns in self._penalties:
            objectives = penalty.penalize_objectives(params_batch[..., columns], objectives)
        return objectives


class ProductDistribution(CompiledDistribution):
    """`factors` pairs each distribution with its columns. A Gaussian factor must be first, and a Poisson one last.

    Only the last factor's number of sums may depend on whether values are missing. Methods that concern only Gaussian
    columns delegate to the first factor, whose columns start every array.
    """

    has_common_unit = False

    def __init__(self, factors: Sequence[tuple[CompiledDistribution, np.ndarray]]) -> None:
        self.factors = [ProductFactor(distribution, np.asarray(columns, np.intp)) for distribution, columns in factors]
        distributions = [factor.distribution for factor in self.factors]
        self.is_matrix, self.min_rows = distributions[0].is_matrix, distributions[0].min_rows
        self.n_features = sum(distribution.n_features for distribution in distributions)
        self.fields = {name: shape for distribution in distributions for name, shape in distribution.fields.items()}
        self._param_offsets = _compute_offsets(
            distribution.pack_params({}, 0).shape[1] for distribution in distributions
        )
        self._stat_offsets = _compute_offsets(distribution.n_stats for distribution in distributions)
        self.n_coefficients = _compute_offsets(distribution.n_coefficients for distribution in distributions)[-1]
        self.n_stats = self._stat_offsets[-1]

    @property
    def gaussian(self) -> GaussianDistribution | None:
        return self.factors[0].distribution.gaussian

    def select_gaussian_columns(self, chunk: Chunk) -> Chunk:
        return self.factors[0].select_columns(chunk)

    @property
    def embedding_key(self) -> Hashable:
        layout = tuple((type(distribution).__name__, columns.tobytes()) for distribution, columns in self.factors)
        return self.factors[0].distribution.embedding_key, layout

    def is_fully_initialized(self, initial_params: NamedArrays) -> bool:
        return self.fields.keys() <= initial_params.keys() and super().is_fully_initialized(initial_params)

    def needs_calibration(self, initializes_from_rows: bool) -> bool:
        return any(factor.distribution.needs_calibration(initializes_from_rows) for factor in self.factors)

    def needs_float64(self) -> bool:
        return self.factors[0].distribution.needs_float64()

    def embed_rows(self, rows: Chunk, weights: np.ndarray) -> list[RowEmbedding]:
        for distribution, columns in self.factors if len(self.factors) > 1 else ():
            if isinstance(distribution, CategoricalDistribution):
                rows = mask_independent_categories(rows, weights, columns, self.n_observations)
        return [
            embedding
            for factor in self.factors
            for embedding in factor.distribution.embed_rows(factor.select_columns(rows), weights)
        ]

    def label_gross_outliers(self, rows: Chunk) -> np.ndarray | None:
        return self.factors[0].distribution.label_gross_outliers(self.factors[0].select_columns(rows))

    def find_collinear_columns(self, max_fraction: float) -> np.ndarray:
        return self.factors[0].distribution.find_collinear_columns(max_fraction)

    def make_penalty(self, context: PenaltyContext) -> Penalty:
        first, *others = (
            factor.distribution.make_penalty(context._replace(sample=factor.select_columns(context.sample)))
            for factor in self.factors
        )
        ranges = zip(others, itertools.pairwise(self._param_offsets[1:]), strict=True)
        penalties = [(other, [0, *range(*bounds)]) for other, bounds in ranges if type(other) is not Penalty]
        # The first penalty may evaluate the parameters again, so it gets all of them.
        return ProductPenalty([(first, slice(None)), *penalties]) if penalties else first

    def make_summary_distribution(self) -> Distribution | None:
        return self if all(factor.distribution.make_summary_distribution() for factor in self.factors) else None

    def smooth_fields(self, arrays: NamedArrays) -> None:
        for factor in self.factors:
            factor.distribution.smooth_fields(arrays)

    def _map_factors(self, transform: Callable[[ProductFactor], Distribution]) -> Self:
        """Return a copy in which each factor's distribution is `transform(factor)`."""
        distribution = super().copy_with_n_observations(self.n_observations)
        distribution.factors = [factor._replace(distribution=transform(factor)) for factor in self.factors]
        return distribution

    def copy_with_n_observations(self, n_observations: float) -> Self:
        distribution = self._map_factors(lambda factor: factor.distribution.copy_with_n_observations(n_observations))
        distribution.n_observations = n_observations
        return distribution

    def calibrate_to_data(self, sample: Chunk, origin: Source | None) -> Self:
        def calibrate_factor(factor: ProductFactor) -> Distribution:
            factor_source = origin and make_derived_source(origin, factor.select_columns, len(factor.columns), FLOAT64)
            return factor.distribution.calibrate_to_data(factor.select_columns(sample), factor_source)

        return self._map_factors(calibrate_factor)

    def refine_floors(self, batch: Chunk) -> Self:
        return self._map_factors(lambda factor: factor.distribution.refine_floors(factor.select_columns(batch)))

    def make_kernels(self, dtype: np.dtype) -> JitValue:
        kernels = self.factors[-1].distribution.make_kernels(FLOAT64)
        for index in range(len(self.factors) - 2, -1, -1):
            first = self.factors[index].distribution
            widths = (
                1 + self._param_offsets[index + 1] - self._param_offsets[index],
                first.n_coefficients,
                first.n_stats,
            )
            n_sums = 1 + count_moments(first.n_features, first.is_matrix) if first.gaussian else first.n_padded_sums
            bound = DISTRIBUTION.bind_object(first.make_kernels(FLOAT64)), DISTRIBUTION.bind_object(kernels)
            kernels = ProductKernels(*bound, *widths, n_sums, first.gaussian is None)
        return kernels

    def make_density(self, chunk: Chunk, n_components: int) -> DensitySpec:
        *others, density = (
            factor.distribution.make_density(factor.select_columns(chunk), n_components) for factor in self.factors
        )
        for factor, first in zip(self.factors[-2::-1], others[::-1], strict=True):
            pair = ProductDensity(first.kernel, density.kernel, factor.distribution.n_coefficients, first.n_sums)
            density = first._replace(kernel=pair, n_sums=first.n_sums + density.n_sums)
        return density

    def _get_base_measure_factors(self) -> list[ProductFactor]:
        return [factor for factor in self.factors if isinstance(factor.distribution, BaseMeasureDistribution)]

    def compute_base_log_likelihood(self, chunk: Chunk) -> float:
        return sum(
            factor.distribution.compute_base_log_likelihood(factor.select_columns(chunk))
            for factor in self._get_base_measure_factors()
        )

    def evaluate_rows(self, chunk: Chunk, params: np.ndarray, output: RowOutputName) -> np.ndarray:
        values = super().evaluate_rows(chunk, params, output)
        for factor in self._get_base_measure_factors() if output == "scores" else ():
            values += factor.distribution.get_log_base_measure(factor.select_columns(chunk))
        return values

    def compute_column_moments(self, params: np.ndarray) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """Return the components' means and variances in each column that has no parameter for them, by column index."""
        return {
            j: (means, variances)
            for (distribution, columns), values in self.split_params(params)
            if hasattr(distribution, "compute_means_and_variances")
            for j, means, variances in zip(
                columns.tolist(), *np.swapaxes(distribution.compute_means_and_variances(values), 1, 2), strict=True
            )
        }

    def split_params(self, params: np.ndarray) -> list[tuple[ProductFactor, np.ndarray]]:
        """Return each factor with its own parameter array."""
        return list(zip(self.factors, _split_by_factor(params, self._param_offsets), strict=True))

    def make_placeholder_params(self, n_components: int) -> np.ndarray:
        return _concatenate_factors(
            factor.distribution.make_placeholder_params(n_components) for factor in self.factors
        )

    def convert_to_statistics(self, params: np.ndarray) -> np.ndarray:
        return _concatenate_factors(
            factor.distribution.convert_to_statistics(factor_params)
            for factor, factor_params in self.split_params(params)
        )

    def combine_statistics(
        self, first: np.ndarray, first_weight: float, second: np.ndarray, second_weight: float
    ) -> np.ndarray:
        factor_items = zip(
            self.factors,
            _split_by_factor(first, self._stat_offsets),
            _split_by_factor(second, self._stat_offsets),
            strict=True,
        )
        return _concatenate_factors(
            factor.distribution.combine_statistics(a, first_weight, b, second_weight) for factor, a, b in factor_items
        )

    def count_parameters_by_field(self, n_components: int) -> dict[str, int]:
        return {
            name: n
            for factor in self.factors
            for name, n in factor.distribution.count_parameters_by_field(n_components).items()
        }

    def estimate_row_cost(self, row_size: float) -> float:
        return sum(factor.distribution.estimate_row_cost(len(factor.columns)) for factor in self.factors)

    def is_compatible(self, other: Distribution) -> bool:
        if not isinstance(other, ProductDistribution) or len(other.factors) != len(self.factors):
            return False
        pairs = zip(self.factors, other.factors, strict=True)
        return all(
            a.distribution.is_compatible(b.distribution) and np.array_equal(a.columns, b.columns) for a, b in pairs
        )

    @cache_submodel
    def _get_factor_model(self, params: np.ndarray, index: int) -> tuple[Any, np.ndarray]:
        return self.factors[index].distribution, _split_by_factor(params, self._param_offsets[index : index + 2])[0]

    def draw_rows(self, params: np.ndarray, components: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        rows = np.empty((len(components), self.n_features))
        for index, factor in enumerate(self.factors):
            distribution, factor_params = self._get_factor_model(params, index)
            rows[:, factor.columns] = distribution.draw_rows(factor_params, components, rng)
        return rows

    def make_sampling_model(self, params: np.ndarray) -> tuple[Self, np.ndarray]:
        parts = [factor.distribution.make_sampling_model(values)[1] for factor, values in self.split_params(params)]
        return self, np.hstack([params[:, :1], *(part[:, 1:] for part in parts)])

    def add_estimation_error(
        self, params: np.ndarray, rows: np.ndarray, components: np.ndarray, is_observed: np.ndarray
    ) -> np.ndarray | float:
        changes = np.zeros(len(rows))
        for (distribution, columns), values in self.split_params(params):
            if is_observed[columns].any():
                factor_rows = rows.take(columns, 1)
                changes += distribution.add_estimation_error(values, factor_rows, components, is_observed[columns])
                rows[:, columns] = factor_rows
        return changes

    def score_unseen_values(self, chunk: Chunk, params: np.ndarray) -> np.ndarray | float:
        return sum(
            factor.distribution.score_unseen_values(factor.select_columns(chunk), values)
            for factor, values in self.split_params(params)
        )

    def impute_missing(self, params: np.ndarray, X: np.ndarray, responsibilities: np.ndarray) -> np.ndarray:
        filled = np.empty(X.shape)
        for factor, factor_params in self.split_params(params):
            filled[:, factor.columns] = factor.distribution.impute_missing(
                factor_params, X[:, factor.columns], responsibilities
            )
        return filled

    def export_state(self) -> dict[str, Any]:
        return super().export_state() | {"parts": [factor.distribution.export_state() for factor in self.factors]}

    def restore_state(self, state: dict[str, Any]) -> None:
        super().restore_state(state)
        for factor, factor_state in zip(self.factors, state["parts"], strict=True):
            factor.distribution.restore_state(factor_state)
