"""Build the `Summary` of a fitted clusterer or mixture."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..summaries.accumulation import accumulate_summary_statistics, convert_to_row_count
from ..summaries.assignments import ClusterAssignment, NearestCenterAssignment, SizeLimitedAssignment, SoftAssignment
from ..summaries.columns import ColumnSummaries
from ..summaries.summary import Summary
from .base import Estimator
from .fitted_model import FittedClusterer, FittedMixture
from .identifiability import describe_undetermined_parameters
from .mixture_covariates import has_covariates
from .skewed_columns import describe_skewed_columns
from .validation import InputData

# Attributes with a scalar or a row per cluster, and their headings in a summary.
DETAIL_HEADINGS = {
    "medoid_indices_": "medoid row",
    "df_": "degrees of freedom",
    "intercept_": "intercept",
    "noise_variances_": "noise variance",
    "coef_": "coefficients",
}
ODDS_RATIOS_HEADING = "odds ratios against cluster 0"


def get_summary_centers(estimator: Estimator) -> Any:
    """Return the centers, (n_clusters, n_columns), in the columns of an opened source, or None if there are none."""
    centers = np.asarray(estimator._get_center_values())
    n_columns = len(estimator._get_schema().get_column_labels())
    return centers if centers.dtype.kind in "fiu" and centers.shape[1:] == (n_columns,) else None


def get_labels_and_weights(estimator: Estimator) -> tuple[list[int], list[float]]:
    """Return the cluster labels, with -1 for noise last, and the mixture weights ([] for a hard clusterer)."""
    model = estimator._get_fitted_model()
    labels = list(range(model.n_clusters))
    if isinstance(model, FittedClusterer):
        return labels, []
    weights = np.asarray(estimator.weights_).tolist()
    has_noise = getattr(estimator, "noise", False)
    return ([*labels, -1], [*weights, estimator.noise_weight_]) if has_noise else (labels, weights)


def _get_cluster_details(estimator: Estimator, column_labels: list[str], k: int) -> dict[str, Any]:
    """Return the model-specific values of cluster `k` by heading: scalars, or dicts with a value per column."""
    attributes = vars(estimator)
    classes = attributes.get("classes_", ())
    details = {"class": classes[k]} if k < len(classes) else {}
    for name in filter(attributes.__contains__, DETAIL_HEADINGS):
        values = np.asarray(attributes[name])
        for value in values[k : k + 1].tolist() if values.ndim else [values.item()]:
            is_per_column = isinstance(value, list)
            details[DETAIL_HEADINGS[name]] = dict(zip(column_labels, value, strict=False)) if is_per_column else value
    if has_covariates(estimator):
        details[ODDS_RATIOS_HEADING] = dict(
            zip(estimator.covariate_names_, estimator.odds_ratios_[k].tolist(), strict=True)
        )
    return details


def _assign_rows(
    estimator: Estimator, X: InputData, sample_weight: ArrayLike | None, fitted_labels: np.ndarray | None
) -> ClusterAssignment:
    model = estimator._get_fitted_model()
    has_size_limits = isinstance(model, FittedClusterer) and model.size_limits is not None  # they need a single chunk
    model, source = estimator._open_for_prediction(X, sample_weight, single_pass=not has_size_limits)
    if isinstance(model, FittedMixture):
        n_parameters = getattr(estimator, "n_parameters_", None)
        return SoftAssignment(model, source, *get_labels_and_weights(estimator), n_parameters)
    if has_size_limits:
        return SizeLimitedAssignment(model, source, fitted_labels)
    return NearestCenterAssignment(model, source)


def _summarize_assignment(estimator: Estimator, assignment: ClusterAssignment) -> Summary:
    source, labels, schema = assignment.source, assignment.labels, estimator._get_schema()
    column_labels, categories = schema.get_column_labels(), schema.get_categories_by_column()
    sums = accumulate_summary_statistics(
        source, assignment.membership, categories, 0 if schema.is_pairwise else len(column_labels)
    )
    total = source.weight_and_count[0]
    rows_per_weight = source.n_represented_rows / total
    fit_info: dict[str, Any] = {
        "model": type(estimator).__name__,
        "n_rows": convert_to_row_count(source.n_represented_rows),
        "n_features": len(column_labels),
        "n_clusters": max(labels) + 1,
        "converged": getattr(estimator, "converged_", None),
        "notes": [*assignment.notes, *filter(None, [describe_undetermined_parameters(estimator)])],
    }
    if hasattr(estimator, "covariance_type"):
        fit_info["covariance_type"] = estimator.covariance_type
    clusters = [
        {
            "label": label,
            "size": convert_to_row_count(sums.sizes[k] * rows_per_weight),
            "share": float(sums.sizes[k] / total),
        }
        | assignment.compute_cluster_metrics(k, sums, rows_per_weight)
        | {"details": _get_cluster_details(estimator, column_labels, k) if label >= 0 else {}}
        for k, label in enumerate(labels)
    ]
    columns = ColumnSummaries(sums, column_labels, categories, get_summary_centers(estimator), rows_per_weight)
    if isinstance(model := estimator._get_fitted_model(), FittedMixture):
        fit_info["notes"] += filter(None, [describe_skewed_columns(model, source, columns)])
    return Summary(fit_info | assignment.compute_fit_metrics(sums, rows_per_weight), clusters, columns)


def summarize_rows(
    estimator: Estimator,
    X: InputData,
    y: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    fitted_labels: np.ndarray | None = None,
) -> tuple[Summary, ClusterAssignment]:
    """Return the summary of X under a fitted clusterer or mixture, and the assignment of its rows to clusters.

    `fitted_labels`, from a fit to the same rows, avoid recomputing an assignment under size limits.
    """
    with estimator._limit_threads():
        assignment = _assign_rows(estimator, estimator._join_response(X, y), sample_weight, fitted_labels)
        return _summarize_assignment(estimator, assignment), assignment
