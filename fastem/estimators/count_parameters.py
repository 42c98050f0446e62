"""The hooks of `BaseMixture` that the mixtures of counts share. Each has one probability or rate per column."""

import functools
from typing import Any

import numpy as np

from ..data.chunk import Chunk
from ..data.limits import check_memory
from ..data.schema import InputSchema
from ..distributions.base import NamedArrays
from ..distributions.discrete import CountDistribution
from .base import Estimator
from .density import MixtureDensity
from .mixture import BaseMixture
from .mixture_fit import initialize_from_density
from .validation import validate_array, validate_smoothing, validate_weights

UNLIMITED = "unlimited"  # the `n_trials` of a `PoissonMixture`, which has no such attribute
COUNT_INPUT_FLAGS = {"allows_missing": True, "allows_sparse": True, "allows_negatives": False}
MAX_PARAMETER_VALUES = {"probs": 1.0, "rates": np.inf}
BYTES_PER_PARAMETER = 200  # summed over all arrays that a fit holds at the same time


def _validate_trial_counts(n_trials: Any, n_features: int) -> np.ndarray:
    """Return each column's maximum count, (n_features,): `n_trials`, or infinity for `UNLIMITED`."""
    if isinstance(n_trials, str) and n_trials == UNLIMITED:
        return np.full(n_features, np.inf)
    trials = validate_array("n_trials", n_trials, (n_features,) if np.ndim(n_trials) else ())
    if trials.min() < 1 or (trials % 1).any():
        raise ValueError(f"n_trials must be an integer of at least 1, or one for each column, not {n_trials!r}")
    return np.zeros(n_features) + trials


def _check_support(distribution_class: type[CountDistribution], n_trials: Any, chunk: Chunk) -> None:
    """Raise an error if `chunk` has a value outside the distribution's support, which the base measure detects."""
    distribution_class(_validate_trial_counts(n_trials, chunk.X.shape[1])).get_log_base_measure(chunk)


def check_count_arguments(estimator: BaseMixture) -> None:
    BaseMixture._check_arguments(estimator)
    validate_smoothing(estimator.smoothing)


def get_count_input_flags(estimator: BaseMixture) -> dict[str, Any]:
    return COUNT_INPUT_FLAGS


def make_count_schema(estimator: BaseMixture, **fields: Any) -> InputSchema:
    check = functools.partial(_check_support, estimator._distribution_class, getattr(estimator, "n_trials", UNLIMITED))
    return BaseMixture._make_schema(estimator, validator=check, **fields)


def make_count_distribution(estimator: Estimator, n_features: int) -> CountDistribution:
    """Return an unfitted instance of the estimator's `_distribution_class`."""
    n_components = estimator.n_components
    description = f"{n_components} components of {n_features} columns"
    check_memory(BYTES_PER_PARAMETER * n_components * n_features, description, "Use fewer components or columns.")
    trials = _validate_trial_counts(getattr(estimator, "n_trials", UNLIMITED), n_features)
    return estimator._distribution_class(trials, validate_smoothing(estimator.smoothing))


def _validate_values(distribution: CountDistribution, suffix: str, values: Any, n_components: int) -> NamedArrays:
    """Return the validated probabilities or rates under their field name. Errors append `suffix` to that name."""
    name, shape = distribution.field_name, (n_components, distribution.n_features)
    return {name: validate_array(name + suffix, values, shape, 0, MAX_PARAMETER_VALUES[name])}


def get_initial_count_params(estimator: BaseMixture, distribution: CountDistribution) -> NamedArrays:
    """Return `weights_init` and `probs_init` or `rates_init`, if they are not None, by field name."""
    weights = BaseMixture._get_initial_params(estimator, distribution)
    values = getattr(estimator, f"{distribution.field_name}_init")
    return (
        weights if values is None else weights | _validate_values(distribution, "_init", values, estimator.n_components)
    )


def _make_count_density(estimator: Estimator, suffix: str, weights: Any, values: Any) -> MixtureDensity:
    """Validate `weights` and `values`, (n_components, n_features), and return the density.

    Error messages append `suffix` to the argument names.
    """
    if np.ndim(values) != 2 or not np.size(values):
        name = estimator._distribution_class.field_name + suffix
        raise ValueError(f"{name} must have shape (n_components, n_features), not {np.shape(values)}")
    if "_density" in estimator.__dict__:
        distribution = estimator._density.distribution
    else:
        distribution = estimator._make_distribution(np.shape(values)[1])
    arrays = _validate_values(distribution, suffix, values, len(values))
    arrays["weights"] = validate_weights("weights" + suffix, weights, len(values))
    return MixtureDensity(distribution, distribution.pack_params(arrays, len(values)))


def convert_count_attributes(estimator: BaseMixture, edited: list[str]) -> MixtureDensity:
    values = getattr(estimator, f"{estimator._distribution_class.field_name}_")
    return _make_count_density(estimator, "_", estimator.weights_, values)


def build_count_mixture[T: Estimator](cls: type[T], weights: Any, values: Any, arguments: dict[str, Any]) -> T:
    """Implement `from_parameters`: return a fitted instance of `cls`."""
    estimator = cls(len(np.atleast_1d(values)), **arguments)
    return initialize_from_density(estimator, _make_count_density(estimator, "", weights, values))
