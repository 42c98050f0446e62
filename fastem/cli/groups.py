"""`fastem fit --by`."""

import json
from typing import Any

import fastem

from ..data.factory import NamedArray
from ..io.factory import open_table
from ..summaries.rendering import align_rows, format_printable
from ..summaries.summary import convert_to_json_value
from . import report
from .columns import choose_columns, find_typed_indices, make_suggestions, read_features, resolve_roles
from .fit import make_estimator
from .inputs import read_column, read_keys
from .label_writer import make_single_column_function, write_labels
from .options import CLUSTERERS, FitOptions
from .scaling import MAX_DEVIATION_RATIO, UNSCALED_METRICS, find_standardization_reason
from .value_format import describe_value_format

MAX_LISTED_GROUPS, MAX_LISTED_FAILURES = 40, 10  # in the text report
UNSCALED_NOTE = f"The columns' deviations differ over {MAX_DEVIATION_RATIO}-fold, and --by keeps their units."


def _describe_groups(fits: fastem.GroupFits, objective_name: str, include_centers: bool) -> list[dict[str, Any]]:
    """Return one JSON-compatible record for each group whose fit succeeded."""
    renamed = {"n_clusters": "k", "n_components": "k", objective_name.replace("-", "_"): "objective"}
    groups = []
    for row in fits.table_:
        if row["failure"] is None:
            group = {renamed.get(name, name): convert_to_json_value(row[name]) for name in row if name != "failure"}
            if include_centers:
                group["centres"] = report.get_centers(fits[row["group"]], None)[1]
            groups.append(group)
    return groups


def _format_report(result: dict[str, Any]) -> str:
    groups, failures = result["groups"], result["failures"]
    title = f"{result['model']}: {len(groups):,} groups by {result['by']} in {result['n_rows']:,} rows"
    lines = [format_printable(title), *report.format_column_notes(result), ""]
    headings = {"group": result["by"], "n_rows": "rows", "objective": result["objective_name"]}
    shown = [name for name in ("group", "n_rows", "k", "covariance_type", "objective") if name in groups[0]]
    rows = [[str(group["group"]), *(group[name] for name in shown[1:])] for group in groups[:MAX_LISTED_GROUPS]]
    lines += align_rows([[headings.get(name, name) for name in shown], *rows])
    if n_unconverged := sum(not group["converged"] for group in groups):
        lines.append(f"Not converged: {n_unconverged:,} of the groups")
    if failures:
        lines += ["", f"Without a model ({len(failures):,}):"]
        lines += [
            format_printable(f"{failure['group']}: {failure['reason']}") for failure in failures[:MAX_LISTED_FAILURES]
        ]
    if len(groups) > MAX_LISTED_GROUPS or len(failures) > MAX_LISTED_FAILURES:
        lines.append("--json shows all groups.")
    return "\n".join(lines)


def run_command(options: FitOptions) -> None:
    reader = open_table(str(options.data), options.read_options)
    roles = resolve_roles(reader, options)
    by = roles["by"]
    columns, excluded_columns = choose_columns(reader, options)
    raw = read_features(reader, columns, options)
    X = NamedArray(raw, reader.get_feature_names(columns))
    weights, y = (read_column(reader, roles[name], name) if name in roles else None for name in ("weights", "target"))
    notes = [*reader.notes, *make_suggestions(reader, excluded_columns, options)]
    has_units = len(columns) > 1 and options.metric not in UNSCALED_METRICS
    if options.standardize is None and has_units and find_standardization_reason(X, weights):
        notes.append(UNSCALED_NOTE)
    model, select_arguments = make_estimator(options, find_typed_indices(reader, columns, options), len(X.columns))
    rows = X if reader.has_header else NamedArray(raw, [])
    fits = fastem.fit_groups(model, rows, read_keys(reader, by), sample_weight=weights, y=y, **select_arguments)
    if not fits:
        key, reason = next(iter(fits.failures_.items()))
        raise ValueError(f"No group of {reader.path} could be fitted. For {key!r}: {reason}")
    if options.labels:
        write_labels(reader, X, make_single_column_function("cluster", fits.labels_), options.labels)
    if options.save:
        fits.by_, fits.value_format_ = by, describe_value_format(reader, X.columns, roles.get("target"))
        fits.estimator_.set_params(verbose=0, n_threads=None)
        fastem.save(fits, options.save)
    objective_name = "inertia" if options.model in CLUSTERERS else "log-likelihood"
    groups = _describe_groups(fits, objective_name, include_centers=options.as_json)
    result = {
        "model": options.model.value,
        "by": by,
        "columns": X.columns,
        "left_out": excluded_columns,
        "notes": notes,
        "standardized": False,
        "n_rows": len(raw),
        "n_features": len(X.columns),
        "n_groups": len(groups),
        "objective": sum(group["objective"] for group in groups),
        "objective_name": objective_name,
        "groups": groups,
        "failures": [{"group": key, "reason": reason} for key, reason in fits.failures_.items()],
    }
    print(json.dumps(result) if options.as_json else _format_report(result))
