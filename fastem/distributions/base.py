"""The interface of a component distribution. A mixture is a `Distribution` and one weight per component.

`params` is a float64 array with one row per component: its weight, then each of the distribution's `fields`,
flattened. `stats` also has one row per component, and its first column is the component's fraction of the total row
weight.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from typing import Any, Literal, Self

import numpy as np

from ..data.base import Source
from ..data.chunk import Chunk
from ..kernels.draws import draw_weighted_indices
from ..kernels.search.config import PRUNE, SearchConfig
from .embedding import RowEmbedding
from .penalty import Penalty, PenaltyContext

RowOutputName = Literal["labels", "scores", "probabilities"]
FieldShapes = dict[str, tuple[int, ...]]
NamedArrays = dict[str, np.ndarray]

MIN_ROW_COUNT = 2.0  # a component keeps one row when another is left out
_NO_COLUMNS, _NO_RESIDUALS = np.empty(0, np.intp), np.empty((0, 0))


def normalize_last_axis(values: np.ndarray) -> np.ndarray:
    """Return `values` scaled to sum to 1 along the last axis."""
    return values / np.add.reduce(values, -1, keepdims=True)


class Distribution(ABC):
    """The distribution of a row within one component. Methods that return `Self` do not modify the instance."""

    n_features: int
    n_observations: float = math.inf  # sample size behind the statistics; sets the strength of priors and floors
    fields: FieldShapes  # shape of each parameter in one component; the first field is the location
    has_noise = False  # a uniform component, with label -1 and the last column of the probabilities
    has_compact_components = True  # each component is a compact cluster, and every row belongs to one
    has_gaussian_components = False  # each component is a Gaussian in all columns
    allows_outliers = False  # noise or heavy tails explain rows that lie far from every component
    has_extended_components = False  # a component's rows may lie far out in its tail or along its regression
    has_common_unit = True  # `embed_rows` returns one embedding, whose columns are comparable without scaling
    is_matrix = False  # components have full covariance matrices
    is_compiled = False  # the E-step and M-step are kernels, with the interface of `CompiledDistribution`
    may_decrease_objective = False  # the M-step is user code, so a decrease of the objective must be reported
    n_covariates = 0  # the last columns of a chunk, on which the mixture weights depend
    min_initialization_steps = 1  # EM steps that turn labels into parameters; more if the M-step is inexact
    min_rows = 0  # rows that a component needs for a reliable covariance estimate

    @property
    def display_name(self) -> str:
        """The name by which messages refer to the distribution."""
        return type(self).__name__

    @property
    def prefers_descending_weights(self) -> bool:
        """Whether the objective depends on the order of the components, and is highest with the heaviest first."""
        return False

    @property
    def embedding_key(self) -> Hashable:
        """Identifies the settings that `embed_rows` and `find_collinear_columns` depend on, for caching."""
        return None

    @property
    def gaussian(self) -> Any:
        """The Gaussian distribution whose fields come first in `params`, or None."""
        return None

    @property
    def regression(self) -> Any:
        """The regression distribution if the components are regressions, otherwise None."""
        return None

    def select_gaussian_columns(self, chunk: Chunk) -> Chunk:
        """Return the columns of `chunk` that `self.gaussian` models."""
        return chunk

    def is_fully_initialized(self, initial_params: NamedArrays) -> bool:
        """Return whether a fit can start from `initial_params`, which include the locations, without reading rows."""
        return self.gaussian is None or len(initial_params) > len(self.fields)

    def needs_calibration(self, initializes_from_rows: bool) -> bool:
        """Return whether a fit must call `calibrate_for_fit`, which requires a sample."""
        return False

    def calibrate_for_fit(self, sample: Chunk, origin: Source | None, params: np.ndarray | None) -> Self:
        """Like `calibrate_to_data`, at the start of a fit. `params` holds any complete user-supplied parameters."""
        return self.calibrate_to_data(sample, origin)

    def needs_float64(self) -> bool:
        """Return whether the rows that calibrated the distribution require float64 passes, for any parameters."""
        return False

    def calibrate_to_data(self, sample: Chunk, origin: Source | None) -> Self:
        """Return the distribution with its data-dependent settings, such as variance floors, estimated from `sample`.

        `origin` is the source of `sample`, or None if `sample` holds all rows.
        """
        return self

    def configure_search(self, config: SearchConfig) -> SearchConfig:
        """Return `config` adapted to this distribution, without the stages that do not apply to it.

        An empty component never improves a likelihood, so by default there is nothing to prune.
        """
        return config.disable_stages(PRUNE)._replace(has_gaussian_components=self.has_gaussian_components)

    def embed_rows(self, rows: Chunk, weights: np.ndarray) -> list[RowEmbedding]:
        """Return coordinates in which the clusters of `rows` are compact, for each column type.

        `weights` sums to 1, and is 0 for gross outliers.
        """
        return [RowEmbedding(rows)]

    def label_gross_outliers(self, rows: Chunk) -> np.ndarray | None:
        """Return -1 for each ordinary row and a group index for each gross outlier, or None if `rows` has no outlier.

        The rows of a group are extreme in the same columns and directions.
        """
        return None

    def mask_fill_values(self, chunk: Chunk) -> Chunk:
        """Return `chunk` with NaN in place of any values that the fit treats as missing."""
        return chunk

    def find_collinear_columns(self, max_fraction: float) -> np.ndarray:
        """Return the embedding's columns that keep under `max_fraction` of their variance, given the earlier ones."""
        return _NO_COLUMNS

    def make_penalty(self, context: PenaltyContext) -> Penalty:
        """Return the penalty for degenerate components, for fits to the rows of `context`."""
        return Penalty()

    def smooth_fields(self, arrays: NamedArrays) -> None:  # noqa: B027
        """Move the values that EM cannot leave, such as a probability of 0, in the views from `unpack_params`."""

    def compute_residuals(self, X: np.ndarray, params: np.ndarray) -> np.ndarray:
        """Return each row's residual from each regression, (n_components, n_rows); empty without regressions."""
        return _NO_RESIDUALS

    def compute_separations(self, params: np.ndarray) -> np.ndarray:
        """Return each regression's distance to the nearest other. Requires nonempty `compute_residuals`."""
        raise NotImplementedError

    def make_subcomponent_probe(self) -> Distribution:
        """Return the distribution of the two-component fit that tests one component for a subcomponent."""
        return self

    def refine_floors(self, batch: Chunk) -> Self:
        """Return the distribution with lower variance floors in the columns where `batch` has a finer resolution.

        An active floor may come from early batches in which the column was constant or coarsely rounded.
        """
        return self

    def extend_support(self, batch: Chunk) -> Self:
        """Return the distribution with its support extended to cover `batch`, before an online update."""
        return self

    def compute_predictor_log_likelihood(self, chunk: Chunk, params: np.ndarray) -> float:
        """Return the part of an E-step's log-likelihood that belongs to the columns that the model conditions on."""
        return 0.0

    def get_predictors(self, chunk: Chunk) -> np.ndarray | None:
        """Return the columns of `chunk` on which the components regress, (n_rows, n_predictors), or None."""
        return None

    def condition_draws(  # noqa: B027
        self, rows: np.ndarray, components: np.ndarray, observed: np.ndarray, params: np.ndarray, rng: Any
    ) -> None:
        """Give `rows`, drawn from `components`, the values of `observed` that the model conditions on, in place."""

    def count_modeled_columns(self) -> int:
        """Return the number of a row's values that the model describes, rather than conditions on."""
        return self.n_features

    def describe_covariance(self, n_columns: int) -> str:
        """Return what messages call a component's covariance in `n_columns` columns."""
        return f"a covariance in {n_columns:,} columns"

    def reorder_components(self, order: np.ndarray) -> Self:
        """Return the distribution that corresponds to `params[order]`."""
        return self

    def compute_weights(self, params: np.ndarray) -> np.ndarray:
        """Return the mixture weights that the estimator reports, (n_components,)."""
        return params[:, 0]

    def remove_covariates(self, params: np.ndarray) -> tuple[Any, np.ndarray]:
        """Return the distribution and parameters of the mixture at its mean weights, which need no covariates."""
        return self, params

    def split_covariates(self, chunk: Chunk, params: np.ndarray) -> tuple[Any, Chunk, np.ndarray]:
        """Like `remove_covariates`, with the columns of `chunk` that the resulting distribution models."""
        return self, chunk, params

    def compute_prior_probabilities(self, chunk: Chunk, params: np.ndarray) -> np.ndarray:
        """Return the mixture weights of each row, (n_rows, n_components), or one row if they are equal for all."""
        return params[None, :, 0]

    @abstractmethod
    def evaluate_rows(self, chunk: Chunk, params: np.ndarray, output: RowOutputName) -> np.ndarray:
        """Return the label, log-density or responsibilities of each row of `chunk`, as `output` selects."""

    @abstractmethod
    def make_placeholder_params(self, n_components: int) -> np.ndarray:
        """Return valid parameters for an E-step in which every row's component is known."""

    @abstractmethod
    def count_parameters_by_field(self, n_components: int) -> dict[str, int]:
        """Return the number of free parameters in each field, for all components together."""

    @abstractmethod
    def estimate_row_cost(self, row_size: float) -> float:
        """Return the approximate multiply-adds of an E-step per row and component, for rows of `row_size` values."""

    @abstractmethod
    def draw_rows(self, params: np.ndarray, components: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return one random row for each component index in `components`."""

    @abstractmethod
    def impute_missing(self, params: np.ndarray, X: np.ndarray, responsibilities: np.ndarray) -> np.ndarray:
        """Return an array shaped like `X` with an imputed value wherever `X` is NaN. Other elements are unspecified."""

    def simulate_stream(
        self, params: np.ndarray, stats: np.ndarray, batch: Chunk, n_rows: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Like `sample_mixture`, but it may approximate the rows from a stream's `stats` and its next `batch`."""
        return self.sample_mixture(params, n_rows, rng)

    def combine_statistics(
        self, first: np.ndarray, first_weight: float, second: np.ndarray, second_weight: float
    ) -> np.ndarray:
        """Return the statistics of the weighted union of two sets of rows, component by component."""
        return first_weight * first + second_weight * second

    def select_dtype(self, params: np.ndarray, dtype: np.dtype) -> np.dtype:
        """Return the dtype that an E-step with `params` requires for rows of `dtype`."""
        return dtype

    def convert_to_statistics(self, params: np.ndarray) -> np.ndarray:
        """Return statistics whose M-step gives `params`. Raise `ValueError` if the M-step cannot be inverted."""
        raise ValueError(
            "partial_fit cannot continue from edited attributes. Pass them as the initial parameters of a new model."
        )

    def export_state(self) -> dict[str, Any]:
        """Return the state that `fastem.save` stores in addition to the estimator's arguments."""
        return {"n_observations": self.n_observations}

    def restore_state(self, state: dict[str, Any]) -> None:
        """Validate the result of `export_state` and load it in place."""
        self.n_observations = float(state["n_observations"])
        if not self.n_observations > 0:
            raise ValueError(f"n_observations must be above 0, not {self.n_observations}")

    def copy_with_n_observations(self, n_observations: float) -> Self:
        """Return a shallow copy with the given `n_observations`."""
        distribution = object.__new__(type(self))
        distribution.__dict__ = self.__dict__ | {"n_observations": n_observations}
        return distribution

    def is_compatible(self, other: Distribution) -> bool:
        """Return whether parameters of this distribution are also valid for `other`."""
        return type(other) is type(self) and other.fields == self.fields

    def count_parameters(self, n_components: int) -> int:
        """Return the number of free parameters of `n_components` components, excluding the weights."""
        return sum(self.count_parameters_by_field(n_components).values())

    def sample_mixture(
        self, params: np.ndarray, n_rows: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `n_rows` random rows from the mixture, and the component index of each."""
        components = draw_weighted_indices(params[:, 0], n_rows, int(rng.integers(2**62)))
        return self.draw_rows(params, components, rng), components

    def count_component_rows(self, params: np.ndarray) -> np.ndarray:
        """Return the number of rows behind each component's parameters."""
        inlier_fraction = 1 - params[0, -1] if self.has_noise else 1
        return np.maximum(params[:, 0] * inlier_fraction * self.n_observations, MIN_ROW_COUNT)

    def make_summary_distribution(self) -> Distribution | None:
        """Return the distribution of the components that summarize a saved stream's rows, or None if it has none."""
        is_calibrated = not self.gaussian or self.gaussian.feature_statistics
        return self if self.is_compiled and is_calibrated else None

    def make_sampling_model(self, params: np.ndarray) -> tuple[Any, np.ndarray]:
        """Return the distribution and parameters that describe the training rows, without the influence of a prior."""
        return self, params

    def add_estimation_error(
        self, params: np.ndarray, rows: np.ndarray, components: np.ndarray, is_observed: np.ndarray
    ) -> np.ndarray | float:
        """Make `rows`, drawn from `components`, score as new rows would in the columns `is_observed`.

        A fit is closer to its training rows than to new ones. A distribution either moves `rows` in place, or returns
        the change in each row's log-density if the fit had lacked that row. The default is AIC's expected change.
        """
        return -self.count_parameters(1) * is_observed.mean() / self.count_component_rows(params)[components]

    def score_unseen_values(self, chunk: Chunk, params: np.ndarray) -> np.ndarray | float:
        """Return the log-probability of each row's unseen categories, which is at most that of any seen category."""
        return 0.0

    def unpack_params(self, params: np.ndarray) -> NamedArrays:
        """Return views of the weights and of each field by name. `params` may have leading batch axes."""
        arrays, start = {"weights": params[..., 0]}, 1
        for name, shape in self.fields.items():
            stop = start + math.prod(shape)
            arrays[name] = params[..., start:stop].reshape(params.shape[:-1] + shape)
            start = stop
        return arrays

    def pack_params(self, arrays: Mapping[str, np.ndarray], n_components: int) -> np.ndarray:
        """Return a `params` array built from named `arrays`, with NaN in the fields that `arrays` lacks."""
        params = np.empty((n_components, 1 + sum(map(math.prod, self.fields.values()))))
        for name, view in self.unpack_params(params).items():
            view[...] = arrays.get(name, np.nan)
        return params
