"""Separate the last estimator of a scikit-learn `Pipeline` from the transformers before it."""

import copy
from typing import Any

from sklearn import config_context
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter
lazy from sklearn.pipeline import Pipeline


def is_pipeline(model: Any) -> bool:
    """Return whether `model` is a `Pipeline`. The first test avoids the slow import of that class."""
    return hasattr(model, "steps") and isinstance(model, Pipeline)


def get_final_estimator(model: Any) -> Any:
    """Return the last step of a pipeline, or else `model`."""
    return model[-1] if is_pipeline(model) else model


def apply_transformers(model: Any, X: Any) -> Any:
    """Return X as the last step of the fitted `model` receives it."""
    return model[:-1].transform(X) if is_pipeline(model) and len(model) > 1 else X


def fit_transformers(pipeline: Any, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any]:
    """Return a clone of `pipeline` in which all steps but the last are fitted, and their output for X.

    Each step that accepts `sample_weight` receives it.
    """
    pipeline = clone(pipeline)
    if len(pipeline) == 1:
        return pipeline, X
    transformers = pipeline[:-1]
    weights = {
        f"{name}__sample_weight": sample_weight
        for name, step in transformers.steps
        if sample_weight is not None and has_fit_parameter(step, "sample_weight")
    }
    with config_context(enable_metadata_routing=False):  # routing does not accept these argument names
        X = transformers.fit_transform(X, y, **weights)
    pipeline.steps = [*transformers.steps, pipeline.steps[-1]]
    return pipeline, X


def replace_final_estimator(pipeline: Any, estimator: Any) -> Any:
    """Return a shallow copy of `pipeline` that ends in `estimator`."""
    pipeline = copy.copy(pipeline)
    pipeline.steps = [*pipeline.steps[:-1], (pipeline.steps[-1][0], estimator)]
    return pipeline
