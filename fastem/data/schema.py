"""`InputSchema`: how an estimator reads its input."""

import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..io import column_selection
from ..io.categories import ColumnCategories, are_strings
from ..io.npy import is_npy
from .base import MemorySource, Source
from .categorical_input import CategoricalInput
from .column_names import check_column_names, get_column_names
from .encoding import CategoryEncoder, EncodedData, UnseenCategoryReporter, encode_frame
from .factory import NamedArray, flatten_columns, is_dask, open_source
from .files import Scan
from .frames import drop_columns, is_frame, is_numeric_frame
from .small_frames import encode_by_lookup, read_small_frame
from .validation import ChunkSchema, ChunkValidator
lazy from .dask_encoding import expand_dask_vectors
lazy from .screening import find_frame_exclusions

type OptionalCategories = ColumnCategories | None
type UnseenHandler = UnseenCategoryReporter | None


def _is_dask_frame(X: Any) -> bool:
    return is_dask(X) and hasattr(X, "columns")


def check_total_weight(source: Source) -> None:
    """Raise ValueError if no row of `source` has a positive weight."""
    if not source.weight_and_count[1]:
        raise ValueError("sample_weight is zero for every row; at least one weight must be above zero")


@dataclass(frozen=True, eq=False)
class InputSchema(ChunkSchema):
    """The values that an estimator accepts and, after a fit, the columns that it expects."""

    # Set by the estimator's class and arguments.
    allows_strings: bool = False  # strings, booleans and categories are encoded; otherwise X must be numeric
    is_all_categorical: bool = False  # numbers are categories too
    is_pairwise: bool = False  # X holds dissimilarities to the training rows, not features
    required_columns: Collection[str] = ()  # they are never excluded
    declared_columns: Collection[str] = ()  # categorical by an argument, so that any string in them is a category
    has_positional_arguments: bool = False  # an argument refers to columns by position, so a frame must keep them all
    target_name: str | None = None  # of a mixture's response, which is modeled as a last column

    # Set by a fit, like `feature_names`.
    n_features: int | None = None
    header: Sequence[str] = ()  # all column names as strings; `feature_names` is None unless they were strings
    excluded_columns: Collection[str] = ()  # the columns of the input that are not features
    covariate_columns: Collection[str] = ()  # those of `excluded_columns` that determine a mixture's weights
    categories: OptionalCategories = None  # with `allows_strings`: each column's categories, or None if it is numeric
    on_unseen: UnseenHandler = None  # called for a string that is not in `categories`
    category_validator: ChunkValidator | None = None  # handles unseen category codes, before `validator`

    def open_source(
        self, X: Any, sample_weight: Any = None, labels: Any = None, *, single_pass: bool = False
    ) -> Source:
        """Validate X against the fitted columns, and return its encoded rows as a `Source`.

        `labels` has one known value per row: a component index, or a regression target. `single_pass` promises that the
        rows are read once, as in prediction, so that they need not be converted all at once.
        """
        if sample_weight is None and labels is None and (rows := self._look_up_rows(X)) is not None:
            return MemorySource(self.make_chunk(rows))
        X = self.prepare_columns(X)
        self.check_column_names(X)
        values = self.read_values(X, sample_weight, labels)
        if isinstance(values, CategoricalInput):
            self.check_feature_count(values.n_features)
            categories = self.categories or [None] * values.n_features
            encoder = CategoryEncoder(categories, self.feature_names, self.on_unseen)
            source = values.open_source(encoder, self.category_validator, single_pass)
        else:
            source = open_source(values, self, sample_weight, labels, single_pass)
            self.check_feature_count(source.n_features)
        if sample_weight is not None:
            check_total_weight(source)
        return source

    def _look_up_rows(self, X: Any) -> np.ndarray | None:
        """Return the encoded rows of a small frame with strings, or None if X needs the general path."""
        if not self.categories or not any(map(are_strings, self.categories)):
            return None
        columns = read_small_frame(X, self.header, self.excluded_columns)
        return None if columns is None else encode_by_lookup(columns, self.categories)

    def screen_frame(self, X: Any, is_partial: bool = False) -> tuple[Any, dict[str, str]]:
        """Return X without the columns of a frame that are not features, and the reason for each. Warn about them.

        A numeric estimator keeps all columns, as scikit-learn's do, and examines only those named like identifiers.
        """
        names = get_column_names(X) if is_frame(X) or _is_dask_frame(X) else []
        if self.is_pairwise or not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
            return X, {}
        candidates = set(names).difference(self.required_columns)
        if not self.allows_strings:
            candidates = set() if is_dask(X) else set(filter(column_selection.is_identifier_name, candidates))
        reasons = find_frame_exclusions(X, candidates, is_partial) if candidates else {}
        features = set(column_selection.select_features(names, reasons))
        reasons = {name: reason for name, reason in reasons.items() if name not in features}
        drops_columns = bool(features) and self.allows_strings and not self.has_positional_arguments
        for name, reason in reasons.items():
            outcome = "is left out" if drops_columns else "is fitted, but should probably be dropped"
            warnings.warn(f"Column {name!r} of X {outcome} ({reason})", stacklevel=1)
        return (drop_columns(X, list(reasons)), reasons) if drops_columns else (X, {})

    def prepare_columns(self, X: Any, reset: bool = False) -> Any:
        """Return X with frames converted and vector columns expanded. Unless `reset`, the fit's exclusions apply."""
        if type(X) is np.ndarray:
            return X
        if isinstance(X, Scan):
            X = X._drop_columns(self.covariate_columns)
            if self.allows_strings and not is_npy(X.paths[0]):
                return self.encode_scan(X, reset)
            return X if reset else X._ensure_columns(self.header)
        if self.excluded_columns and not reset and (is_frame(X) or _is_dask_frame(X)):
            X = drop_columns(X, [name for name in get_column_names(X) if name in self.excluded_columns])
        if _is_dask_frame(X):
            return expand_dask_vectors(X)
        if self.allows_strings and is_frame(X) and not is_numeric_frame(X):
            return encode_frame(X) or X
        return flatten_columns(X, self.estimator_name)

    def encode_scan(self, scan: Scan, reset: bool = False, excluded_columns: Collection[str] = ()) -> EncodedData:
        """Return `scan` with its categorical columns encoded. Unless `reset`, the fitted columns and types apply."""
        header = [] if reset else list(self.header)
        columns = zip(header, self.categories or (), strict=False)
        return scan._encode_strings(
            fitted_features=header,
            required_columns=self.required_columns,
            string_columns=[name for name, categories in columns if are_strings(categories)],
            declared_columns=self.declared_columns,
            excluded_columns=excluded_columns,
            all_categorical=self.is_all_categorical,
        )

    def involves_names(self, X: Any) -> bool:
        """Return whether X or the fit may have column names. A `Source` was checked when it was opened."""
        return bool(self.header) if type(X) is np.ndarray else not isinstance(X, Source)

    def check_column_names(self, X: Any) -> None:
        """Raise ValueError if the columns of the prepared X differ from the fitted ones."""
        if self.involves_names(X):
            check_column_names(X, self.estimator_name, self.feature_names, self.header)

    def check_feature_count(self, n_features: int) -> None:
        """Raise ValueError if `n_features` differs from the fitted count."""
        if self.n_features is not None and n_features != self.n_features:
            raise ValueError(
                f"X has {n_features} features, but {self.estimator_name} is expecting {self.n_features} "
                "features as input."
            )

    def read_values(self, X: Any, sample_weight: Any, labels: Any) -> Any:
        """Return the prepared X without its names: as a `CategoricalInput` if it may need encoding, else unchanged."""
        values = X.values if isinstance(X, NamedArray) else X
        if not self.allows_strings or isinstance(values, Source) or sp.issparse(values):
            return values
        return CategoricalInput(values, self, sample_weight, labels)

    def get_column_labels(self) -> list[str]:
        """Return a display name for each feature, followed by `target_name` if there is one."""
        if self.feature_names is None:
            labels = [f"column {name}" for name in self.header or range(self.n_features or 0)]
        else:
            labels = list(map(str, self.feature_names))
        return labels if self.target_name is None else [*labels, self.target_name]

    def get_categories_by_column(self) -> dict[int, np.ndarray]:
        """Return the categories of each categorical column, by column index."""
        return {j: categories for j, categories in enumerate(self.categories or ()) if categories is not None}
