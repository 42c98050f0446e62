"""Profile plots: each cluster's values across many columns."""

import itertools
from typing import Any, NamedTuple

import numpy as np
from matplotlib.colors import CenteredNorm

from ..docstrings import fill_docstrings
from ..estimators.access import get_columns_of_type, get_fitted_model, get_schema
from ..estimators.clusterer import BaseClusterer
from ..estimators.summarizing import get_labels_and_weights, get_summary_centers
from ..summaries.accumulation import find_category_indices
from ..summaries.layout import format_percent
from ..summaries.moments import divide_or_default
from .marginals import get_elliptical_columns, get_marginal_variances
from .plot_inputs import PlotData, check_model, is_regression, resolve_column_indices
from .style import PLOT_ENTRIES, draw_cluster_legend, ensure_axes, format_label, make_cluster_colors

MAX_TICKS = 48  # labels that fit along the default figure
MAX_LINES, MAX_MARKERS = 10, 200  # above either limit, a heat map is more readable
MAX_LABELED_ROWS = 21  # of a heat map
STANDARDIZED_UNIT = "standard deviations from the mean"


class ColumnProfile(NamedTuple):
    """One column's value for each cluster or, if it is categorical, for each cluster and category."""

    unit: str  # the y axis label
    values: np.ndarray  # (n_clusters, n_categories or 1)
    mean: Any  # `mean` and `std` are over all rows; None if unknown
    std: Any
    categories: Any = (None,)

    def standardize_values(self) -> np.ndarray:
        return np.where(np.isnan(self.values), np.nan, divide_or_default(self.values - self.mean, self.std))


def _make_mixture_profile(
    unit: str, weights: np.ndarray, values: np.ndarray, variances: np.ndarray, categories: Any = (None,)
) -> ColumnProfile:
    """Return a profile whose overall mean and standard deviation are those of the mixture with `weights`."""
    mean = np.average(values, 0, weights)
    return ColumnProfile(
        unit, values, mean, np.sqrt(np.average(variances + np.square(values - mean), 0, weights)), categories
    )


def _make_column_profiles(
    unit: str, weights: np.ndarray, values: np.ndarray, variances: np.ndarray
) -> list[ColumnProfile]:
    """Return a profile for each column of the component means `values`, (n_components, n_columns)."""
    _, _, means, stds, _ = _make_mixture_profile(unit, weights, values, variances)
    return [ColumnProfile(unit, values[:, j, None], means[j], stds[j]) for j in range(values.shape[1])]


def _make_raw_profiles(unit: str, matrix: np.ndarray) -> dict[int, ColumnProfile]:
    """Return a profile for each column of `matrix`, by index, without the moments that standardization needs."""
    return {j: ColumnProfile(unit, values[:, None], None, None) for j, values in enumerate(matrix.T)}


def _make_parameter_profiles(model: Any) -> dict[int, ColumnProfile]:
    """Return the profiles by column index, computed from the model's parameters without data."""
    profiles_by_column, categories = dict[int, ColumnProfile](), get_schema(model).get_categories_by_column()
    if is_regression(model):
        return _make_raw_profiles("coefficient", model.coef_)
    if isinstance(model, BaseClusterer):
        profiles_by_column = _make_raw_profiles("center", get_summary_centers(model))
        for j, column_categories in categories.items():  # a medoid has value 1 for its category
            category_indices = find_category_indices(profiles_by_column[j].values, column_categories)
            indicators = (category_indices == range(len(column_categories))).astype(float)
            profiles_by_column[j] = ColumnProfile("center", indicators, None, None, column_categories)
        return profiles_by_column
    weights = model.weights_
    if elliptical_columns := get_elliptical_columns(model):
        mean_profiles = _make_column_profiles("mean", weights, model.means_, get_marginal_variances(model))
        profiles_by_column |= zip(elliptical_columns, mean_profiles, strict=True)
    if poisson_columns := get_columns_of_type(model, "poisson"):
        profiles_by_column |= dict(
            zip(poisson_columns, _make_column_profiles("rate", weights, model.rates_, model.rates_), strict=True)
        )
    if get_columns_of_type(model, "lognormal") or get_columns_of_type(model, "negative_binomial"):
        fitted = get_fitted_model(model)
        for j, (means, variances) in fitted.distribution.compute_column_moments(fitted.params).items():
            profiles_by_column[j] = _make_mixture_profile("mean", weights, means[:, None], variances[:, None])
    if categorical_columns := get_columns_of_type(model, "categorical"):
        for j, probs in zip(categorical_columns, model.probs_, strict=True):
            profiles_by_column[j] = _make_mixture_profile(
                "probability", weights, probs, probs * (1 - probs), categories[j]
            )
    elif get_columns_of_type(model, "binomial"):
        profiles_by_column |= dict(
            enumerate(_make_column_profiles("probability", weights, model.probs_, model.probs_ * (1 - model.probs_)))
        )
    return profiles_by_column


def _make_data_profile(plot_data: PlotData, j: int) -> ColumnProfile:
    """Return the profile of column j from the rows' means or category frequencies."""
    columns = plot_data.columns
    if j in columns.categories:
        fractions = columns.overall_fractions[j]
        return ColumnProfile(
            "fraction of the cluster",
            columns.cluster_fractions[j],
            fractions,
            np.sqrt(fractions * (1 - fractions)),
            columns.categories[j],
        )
    return ColumnProfile("mean", columns.means[:, [j]], columns.mean[j], columns.std[j])


def _select_discriminative_ticks(matrix: np.ndarray, column_indices: np.ndarray, weights: Any) -> np.ndarray:
    """Return the indices into axis 1 of `matrix` of the `MAX_TICKS` entries that vary most between clusters.

    `column_indices` gives each entry's data column. Only the last selected column may lose categories.
    """
    matrix = np.nan_to_num(matrix)
    variances = np.average(np.square(matrix - np.average(matrix, 0, weights)), 0, weights)
    max_variances = np.zeros(column_indices.max() + 1)
    np.maximum.at(max_variances, column_indices, variances)
    return np.sort(np.lexsort((-variances, column_indices, -max_variances[column_indices]))[:MAX_TICKS])


def _set_tick_labels(ax: Any, names: list[str], ticks: list[tuple[int, Any]]) -> None:
    """Label the x axis. Each of `ticks` is a column index, with a category or None."""
    tick_positions = range(0, len(ticks), -(-len(ticks) // MAX_TICKS))
    texts = [
        format_label(names[j]) + ("" if category is None else f": {format_label(category)}")
        for j, category in ticks[:: tick_positions.step]
    ]
    angle, size = (90, "x-small") if len(tick_positions) > MAX_TICKS // 2 else (45, "small")
    ax.set_xticks(tick_positions, texts, rotation=angle, ha="right", va="center", rotation_mode="anchor", fontsize=size)


def _draw_lines(ax: Any, matrix: np.ndarray, breaks: np.ndarray, colors: np.ndarray, unit: str) -> None:
    """Draw a line for each row of `matrix`, with a gap before each index in `breaks`."""
    for row, color in zip(matrix, colors, strict=True):
        x, y = (np.insert(np.asarray(values, float), breaks, np.nan) for values in (range(len(row)), row))
        ax.plot(x, y, marker="o" if len(row) <= MAX_TICKS else None, ms=5, color=color)
    if unit in (STANDARDIZED_UNIT, "coefficient"):
        ax.axhline(0, color="black", lw=0.6, zorder=0)
    elif unit != "center":
        ax.set_ylim((0, None) if unit == "rate" else (-0.03, 1.03))
    ax.set_ylabel(unit)


def _draw_heat_map(ax: Any, matrix: np.ndarray, labels: list[int], unit: str) -> None:
    style = {"cmap": "RdBu_r", "norm": CenteredNorm()} if unit == STANDARDIZED_UNIT else {}
    ax.figure.colorbar(ax.imshow(matrix, aspect="auto", interpolation="nearest", **style), ax=ax, label=unit)
    ticks = [k for k, label in enumerate(labels) if label < 0 or not k % (len(labels) // MAX_LABELED_ROWS + 1)]
    ax.set_yticks(ticks, ["noise" if labels[k] < 0 else k for k in ticks])
    ax.set_ylabel("cluster")


@fill_docstrings(PLOT_ENTRIES)
def profiles(
    model: Any,
    X: Any = None,
    columns: Any = None,
    *,
    y: Any = None,
    sample_weight: Any = None,
    ax: Any = None,
    **inputs: Any,
) -> Any:
    """Plot each cluster as a line across the columns, or draw a heat map if there are many clusters or columns.

    Probabilities and rates are not rescaled. Means are in standard deviations from the mean of all rows, so that
    columns with different units share one axis.

    Parameters
    ----------
    {model}
    X : table of shape (n_samples, n_features), or None, default=None
        The rows to describe. None plots the parameters; a hard clusterer's centers then keep their units.
    columns : list of int or str, or None, default=None
        The column indices or names. None selects all, or the 48 most discriminative columns and categories.
    {y, sample_weight, ax}
    **inputs : dict
        The fit's `covariates`, `offset` or `n_trials`, for these rows.

    Returns
    -------
    matplotlib Axes
        The axes containing the plot.

    Examples
    --------
    >>> model = fastem.BernoulliMixture.from_parameters([0.5, 0.5], [[0.9, 0.8], [0.1, 0.3]])
    >>> fastem.plot.profiles(model).lines[1].get_ydata()
    array([0.1, 0.3])
    """
    check_model(model)
    names = get_schema(model).get_column_labels()
    column_indices = range(len(names)) if columns is None else resolve_column_indices(model, columns)
    if X is None:
        labels, weights = get_labels_and_weights(model)
        labels = [label for label in labels if label >= 0]  # noise has no per-column parameters
        weights, title = weights[: len(labels)], "mixture weight" if weights else None
        profiles_by_column = _make_parameter_profiles(model)
        column_indices = sorted(profiles_by_column) if columns is None else column_indices
        if not column_indices or not all(j in profiles_by_column for j in column_indices):
            raise ValueError(f"profiles needs X: the parameters of this {type(model).__name__} do not give its means")
        column_profiles = [profiles_by_column[j] for j in column_indices]
    else:
        plot_data = PlotData(model, X, y, sample_weight, **inputs)
        labels, weights, title = plot_data.labels, [c["share"] for c in plot_data.summary.clusters], "fraction of rows"
        column_profiles = [_make_data_profile(plot_data, j) for j in column_indices]

    units = {profile.unit for profile in column_profiles}
    unit = STANDARDIZED_UNIT if len(units) > 1 or "mean" in units else units.pop()
    matrix = np.hstack(
        [profile.standardize_values() if unit == STANDARDIZED_UNIT else profile.values for profile in column_profiles]
    )
    ticks = [
        (j, category)
        for j, profile in zip(column_indices, column_profiles, strict=True)
        for category in profile.categories
    ]
    selected_indices = np.arange(len(ticks))
    if columns is None:
        selected_indices = _select_discriminative_ticks(matrix, np.array([j for j, _ in ticks]), weights or None)
    ax = ensure_axes(ax)
    if len(selected_indices) < len(ticks):
        ax.set_xlabel(f"the {len(selected_indices)} most discriminative of {len(ticks):,} columns and categories")
    matrix, ticks = matrix[:, selected_indices], [ticks[i] for i in selected_indices]

    if len(labels) > MAX_LINES or matrix.size > MAX_MARKERS:
        _draw_heat_map(ax, matrix, labels, unit)
    else:
        is_break = [a[0] != b[0] and (a[1], b[1]) != (None, None) for a, b in itertools.pairwise(ticks)]
        _draw_lines(ax, matrix, 1 + np.flatnonzero(is_break), make_cluster_colors(labels), unit)
        draw_cluster_legend(ax, labels, list(map(format_percent, weights)), title)
    _set_tick_labels(ax, names, ticks)
    return ax
