"""Conversion between models and their saved descriptions. Every key and class name here is part of the file format."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
lazy from sklearn.pipeline import Pipeline
lazy from sklearn.preprocessing import StandardScaler

import fastem

from ..estimators.access import export_state, import_state
from ..estimators.pipelines import is_pipeline
from ..estimators.validation import check_integer, validate_array
from .archive import NestedModel

ESTIMATORS = (
    "KMeans",
    "MiniBatchKMeans",
    "KMedoids",
    "GaussianMixture",
    "BayesianGaussianMixture",
    "BernoulliMixture",
    "BinomialMixture",
    "PoissonMixture",
    "CategoricalMixture",
    "MixedMixture",
    "StudentMixture",
    "RegressionMixture",
    "BayesianRidge",
    "FactorAnalysisMixture",
    "MixtureClassifier",
    "MixtureOutlierDetector",
    "ProductQuantizer",
)


def _convert_instances(value: Any, value_class: type, convert: Callable[[Any], Any]) -> Any:
    """Return `value` with `convert` applied to each instance of `value_class`, at any depth of containers."""
    if isinstance(value, value_class):
        return convert(value)
    if type(value) is dict:
        return {key: _convert_instances(item, value_class, convert) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_convert_instances(item, value_class, convert) for item in value)
    return value


def _get_fitted_attributes(model: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(model).items() if name.endswith("_") and not name.startswith("_")}


def describe_output(model: Any) -> dict[str, str]:
    """Return the entry "output", such as "pandas", if `set_output` has configured `model`."""
    container = getattr(model, "_sklearn_output_config", {}).get("transform")
    return {"output": container} if container else {}


def _construct_estimator(estimator_class: type, saved: dict[str, Any]) -> Any:
    """Return an unfitted estimator with the saved arguments and `set_output` configuration."""
    model = estimator_class(**saved["arguments"])
    return model.set_output(transform=saved["output"]) if "output" in saved else model


def describe_model(model: Any) -> dict[str, Any]:
    """Return the description of an estimator, a pipeline of a `StandardScaler` and an estimator, or a `GroupFits`."""
    if is_pipeline(model) and len(model) == 2 and type(model[0]) is StandardScaler:
        scaler = {
            "arguments": model[0].get_params(),
            "attributes": _get_fitted_attributes(model[0]),
            "steps": list(model.named_steps),
        } | describe_output(model[0])
        return describe_model(model[1]) | {"scaler": scaler}
    if isinstance(model, Mapping) and isinstance(model, fastem.GroupFits):  # the first test avoids importing GroupFits
        columns = list(getattr(model, "feature_names_in_", []))
        return _describe_constructor(model.estimator_) | {"columns": columns, "groups": model._export_fits()}
    return _convert_instances(_describe_constructor(model) | describe_fitted_state(model), BaseEstimator, _nest_model)


def _nest_model(model: BaseEstimator) -> NestedModel:
    """Describe an estimator that another holds as an argument or attribute. It may be unfitted."""
    if getattr(model, "__sklearn_is_fitted__", bool)():
        return NestedModel(describe_model(model))
    return NestedModel(_convert_instances(_describe_constructor(model), BaseEstimator, _nest_model))


def _describe_constructor(model: Any) -> dict[str, Any]:
    """Return the class name and constructor arguments of `model`. A non-integer `random_state` is saved as None."""
    name = type(model).__name__
    if name not in ESTIMATORS or type(model) is not getattr(fastem, name):
        raise TypeError(f"save takes fastem's built-in estimators, not {name}, which holds other code; use pickle")
    arguments = model.get_params(deep=False)
    if not isinstance(arguments.get("random_state", 0), int | np.integer):
        arguments["random_state"] = None
    return {"class": name, "arguments": arguments} | describe_output(model)


def describe_fitted_state(model: Any) -> dict[str, Any]:
    """Return everything that a fit has added to `model`: public attributes, column names and internal state."""
    header, state = export_state(model)
    return {"attributes": _get_fitted_attributes(model), "columns": header, "state": state}


def _restore_attributes(estimator_class: type, saved: dict[str, Any]) -> Any:
    """Construct `estimator_class` from `saved["arguments"]`, and set the fitted attributes in `saved["attributes"]`."""
    model = _construct_estimator(estimator_class, saved)
    for name, value in saved["attributes"].items():
        if (
            name.startswith("_")
            or not name.endswith("_")
            or isinstance(inspect.getattr_static(estimator_class, name, None), property)
        ):
            raise ValueError(f"{name} is not a fitted attribute")
        setattr(model, name, value)
    check_integer("n_features_in_", model.n_features_in_, 1)
    if hasattr(model, "feature_names_in_") and np.shape(model.feature_names_in_) != (model.n_features_in_,):
        raise ValueError(f"feature_names_in_ does not match n_features_in_={model.n_features_in_}")
    return model


def restore_estimator(estimator_class: type, saved: dict[str, Any]) -> Any:
    """Return an estimator from `saved`: its "arguments" and the entries of `describe_fitted_state`."""
    model = _restore_attributes(estimator_class, saved)
    import_state(model, [str(name) for name in saved["columns"]], saved["state"])
    return model


def restore_model(saved: dict[str, Any], *, is_nested: bool = False) -> Any:
    """Invert `describe_model`, validating the shape and values of every array. Only a nested model may be unfitted.

    A constructor argument that `saved` lacks, because a later release added it, takes its default.
    """
    if saved["class"] not in ESTIMATORS:
        raise ValueError(f"{saved['class']!r} is not one of fastem's estimators")
    estimator_class = getattr(fastem, saved["class"])
    saved = _convert_instances(saved, NestedModel, lambda nested: restore_model(nested.description, is_nested=True))
    if is_nested and "attributes" not in saved:
        return _construct_estimator(estimator_class, saved)
    if "groups" in saved:
        columns = [str(name) for name in saved["columns"]]
        return fastem.GroupFits._restore_fits(_construct_estimator(estimator_class, saved), columns, saved["groups"])
    model = restore_estimator(estimator_class, saved)
    if "scaler" not in saved:
        return model
    scaler = _restore_attributes(StandardScaler, saved["scaler"])
    for name in ("mean_", "scale_"):
        if getattr(scaler, name) is not None:
            validate_array(
                name, getattr(scaler, name), (model.n_features_in_,), 1e-300 if name == "scale_" else -np.inf
            )
    return Pipeline(list(zip(saved["scaler"]["steps"], (scaler, model), strict=True)))
