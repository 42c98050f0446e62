"""Fit a batch of groups, in this process or in a worker, and pack the results into flat arrays."""

import contextlib
import copy
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ..data.factory import NamedArray
from ..data.validation import MAX_MAGNITUDE, InvalidValueError, validate_weights
from ..data.weights import AmbiguousWeightsWarning
from ..estimators.access import set_unseen_reporter
from ..estimators.base import Estimator
from ..estimators.clusterer import BaseClusterer
from ..estimators.kmeans import get_inertia
from ..estimators.mixture import BaseMixture
from ..model_selection import select
from ..model_selection.result import SelectionWarning
from ..persistence import archive, models
from . import gaussians, kmeans
from .inputs import RowMatrix, take_rows


class GroupFitJob(NamedTuple):
    """The settings that all groups share."""

    template: Any  # an unfitted estimator with an integer seed
    select_arguments: dict[str, Any] | None  # None if there is no model selection
    feature_names: list[str]
    is_compiled: bool
    candidate_grid: gaussians.CandidateGrid

    @property
    def is_kmeans(self) -> bool:
        return self.is_compiled and get_size_parameter(self.template) == "n_clusters"


class GroupBatch(NamedTuple):
    """Consecutive complete groups; group g is `values[offsets[g]:offsets[g + 1]]`."""

    values: RowMatrix
    offsets: np.ndarray
    row_indices: np.ndarray  # in the caller's X
    weights: np.ndarray | None
    targets: np.ndarray | None


# The keys of the packed fits in a saved model, in field order. They are part of the file format.
PACKED_KEYS = (
    "labels",
    "centres",
    "details",
    "n_steps",
    "histories",
    "converged",
    "record_sizes",
    "records",
    "reasons",
)


class PackedFits(NamedTuple):
    """The fits of consecutive groups. Two instances are concatenated field by field.

    A group has `n_steps > 0` after a compiled fit, `record_sizes > 0` after an individual fit, and neither if it
    failed.
    """

    labels: np.ndarray  # in group order
    centers: np.ndarray  # (n_groups, n_clusters, n_features); axis 1 is empty except for compiled K-means
    details: np.ndarray  # (n_groups, n_values); axis 1 is empty except for compiled Gaussian mixtures
    n_steps: np.ndarray
    histories: np.ndarray  # `n_steps[g]` objective values for each group g
    converged: np.ndarray
    record_sizes: np.ndarray
    records: np.ndarray  # `record_sizes[g]` bytes for each group g
    reasons: np.ndarray  # object dtype: one error message per failed group


def concatenate_fits(parts: list[PackedFits]) -> PackedFits:
    return PackedFits(*map(np.concatenate, zip(*parts, strict=True)))


def get_size_parameter(estimator: Estimator) -> str | None:
    """Return the name of the parameter that sets the number of clusters, or None if there is none."""
    if isinstance(estimator, BaseClusterer):
        return "n_clusters"
    return "n_components" if isinstance(estimator, BaseMixture) else None


def needs_target(estimator: Estimator) -> bool:
    return bool(estimator.__sklearn_tags__().target_tags.required)


def get_group_data(values: RowMatrix, rows: slice, names: list[str]) -> Any:
    """Return `values[rows]` as estimator input. Feature names are attached to an array; other types carry theirs."""
    X = take_rows(values, rows)
    return NamedArray(X, names) if names and isinstance(X, np.ndarray) else X


@contextlib.contextmanager
def map_error_rows(rows: np.ndarray) -> Iterator[None]:
    """Re-raise an invalid-value error with the row index in X instead of the index within the group."""
    try:
        yield
    except InvalidValueError as error:
        problem, row, *rest = error.args
        raise InvalidValueError(problem, int(rows[row]), *rest) from None


@contextlib.contextmanager
def ignore_group_warnings() -> Iterator[None]:
    """Ignore the warnings that each group would repeat. `table_` has their content, or `fit_groups` warns once."""
    with warnings.catch_warnings():
        for category in (ConvergenceWarning, SelectionWarning, AmbiguousWeightsWarning):
            warnings.simplefilter("ignore", category)
        yield


def _validate_weights(weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return `weights`, or raise ValueError for the first invalid one, naming its row in X."""
    first_invalid = int(np.argmin((weights >= 0) & (weights < MAX_MAGNITUDE)))
    validate_weights(weights[first_invalid : first_invalid + 1], 1, int(rows[first_invalid]))
    return weights


def _summarize_fit(model: Any, X: Any, targets: Any, weights: np.ndarray | None, n_rows: int) -> dict[str, Any]:
    """Return the group's entries in `table_`."""
    summary: dict[str, Any] = {}
    if name := get_size_parameter(model):
        summary[name] = int(getattr(model, name))
    if name == "n_clusters":
        summary["inertia"] = get_inertia(model)
    elif name:
        total_weight = n_rows if weights is None else weights.sum()
        summary["log_likelihood"] = float(model.score(X, targets, sample_weight=weights) * total_weight)
    return summary | {"n_iter": int(model.n_iter_), "converged": bool(getattr(model, "converged_", True))}


def _compute_labels(model: Any, X: Any, targets: np.ndarray | None) -> np.ndarray | int:
    if not get_size_parameter(model):
        return 0
    if (labels := getattr(model, "labels_", None)) is not None:  # absent in a mixture, or with compute_labels=False
        return labels
    return model.assign(X, targets) if needs_target(model) else model.predict(X)


def _skip_unseen_category(category: object, column: object) -> None:
    pass


def _fit_individual_group(job: GroupFitJob, batch: GroupBatch, group: int) -> tuple[bytes, np.ndarray | int]:
    """Fit one group with the estimator's `fit` or with `select`. Return the serialized record and the labels."""
    group_rows = slice(*batch.offsets[group : group + 2].tolist())
    X, rows = get_group_data(batch.values, group_rows, job.feature_names), batch.row_indices[group_rows]
    weights = None if batch.weights is None else _validate_weights(batch.weights[group_rows], rows)
    targets = None if batch.targets is None else batch.targets[group_rows]
    best_params, scores = {}, {}
    with map_error_rows(rows):
        if job.select_arguments is None:
            model = copy.copy(job.template).fit(X, targets, sample_weight=weights)
        else:
            selection = select(job.template, X, sample_weight=weights, y=targets, **job.select_arguments)
            model, best_params = selection.best_, selection.best_params_
            best_row = selection.best_scores_
            scores = {name: float(best_row[name]) for name in best_row if name in (selection.criterion, "p_value")}
        set_unseen_reporter(model, _skip_unseen_category)  # only zero-weight rows have one; do not warn per group
        labels = _compute_labels(model, X, targets)
    record = models.describe_fitted_state(model) | {"chosen": best_params}
    record["summary"] = scores | _summarize_fit(model, X, targets, weights, len(rows))
    del record["columns"]  # columns, feature names and labels are stored once for all groups
    record["attributes"].pop("feature_names_in_", None)
    record["has_labels"] = record["attributes"].pop("labels_", None) is not None
    return archive.encode_description(record), labels


def _run_compiled_fits(job: GroupFitJob, batch: GroupBatch) -> tuple[np.ndarray, ...]:
    """Return the first six fields of `PackedFits`. If the job is not compiled, no group is marked as fitted."""
    n_groups, rows = len(batch.offsets) - 1, (batch.values, batch.offsets, batch.weights)
    centers, details = np.empty((n_groups, 0, batch.values.shape[1])), np.empty((n_groups, 0))
    if not job.is_compiled:
        labels, n_steps = np.full(len(batch.row_indices), -1, np.int32), np.zeros(n_groups, np.int32)
        return labels, centers, details, n_steps, np.empty(0), np.zeros(n_groups, bool)
    out: Any
    if job.is_kmeans:
        centers = (out := kmeans.fit_compiled_groups(job.template, job.template.random_state, *rows)).centers
    else:
        details = (out := gaussians.fit_compiled_groups(job.template, job.candidate_grid, *rows)).details
    max_iterations = out.n_steps.max()
    histories = out.histories[:, :max_iterations][np.arange(max_iterations) < out.n_steps[:, None]]
    return out.labels, centers, details, out.n_steps, histories, out.converged


def _describe_size_failure(job: GroupFitJob, n_rows: int) -> str | None:
    """Return the failure message if `n_rows` is too small, else None. This avoids a fit attempt for each tiny group."""
    name = get_size_parameter(job.template)
    if not n_rows:
        return "The group has no rows."
    if name and job.select_arguments is None and n_rows < getattr(job.template, name):
        return f"n_samples={n_rows} should be >= {name}={getattr(job.template, name)}."
    return None


def fit_batch(job: GroupFitJob, batch: GroupBatch) -> PackedFits:
    """Fit the supported groups in compiled code and the others individually. A ValueError becomes a group failure."""
    labels, centers, details, n_steps, histories, converged = _run_compiled_fits(job, batch)
    record_sizes, records, reasons = np.zeros(len(n_steps), np.int64), [], []
    with ignore_group_warnings():
        for group in np.flatnonzero(n_steps == 0).tolist():
            start, stop = batch.offsets[group : group + 2].tolist()
            if reason := _describe_size_failure(job, stop - start):
                reasons.append(reason)
                continue
            try:
                record, labels[start:stop] = _fit_individual_group(job, batch, group)
            except ValueError as error:
                reasons.append(str(error))
                continue
            records.append(record)
            record_sizes[group] = len(record)
    joined = np.frombuffer(b"".join(records), np.uint8)
    return PackedFits(
        labels, centers, details, n_steps, histories, converged, record_sizes, joined, np.array(reasons, object)
    )
