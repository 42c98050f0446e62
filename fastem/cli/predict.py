"""`fastem predict`."""

import json
import warnings
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

import fastem

from ..data.encoding import EncodedData, UnseenCategoryReporter
from ..data.factory import NamedArray
from ..estimators.access import get_schema, set_feature_names, set_unseen_reporter
from ..estimators.clusterer import BaseClusterer
from ..estimators.mixture import BaseMixture
from ..estimators.pipelines import is_pipeline
from ..grouped_fit.batches import needs_target
from ..io import column_selection
from ..io.base import MAX_LISTED_NAMES, TableReader
from ..io.categories import are_strings
from ..io.factory import open_table
from ..io.options import ReadOptions
from ..io.strings import find_exclusions_allowing_strings
from ..io.vectors import get_column_name
from ..summaries.summary import convert_to_json_value
from .inputs import locate_invalid_values, read_encoded, read_keys, read_numbers, read_target
from .label_writer import make_result_function, make_single_column_function, write_labels
from .options import check_labels_path, check_paths
from .report import compute_objective, get_cluster_count
from .row_inputs import Dataset, get_saved_sources, list_source_columns, read_saved_inputs
from .value_format import apply_value_format, check_units


def _resolve_feature_columns(reader: TableReader, features: list[str]) -> list[str]:
    """Return the file's columns for a model's `features`. All elements of a vector map to one column."""
    vectors = {name.casefold() for name in reader.vector_widths}
    requested = [get_column_name(name) if get_column_name(name).casefold() in vectors else name for name in features]
    return reader.resolve_columns(list(dict.fromkeys(requested)))


def _select_columns(
    reader: TableReader, estimator: Any, features: list[str], n_features: int, reserved_columns: Collection[str | None]
) -> list[str]:
    """Return the columns that match the model's features: by name if both have names, and otherwise by order.

    `reserved_columns` hold group keys, targets or other inputs.
    """
    if features and reader.has_header:
        names = _resolve_feature_columns(reader, features)
        cause = "a vector's length differs"
    else:
        excluded_columns = (
            find_exclusions_allowing_strings(reader)
            if get_schema(estimator).allows_strings
            else reader.excluded_columns
        )
        names = [
            name
            for name in column_selection.select_features(reader.column_names, excluded_columns)
            or reader.get_numeric_names()
            if name not in reserved_columns
        ]
        cause = "the file has no header" if features else "the model has no column names"
        with_counters = [
            name
            for name in reader.column_names
            if excluded_columns.get(name) in (None, column_selection.ROW_COUNTER) and name not in reserved_columns
        ]
        # A feature may resemble a row counter in new data.
        if len(reader.get_feature_names(with_counters)) == n_features:
            names = with_counters
    n_file_features = len(reader.get_feature_names(names))
    if n_file_features != n_features:
        raise ValueError(
            f"{reader.path} has {n_file_features} columns of numbers, the model needs {n_features}, and {cause}"
        )
    if features and not reader.has_header:
        order = ", ".join(features[:MAX_LISTED_NAMES])
        warnings.warn(f"{reader.path} has no header, so its columns are taken as {order}", stacklevel=1)
    return names


def _read_features(
    reader: TableReader, columns: list[str], estimator: Any, models: Iterable[Any]
) -> np.ndarray | EncodedData:
    """Read `columns` for `estimator`. Columns that held strings during fit are always read as strings."""
    if not get_schema(estimator).allows_strings:
        return read_numbers(reader, columns)
    names = reader.get_feature_names(columns)
    string_columns = {
        name
        for model in models
        for name, categories in zip(names, get_schema(model).categories or (), strict=True)
        if are_strings(categories)
    }
    return read_encoded(reader, columns, string_columns, get_schema(estimator).is_all_categorical)


def _run_by_group(fits: Any, reader: TableReader, labels: Path | None, as_json: bool) -> None:
    if fits.by_ is None:
        raise ValueError("The model's groups were not given as a column's name, so it can predict only in Python")
    (by,) = reader.resolve_columns([fits.by_])
    features = list(getattr(fits, "feature_names_in_", []))
    columns = _select_columns(reader, fits.estimator_, features, fits.n_features_in_, [by])
    names = reader.get_feature_names(columns)
    X = NamedArray(_read_features(reader, columns, fits.estimator_, fits.values()), names)
    check_units(reader, names, None, fits)
    with locate_invalid_values(reader):
        predictions = fits.predict(NamedArray(X.values, features or names), read_keys(reader, by))
    name, key = ("prediction", "predictions") if needs_target(fits.estimator_) else ("cluster", "labels")
    if labels or not as_json:
        write_labels(reader, X, make_single_column_function(name, predictions), labels)
    if as_json:
        result = {"n_rows": len(predictions), "n_features": len(names), "by": by, "columns": names}
        print(json.dumps(result | {key: convert_to_json_value(predictions.tolist())}))


def _find_target_column(reader: TableReader, model: Any) -> str | None:
    """Return the file's column of regression targets, or None. Without targets, only predictions are computed."""
    try:
        return reader.resolve_columns([model.target_])[0] if hasattr(model, "target_") else None
    except ValueError:
        return None


def _make_json_result(model: Any, dataset: Dataset, predictions: np.ndarray) -> dict[str, Any]:
    X, y, inputs = dataset
    result = {
        "n_rows": len(predictions),
        "n_features": len(X.columns),
        "k": get_cluster_count(model),
        "columns": X.columns,
    }
    if needs_target(model):
        result["predictions"] = predictions.tolist()
        if y is None:
            return result
        predictions = model.assign(X, y, **inputs)
    return result | {"objective": compute_objective(model, dataset), "labels": predictions.tolist()}


def _compute_tail_probabilities(model: Any, dataset: Dataset) -> np.ndarray:
    X, y, inputs = dataset
    if needs_target(model) and y is None:
        raise ValueError(f"--tail-probability needs the column of the target, {getattr(model, 'target_', 'y')!r}")
    inputs = {name: values for name, values in inputs.items() if name != "covariates"}  # it uses the mean weights
    return model.tail_probability(X, *([] if y is None else [y]), **inputs)


def run_command(
    model_path: Path,
    data: Path,
    read_options: ReadOptions,
    labels: Path | None,
    as_json: bool,
    threads: int | None,
    adds_tail_probability: bool = False,
) -> None:
    check_labels_path(labels)
    check_paths([model_path, data], [labels])
    loaded = fastem.load(model_path)
    scaler, model = loaded if is_pipeline(loaded) else (None, loaded)
    if isinstance(getattr(model, "estimator_", model), fastem.BayesianRidge):
        raise ValueError(f"{model_path} holds a regression, and this command assigns clusters")
    if not isinstance(model, Mapping | BaseClusterer | BaseMixture):
        raise ValueError(f"{model_path} holds a {type(model).__name__}, and this command assigns clusters")
    if adds_tail_probability and not isinstance(model, BaseMixture):
        raise ValueError(f"--tail-probability is for a single mixture, but {model_path} holds a {type(model).__name__}")
    reader = open_table(str(data), apply_value_format(read_options, model))
    if isinstance(model, Mapping):
        model.estimator_.n_threads = threads  # type: ignore[attr-defined]
        _run_by_group(model, reader, labels, as_json)
        return
    features, target = list(getattr(scaler or model, "feature_names_in_", [])), _find_target_column(reader, model)
    if not reader.has_header and len(reader.column_names) == model.n_features_in_:
        target = None  # its name is only a column position, and the file has no column for it
    sources = get_saved_sources(model)
    reserved_columns = [target, *list_source_columns(reader, sources)]
    columns = _select_columns(reader, model, features, model.n_features_in_, reserved_columns)
    y = None if target is None else read_target(reader, target)
    names = reader.get_feature_names(columns)
    values: Any = _read_features(reader, columns, model, [model])
    check_units(reader, names, target, model)
    if scaler:
        values = (values - (scaler.mean_ if scaler.with_mean else 0)) / (scaler.scale_ if scaler.with_std else 1)
    model.n_threads = threads
    set_feature_names(model, names)
    set_unseen_reporter(model, UnseenCategoryReporter())  # one warning for all the calls below
    dataset = Dataset(NamedArray(values, names), y, read_saved_inputs(reader, sources))
    with locate_invalid_values(reader):
        # Predict before any output, so that an invalid value is reported with its row in the file.
        predictions = model.predict(dataset.X, **dataset.inputs)
        tails = {"tail_probability": _compute_tail_probabilities(model, dataset)} if adds_tail_probability else {}
        if labels or not as_json:
            write_labels(reader, dataset.X, make_result_function(model, dataset, extra_columns=tails), labels)
        if as_json:
            print(json.dumps(_make_json_result(model, dataset, predictions) | convert_to_json_value(tails)))
