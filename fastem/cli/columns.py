"""Select and read the feature columns for `fastem fit`."""

import itertools
import warnings
from collections.abc import Iterable

import numpy as np

from ..data.encoding import EncodedData
from ..io import column_selection
from ..io.base import MAX_LISTED_NAMES, TableReader
from ..io.categories import NUMERIC_CATEGORIES, are_strings
from ..io.strings import MAX_INTEGER_CATEGORIES, find_exclusions_allowing_strings, warn_about_near_duplicates
from .inputs import parse_column_list, read_encoded, read_numbers
from .options import FitOptions, ModelName, format_option

# The exclusion reason for the column of each field of `FitOptions`, and then for the options that name several.
ROLES = {"weights": "weights", "by": "groups", "target": "target", "offset": "offset", "trials_column": "trials"}
LIST_ROLES = {"covariates": "covariate", "exclude": "excluded"}
TYPE_OPTIONS = "categorical", "poisson", "lognormal", "negative_binomial"
MAX_FRACTIONAL_CATEGORIES = 10  # a five-star rating in half stars has ten


def _format_role(option: str) -> str:
    return format_option(option.removesuffix("_column"))


def _check_disjoint(columns_by_option: dict[str, list[str]]) -> None:
    for (first, first_names), (second, second_names) in itertools.combinations(columns_by_option.items(), 2):
        if both := set(first_names) & set(second_names):
            raise ValueError(f"{min(both)!r} is in both {_format_role(first)} and {_format_role(second)}")


def resolve_column_lists(reader: TableReader, options: FitOptions, names: Iterable[str]) -> dict[str, list[str]]:
    """Return the columns of each of the options `names` that is set. Raise `ValueError` if two share a column."""
    columns = {name: parse_column_list(reader, values) for name in names if (values := getattr(options, name))}
    _check_disjoint(columns)
    return columns


def resolve_roles(reader: TableReader, options: FitOptions) -> dict[str, str]:
    """Return the column named by each option in `ROLES` that is set."""
    requested = {option: name for option in ROLES if (name := getattr(options, option)) is not None}
    return {option: reader.resolve_columns([name])[0] for option, name in requested.items()}


def choose_columns(reader: TableReader, options: FitOptions) -> tuple[list[str], dict[str, str]]:
    """Return the feature columns, and the exclusion reason for every other column."""
    reserved = {option: [name] for option, name in reversed(resolve_roles(reader, options).items())}
    reserved |= resolve_column_lists(reader, options, LIST_ROLES)
    requested = {} if options.columns is None else {"columns": parse_column_list(reader, options.columns)}
    _check_disjoint(requested | reserved)
    roles = {name: (ROLES | LIST_ROLES)[option] for option, names in reserved.items() for name in names}
    if requested:
        used = set(requested["columns"])
        others = [name for name in reader.column_names if name not in used]
        return requested["columns"], {name: roles.get(name, "not asked for") for name in others}
    typed = {name for names in resolve_column_lists(reader, options, TYPE_OPTIONS).values() for name in names}
    reasons = find_exclusions_allowing_strings(reader) if options.allows_strings else reader.excluded_columns
    reasons = {name: reason for name, reason in reasons.items() if name not in typed}
    reasons |= roles
    names = column_selection.select_features(reader.column_names, reasons)
    if not names:
        raise reader.make_no_numeric_columns_error(
            "" if options.allows_strings else "For strings, use --model categorical."
        )
    for name, reason in reasons.items():
        if reason in column_selection.UNREADABLE_REASONS:
            reader.warn_about_exclusion(name, reason)
    used = set(names)
    return names, {name: reasons[name] for name in reader.column_names if name not in used}


def make_suggestions(reader: TableReader, excluded_columns: dict[str, str], options: FitOptions) -> list[str]:
    """Return a note that suggests --model mixed, if categorical columns are excluded only because of the model."""
    if options.allows_strings:
        return []
    text = [name for name, reason in excluded_columns.items() if reason == column_selection.TEXT]
    unusable = find_exclusions_allowing_strings(reader) if text else {}
    categories = [name for name in text if name not in unusable]
    return [f"--model mixed would also use {', '.join(categories[:MAX_LISTED_NAMES])}."] if categories else []


def _are_measurements(column: np.ndarray) -> bool:
    """Return whether a numeric `column` has too many distinct values to be categorical."""
    distinct_values = np.unique(column.astype(np.float64))
    distinct_values = distinct_values[np.isfinite(distinct_values)]
    return len(distinct_values) > (MAX_FRACTIONAL_CATEGORIES if (distinct_values % 1).any() else MAX_INTEGER_CATEGORIES)


def _warn_about_categories(encoded: EncodedData, names: list[str], options: FitOptions) -> None:
    warn_about_near_duplicates(names, encoded.categories)
    columns = (
        zip(names, encoded.values.T, encoded.categories, strict=True) if options.model == ModelName.categorical else ()
    )
    if measurement_names := [
        name for name, values, categories in columns if not are_strings(categories) and _are_measurements(values)
    ]:
        warnings.warn(
            f"--model categorical treats each distinct value as a category, and these columns look like measurements: "
            f"{', '.join(measurement_names[:MAX_LISTED_NAMES])}. Use --model mixed, or exclude them with --columns.",
            stacklevel=1,
        )


def find_typed_indices(reader: TableReader, columns: list[str], options: FitOptions) -> dict[str, list[int]]:
    """Return the feature indices of the columns that each of `TYPE_OPTIONS` names."""
    features, indices = reader.get_feature_names(columns), {}
    covariates = parse_column_list(reader, options.covariates) if options.covariates else []
    for column_type, names in resolve_column_lists(reader, options, TYPE_OPTIONS).items():
        names = [name for name in names if column_type != "categorical" or name not in covariates]
        for name in set(names).difference(columns):
            raise ValueError(
                f"{format_option(column_type)} names {name!r}, which is not among the columns that are used"
            )
        if names and not options.allows_strings:
            raise ValueError(f"--categorical names {names[0]!r}, but --model {options.model} has only numeric features")
        indices[column_type] = list(map(features.index, reader.get_feature_names(names)))
    return indices


def read_features(reader: TableReader, columns: list[str], options: FitOptions) -> np.ndarray | EncodedData:
    """Read `columns` as a numeric matrix, or as `EncodedData` if the model accepts strings."""
    if not options.allows_strings:
        return read_numbers(reader, columns)
    declared = resolve_column_lists(reader, options, ["categorical"]).get("categorical", ())
    rows = read_encoded(reader, columns, (), options.model == ModelName.categorical, declared)
    _warn_about_categories(rows, reader.get_feature_names(columns), options)
    for j in find_typed_indices(reader, columns, options).get("categorical", ()):
        rows.categories[j] = NUMERIC_CATEGORIES if rows.categories[j] is None else rows.categories[j]
    return rows
