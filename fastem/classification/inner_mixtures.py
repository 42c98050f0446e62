"""What the estimators that contain mixtures have in common."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

from ..data.base import Source
from ..data.schema import InputSchema
from ..engine.threads import count_available_threads, map_on_threads
from ..estimators.access import SCHEMA_ATTRIBUTES, check_arguments, check_fitted, get_schema
from ..estimators.base import Estimator
from ..estimators.mixture import BaseMixture
from ..estimators.validation import Seed, make_generator

MIN_PARALLEL_ELEMENTS = 5000  # per fit; a smaller one runs mostly in Python, so threads would contend for the GIL
COLUMN_ATTRIBUTES = "n_features_in_", "feature_names_in_"


def check_mixture(estimator: Any) -> None:
    """Raise TypeError unless `estimator` is a mixture with a density for the rows of X."""
    if not isinstance(estimator, BaseMixture) or estimator.__sklearn_tags__().target_tags.required:
        raise TypeError(f"estimator must be one of fastem's mixtures, except RegressionMixture, not {estimator!r}")
    check_arguments(estimator)


def make_template(estimator: BaseMixture, random_state: Seed) -> Any:
    """Return a clone of `estimator` with an integer seed, since its copies are fitted concurrently."""
    seed = estimator.random_state if random_state is None else random_state
    if not isinstance(seed, int | np.integer):
        seed = int(make_generator(seed).integers(2**31))
    return clone(estimator).set_params(random_state=seed)


def map_sources[T](function: Callable[[int], T], sources: Sequence[Source]) -> list[T]:
    """Return `function` of each index into `sources`. Threads take whole calls, unless that would leave most idle."""
    sizes = [source.n_rows * source.n_features for source in sources]
    is_balanced = 2 * sum(sizes) >= max(sizes) * count_available_threads() and 3 * max(sizes) <= 2 * sum(sizes)
    return map_on_threads(function, range(len(sources)), is_balanced and max(sizes) >= MIN_PARALLEL_ELEMENTS)


def copy_column_attributes(mixture: BaseMixture, estimator: Estimator) -> None:
    """Give `estimator` the column count and any column names of `mixture`."""
    for name in COLUMN_ATTRIBUTES:
        estimator.__dict__.pop(name, None)
        if hasattr(mixture, name):
            setattr(estimator, name, getattr(mixture, name))


def copy_schema[T: BaseMixture](fitted: BaseMixture, mixture: T) -> T:
    """Return `mixture` with the columns that `fitted` has recorded. Both must accept the same input."""
    mixture.__dict__.update({name: value for name, value in vars(fitted).items() if name in SCHEMA_ATTRIBUTES})
    return mixture


def get_outer_schema(mixture: BaseMixture, estimator: Estimator) -> InputSchema:
    """Return the schema of `mixture`, with messages that name `estimator`."""
    return replace(get_schema(mixture), estimator_name=type(estimator).__name__)


def check_restored_mixture(name: str, mixture: Any, n_features: int) -> None:
    """Raise an error unless the attribute `name`, which came from a file, is a mixture of `n_features` columns."""
    check_mixture(mixture)
    check_fitted(mixture)
    if mixture.n_features_in_ != n_features:
        raise ValueError(f"{name} has {mixture.n_features_in_} columns, but n_features_in_={n_features}")
