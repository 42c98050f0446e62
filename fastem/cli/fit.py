"""`fastem fit`."""

import functools
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
lazy from sklearn.pipeline import make_pipeline

import fastem

from ..data.encoding import UnseenCategoryReporter
from ..data.factory import NamedArray
from ..estimators.access import set_feature_names, set_unseen_reporter
from ..io.base import TableReader
from ..io.factory import open_table
from . import report
from .columns import choose_columns, find_typed_indices, make_suggestions, read_features, resolve_roles
from .figures import check_figure_path, save_figure
from .inputs import check_rows, locate_invalid_values, read_column, read_target
from .label_writer import make_result_function, write_labels
from .options import ESTIMATOR_NAMES, SKLEARN_COVARIANCES, FitOptions, ModelName
from .row_inputs import Dataset, read_fit_inputs
from .scaling import UNSCALED_METRICS, find_standardization_reason, fit_scaler
from .value_format import describe_value_format

DEFAULT_FACTOR_COUNTS = 1, 2, 3, 5, 8, 12  # those up to half the number of columns


def _read_weights(reader: TableReader, name: str) -> np.ndarray:
    weights = read_column(reader, name, "weights")
    check_rows(reader, name, ~(np.isfinite(weights) & (weights >= 0)), "a missing, infinite or negative weight")
    return weights


def make_estimator(
    options: FitOptions, typed_indices: dict[str, list[int]], n_features: int
) -> tuple[Any, dict[str, Any]]:
    """Return the estimator, and the arguments for `select`, which are empty if there is only one candidate.

    `typed_indices` comes from `find_typed_indices`.
    """
    covariance_type = options.covariance and options.covariance.value
    arguments = {
        "covariance_type": covariance_type != "all" and covariance_type,
        "weight_type": options.weight_type and options.weight_type.value,
        "noise": options.noise,
        "metric": options.metric,
        "n_trials": options.model == ModelName.binomial and options.n_trials,
        "family": options.family and options.family.value,
        "columns": options.model == ModelName.mixed and typed_indices,
        "size_min": options.min_size,
        "size_max": options.max_size,
    }
    model = getattr(fastem, ESTIMATOR_NAMES[options.model])(
        options.cluster_counts[-1],
        random_state=options.seed,
        n_threads=options.threads,
        verbose=sys.stderr.isatty(),
        **{name: value for name, value in arguments.items() if value},
    )
    infers_n_components = options.model == ModelName.bayes_gmm and not options.criterion
    sizes = options.cluster_counts[-1:] if infers_n_components else options.cluster_counts
    grid: dict[str, Any] = {"covariance_type": "all"} if covariance_type == "all" else {}
    if options.model == ModelName.gmm and not covariance_type and len(sizes) > 1:
        # With many columns, the parameters of another full covariance outweigh even a distant cluster.
        grid = {"covariance_type": list(SKLEARN_COVARIANCES)}
    if options.model == ModelName.factor:
        counts = options.factor_counts or [q for q in DEFAULT_FACTOR_COUNTS if q <= max(n_features // 2, 1)]
        model.n_factors, grid = counts[0], {"n_factors": list(counts)} if len(counts) > 1 else {}
    if len(sizes) == 1 and not grid and not options.criterion:
        return model, {}
    return model, {"n": sizes, "criterion": options.criterion, **grid}


def _fit_or_select(model: Any, select_arguments: dict[str, Any], dataset: Dataset, weights: Any) -> tuple[Any, Any]:
    """Return the fitted model, and the result of `select` or None if `select_arguments` is empty."""
    X, y, inputs = dataset
    if not select_arguments:
        return model.fit(X, y, sample_weight=weights, **inputs), None
    selection = fastem.select(model, X, y=y, sample_weight=weights, **inputs, **select_arguments)
    selection.finish_candidates()  # the report lists them all, and this may replace `best_`
    return selection.best_.set_params(verbose=0), selection


def _save_model(model: Any, scaler: Any, reader: TableReader, names: list[str], path: Path) -> None:
    """Save `model`, in a pipeline after `scaler` if there is one. Only names from a header are stored."""
    model.set_params(verbose=0, n_threads=None)
    if scaler or not reader.has_header:
        set_feature_names(model, [])
    if scaler and reader.has_header:
        scaler.feature_names_in_ = np.array(names, object)
    fastem.save(make_pipeline(scaler, model) if scaler else model, path)


def run_command(options: FitOptions) -> None:
    check_figure_path(options.plot)
    reader = open_table(str(options.data), options.read_options)
    roles = resolve_roles(reader, options)
    columns, excluded_columns = choose_columns(reader, options)
    names = reader.get_feature_names(columns)
    estimator, select_arguments = make_estimator(options, find_typed_indices(reader, columns, options), len(names))
    raw = read_features(reader, columns, options)
    weights = _read_weights(reader, roles["weights"]) if "weights" in roles else None
    y = read_target(reader, roles["target"]) if "target" in roles else None
    inputs, input_sources = read_fit_inputs(reader, options)
    notes = [*reader.notes, *make_suggestions(reader, excluded_columns, options)]
    standardize = options.standardize
    has_units = len(columns) > 1 and options.metric not in UNSCALED_METRICS  # a vector's elements share one unit
    if standardize is None and has_units:
        reason = find_standardization_reason(NamedArray(raw, names), weights)
        standardize = bool(reason)
        notes += [reason] if reason else []
    with locate_invalid_values(reader):
        scaler = fit_scaler(NamedArray(raw, names), weights) if standardize else None
        X = NamedArray(scaler.transform(raw) if scaler else raw, names)
        dataset = Dataset(X, y, inputs)
        model, selection = _fit_or_select(estimator, select_arguments, dataset, weights)
        if "covariates" in inputs:
            model.covariate_columns_ = inputs["covariates"].columns
        if y is not None:
            model.target_ = roles["target"]
        set_unseen_reporter(model, UnseenCategoryReporter())  # zero-weight rows may have unseen categories; warn once
        result = report.describe_fit(model, dataset, weights, scaler, selection)
    result = {"model": options.model.value, "columns": names, "left_out": excluded_columns, "notes": notes, **result}
    if options.labels:
        write_labels(reader, X, make_result_function(model, dataset, is_training_data=True), options.labels)
    if options.plot:
        draw = functools.partial(
            report.plot_fit, model=model, dataset=dataset, selection=selection, scaler=scaler, weights=weights
        )
        save_figure(options.plot, draw, 2 if selection else 1)
    if options.save:
        model.value_format_ = describe_value_format(reader, names, roles.get("target"), input_sources)
        _save_model(model, scaler, reader, names, options.save)
    print(json.dumps(result) if options.as_json else report.format_report(result))
