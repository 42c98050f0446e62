"""Select and format the values that a printed summary shows."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .accumulation import CONFIDENCE_THRESHOLD
from .rendering import Block, TextTable, format_printable, truncate_name

# These limits keep the output within one or two screens.
MAX_COLUMNS, MAX_CLUSTERS, MAX_CATEGORIES, MAX_LINES = 12, 20, 6, 30
MAX_SHOWN_DISCRIMINATIVE = 3  # columns named in a cluster's row
MAX_DISCRIMINATIVE_WIDTH = 60  # characters; the second and third of those columns are named only if they fit
MIN_EXPLAINED = 0.005  # a column whose explained fraction would round to 0% is not named
# Fractions of a column's overall standard deviation.
MIN_RELATIVE_STD = 1e-10  # a smaller one within a cluster is rounding error, and a larger one never prints as 0
MIN_CENTER_OFFSET = 0.1  # centers that are closer to the means are not printed

Record = dict[str, Any]  # the result of `Summary.to_dict`, or one of its clusters or columns


def format_count(count: float, noun: str) -> str:
    """Return `count` and `noun`, in the plural unless `count` is 1."""
    return f"{format_printable(count)} {noun}{'s' * (count != 1)}"


def format_percent(fraction: float | None, decimals: int = 1) -> str:
    """Format `fraction` as a percentage. A value strictly between 0 and 1 is never rounded to 0% or 100%."""
    if fraction is None:
        return "-"
    resolution = 10.0 ** -(decimals + 2)
    if 0 < fraction < resolution / 2 or 1 - resolution / 2 < fraction < 1:
        return f"<{resolution:.{decimals}%}" if fraction < 0.5 else f">{1 - resolution:.{decimals}%}"
    return f"{fraction:.{decimals}%}"


def _format_integer_percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.0%}"


def format_metric(value: float | None) -> str:
    return "not finite" if value is None else f"{value:,.3f}" if 1 <= abs(value) < 1e15 else f"{value:.4g}"


def _format_cluster_label(cluster: Record) -> str:
    return "noise" if cluster["label"] < 0 else str(cluster["label"])


def format_title(summary: Record) -> str:
    covariance_text = f", {summary['covariance_type']} covariances" if "covariance_type" in summary else ""
    noise = " and noise" * (summary["clusters"][-1]["label"] < 0)
    clusters, rows = format_count(summary["n_clusters"], "cluster"), format_count(summary["n_rows"], "row")
    return f"{summary['model']}{covariance_text}: {clusters}{noise} in {rows}"


def format_fit_metrics(summary: Record) -> list[str]:
    """Return the lines with the inertia, or with the log-likelihood, criteria and entropy."""
    convergence_note = " (not converged)" * (summary["converged"] is False)
    if "inertia" in summary:
        return [f"Inertia: {format_metric(summary['inertia'])}{convergence_note}"]
    line = f"Log-likelihood: {format_metric(summary['log_likelihood'])}{convergence_note}"
    if "bic" in summary:
        line += f" with {format_count(summary['n_parameters'], 'parameter')}"
        line += f"; BIC {format_metric(summary['bic'])}, ICL {format_metric(summary['icl'])} (lower is better)"
    low_confidence_text = format_count(summary["n_doubtful"], "low-confidence row")
    relative_entropy = summary["relative_entropy"]
    entropy_text = "Relative entropy: " + ("not finite" if relative_entropy is None else f"{relative_entropy:.3f}")
    lines = [line, f"{entropy_text}; {low_confidence_text} (highest probability under {CONFIDENCE_THRESHOLD})"]
    if "effective_sample_size" in summary:
        lines.append(f"Effective sample size under the weights: {summary['effective_sample_size']:,.1f}")
    return lines


def _format_discriminative_columns(cluster: Record) -> str:
    """Return the columns that best distinguish `cluster`, as in "high spend, plan = pro"."""
    texts = [
        f"{truncate_name(column['name'])} = {truncate_name(column['level'])}"
        if "level" in column
        else f"{column['direction']} {truncate_name(column['name'])}"
        for column in cluster["set_apart_by"][:MAX_SHOWN_DISCRIMINATIVE]
        if column["explained"] >= MIN_EXPLAINED
    ]
    while len(texts) > 1 and len(", ".join(texts)) > MAX_DISCRIMINATIVE_WIDTH:
        texts.pop()
    return ", ".join(texts)


def _make_size_table(clusters: list[Record]) -> TextTable:
    """Return the table with a row per cluster: its size, scalar details and discriminative columns."""
    table: dict[str, list[Any]] = {
        "cluster": list(map(_format_cluster_label, clusters)),
        "rows": [cluster["size"] for cluster in clusters],
        "fraction": [format_percent(cluster["share"]) for cluster in clusters],
    }
    if "weight" in clusters[0]:
        table["mixture weight"] = [format_percent(cluster["weight"]) for cluster in clusters]
        table["low-confidence"] = [cluster["n_doubtful"] for cluster in clusters]
    for name, value in clusters[0]["details"].items():
        if not isinstance(value, dict):
            table[name] = [cluster["details"].get(name) for cluster in clusters]
    left_aligned = []
    if any(descriptions := list(map(_format_discriminative_columns, clusters))):
        left_aligned, table["discriminative columns"] = [len(table)], descriptions
    return TextTable("", [list(table), *map(list, zip(*table.values(), strict=True))], left_aligned)


def _make_number_formatter(column: Record) -> Callable[[float | None], str]:
    """Return a formatter that shows three or four digits of the column's standard deviation, whatever its mean."""
    total_std = column["std"] or 0
    within_std = total_std * math.sqrt(max(1 - (column["explained"] or 0), 0))
    decimals = max(2 - math.floor(math.log10(max(within_std, total_std / 5))), 0) if total_std else math.inf
    format_spec = f",.{decimals}f" if decimals <= 8 and abs(column["mean"]) + total_std < 1e15 else ".6g"
    return lambda value: "-" if value is None else format(value, "z" + format_spec)


def _format_numeric_rows(column: Record, cluster_indices: list[int]) -> list[list[str]]:
    format_number = _make_number_formatter(column)

    def format_mean_and_std(mean: float | None, std: float | None) -> str:
        if mean is None or std is None:
            return "-"
        rounds_to_zero = format_number(std) == format_number(0) and std > MIN_RELATIVE_STD * column["std"]
        return f"{format_number(mean)} ({f'{std:.2g}' if rounds_to_zero else format_number(std)})"

    pairs = [(column["mean"], column["std"]), *((column["means"][k], column["stds"][k]) for k in cluster_indices)]
    return [[truncate_name(column["name"]), *(format_mean_and_std(*pair) for pair in pairs)]]


def _format_category_rows(column: Record, cluster_indices: list[int]) -> list[list[str]]:
    """Return a heading and rows for the `MAX_CATEGORIES` categories whose fractions differ most between clusters."""
    frequencies = [column["share"], *(column["shares"][k] for k in cluster_indices)]  # overall, then by cluster
    categories, ranges = column["levels"], np.ptp(np.nan_to_num(np.array(frequencies, float)), axis=0)
    selected_indices = sorted(np.lexsort((-np.array(frequencies[0], float), -ranges))[:MAX_CATEGORIES])
    name = truncate_name(column["name"])
    if len(selected_indices) < len(categories):
        name += f" ({len(selected_indices)} of {len(categories):,} categories)"
    rows = [
        ["  " + truncate_name(categories[i]), *(_format_integer_percent(fractions[i]) for fractions in frequencies)]
        for i in selected_indices
    ]
    return [[name, *[""] * len(frequencies)], *rows]


def _make_profile_table(
    columns: list[Record], cluster_indices: list[int], names: list[str]
) -> tuple[TextTable, list[Record]]:
    """Return the table of per-cluster column statistics, and the columns that fit in it."""
    sections: list[list[list[str]]] = []
    for column in columns[:MAX_COLUMNS]:
        section = (_format_category_rows if "levels" in column else _format_numeric_rows)(column, cluster_indices)
        if sum(map(len, sections)) + len(section) > MAX_LINES:
            break
        sections.append(section)
    columns = columns[: len(sections)]
    metric_names = ["explained", "missing"] if any(column["n_missing"] for column in columns) else ["explained"]
    rows: list[list[Any]] = [["column", *metric_names, "all rows", *names]]
    for column, section in zip(columns, sections, strict=True):
        metrics = [_format_integer_percent(column["explained"]), column["n_missing"]][: len(metric_names)]
        rows += [[row[0], *([""] * len(metric_names) if i else metrics), *row[1:]] for i, row in enumerate(section)]
    content_names = {
        "category frequencies" if "levels" in column else "means (standard deviations)" for column in columns
    }
    title = " and ".join(sorted(content_names)).capitalize() + ", sorted by the variance that the clusters explain:"
    return TextTable(title, rows, [0], 1), columns


def _has_distinct_centers(column: Record, cluster_indices: list[int]) -> bool:
    """Return whether the model's centers in `column` add information to the cluster means."""
    if "levels" in column:
        return True
    pairs = [(column["centres"][k], column["means"][k]) for k in cluster_indices]
    return any(
        abs(center - mean) > MIN_CENTER_OFFSET * column["std"] > 0
        for center, mean in pairs
        if None not in (center, mean)
    )


def _make_center_tables(columns: list[Record], cluster_indices: list[int], names: list[str]) -> list[TextTable]:
    """Return a table of the centers if they differ from the means, as medoids, robust locations and new data do."""
    columns = [column for column in columns if any(center is not None for center in column.get("centres", ()))]
    if not any(_has_distinct_centers(column, cluster_indices) for column in columns):
        return []
    rows = []
    for column in columns:
        format_value = truncate_name if "levels" in column else _make_number_formatter(column)
        centers = (column["centres"][k] for k in cluster_indices)
        rows.append(
            [truncate_name(column["name"]), *("-" if center is None else format_value(center) for center in centers)]
        )
    return [TextTable("The model's centers:", [["column", *names], *rows], [0], 1)]


def _make_detail_tables(clusters: list[Record], names: list[str]) -> list[TextTable]:
    """Return a table for each model-specific detail that has a value per cluster and column, such as coefficients."""
    tables = []
    for name, first_value in clusters[0]["details"].items():
        if isinstance(first_value, dict):
            keys = list(first_value)[:MAX_COLUMNS]
            rows = [[truncate_name(key), *(c["details"].get(name, {}).get(key) for c in clusters)] for key in keys]
            truncation = f" (the first {len(keys)} of {len(first_value):,})" * (len(keys) < len(first_value))
            tables.append(TextTable(f"{name.capitalize()}{truncation}:", [["column", *names], *rows], [0], 1))
    return tables


def make_summary_tables(summary: Record, full_output_name: str) -> list[Block]:
    """Return the summary's tables. If they are truncated, a final note refers to `full_output_name`."""
    all_clusters = summary["clusters"]
    cluster_indices = [k for k, cluster in enumerate(all_clusters) if k < MAX_CLUSTERS or cluster["label"] < 0]
    clusters = [all_clusters[k] for k in cluster_indices]
    names = ["noise" if cluster["label"] < 0 else f"cluster {cluster['label']}" for cluster in clusters]
    blocks: list[Block] = [_make_size_table(clusters), *_make_detail_tables(clusters, names)]
    truncations = [f"{MAX_CLUSTERS} of {summary['n_clusters']:,} clusters"] * (len(cluster_indices) < len(all_clusters))
    if summary["columns"]:
        names = [name for name, cluster in zip(names, clusters, strict=True) if cluster["size"]]
        cluster_indices = [k for k in cluster_indices if all_clusters[k]["size"]]
        profiles, columns = _make_profile_table(summary["columns"], cluster_indices, names)
        blocks += [profiles, *_make_center_tables(columns, cluster_indices, names)]
        truncations += [f"{len(columns)} of {summary['n_features']:,} columns"] * (len(columns) < summary["n_features"])
    if truncations:
        blocks += ["", f"Showing {' and '.join(truncations)}; {full_output_name} has the rest."]
    return blocks


def make_summary_blocks(summary: Record) -> list[Block]:
    return [
        format_title(summary),
        *format_fit_metrics(summary),
        *summary["notes"],
        *make_summary_tables(summary, "to_dict()"),
    ]
