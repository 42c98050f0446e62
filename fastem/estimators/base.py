"""The base class of all estimators: input validation, thread limits, progress bars and rollback of failed fits."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags
lazy from tqdm.auto import tqdm

from ..data.base import Source
from ..data.categorical_input import CategoricalInput
from ..data.column_names import read_feature_names, read_header
from ..data.encoding import EncodedData
from ..data.factory import open_source
from ..data.files import Scan
from ..data.schema import InputSchema, check_total_weight
from ..data.validation import try_wrap_small_array
from ..engine.threads import limit_threads
from ..kernels.rows import Rows
from .model_cache import CacheSlot, TrackedAttribute
from .validation import check_integer


class Estimator(BaseEstimator):
    """Base class of all estimators. An instance is fitted once it has the attribute named by `_fitted_attribute`."""

    n_threads: int | None
    verbose: int
    n_features_in_: int
    _fitted_attribute: ClassVar[str]
    _parameter_attributes: ClassVar[tuple[str, ...]] = ()  # the public attributes that define the model
    _is_discrete: ClassVar[bool] = False  # X holds only categories or counts
    _has_small_batch_path: ClassVar[bool] = False  # prediction bypasses the schema for a few valid rows
    _auto_request_sample_weight: ClassVar[bool] = True  # scikit-learn's metadata routing needs no `set_fit_request`

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in cls._parameter_attributes:
            setattr(cls, name, TrackedAttribute(name))

    @functools.cached_property
    def _cache_slot(self) -> CacheSlot:
        return CacheSlot()

    def __setattr__(self, name: str, value: Any) -> None:
        """Set an attribute. Cached values may depend on any argument or fitted attribute, so those clear the cache."""
        super().__setattr__(name, value)
        if name[0] != "_":
            self._cache_slot.cache = None

    def __getstate__(self) -> dict[str, Any]:
        """Return the attributes without the cache. This counts as a read, because `copy.copy` shares their arrays."""
        for name in self._parameter_attributes:
            getattr(self, name, None)
        return {name: value for name, value in super().__getstate__().items() if name != "_cache_slot"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"_cache_slot": CacheSlot()})

    def _get_cached[T](self, compute: Callable[[Any], T]) -> T:
        """Return `compute(self)`, which is cached until an argument or one of `_parameter_attributes` changes."""
        return self._cache_slot.get_value(self, compute)

    def _store_arguments(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's `locals()` as attributes, unmodified, as scikit-learn requires."""
        self.__dict__.update((name, value) for name, value in arguments.items() if name != "self")

    def _get_input_flags(self) -> dict[str, Any]:
        """Return the boolean fields of `InputSchema` that differ from their defaults. They also set the input tags."""
        return {}

    def __sklearn_tags__(self) -> Tags:
        tags, schema = super().__sklearn_tags__(), InputSchema(type(self).__name__, **self._get_input_flags())
        inputs = tags.input_tags
        inputs.allow_nan = schema.allows_missing
        inputs.sparse = schema.allows_sparse
        inputs.string = schema.allows_strings
        inputs.positive_only = not schema.allows_negatives
        inputs.pairwise = schema.is_pairwise
        inputs.categorical = self._is_discrete
        return tags

    def _limit_threads(self) -> limit_threads:
        """Validate `n_threads`, and return a context manager that applies it."""
        if self.n_threads is not None:
            check_integer("n_threads", self.n_threads, 1)
        return limit_threads(self.n_threads)

    @contextlib.contextmanager
    def _guard_fit(self) -> Iterator[None]:
        """Apply the thread limit, and restore all attributes if the block raises.

        The snapshot is shallow, so a fit must rebind attributes and never modify them in place.
        """
        previous_state = self.__dict__.copy()
        try:
            with self._limit_threads():
                yield
        except BaseException:
            self.__dict__ = previous_state
            raise
        finally:
            self._cache_slot.cache = None

    @contextlib.contextmanager
    def _report_progress(self, name: str, sign: int = 1) -> Iterator[Callable[[float], None] | None]:
        """Yield a progress bar callback that shows `sign * objective` as `name`; None if `verbose` is 0."""
        if not self.verbose:
            yield None
            return
        with tqdm(desc=type(self).__name__, total=getattr(self, "max_iter", None), unit=" steps") as bar:

            def report_objective(objective: float) -> None:
                bar.set_postfix_str(f"{name} {sign * objective:.8g}", refresh=False)
                bar.update()

            yield report_objective
            bar.total = bar.n

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted_attribute in self.__dict__

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            has_rows = "n_features_in_" in self.__dict__
            advice = "Call 'partial_fit' with more rows." if has_rows else "Call 'fit' first."
            raise NotFittedError(f"This {type(self).__name__} instance is not fitted yet. {advice}")

    def _make_schema(self, **fields: Any) -> InputSchema:
        """Return the schema of the arguments and the recorded columns, without categories. Subclasses add `fields`."""
        state = self.__dict__
        return InputSchema(
            type(self).__name__,
            feature_names=state.get("feature_names_in_"),
            n_features=state.get("n_features_in_"),
            header=state.get("_columns", ()),
            excluded_columns=state.get("excluded_columns_", ()),
            **self._get_input_flags(),
            **fields,
        )

    def _get_schema(self) -> InputSchema:
        """Return the complete schema of the fit. An estimator that accepts strings adds its categories."""
        return self._make_schema()

    def _set_column_names(self, feature_names: np.ndarray | None, header: list[str]) -> None:
        if feature_names is None:
            self.__dict__.pop("feature_names_in_", None)
        else:
            self.feature_names_in_ = feature_names
        self._columns, self._cache_slot.cache = header, None

    def _get_small_batch(self, X: Any) -> Rows | None:
        """Return X as `Rows` if it is a small array that needs no conversion or name check, else None."""
        state = self.__dict__
        is_fitted = self._fitted_attribute in state and "n_features_in_" in state
        if not (self._has_small_batch_path and is_fitted) or "feature_names_in_" in state:
            return None
        return try_wrap_small_array(X, self.n_features_in_)

    def _record_feature_count(self, schema: InputSchema, n_features: int, reset: bool) -> None:
        """Set `n_features_in_`. Unless `reset`, raise ValueError if `n_features` differs from the fitted count."""
        if not reset:
            schema.check_feature_count(n_features)
        self.n_features_in_ = n_features

    def _select_features(self, schema: InputSchema, X: Any, is_partial: bool) -> Any:
        """Return the prepared X of a new fit. An estimator that accepts strings records the excluded columns."""
        if isinstance(X, Source):
            return X
        excluded_columns: dict[str, str] = {}
        if type(X) is not np.ndarray:
            X, excluded_columns = schema.screen_frame(X, is_partial)
            X = schema.prepare_columns(X, reset=True)
        self.__dict__.pop("excluded_columns_", None)
        if schema.allows_strings:
            self.excluded_columns_ = excluded_columns | (X.excluded_columns if isinstance(X, EncodedData) else {})
        return X

    def _open_source(
        self, X: Any, sample_weight: Any = None, labels: Any = None, *, reset: bool = False, is_partial: bool = False
    ) -> Source:
        """Validate the input of a fit, and return it as a `Source`. Predictions use `InputSchema.open_source` instead.

        With `reset`, the columns of X are recorded; otherwise they must match the fitted columns.
        `is_partial` marks a `partial_fit` batch: the estimator may be unfitted, and all weights may be zero.
        """
        if not (reset or is_partial):
            self._check_fitted()
        needs_categories = not reset and isinstance(X, Scan)  # they determine which columns are read as strings
        schema = self._get_schema() if needs_categories else self._make_schema()
        X = self._select_features(schema, X, is_partial) if reset else schema.prepare_columns(X)
        if not reset:
            schema.check_column_names(X)
        elif schema.involves_names(X):
            self._set_column_names(read_feature_names(X), read_header(X))
            schema = self._make_schema()
        values = schema.read_values(X, sample_weight, labels)
        if isinstance(values, CategoricalInput):
            self._record_feature_count(schema, values.n_features, reset)
            source = self._open_categorical_input(values, reset)
        else:
            source = open_source(values, schema, sample_weight, labels)
            self._record_feature_count(schema, source.n_features, reset)
        if sample_weight is not None and not is_partial:
            check_total_weight(source)
        return source

    def _open_categorical_input(self, raw_input: CategoricalInput, reset: bool) -> Source:
        """Open `raw_input` for a fit, and record its categories. An estimator that accepts strings implements this."""
        raise NotImplementedError

    def _join_response(self, X: Any, y: Any) -> Any:
        """Return X and the response `y` as one input. Only a `RegressionMixture` accepts a response here."""
        if y is not None:
            raise ValueError(f"y is the response of a RegressionMixture, and {type(self).__name__} has none")
        return X


def check_row_count(source: Source, name: str, min_rows: int) -> None:
    """Raise ValueError if `source` has fewer than `min_rows` rows of positive weight. `name` is the argument."""
    n_rows = source.weight_and_count[1]
    if n_rows < min_rows:
        qualifier = "" if n_rows == source.n_rows else " with a sample_weight above zero"
        raise ValueError(f"n_samples={n_rows}{qualifier} should be >= {name}={min_rows}.")
