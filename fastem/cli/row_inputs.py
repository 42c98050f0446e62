"""The columns that accompany the features of a mixture: the target, covariates, an offset and numbers of trials."""

import dataclasses
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from ..data.encoding import EncodedData
from ..data.factory import NamedArray
from ..estimators.access import join_row_inputs
from ..io.base import TableReader
from ..io.categories import NUMERIC_CATEGORIES, are_strings
from .columns import resolve_column_lists, resolve_roles
from .inputs import check_rows, read_column, read_encoded
from .options import FitOptions, ModelName


class Dataset(NamedTuple):
    """The features, any regression target, and the other per-row arguments of the estimator's methods by name."""

    X: NamedArray
    y: np.ndarray | None = None
    inputs: dict[str, Any] = {}  # noqa: RUF012 (never modified)

    def take_rows(self, rows: slice) -> Dataset:
        def take(values: Any) -> Any:
            return values[rows] if isinstance(values, np.ndarray | EncodedData) else values

        X = NamedArray(take(self.X.values), self.X.columns)
        return Dataset(X, take(self.y), {name: take(values) for name, values in self.inputs.items()})

    def join_inputs(self, model: Any) -> Any:
        """Return everything as one X, which the methods of `model` accept."""
        return join_row_inputs(model, self.X, self.y, **self.inputs)


def _describe_inputs(reader: TableReader, options: FitOptions) -> dict[str, Any]:
    """Return the source of each per-row argument: a column, a list of them or a constant. A saved model keeps this."""
    roles, is_regression = resolve_roles(reader, options), options.model == ModelName.regression
    sources: dict[str, Any] = {
        "offset": roles.get("offset"),
        "n_trials": roles.get("trials_column", is_regression and options.n_trials),
    }
    sources |= resolve_column_lists(reader, options, ["covariates"])
    return {name: source for name, source in sources.items() if source}


def _read_covariates(
    reader: TableReader, names: list[str], string_columns: Collection[str], categorical_columns: Collection[str]
) -> EncodedData:
    if vectors := [name for name in names if name in reader.vector_widths]:
        raise ValueError(f"--covariates needs one value per row, but {vectors[0]!r} holds vectors")
    encoded = read_encoded(reader, names, string_columns, False, categorical_columns)
    for j, name in enumerate(names):
        check_rows(reader, name, ~np.isfinite(encoded.values[:, j]), "a missing or infinite covariate")
        if name in categorical_columns and encoded.categories[j] is None:
            encoded.categories[j] = NUMERIC_CATEGORIES
    return dataclasses.replace(encoded, columns=names)


def _read_numeric_inputs(reader: TableReader, sources: dict[str, Any]) -> dict[str, Any]:
    inputs: dict[str, Any] = {name: sources[name] for name in ("offset", "n_trials") if name in sources}
    for name, source in inputs.items():
        if isinstance(source, str):
            (column,), option = reader.resolve_columns([source]), name.removeprefix("n_")
            inputs[name] = read_column(reader, column, option)
            check_rows(reader, column, ~np.isfinite(inputs[name]), f"a missing or infinite value for --{option}")
    return inputs


def read_fit_inputs(reader: TableReader, options: FitOptions) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the per-row arguments of `fit`, and the description from which `read_saved_inputs` reads them again."""
    sources = _describe_inputs(reader, options)
    inputs = _read_numeric_inputs(reader, sources)
    if names := sources.get("covariates"):
        categorical_columns = resolve_column_lists(reader, options, ["categorical"]).get("categorical", ())
        inputs["covariates"] = covariates = _read_covariates(reader, names, (), categorical_columns)
        pairs = zip(names, covariates.categories, strict=True)
        sources["string_covariates"] = [name for name, categories in pairs if are_strings(categories)]
    return inputs, sources


def get_saved_sources(model: Any) -> dict[str, Any]:
    """Return the description of the inputs of `model`. One that was fitted in Python knows only named covariates."""
    covariates = {"covariates": model.covariate_columns_} if hasattr(model, "covariate_columns_") else {}
    if hasattr(model, "covariate_names_") and not covariates:
        raise ValueError("The model's covariates were not given as column names, so it can predict only in Python")
    return covariates | getattr(model, "value_format_", {}).get("inputs", {})


def list_source_columns(reader: TableReader, sources: dict[str, Any]) -> list[str]:
    names = [*sources.get("covariates", ()), *(source for source in sources.values() if isinstance(source, str))]
    return reader.resolve_columns(names) if names else []


def read_saved_inputs(reader: TableReader, sources: dict[str, Any]) -> dict[str, Any]:
    """Return the per-row arguments for new rows. `sources` comes from `get_saved_sources`."""
    inputs = _read_numeric_inputs(reader, sources)
    if names := sources.get("covariates"):
        columns = reader.resolve_columns(names)
        strings = [
            column for column, name in zip(columns, names, strict=True) if name in sources.get("string_covariates", ())
        ]
        inputs["covariates"] = dataclasses.replace(_read_covariates(reader, columns, strings, ()), columns=list(names))
    return inputs
