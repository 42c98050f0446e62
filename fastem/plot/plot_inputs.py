"""The inputs of a plot: a model's summary of a dataset, and a sample of its rows."""

import functools
from typing import Any

import numpy as np
from scipy.special import logsumexp

from ..algorithms.sampling import concatenate_chunks
from ..data.chunk import Chunk
from ..estimators.access import get_fitted_model, get_schema, join_row_inputs, limit_estimator_threads
from ..estimators.clusterer import BaseClusterer
from ..estimators.mixture import BaseMixture
from ..estimators.regression import RegressionMixture
from ..estimators.summarizing import summarize_rows
from ..estimators.validation import resolve_column_index
from ..summaries.accumulation import Membership, find_category_indices
from ..summaries.layout import format_percent
from ..summaries.moments import convert_to_dense
from .style import draw_cluster_legend, format_label, make_cluster_colors

REGRESSION_INPUTS = {"covariates", "offset", "n_trials"}
MAX_POINTS = 20_000  # more would only overplot
MAX_TICKS = 25  # categories labeled on an axis
N_CANDIDATES = 50  # the most discriminative columns, from which a combination is selected
MAX_COMPARED_CLUSTERS = 50  # only pairs of the largest clusters are used to select columns
RIDGE = 1e-3  # of a column's variance; a smaller difference is not visible in a plot


def check_model(model: Any) -> None:
    """Raise an error unless `model` is a fitted clusterer or mixture with feature columns."""
    if not isinstance(model, BaseClusterer | BaseMixture):
        raise TypeError(f"model must be one of fastem's clusterers or mixtures, not {model!r}")
    get_fitted_model(model)  # validates the attributes
    if get_schema(model).is_pairwise:
        raise ValueError('A model with metric="precomputed" has no feature columns to plot')


def is_regression(model: Any) -> bool:
    return isinstance(model, RegressionMixture)


def resolve_column_indices(model: Any, columns: Any, count: int | None = None) -> list[int]:
    """Return the indices of `columns`, given by index or name. If `count` is given, require that many."""
    if np.ndim(columns) != 1 or not len(columns) or len(columns) != (count or len(columns)):
        raise ValueError(f"columns must name {count or 'some'} of the model's columns, not {columns!r}")
    names = np.array(get_schema(model).get_column_labels(), object)
    return [resolve_column_index(column, len(names), names) for column in columns]


def _take_labeled_rows(chunk: Chunk, rows: np.ndarray, membership: Membership) -> list[Chunk]:
    """Return the chunk's rows among the source indices `rows` that have positive weight, labeled by cluster index."""
    start, stop = rows.searchsorted([chunk.first_row, chunk.first_row + chunk.n_rows])
    local_indices = rows[start:stop] - chunk.first_row
    local_indices = local_indices[chunk.weights[local_indices] > 0] if len(chunk.weights) else local_indices
    if not len(local_indices):
        return []
    part = chunk.take_rows(local_indices)
    part.labels = (
        membership.assign_rows(part).argmax(1) if membership.is_soft else membership.assign_rows(chunk)[local_indices]
    )
    return [part]


def _select_columns_stepwise(X: np.ndarray, labels: np.ndarray, count: int) -> list[int]:
    """Return `count` column indices: 0, then greedily the column that minimizes the overlap between clusters.

    The overlap is the Bhattacharyya bound for Gaussians with the pooled covariance, so a pair of clusters that is
    already separated does not affect the next choice.
    """
    is_observed = ~np.isnan(X)
    X = np.where(is_observed, X - np.nansum(X, 0) / np.maximum(is_observed.sum(0), 1), 0)
    X /= np.where(X.any(0), X.std(0), 1)
    sizes = np.bincount(labels)
    largest_labels = np.argsort(-sizes, kind="stable")[: min(np.count_nonzero(sizes), MAX_COMPARED_CLUSTERS)]
    if len(largest_labels) < 2:
        return list(range(X.shape[1]))[:count]
    means = np.array([X[labels == k].mean(0) for k in largest_labels])
    residuals = np.vstack([X[labels == k] - mean for k, mean in zip(largest_labels, means, strict=True)])
    pooled_covariance = residuals.T @ residuals / len(residuals) + RIDGE * np.eye(X.shape[1])
    first, second = np.triu_indices(len(largest_labels), 1)
    mean_differences = means[first] - means[second]
    log_overlaps = np.log(sizes[largest_labels[first]] * sizes[largest_labels[second]])[:, None] / 2
    selected, remaining = [0], list(range(1, X.shape[1]))
    while remaining and len(selected) < count:
        j = selected[-1]
        log_overlaps = log_overlaps - np.square(mean_differences[:, [j]]) / pooled_covariance[j, j] / 8
        slopes = pooled_covariance[j] / pooled_covariance[j, j]  # regress column j out of the others
        mean_differences = mean_differences - np.outer(mean_differences[:, j], slopes)
        pooled_covariance = pooled_covariance - np.outer(pooled_covariance[j], slopes)
        new_log_overlaps = logsumexp(
            log_overlaps - np.square(mean_differences[:, remaining]) / pooled_covariance.diagonal()[remaining] / 8,
            axis=0,
        )
        selected.append(remaining.pop(int(new_log_overlaps.argmin())))
    return selected


class PlotData:
    """A model, its summary of X, and a lazily drawn sample of labeled rows."""

    def __init__(self, model: Any, X: Any, y: Any, sample_weight: Any, **inputs: Any) -> None:
        check_model(model)
        if unknown := inputs.keys() - (REGRESSION_INPUTS if is_regression(model) else {"covariates"}):
            raise TypeError(f"The plot of a {type(model).__name__} got an unexpected keyword argument {min(unknown)!r}")
        X = join_row_inputs(model, X, y if is_regression(model) else None, **inputs)
        self.summary, self.assignment = summarize_rows(model, X, None, sample_weight)
        self.model, self.columns, self.labels = model, self.summary._column_summaries, self.assignment.labels
        self.colors = make_cluster_colors(self.labels)
        self.percentages = [format_percent(cluster["share"]) for cluster in self.summary.clusters]

    @functools.cached_property
    def sample(self) -> Chunk:
        """Up to about `MAX_POINTS` rows in drawing order: noise first, then shuffled so no cluster hides another."""
        source, rng = self.assignment.source, np.random.default_rng(0)
        size = MAX_POINTS * source.n_rows // source.weight_and_count[1]  # zero-weight rows are dropped
        rows = np.sort(rng.choice(source.n_rows, min(size, source.n_rows), replace=False))
        with limit_estimator_threads(self.model):
            sample = concatenate_chunks(source.map_reduce(_take_labeled_rows, rows, self.assignment.membership))
        order = rng.permutation(sample.n_rows)
        is_cluster = np.array(self.labels)[sample.labels] >= 0
        return sample.take_rows(order[is_cluster[order].argsort(kind="stable")])

    @property
    def cluster_indices(self) -> np.ndarray:
        """The index in `labels` of each sampled row's cluster."""
        return np.asarray(self.sample.labels)

    def format_column_name(self, j: int) -> str:
        return format_label(self.columns.names[j])

    def get_column_values(self, j: int) -> np.ndarray:
        """Return column j of the sample as floats, with categories as their indices."""
        values = convert_to_dense(self.sample.X[:, [j]])[:, 0]
        if j not in self.columns.categories:
            return values.astype(np.float64)
        indices = find_category_indices(values, self.columns.categories[j])
        return np.where(indices < 0, np.nan, indices)

    def select_discriminative_columns(self, count: int) -> list[int]:
        """Return `count` columns that jointly best separate the clusters.

        Numeric columns come first, since their points overlap less.
        """
        columns = self.columns
        if len(columns.names) <= count:
            return list(range(len(columns.names)))
        is_numeric = np.array(
            [j not in columns.categories and columns.std[j] > 0 for j in columns.ranked_indices.tolist()]
        )
        numeric_columns = columns.ranked_indices[is_numeric][:N_CANDIDATES]
        if len(numeric_columns):
            rows = self.cluster_indices <= max(self.labels)  # noise overlaps every cluster
            rows |= not rows.any()
            numeric_columns = numeric_columns[
                _select_columns_stepwise(
                    np.column_stack(list(map(self.get_column_values, numeric_columns)))[rows],
                    self.cluster_indices[rows],
                    count,
                )
            ]
        return [*numeric_columns.tolist(), *columns.ranked_indices[~is_numeric].tolist()][:count]

    def label_axis(self, axis: Any, j: int, max_characters: int = 50) -> None:
        """Label `axis` for column j. Category labels on the x axis are rotated if they exceed `max_characters`."""
        axis.set_label_text(self.format_column_name(j))
        if j in self.columns.categories:
            categories = self.columns.categories[j]
            ticks = range(0, len(categories), len(categories) // MAX_TICKS + 1)
            axis.set_ticks(ticks, [format_label(categories[i]) for i in ticks])
            if (
                axis.axis_name == "x"
                and len(ticks) * max(len(format_label(categories[i])) for i in ticks) > max_characters
            ):
                axis.set_tick_params(labelrotation=90)

    def draw_legend(self, ax: Any, *extra_handles: Any) -> None:
        draw_cluster_legend(ax, self.labels, self.percentages, "fraction of rows", *extra_handles)
