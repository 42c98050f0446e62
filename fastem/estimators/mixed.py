"""The mixture for data with continuous, categorical and count columns."""

import functools
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from ..data.base import MemorySource, Source
from ..data.categorical_input import CategoricalInput
from ..data.chunk import Chunk
from ..data.encoding import get_column_label
from ..data.schema import InputSchema
from ..data.validation import InvalidValueError
from ..distributions.base import NamedArrays
from ..distributions.covariances import COVARIANCE_TYPES
from ..distributions.discrete import PoissonDistribution
from ..distributions.lognormal import LogNormalDistribution
from ..distributions.negative_binomial import NegativeBinomialDistribution
from ..distributions.product import ProductDistribution, ProductFactor
from ..docstrings import EM_ENTRIES, fill_docstrings
from ..io.categories import INTEGER_MARKER, ColumnCategories
from ..io.column_selection import are_identifiers
from .categories import (
    CATEGORIES,
    check_category_memory,
    get_categorical_columns,
    get_column_categories,
    has_fixed_categories,
    make_categorical_distribution,
    make_categorical_schema,
    open_initial_source,
    open_subsequent_source,
    validate_probs,
    validate_sorted_categories,
)
from .criteria import InformationCriteriaMixin
from .density import MixtureDensity
from .elliptical import (
    ELLIPTICAL,
    check_covariance_arguments,
    make_gaussian_distribution,
    validate_positive_definite,
)
from .mixture import BaseMixture
from .mixture_fit import fit_source
from .mixture_online import inherit_stream
from .observed_categories import open_native_source
from .two_valued import find_column_values, find_two_valued_columns
from .validation import (
    LearningRate,
    ParameterNames,
    Seed,
    check_choice,
    make_generator,
    resolve_column_index,
    validate_array,
    validate_smoothing,
    validate_weights,
)

COLUMN_TYPES = "gaussian", "categorical", "lognormal", "negative_binomial", "poisson"  # in the order of the factors
OPTIONAL_COLUMN_TYPES = "lognormal", "negative_binomial"  # keys of `columns_` only if they have columns
# For each column type with a restricted support: its distribution of d columns, and the advice for any other value.
SUPPORTS: dict[str, tuple[Callable[[int], Any], str]] = {
    "lognormal": (LogNormalDistribution, "A log-normal column holds numbers of at least 0."),
    "negative_binomial": (NegativeBinomialDistribution, "A negative binomial column holds counts: 0, 1, 2, ..."),
    "poisson": (lambda d: PoissonDistribution(np.full(d, np.inf)), "A Poisson column holds counts: 0, 1, 2, ..."),
}
# The range of each field with one value per component and column.
FIELD_RANGES = {
    "means": (-np.inf, np.inf),
    "rates": (0, np.inf),
    "log_means": (-np.inf, np.inf),
    "log_variances": (1e-300, np.inf),
    "zero_probs": (0, 1),
    "count_means": (0, np.inf),
    "dispersions": (0, np.inf),
}
MAX_CONVERSION_ROWS = 20_000  # draws that carry a fit over to new column types, with errors near 1% of a deviation

ColumnKey = str | int


def _check_supports(columns_by_type: dict[str, list[int]], chunk: Chunk) -> None:
    """Raise an error, with its column index in `chunk`, for a value outside the support of its column's type."""
    for column_type, columns in columns_by_type.items():
        make_distribution, advice = SUPPORTS[column_type]
        part = ProductFactor(make_distribution(len(columns)), np.array(columns, np.intp))
        try:
            part.distribution.get_log_base_measure(part.select_columns(chunk))
        except InvalidValueError as error:
            problem, row, position, *_ = error.args
            raise InvalidValueError(problem, row, columns[position], advice) from None


def _drop_unused_types(columns_by_type: dict[str, list[int]]) -> dict[str, list[int]]:
    return {name: columns for name, columns in columns_by_type.items() if columns or name not in OPTIONAL_COLUMN_TYPES}


def _make_column_list(columns: ColumnKey | Sequence[ColumnKey]) -> list[ColumnKey]:
    return [columns] if isinstance(columns, str | int | np.integer) else list(columns)


@fill_docstrings(EM_ENTRIES, ELLIPTICAL, CATEGORIES)
class MixedMixture(InformationCriteriaMixin, BaseMixture):
    """A mixture for rows of continuous, categorical and count values. NaN and None are missing.

    Within a component, the Gaussian columns have one joint distribution, and every other column is independent.
    A category that was not seen in the fit is treated as missing in every prediction, with one warning per call.
    `partial_fit` and a warm start add it to `categories_`.

    Parameters
    ----------
    {n_components}
    columns : dict or None, default=None
        Names or indices under any of the keys "gaussian", "categorical", "poisson", "lognormal" (skewed amounts, which
        may be 0) and "negative_binomial" (counts that vary more than Poisson counts). Of the columns that it does not
        name, strings, booleans, categories and numbers with at most two distinct values are categorical, and other
        numbers are Gaussian. If `partial_fit` or a warm start adds a third number, the column becomes Gaussian.
    {covariance_type, categories, smoothing, reg_covar, tol, max_iter, n_init, init_params, weights_init}
    means_init : array-like or None, default=None
        The initial means, shaped like `means_`.
    covariances_init : array-like or None, default=None
        The initial covariances, shaped like `covariances_`.
    {probs_init}
    rates_init : array-like or None, default=None
        The initial rates, shaped like `rates_`.
    fixed : str, list of str or None, default=None
        Those of "weights", "means", "covariances", "probs" and "rates" that keep their initial values.
    {accelerate, refine, weight_type, learning_rate, warm_start, random_state, n_threads, verbose}

    Attributes
    ----------
    columns_ : dict
        For each column type, its columns' names, or indices if X has no names; "lognormal" and "negative_binomial" are
        absent if they have none. The attributes below use this order: first the columns that `columns` names, then the
        others.
    {weights_}
    means_ : ndarray of shape (n_components, n_gaussian)
        The means of the Gaussian columns.
    {covariances_, categories_, probs_}
    rates_ : ndarray of shape (n_components, n_poisson)
        The means of the Poisson columns.
    log_means_ : ndarray of shape (n_components, n_lognormal)
        The means of the logarithms of the positive values in the log-normal columns.
    log_variances_ : ndarray of shape (n_components, n_lognormal)
        Their variances.
    zero_probs_ : ndarray of shape (n_components, n_lognormal)
        The probabilities of the value 0. In a column without zeros they are 0, and do not count as parameters.
    count_means_ : ndarray of shape (n_components, n_negative_binomial)
        The means of the negative binomial columns.
    dispersions_ : ndarray of shape (n_components, n_negative_binomial)
        Their dispersions: the variance is mean + dispersion * mean**2, so 0 is a Poisson distribution.
    {lower_bound_, history_, n_iter_, converged_, n_parameters_, n_features_in_, feature_names_in_}
    {excluded_columns_}

    See Also
    --------
    KMedoids : With metric="gower", hard clusters of such rows.

    Examples
    --------
    >>> rows = [[20.0 + i, "tea", 0] for i in range(9)] + [[60.0 + i, "coffee", 3] for i in range(5)]
    >>> model = fastem.MixedMixture(2, {"poisson": [2]}, random_state=0).fit(rows)
    >>> model.columns_
    {'gaussian': [0], 'categorical': [1], 'poisson': [2]}
    >>> model.impute([[61.0, None, None]]).tolist()
    [[61.0, 'coffee', 3]]
    """

    columns: Mapping[str, ColumnKey | Sequence[ColumnKey]] | None
    covariance_type: str
    reg_covar: float | str
    categories: Any
    means_init: Any
    covariances_init: Any
    probs_init: Any
    smoothing: float | str
    categories_: list[np.ndarray]
    probs_: list[np.ndarray]
    columns_: dict[str, list[ColumnKey]]
    means_: np.ndarray
    covariances_: np.ndarray
    rates_: np.ndarray
    log_means_: np.ndarray
    log_variances_: np.ndarray
    zero_probs_: np.ndarray
    count_means_: np.ndarray
    dispersions_: np.ndarray
    _positions: dict[str, list[int]]  # the column indices of each column type
    _covariance_types: ClassVar = COVARIANCE_TYPES
    _parameter_attributes = "weights_", *(f"{name}_" for name in FIELD_RANGES), "covariances_", "probs_", "categories_"
    _init_arguments: ClassVar = {name: f"{name}_init" for name in ("weights", "means", "covariances", "probs", "rates")}

    def __init__(
        self,
        n_components: int = 1,
        columns: Mapping[str, ColumnKey | Sequence[ColumnKey]] | None = None,
        covariance_type: str = "diag",
        *,
        categories: Sequence[ArrayLike] | None = None,
        smoothing: float | str = "auto",
        reg_covar: float | str = "auto",
        tol: float | str = "auto",
        max_iter: int = 1000,
        n_init: int = 1,
        init_params: str = "kmeans",
        weights_init: ArrayLike | None = None,
        means_init: ArrayLike | None = None,
        covariances_init: ArrayLike | None = None,
        probs_init: Sequence[ArrayLike] | None = None,
        rates_init: ArrayLike | None = None,
        fixed: ParameterNames = None,
        accelerate: bool = True,
        refine: bool | str = "auto",
        weight_type: str = "auto",
        learning_rate: LearningRate = None,
        warm_start: bool = False,
        random_state: Seed = None,
        n_threads: int | None = None,
        verbose: int = 0,
    ) -> None:
        self._store_arguments(locals())

    def _check_arguments(self) -> None:
        super()._check_arguments()
        validate_smoothing(self.smoothing)
        self._validate_columns()
        check_covariance_arguments(self)

    def _validate_columns(self) -> dict[str, list[ColumnKey]]:
        """Return the `columns` argument as a list of names or indices per column type."""
        if not isinstance(self.columns, Mapping | None):
            raise TypeError(f'columns must be a dict such as {{"poisson": ["visits"]}}, not {self.columns!r}')
        for column_type in self.columns or ():
            check_choice("each key of columns", column_type, COLUMN_TYPES)
        return {column_type: _make_column_list(columns) for column_type, columns in (self.columns or {}).items()}

    def _resolve_named_columns(self) -> dict[int, str]:
        """Return the type of each column that the `columns` argument names, by column index."""
        column_types: dict[int, str] = {}
        for column_type, columns in self._validate_columns().items():
            for column in columns:
                j = resolve_column_index(column, self.n_features_in_, self.__dict__.get("feature_names_in_"))
                if j in column_types:
                    raise ValueError(f"columns names {column!r} twice, as {column_types[j]} and as {column_type}")
                column_types[j] = column_type
        return column_types

    def _set_column_types(self, categorical_columns: Collection[int]) -> None:
        """Set `columns_` and `_positions`. Of the columns not in `columns`, all but these are Gaussian."""
        column_types = self._resolve_named_columns()
        for j in range(self.n_features_in_):
            column_types.setdefault(j, "categorical" if j in categorical_columns else "gaussian")
        self._positions = _drop_unused_types(
            {name: [j for j in column_types if column_types[j] == name] for name in COLUMN_TYPES}
        )
        self.columns_ = {
            column_type: [get_column_label(self.__dict__.get("feature_names_in_"), j) for j in indices]
            for column_type, indices in self._positions.items()
        }

    def _get_inferred_columns(self, column_type: str) -> list[int]:
        """Return the indices of the columns of `column_type` that the `columns` argument does not name."""
        return self._positions[column_type][len(self._validate_columns().get(column_type, ())) :]

    def _arguments_match_column_types(self) -> bool:
        """Return whether the shape of an argument, such as `means_init`, confirms the current column types."""
        gaussian_shape = np.shape(self.means_init if self.means_init is not None else self.covariances_init)
        if len(gaussian_shape) > 1:
            return gaussian_shape[-1] == len(self._positions["gaussian"])
        per_column = self.categories if self.categories is not None else self.probs_init
        return per_column is not None and len(per_column) == len(self._positions["categorical"])

    def _open_initial_input(self, raw_input: CategoricalInput) -> Source:
        """Infer the column types from the dtypes and the values of `raw_input`, and open it."""
        named = self._resolve_named_columns()
        typed = {j for j in range(raw_input.n_features) if j not in named and raw_input.is_categorical(j)}
        self._set_column_types(typed)
        raw_input.schema = self._make_schema()  # now with the validator of the supports
        if self._arguments_match_column_types():
            return open_initial_source(self, raw_input)
        source = open_native_source(raw_input, self._positions["categorical"])
        if two_valued := find_two_valued_columns(source, self._get_inferred_columns("gaussian")):
            self._set_column_types(typed.union(two_valued))
        return open_initial_source(self, raw_input, source)

    def _find_columns_with_third_value(self, raw_input: CategoricalInput) -> list[int]:
        """Return the numeric columns that are categorical only by their two values, and to which `raw_input` adds."""
        categories = get_column_categories(self)
        known = {
            j: values
            for j in self._get_inferred_columns("categorical")
            if (values := categories[j]) is not None and len(values) <= 2 and values.dtype.kind in "if"
            if raw_input.native_categories[j] is None
        }
        if not known:
            return []
        observed = find_column_values(open_native_source(raw_input, self._positions["categorical"]), list(known))
        return [j for j in known if j not in observed or len(np.union1d(known[j], observed[j][0])) > 2]

    def _convert_to_gaussian(self, columns: list[int]) -> None:
        """Make the categorical `columns` Gaussian. A fitted model is refitted to labeled draws from itself."""
        density = self._get_density() if self.__sklearn_is_fitted__() else None
        categories = get_column_categories(self)
        self._set_column_types(set(self._positions["categorical"]).difference(columns))
        self.categories_ = [np.asarray(categories[j]) for j in self._positions["categorical"]]
        if density is None:
            return
        distribution, params = density
        sizes = np.maximum(params[:, 0] * distribution.n_observations, 1)
        row_weight = np.ceil(sizes.sum() / MAX_CONVERSION_ROWS)
        labels = np.repeat(np.arange(len(params), dtype=np.int32), np.ceil(sizes / row_weight).astype(np.intp))
        X = distribution.draw_rows(params, labels, make_generator(self.random_state))
        del self.weights_  # prevents a warm start from the parameters of the previous column types
        online_state = self.__dict__.get("_online_state")
        fit_source(self, MemorySource(Chunk(X, np.full(len(X), row_weight), labels)))
        if online_state:
            inherit_stream(self, online_state)

    def _warn_about_identifiers(self, n_rows: int) -> None:
        """Warn about each column that was inferred as categorical and has nearly as many categories as rows."""
        n_named = len(self._validate_columns().get("categorical", ()))
        for column, categories in zip(self.columns_["categorical"][n_named:], self.categories_[n_named:], strict=True):
            if self.categories is None and are_identifiers(len(categories), n_rows):
                problem = f"Column {column!r} has {len(categories):,} categories in {n_rows:,} rows"
                warnings.warn(f"{problem}. If it is a row identifier, exclude it.", stacklevel=1)

    def _check_gaussian_columns(self, raw_input: CategoricalInput) -> None:
        """Raise ValueError for categories in a column that was inferred as Gaussian.

        That happens if the column was empty in the first batch, and so had no usable dtype.
        """
        for j in self._get_inferred_columns("gaussian"):
            if raw_input.is_categorical(j) and len(raw_input.native_categories[j]):  # type: ignore[arg-type]
                column = get_column_label(raw_input.schema.feature_names, j)
                raise ValueError(
                    f"Column {column!r} holds categories, but was inferred as Gaussian from the first rows. "
                    f'Fit a new model with columns={{"categorical": [{column!r}]}}.'
                )

    def _open_categorical_input(self, raw_input: CategoricalInput, reset: bool) -> Source:
        if not reset:
            if not has_fixed_categories(self):
                self._check_gaussian_columns(raw_input)
                if columns := self._find_columns_with_third_value(raw_input):
                    self._convert_to_gaussian(columns)
            return open_subsequent_source(self, raw_input)
        source = self._open_initial_input(raw_input)
        self._warn_about_identifiers(source.n_rows)
        return source

    def _get_columns_by_type(self) -> dict[str, list[int]]:
        return self._positions

    def _get_output_categories(self) -> ColumnCategories:
        count_columns = {*self._positions["poisson"], *self._positions.get("negative_binomial", ())}
        return [
            INTEGER_MARKER if j in count_columns else categories
            for j, categories in enumerate(get_column_categories(self))
        ]

    def _get_input_flags(self) -> dict[str, Any]:
        return {"allows_missing": True, "allows_strings": True}

    def _make_schema(self, **fields: Any) -> InputSchema:
        positions = self.__dict__.get("_positions", {})
        restricted = {name: positions[name] for name in SUPPORTS if positions.get(name)}
        check = functools.partial(_check_supports, restricted) if restricted else None
        columns = self._validate_columns()
        keys = [key for type_keys in columns.values() for key in type_keys]
        names = [key for key in keys if isinstance(key, str)]
        return super()._make_schema(
            validator=check,
            required_columns=names,
            declared_columns=columns.get("categorical", ()),
            has_positional_arguments=len(names) < len(keys),
            **fields,
        )

    def _get_schema(self) -> InputSchema:
        return make_categorical_schema(self)

    def _make_distribution(self, n_features: int) -> ProductDistribution:
        check_category_memory(self)
        factories = {
            "gaussian": lambda d: make_gaussian_distribution(self, d),
            "categorical": lambda _: make_categorical_distribution(self),
            "lognormal": LogNormalDistribution,
            "negative_binomial": NegativeBinomialDistribution,
            "poisson": lambda d: PoissonDistribution(np.full(d, np.inf), validate_smoothing(self.smoothing)),
        }
        parts = [
            (factories[column_type](len(indices)), np.array(indices))
            for column_type, indices in self._positions.items()
            if indices
        ]
        return ProductDistribution(parts)

    def _get_field_distributions(self, distribution: ProductDistribution) -> dict[str, Any]:
        """Return the factor of `distribution` that has each parameter field, by field name."""
        return {name: part.distribution for part in distribution.factors for name in part.distribution.fields}

    def _validate_field(
        self, name: str, suffix: str, distribution: ProductDistribution, n_components: int
    ) -> np.ndarray:
        """Return the validated attribute `name + suffix`, such as `means_init` or `means_`, in the internal layout."""
        attribute_name, part = name + suffix, self._get_field_distributions(distribution).get(name)
        value = getattr(self, attribute_name)
        if part is None:
            raise ValueError(f"{attribute_name} is given, but X has no columns of that type")
        if name == "covariances":
            return validate_positive_definite(attribute_name, value, part, n_components)
        if name == "probs":
            return validate_probs(attribute_name, value, part, n_components)
        return validate_array(attribute_name, value, (n_components, part.n_features), *FIELD_RANGES[name])

    def _get_initial_params(self, distribution: ProductDistribution) -> NamedArrays:
        names = [name for name in list(self._init_arguments)[1:] if getattr(self, f"{name}_init") is not None]
        initial_params = {name: self._validate_field(name, "_init", distribution, self.n_components) for name in names}
        return super()._get_initial_params(distribution) | initial_params

    def _convert_to_attributes(self, density: MixtureDensity, dtype: np.dtype) -> dict[str, Any]:
        arrays, parts = (
            density.distribution.unpack_params(density.params),
            self._get_field_distributions(density.distribution),
        )
        absent = np.empty((len(density.params), 0))
        if "covariances" in arrays:
            arrays["covariances"] = parts["covariances"].covariance_type.convert_to_public(arrays["covariances"])
        names = "weights", "covariances", *FIELD_RANGES
        probs = parts["probs"].split_by_column(arrays["probs"]) if "probs" in arrays else []
        attributes = {f"{name}_": np.array(arrays.get(name, absent), order="C") for name in names}
        return attributes | {"probs_": [column.copy() for column in probs]}

    def _convert_from_attributes(self, edited: list[str]) -> MixtureDensity:
        if "_density" not in self.__dict__:
            raise ValueError("A MixedMixture must be fitted before its attributes are set")
        if len(self.categories_) != len(get_categorical_columns(self)):
            raise ValueError(f"categories_ must have {len(get_categorical_columns(self))} columns")
        self.categories_ = validate_sorted_categories(self, self.categories_)
        previous, n_components = self._density.distribution, len(self.weights_)
        parts = [
            (make_categorical_distribution(self) if "probs" in factor.fields else factor, columns)
            for factor, columns in previous.factors
        ]
        distribution = ProductDistribution(parts).copy_with_n_observations(previous.n_observations)
        arrays = {name: self._validate_field(name, "_", distribution, n_components) for name in distribution.fields}
        arrays["weights"] = validate_weights("weights_", self.weights_, n_components)
        return MixtureDensity(distribution, distribution.pack_params(arrays, n_components))

    def _count_component_parameters(self, density: MixtureDensity) -> dict[str, int]:
        counts = super()._count_component_parameters(density)
        if "zero_probs" in counts:
            zero_probs = density.distribution.unpack_params(density.params)["zero_probs"]
            counts["zero_probs"] = len(zero_probs) * int(zero_probs.any(0).sum())
        return counts

    def _get_center_values(self) -> np.ndarray:
        centers = np.full((len(self.weights_), self.n_features_in_), np.nan)
        centers[:, self._positions["gaussian"]], centers[:, self._positions["poisson"]] = self.means_, self.rates_
        distribution, params = self._get_density()
        for j, (means, _) in distribution.compute_column_moments(params).items():
            centers[:, j] = means
        return centers

    def _export_state(self) -> dict[str, Any]:
        return super()._export_state() | {"positions": self._positions}

    def _import_state(self, state: dict[str, Any]) -> None:
        positions = dict.fromkeys(OPTIONAL_COLUMN_TYPES, ()) | state["positions"]
        self._positions = _drop_unused_types({name: [int(j) for j in positions[name]] for name in COLUMN_TYPES})
        all_indices = sorted(j for indices in self._positions.values() for j in indices)
        covers_all_columns = len(all_indices) == self.n_features_in_ and all_indices == list(range(len(all_indices)))
        if not covers_all_columns or len(self.categories_) != len(get_categorical_columns(self)):
            raise ValueError(f"positions={self._positions} does not match n_features_in_ and categories_")
        validate_sorted_categories(self, self.categories_)
        super()._import_state(state)
