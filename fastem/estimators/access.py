"""The functions through which other packages read, configure and save an estimator.

Code outside this package never touches an estimator's private attributes. It uses these functions, and for more
specific tasks those of `mixture_fit`, `criteria` and `summarizing`.
"""

import copy
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from sklearn.base import clone

from ..data.base import Source
from ..data.row_inputs import add_row_inputs
from ..data.schema import InputSchema
from ..engine.threads import limit_threads
from .base import Estimator
from .density import MixtureDensity
from .known_labels import encode_known_labels
from .mixture_covariates import INPUT_ATTRIBUTES
from .validation import InputData
lazy from .fitted_model import FittedMixture
lazy from .mixture import BaseMixture

# The attributes that opening the input of a fit records.
SCHEMA_ATTRIBUTES = (
    "n_features_in_",
    "feature_names_in_",
    "_columns",
    "categories_",
    "columns_",
    "_positions",
    "levels_",
    "ranks_",
    "excluded_columns_",
    *INPUT_ATTRIBUTES,
)


def check_arguments(estimator: Estimator) -> None:
    """Raise TypeError or ValueError if a constructor argument is invalid."""
    estimator._check_arguments()


def check_fitted(estimator: Estimator) -> None:
    """Raise NotFittedError unless `estimator` is fitted."""
    estimator._check_fitted()


def limit_estimator_threads(estimator: Estimator) -> limit_threads:
    """Validate `n_threads`, and return a context manager that applies it."""
    return estimator._limit_threads()


class HasFittedModel[T](Protocol):
    """A `BaseMixture`, for which T is `FittedMixture`, or a `BaseClusterer`, for which it is `FittedClusterer`."""

    def _get_fitted_model(self) -> T: ...


def get_fitted_model[T](estimator: HasFittedModel[T]) -> T:
    """Return the model that the current attributes of `estimator` define. Raise ValueError if they are invalid."""
    return estimator._get_fitted_model()


def get_conditional_model(estimator: BaseMixture) -> FittedMixture:
    """Like `get_fitted_model`, for the sources of `open_fit_source`, which end with the covariates if there are any."""
    return estimator._get_conditional_model()


def get_columns_of_type(estimator: Estimator, column_type: str) -> list[int]:
    """Return the indices of the columns that a mixture models as `column_type`; [] for any other estimator."""
    if not isinstance(estimator, BaseMixture):
        return []
    return list(get_fitted_model(estimator).columns_by_type.get(column_type, ()))


def get_schema(estimator: Estimator) -> InputSchema:
    """Return how `estimator` reads its input. Before a fit, the schema has no columns."""
    return estimator._get_schema() if "n_features_in_" in estimator.__dict__ else estimator._make_schema()


def open_fit_source(
    estimator: Estimator, X: InputData, y: Any, sample_weight: Any, labels: Any = None, *, reset: bool, **inputs: Any
) -> Source:
    """Open X as for a fit, with the response `y` of a `RegressionMixture` or the known `labels` of another mixture.

    With `reset`, `estimator` records the columns of X. Otherwise they must match, and it may record new categories.
    `inputs` are the other per-row arguments of `fit`, such as `covariates`; those that are None are ignored.
    """
    X = join_row_inputs(estimator, X, y, **inputs)
    return estimator._open_source(X, sample_weight, encode_known_labels(estimator, labels), reset=reset)


def open_prediction_source(estimator: BaseMixture, X: InputData, sample_weight: Any) -> Source:
    """Open X, which may be a result of `join_row_inputs`, for several passes of the fitted model."""
    return estimator._open_for_prediction(X, sample_weight, single_pass=False)[1]


def join_row_inputs(estimator: Estimator, X: InputData, y: Any = None, covariates: Any = None, **columns: Any) -> Any:
    """Return X and the per-row arguments that are not None as one input, which the methods of `estimator` accept."""
    if covariates is not None and not isinstance(estimator, BaseMixture):
        raise ValueError(f"covariates must be None, since {type(estimator).__name__} has no mixture weights")
    columns = {name: values for name, values in columns.items() if values is not None}
    return add_row_inputs(estimator._join_response(X, y, **columns), covariates)


def copy_with_arguments[T: Estimator](template: T, arguments: dict[str, Any]) -> T:
    """Return a shallow copy of `template` with `arguments` set, without validation."""
    estimator = copy.copy(template)
    estimator.__dict__.update(arguments)
    return estimator


def clone_with_schema[T: Estimator](estimator: T) -> T:
    """Return an unfitted clone with the recorded columns of `estimator`, for use on the same opened sources."""
    unfitted_copy, state = clone(estimator), estimator.__dict__
    unfitted_copy.__dict__.update({name: state[name] for name in SCHEMA_ATTRIBUTES if name in state})
    return unfitted_copy


def set_feature_names(estimator: Estimator, names: list[str]) -> None:
    """Replace the column names of the fit. With no `names`, the estimator matches columns by position."""
    estimator._set_column_names(np.array(names, object) if names else None, names)


def set_unseen_reporter(estimator: Estimator, reporter: Callable[[object, object], None]) -> None:
    """Make all later predictions pass each unseen category and its column to `reporter`, instead of each warning."""
    estimator._on_unseen = reporter


def make_distribution(estimator: BaseMixture, n_features: int) -> Any:
    """Return the unfitted distribution that the arguments of `estimator` define."""
    return estimator._make_distribution(n_features)


def convert_to_attributes(estimator: BaseMixture, density: MixtureDensity) -> dict[str, Any]:
    """Return the float64 parameter attributes that `estimator` would have with `density`, by name."""
    attributes = estimator._convert_to_attributes(density, np.dtype(np.float64))
    return {name: attributes[name] for name in estimator._parameter_attributes if name in attributes}


def check_restored_params(estimator: BaseMixture) -> None:
    """Raise ValueError if the parameters of `estimator`, which came from a file, are invalid."""
    estimator._check_restored_params()


def export_state(estimator: Estimator) -> tuple[list[str], dict[str, Any]]:
    """Return what a fit has recorded besides the public attributes: the column names and the internal state."""
    estimator._check_fitted()
    return estimator.__dict__.get("_columns", []), estimator._export_state()


def import_state(estimator: Estimator, header: list[str], state: dict[str, Any]) -> None:
    """Validate and restore the result of `export_state`. The arguments and public attributes must already be set."""
    estimator._check_arguments()
    estimator._columns = header
    estimator._import_state(state)
