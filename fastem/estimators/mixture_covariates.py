"""The `covariates` argument of a mixture. Each `estimator` is a `BaseMixture`.

The estimator's stored density is the mixture at its mean weights. The log-odds are public attributes, from which
`add_covariates` builds the density that depends on each row's covariates.
"""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..data.base import Source
from ..data.row_inputs import split_row_inputs
from ..data.weights import PACKAGE_DIRECTORY
from .base import Estimator
from .density import MixtureDensity
from .validation import validate_array
lazy from ..data.covariates import (
    TableEncoding,
    encode_indicators,
    get_requested_names,
    has_columns,
    open_table,
    split_named_columns,
)
lazy from ..distributions.base import Distribution
lazy from ..distributions.covariates import CompiledCovariateDistribution, CovariateDistribution
lazy from ..distributions.custom_covariates import CustomCovariateDistribution
lazy from ..distributions.input_bounds import export_bounds, import_bounds
lazy from ..distributions.logit import CovariateScaling

INPUT_ATTRIBUTES = "_covariate_encoding", "covariate_names_", "covariate_columns_"  # recorded when X is opened
_FITTED_ATTRIBUTES = "_covariate_scaling", "weight_coef_", "weight_intercept_"


def has_covariates(estimator: Estimator) -> bool:
    return "_covariate_encoding" in estimator.__dict__


def discard_covariates(estimator: Estimator) -> None:
    if has_covariates(estimator):
        for name in (*INPUT_ATTRIBUTES, *_FITTED_ATTRIBUTES):
            estimator.__dict__.pop(name, None)


def _check_supported(estimator: Estimator) -> None:
    if not estimator._supports_covariates:
        raise ValueError(
            f"covariates must be None, since the weights of {type(estimator).__name__} have a prior. "
            "Use GaussianMixture."
        )
    if "weights" in ((estimator.fixed,) if isinstance(estimator.fixed, str) else estimator.fixed or ()):
        raise ValueError(f"covariates make the weights vary, so they can't be combined with fixed={estimator.fixed!r}")


def _find_fitted_columns(estimator: Estimator, X: Any) -> list[str]:
    """Return the names of the fit's covariates, or raise ValueError unless they are columns of X."""
    names = estimator.__dict__.get("covariate_columns_")
    if not names or not has_columns(X, names):
        alternative = f", or include the columns {names} in X" if names else ""
        raise ValueError(f"The model was fitted with covariates, but covariates=None. Pass them{alternative}.")
    return names


def encode_row_inputs(estimator: Estimator, X: Any, is_new: bool = False) -> tuple[Any, Mapping[str, Any]]:
    """Return the table of features in X, which may be a `RowInputs`, and the numeric columns to append to it.

    The covariates must match the recorded ones. If there are none and `is_new`, the estimator records them.
    """
    X, columns, covariates = split_row_inputs(X)
    fitted = estimator.__dict__.get("_covariate_encoding")
    if isinstance(X, Source) or (covariates is None and fitted is None):
        return X, columns
    if fitted is None and not is_new:
        raise ValueError("covariates must be None, since the model was fitted without covariates")
    _check_supported(estimator)
    names = _find_fitted_columns(estimator, X) if covariates is None else get_requested_names(covariates)
    if names == []:
        raise ValueError("covariates must have at least one column, or be None")
    if names:
        X, covariates = split_named_columns(X, names, "covariates")
    source, encoding = open_table(covariates, "covariates", fitted)
    if fitted is None:
        if not (indicator_names := encoding.get_indicator_names()):
            raise ValueError(f"covariates has only one category in each of {encoding.column_names}")
        estimator._covariate_encoding, estimator.covariate_names_ = encoding, np.array(indicator_names, object)
        if names:
            estimator.covariate_columns_ = names
    return X, {**columns, "covariates": encode_indicators(source, encoding)}


def count_covariates(estimator: Estimator) -> int:
    """Return the number of columns that the covariates add to an opened source."""
    return len(estimator.__dict__.get("covariate_names_", ()))


def _wrap_distribution(inner: Any, scaling: CovariateScaling) -> CovariateDistribution:
    return (CompiledCovariateDistribution if inner.is_compiled else CustomCovariateDistribution)(inner, scaling)


def make_covariate_distribution(estimator: Estimator, inner: Distribution, source: Source) -> CovariateDistribution:
    """Return `inner` with weights that depend on the covariates of `source`. Warn about redundant covariates."""
    scaling = CovariateScaling.estimate_from_source(source, estimator.covariate_names_.tolist())
    if not scaling.is_used.all():
        warnings.warn(
            f"The covariates {estimator.covariate_names_[~scaling.is_used].tolist()} are constant, or collinear with "
            "earlier ones. Their entries in weight_coef_ are 0, and are not counted as parameters.",
            skip_file_prefixes=(PACKAGE_DIRECTORY,),
        )
    return _wrap_distribution(inner, scaling)


def compute_log_odds(distribution: Any, params: np.ndarray) -> dict[str, np.ndarray]:
    """Return the log-odds attributes of a `CovariateDistribution`. `params` may have leading batch axes."""
    intercepts, slopes = distribution.scaling.convert_to_log_odds(params[..., 0], distribution.split_params(params)[1])
    return {"weight_intercept_": intercepts, "weight_coef_": slopes}


def store_log_odds(estimator: Estimator, distribution: Any, params: np.ndarray) -> None:
    estimator.__dict__.update(compute_log_odds(distribution, params), _covariate_scaling=distribution.scaling)


def compute_logits(estimator: Estimator, scaling: CovariateScaling, weights: np.ndarray) -> np.ndarray:
    """Validate the attributes of the logit, and return them as parameters for `scaling` and the mean `weights`."""
    intercepts = validate_array("weight_intercept_", estimator.weight_intercept_, (len(weights),))
    slopes = validate_array("weight_coef_", estimator.weight_coef_, (len(weights), len(scaling.center)))
    return scaling.convert_from_log_odds(weights, intercepts, slopes)


def add_covariates(estimator: Estimator, density: MixtureDensity) -> MixtureDensity:
    """Return the estimator's `density` with weights that depend on the covariates, if the fit had any."""
    if (scaling := estimator.__dict__.get("_covariate_scaling")) is None:
        return density
    params = np.hstack([density.params, compute_logits(estimator, scaling, density.params[:, 0])])
    return MixtureDensity(_wrap_distribution(density.distribution, scaling), params)


def make_public_density(estimator: Estimator, density: MixtureDensity) -> MixtureDensity:
    """Return the density that predictions evaluate, given one that EM maximized, with or without covariates."""
    distribution, params = density
    public = estimator._make_public_density(MixtureDensity(*distribution.remove_covariates(params)))
    return (
        MixtureDensity(distribution.replace_inner(public.distribution), params) if distribution.n_covariates else public
    )


def export_covariate_state(estimator: Estimator) -> dict[str, Any]:
    """Return the entry "covariates" of a saved mixture, if it has any. Every key is part of the file format."""
    if not has_covariates(estimator):
        return {}
    encoding, scaling = estimator._covariate_encoding, estimator._covariate_scaling
    state = {"columns": encoding.header, "categories": list(encoding.categories)}
    return {
        "covariates": state | {"center": scaling.center, "whitener": scaling.whitener} | export_bounds(scaling.bounds)
    }


def import_covariate_state(estimator: Estimator, saved: dict[str, Any]) -> None:
    """Validate and restore the entry "covariates". The density must already be set."""
    categories = [None if values is None else np.array(np.asarray(values).tolist()) for values in saved["categories"]]
    encoding = TableEncoding("covariates", [str(name) for name in saved["columns"]], categories)
    names = encoding.get_indicator_names()
    center = validate_array("covariates.center", saved["center"], (len(names),))
    whitener = validate_array("covariates.whitener", saved["whitener"], (len(names), np.shape(saved["whitener"])[-1]))
    estimator._covariate_encoding, estimator.covariate_names_ = encoding, np.array(names, object)
    estimator._covariate_scaling = CovariateScaling(center, whitener, import_bounds(saved, len(names)))
    add_covariates(estimator, estimator._density)
