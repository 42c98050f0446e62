"""The input of a `RegressionMixture`, which each `estimator` is.

An opened source has the design, y, the exposure unless the family is Gaussian, and any covariates.
"""

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..data.base import Source
from ..data.chunk import Chunk
from ..data.derived import make_derived_source
from ..data.design import DummyCoding
from ..data.files import Scan
from ..distributions.compiled import FLOAT64
from ..distributions.gaussian_regression import RegressionDistribution
from ..distributions.glm import BinomialRegressionDistribution, GLMDistribution, PoissonRegressionDistribution
from ..io.categories import ColumnCategories
from .base import Estimator
from .categories import get_categorical_columns, get_column_categories
from .validation import check_choice, validate_array, validate_targets

GLM_FAMILIES: dict[str, type[GLMDistribution]] = {
    "poisson": PoissonRegressionDistribution,
    "binomial": BinomialRegressionDistribution,
}

Exposure = ArrayLike | None


def is_scalar(values: Any) -> bool:
    return np.isscalar(values) or getattr(values, "ndim", None) == 0


def _make_design_chunk(
    coding: DummyCoding | None, family: type[GLMDistribution] | None, n_features: int, chunk: Chunk
) -> Chunk:
    """Return `chunk` in `coding`. With a `family`, check the response and exposure, which follow X's `n_features`."""
    if family:
        family.check_responses(chunk.X[:, n_features], chunk.X[:, n_features + 1], chunk.first_row)
    return coding.expand_chunk(chunk) if coding else chunk


def get_glm_class(estimator: Estimator) -> type[GLMDistribution] | None:
    check_choice("family", estimator.family, ("gaussian", *GLM_FAMILIES))
    return GLM_FAMILIES.get(estimator.family)


def select_exposure(estimator: Estimator, offset: Exposure, n_trials: Exposure) -> dict[str, Any]:
    """Return the argument that the family takes, or its default, by name; {} for the Gaussian family."""
    given, selected = {"offset": offset, "n_trials": n_trials}, {}
    for family, glm_class in GLM_FAMILIES.items():
        values = given[name := glm_class.exposure_name]
        if glm_class is get_glm_class(estimator):
            values = glm_class.default_exposure if values is None else values
            values = validate_targets(estimator, values) if isinstance(values, Scan) else values
            if np.shape(values)[1:] not in ((), (1,)):
                raise ValueError(f"{name} must be a number or one per row, but its shape is {np.shape(values)}")
            selected[name] = float(validate_array(name, values, ())) if is_scalar(values) else values
        elif values is not None:
            raise ValueError(f"{name} is an argument of family={family!r}, but family={estimator.family!r}")
    return selected


def get_predictor_categories(estimator: Estimator) -> ColumnCategories | None:
    """Return the categories of each column of X, or None if all are numeric."""
    return get_column_categories(estimator) if get_categorical_columns(estimator) else None


def make_dummy_coding(estimator: Estimator) -> DummyCoding:
    return DummyCoding(get_column_categories(estimator))


def make_design_source(estimator: Estimator, source: Source, has_response: bool) -> Source:
    """Return `source` with categories replaced by indicators, and with a check of the responses."""
    coding = make_dummy_coding(estimator) if get_categorical_columns(estimator) else None
    glm_class = get_glm_class(estimator) if has_response else None
    if not (coding or glm_class):
        return source
    transform = functools.partial(_make_design_chunk, coding, glm_class, estimator.n_features_in_)
    n_added = coding.width - estimator.n_features_in_ if coding else 0
    design_source = make_derived_source(source, transform, source.n_features + n_added, FLOAT64)
    design_source.weight_type = source.weight_type
    return design_source


def check_fitted_family(estimator: Estimator) -> None:
    density = estimator.__dict__.get("_density")
    if density and type(density.distribution) is not (get_glm_class(estimator) or RegressionDistribution):
        raise ValueError(f"family={estimator.family!r} differs from the fitted one. Call fit without warm_start.")
