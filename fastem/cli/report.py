"""Reports of a fitted model: JSON, text and plots."""

from typing import Any

import numpy as np

import fastem

from ..estimators.access import get_columns_of_type, get_fitted_model, get_schema
from ..estimators.clusterer import BaseClusterer
from ..estimators.mixture import BaseMixture
from ..estimators.summarizing import get_summary_centers, summarize_rows
from ..summaries import layout
from ..summaries.rendering import Block, TextTable, format_printable, format_text
from ..summaries.summary import convert_to_json_value
from .row_inputs import Dataset
lazy from ..estimators.regression import RegressionMixture

MAX_LISTED_CANDIDATES, MAX_REPORTED_NAMES = 12, 30  # in the text report
PENALTY_NOTE = (
    "{arguments} has the best {criterion}, but owes it to a component that fits only a few rows or repeated values. "
    "The choice is by merit, which is {criterion} with a penalty for such components."
)
# The title and attribute of a mixture's centers, by the type of its columns.
CENTER_ATTRIBUTES = {
    "gaussian": ("means", "means_"),
    "binomial": ("probabilities", "probs_"),
    "poisson": ("rates", "rates_"),
}


def get_cluster_count(model: Any) -> int:
    return model.n_clusters if isinstance(model, BaseClusterer) else model.n_components


def compute_objective(model: Any, dataset: Dataset) -> float:
    """Return the inertia of a clusterer on `dataset`, or the total log-likelihood of a mixture."""
    score = model.score(dataset.X, dataset.y, **dataset.inputs)
    return float(-score if isinstance(model, BaseClusterer) else score * len(dataset.X.values))


def _make_typical_rows(model: Any) -> list[list[Any]]:
    """Return one row per component, with each categorical column's most probable category and each other's mean."""
    means = get_summary_centers(model)
    rows = np.empty((len(model.weights_), model.n_features_in_), object) if means is None else means.astype(object)
    for j, categories, probs in zip(
        get_columns_of_type(model, "categorical"), model.categories_, model.probs_, strict=True
    ):
        rows[:, j] = [f"{categories[row.argmax()]} ({row.max():.0%})" for row in probs]
    return rows.tolist()


def get_centers(model: Any, scaler: Any) -> tuple[str, list[list[Any]]]:
    """Return a title and one row of representative values per cluster, in the original units if there is a `scaler`."""
    if isinstance(model, BaseClusterer):
        title, centers = "centres", model.cluster_centers_
    elif isinstance(model, RegressionMixture):
        return "slopes and intercept", convert_to_json_value(np.column_stack([model.coef_, model.intercept_]))
    elif get_schema(model).allows_strings:
        prefix = "" if get_schema(model).is_all_categorical else "means and "
        return prefix + "likeliest levels", convert_to_json_value(_make_typical_rows(model))
    else:
        (column_type,) = get_fitted_model(model).columns_by_type
        title, attribute = CENTER_ATTRIBUTES[column_type]
        centers = getattr(model, attribute)
    return title, convert_to_json_value(scaler.inverse_transform(centers) if scaler else centers)


def describe_fit(
    model: Any, dataset: Dataset, weights: np.ndarray | None, scaler: Any, selection: Any
) -> dict[str, Any]:
    """Return the JSON report of `model` on its training rows.

    Sizes and the log-likelihood use the raw `weights`; under the "summary" key, they are scaled to the number of rows.
    """
    center_name, centers = get_centers(model, scaler)
    is_clusterer = isinstance(model, BaseClusterer)
    labels = model.labels_ if is_clusterer else None
    model_summary, assignment = summarize_rows(model, dataset.join_inputs(model), None, weights, labels)
    if scaler:
        model_summary._column_summaries.restore_units(scaler.mean_, scaler.scale_)
    summary, source = model_summary.to_dict(), assignment.source
    scale = source.weight_and_count[0] / source.n_observations
    likelihood = None if summary.get("log_likelihood") is None else summary["log_likelihood"] * scale
    row_weight = source.weight_and_count[0] / summary["n_rows"]
    sizes = [cluster["size"] if row_weight == 1 else cluster["size"] * row_weight for cluster in summary["clusters"]]
    result = {
        "n_rows": source.n_rows,
        "n_features": len(dataset.X.columns),
        "k": get_cluster_count(model),
        "objective": model.inertia_ if is_clusterer else likelihood,
        "objective_name": "inertia" if is_clusterer else "log-likelihood",
        "standardized": scaler is not None,
        "converged": bool(model.converged_),
        "sizes": sizes[: get_cluster_count(model)],
        "centre_name": center_name,
        "centres": centers,
        "summary": summary,
    }
    if not is_clusterer:
        result["weights"] = model.weights_.tolist()
    if len(sizes) > get_cluster_count(model):
        result["noise_size"], result["noise_weight"] = sizes[-1], float(model.noise_weight_)
    if "covariates" in dataset.inputs:
        result["covariates"] = model.covariate_names_.tolist()
        for name in ("weight_coef", "weight_intercept"):
            result[name] = convert_to_json_value(getattr(model, f"{name}_"))
    if dataset.y is not None:
        result["family"], result["coef_names"] = model.family, convert_to_json_value(model.coef_names_)
    if hasattr(model, "n_factors"):
        result["n_factors"] = model.n_factors
    if "covariance_type" in summary:
        result["covariance_type"] = summary["covariance_type"]
    if selection:
        result["criterion"] = selection.criterion
        result["chosen"] = convert_to_json_value(selection.best_params_)
        result["selection"] = convert_to_json_value(selection.table_)
    return result


def _format_names(items: list[str]) -> str:
    return format_printable(", ".join(items[:MAX_REPORTED_NAMES])) + f" and {len(items) - MAX_REPORTED_NAMES} more" * (
        len(items) > MAX_REPORTED_NAMES
    )


def _compute_loss(score: float | None, criterion: str) -> float:
    """Return `score`, signed so that lower is better."""
    return np.inf if score is None else -score if criterion in ("silhouette", "heldout") else score


def _find_penalized_winner(rows: list[dict[str, Any]], best_index: int, criterion: str) -> int | None:
    """Return the index of the candidate with the best criterion, if the penalty in "merit" has made it lose."""
    if criterion == "lrt" or "merit" not in rows[best_index]:
        return None
    index = min(range(len(rows)), key=lambda i: (_compute_loss(rows[i][criterion], criterion), i != best_index))
    return None if index == best_index else index


def _select_listed_candidates(
    rows: list[dict[str, Any]], best_index: int, penalized_index: int | None, criterion: str
) -> list[int]:
    """Return the sorted indices of these two candidates and the closest others, at most `MAX_LISTED_CANDIDATES`.

    Closeness is by score, except for "inertia" and "lrt", whose scores are not a ranking; these use the row index.
    """

    def get_sort_key(i: int) -> float:
        if criterion in ("inertia", "lrt"):
            return abs(i - best_index)
        return _compute_loss(rows[i].get("merit", rows[i].get(criterion)), criterion)

    order = sorted(range(len(rows)), key=lambda i: (i not in (best_index, penalized_index), get_sort_key(i)))
    return sorted(order[:MAX_LISTED_CANDIDATES])


def _format_score(score: float | None) -> str:
    return "-" if score is None else f"{score:,}" if isinstance(score, int) else layout.format_metric(score)


def _make_selection_blocks(rows: list[dict[str, Any]], best_params: dict[str, Any], criterion: str) -> list[Block]:
    scores = ["log_likelihood", "lrt", "p_value"] if criterion == "lrt" else list(dict.fromkeys(["inertia", criterion]))
    best_index = next(i for i, row in enumerate(rows) if best_params.items() <= row.items())
    penalized_index = _find_penalized_winner(rows, best_index, criterion)
    scores += ["merit"] * (penalized_index is not None) + ["relative_entropy", "min_weight", "g_squared", "residual_df"]
    scores = [name for name in scores if name in rows[0]]
    shown = _select_listed_candidates(rows, best_index, penalized_index, criterion)
    table = [[*best_params, *scores, ""]]
    for i in shown:
        formatted_scores = [_format_score(rows[i].get(name)) for name in scores]
        table.append([*(rows[i][name] for name in best_params), *formatted_scores, "<- chosen" * (i == best_index)])
    truncation_note = f" (the closest {len(shown)} of {len(rows)} candidates; --json has all)" * (
        len(shown) < len(rows)
    )
    blocks: list[Block] = [TextTable(f"Chosen by {criterion}{truncation_note}:", table)]
    if penalized_index is not None:
        arguments = ", ".join(f"{name}={rows[penalized_index][name]}" for name in best_params)
        blocks.append(PENALTY_NOTE.format(arguments=arguments, criterion=criterion))
    return blocks


def format_column_notes(result: dict[str, Any]) -> list[str]:
    lines = [f"Columns used{', standardized' * result['standardized']}: {_format_names(result['columns'])}"]
    if result["left_out"]:
        lines.append(
            "Left out: " + _format_names([f"{name} ({reason})" for name, reason in result["left_out"].items()])
        )
    return [*lines, *map(format_printable, result["notes"])]


def format_report(result: dict[str, Any]) -> str:
    summary = result["summary"]
    blocks: list[Block] = [
        layout.format_title(summary),
        *format_column_notes(result),
        *layout.format_fit_metrics(summary),
    ]
    if result["standardized"]:
        blocks.append(f"The {result['objective_name']} is that of the standardized columns; the tables keep the units.")
    blocks += layout.make_summary_tables(summary, "--json")
    if "selection" in result:
        blocks += _make_selection_blocks(result["selection"], result["chosen"], result["criterion"])
    return format_text(blocks)


def plot_fit(
    axes: Any, model: Any, dataset: Dataset, selection: Any, scaler: Any, weights: np.ndarray | None = None
) -> None:
    """Plot the clusters, or a discrete mixture's profiles, on `axes[0]`, and any `selection` on `axes[1]`."""
    is_discrete = isinstance(model, BaseMixture) and not get_columns_of_type(model, "gaussian")
    is_discrete = is_discrete and not get_columns_of_type(model, "lognormal")
    if is_discrete and dataset.y is None and (len(dataset.X.columns) > 1 or get_schema(model).allows_strings):
        fastem.plot.profiles(model, ax=axes[0])
    else:
        fastem.plot.clusters(model, dataset.join_inputs(model), sample_weight=weights, ax=axes[0])
        axes[0].set_title("In standard deviations from the mean" if scaler else "")
    if selection:
        fastem.plot.selection(selection, ax=axes[1])
