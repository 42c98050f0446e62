"""Whether a mixture has more parameters than its training data can determine.

Parameters are undetermined if they outnumber the independent values from which they are estimated. For the whole model
those are the elements of X or, if fewer, the free probabilities of all possible rows. For a variance they are the rows
that remain after the mean and the regression on the other columns are fitted.
"""

import math
import warnings
from typing import Any

import numpy as np

from ..data.weights import PACKAGE_DIRECTORY
from ..distributions.base import Distribution
from ..distributions.categorical import CategoricalDistribution
from ..distributions.discrete import CountDistribution
from ..distributions.product import ProductDistribution
from .base import Estimator
from .criteria import InformationCriteriaMixin, count_free_parameters
from .mixture_covariates import count_covariates
from .mixture_fit import get_fixed_names

# A component with fewer rows is empty or holds one outlier, which no one takes for a cluster with a shape.
MIN_CLUSTER_ROWS = 2.5


class IdentifiabilityWarning(UserWarning):
    """The data can't determine all parameters of a mixture, so its clusters and probabilities are unreliable."""


def count_possible_rows(distribution: Distribution) -> float:
    """Return the number of distinct rows that `distribution` can generate. It is infinite for numeric columns."""
    if isinstance(distribution, ProductDistribution):
        return math.prod(count_possible_rows(factor.distribution) for factor in distribution.factors)
    if isinstance(distribution, CategoricalDistribution):
        return math.prod(distribution.category_counts.tolist(), start=1.0)
    return math.prod((distribution.limits + 1.0).tolist()) if isinstance(distribution, CountDistribution) else math.inf


def _describe_excess_parameters(distribution: Distribution, n_parameters: int, n_labels: int) -> str | None:
    """Compare `n_parameters` with the values in the data. A known label, one of `n_labels`, is one more column."""
    n_possible_rows = count_possible_rows(distribution) * n_labels
    if n_parameters >= n_possible_rows:
        return f"it has {n_parameters:,} parameters, but X has only {n_possible_rows:,.0f} possible distinct rows"
    if n_parameters > distribution.n_observations * distribution.count_modeled_columns():
        return f"it has {n_parameters:,} parameters, which exceeds the number of values in X"
    return None


def _describe_singular_covariances(distribution: Distribution, params: np.ndarray) -> str | None:
    gaussian, counts = distribution.gaussian, params[:, 0] * distribution.n_observations
    statistics = gaussian.feature_statistics
    n_columns = gaussian.n_features if statistics is None else int(np.count_nonzero(statistics.observed))
    subject = gaussian.describe_covariance(n_columns)
    if gaussian.may_shrink:
        min_rows = gaussian.covariance_type.count_regressors(n_columns) + 1
        if ((counts > MIN_CLUSTER_ROWS) & (counts < min_rows - 0.5)).any():
            return f"a component has fewer than the {min_rows:,} rows that {subject} needs"
    min_rows = (n_columns if gaussian.is_matrix else 1) + int(np.count_nonzero(counts > 0.5))
    if n_columns and distribution.n_observations < min_rows:
        return f"X has fewer than the {min_rows:,} rows that the means and {subject} need"
    return None


def describe_undetermined_parameters(estimator: Estimator) -> str | None:
    """Return a message if `estimator` is a fitted mixture whose training data can't determine it, or else None."""
    density: Any = estimator.__dict__.get("_density")
    if density is None or density.distribution.n_observations == math.inf:  # it was built from parameters
        return None
    distribution, params = density
    reason, advice = None, "Use fewer components."
    if distribution.gaussian and "covariances" not in get_fixed_names(estimator):
        reason = _describe_singular_covariances(distribution, params)
    if reason:
        has_simpler_type = distribution.is_matrix and hasattr(estimator, "covariance_type")
        advice = "Use fewer components or columns" + ', or covariance_type="diag"' * has_simpler_type + "."
    elif isinstance(estimator, InformationCriteriaMixin):
        n_parameters = count_free_parameters(estimator, density)
        n_labels = len(params) if "n_labeled_rows_" in estimator.__dict__ else 1
        n_labels *= 1 + count_covariates(estimator)  # each takes at least one more value
        reason = _describe_excess_parameters(distribution, n_parameters, n_labels)
    return reason and f"The training data can't determine this model: {reason}. Its clusters are unreliable. {advice}"


def warn_if_undetermined(estimator: Estimator) -> None:
    if message := describe_undetermined_parameters(estimator):
        warnings.warn(message, IdentifiabilityWarning, skip_file_prefixes=(PACKAGE_DIRECTORY,))
