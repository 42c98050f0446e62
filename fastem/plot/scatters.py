"""Scatter plots of column pairs, by cluster."""

import itertools
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.patches import Ellipse
from matplotlib.patheffects import withStroke
from scipy.special import expit

from ..docstrings import fill_docstrings
from ..estimators.clusterer import BaseClusterer
from ..estimators.validation import check_integer
from .histograms import draw_density, draw_histogram
from .marginals import Marginals, get_elliptical_columns, make_marginals
from .plot_inputs import PlotData, check_model, is_regression, resolve_column_indices
from .style import MAX_LEGEND_ENTRIES, PLOT_ENTRIES, ensure_axes, make_cluster_colors

MAX_NUMBERED_CLUSTERS = 60  # more text labels do not fit in a plot
MAX_PAIRED_COLUMNS = 12  # with more, the panels are too small to read and take minutes to draw
JITTER = 0.3  # of the distance between categories, which leaves a gap between their points
MAX_JITTERED_RANGE = 20  # of an integer column, whose points would otherwise overlap
LINE_BRIGHTNESS = 0.6  # makes a line visible against its cluster's points
PANEL_INCHES, PANEL_CHARACTERS = 2.1, 20
INVERSE_LINKS: dict[str, Any] = {"gaussian": None, "poisson": np.exp, "binomial": expit}
N_CURVE_POINTS = 100
TOTAL_MARKER_AREA = 20_000  # in square points; the size of each marker is then clipped


def _draw_ellipses(ax: Any, marginals: Marginals, line_width: float = 2.0) -> None:
    """Draw each component's contours at one and two standard deviations."""
    colors = make_cluster_colors(range(len(marginals.weights)))
    has_many_clusters = len(colors) > MAX_LEGEND_ENTRIES
    for k in np.flatnonzero(marginals.is_shown):
        variances, directions = np.linalg.eigh(marginals.scales[k])
        angle = np.degrees(np.arctan2(directions[1, 0], directions[0, 0]))
        for n_stds in (1, 2):
            diameters = 2 * n_stds * np.sqrt(variances.clip(0))
            style = {
                "color": colors[k, :3] * LINE_BRIGHTNESS,
                "lw": line_width / n_stds / (1 + has_many_clusters),
                "fill": False,
            }
            ax.add_patch(Ellipse(marginals.means[k], *diameters, angle=angle, **style))
    ax.autoscale_view()


def _get_jittered_values(plot_data: PlotData, j: int) -> np.ndarray:
    """Return column j of the sample. Categories and small integer ranges are jittered to avoid overplotting."""
    values = plot_data.get_column_values(j)
    observed = values[~np.isnan(values)]
    is_coarse = len(observed) > 0 and 0 < np.ptp(observed) <= MAX_JITTERED_RANGE and not (observed % 1).any()
    if j in plot_data.columns.categories or is_coarse:
        values += np.random.default_rng(j).uniform(-JITTER, JITTER, len(values))
    return values


def _draw_regression_lines(ax: Any, plot_data: PlotData, j: int, line_width: float) -> None:
    """Draw each regression over its cluster's range in column j, with other predictors at their cluster means."""
    model, values = plot_data.model, plot_data.get_column_values(j)
    compute_means = INVERSE_LINKS[model.family]
    for k, (slopes, intercept) in enumerate(zip(model.coef_, model.intercept_, strict=True)):
        cluster_values, means = (
            values[(plot_data.cluster_indices == k) & ~np.isnan(values)],
            plot_data.columns.means[k, :-1],
        )
        if len(cluster_values):
            grid = np.linspace(cluster_values.min(), cluster_values.max(), N_CURVE_POINTS if compute_means else 2)
            heights = intercept + slopes @ means + slopes[j] * (grid - means[j])
            heights = compute_means(heights) if compute_means else heights
            ax.plot(grid, heights, color=plot_data.colors[k, :3] * LINE_BRIGHTNESS, lw=line_width)


def _select_default_pair(plot_data: PlotData) -> list[int]:
    """Return the two most discriminative columns or, for a regression, the strongest predictor and y."""
    if not is_regression(plot_data.model):
        return plot_data.select_discriminative_columns(2)
    effects = plot_data.model.weights_ @ np.square(plot_data.model.coef_ * np.nan_to_num(plot_data.columns.std[:-1]))
    return [int(effects.argmax()), len(effects)]


def _draw_pair(ax: Any, plot_data: PlotData, pair: list[int], scale: float = 1.0) -> None:
    """Draw the rows in the two columns `pair`. `scale` multiplies the marker areas and line widths."""
    size = scale * np.clip(TOTAL_MARKER_AREA / len(plot_data.cluster_indices), 2, 20)
    x, y = (_get_jittered_values(plot_data, j) for j in pair)
    ax.scatter(x, y, size, plot_data.colors[plot_data.cluster_indices], alpha=0.7, lw=0, rasterized=True)
    if marginals := make_marginals(plot_data.model, pair):
        _draw_ellipses(ax, marginals, 2 * scale)
    if is_regression(plot_data.model) and pair[0] < pair[1] == plot_data.model.coef_.shape[1]:
        _draw_regression_lines(ax, plot_data, pair[0], 2 * scale)


def _mark_centers(ax: Any, plot_data: PlotData, pair: list[int]) -> None:
    """Mark each center with a cross or, if there are too many clusters for a legend, with its label."""
    columns, n_clusters = plot_data.columns, max(plot_data.labels) + 1
    if any(j in columns.categories for j in pair):
        return
    centers = (columns.means if columns.centers is None else columns.centers)[:n_clusters, pair]
    if MAX_LEGEND_ENTRIES < n_clusters <= MAX_NUMBERED_CLUSTERS:
        outline = [withStroke(linewidth=2.5, foreground="white")]
        for k in np.flatnonzero(np.isfinite(columns.means[:n_clusters, pair]).all(1)):
            ax.text(*centers[k], str(k), ha="center", va="center", fontsize="small", path_effects=outline)
    elif isinstance(plot_data.model, BaseClusterer):
        size = 70 if n_clusters <= MAX_LEGEND_ENTRIES else 12
        ax.scatter(*centers.T, marker="X", s=size, c="black", edgecolors="white", lw=size / 70)


@fill_docstrings(PLOT_ENTRIES)
def ellipses(model: Any, columns: Any = None, *, ax: Any = None) -> Any:
    """Plot each component's ellipses at one and two standard deviations or, for a Student mixture, scales.

    Parameters
    ----------
    model : Gaussian, Student or mixed mixture
        A fitted model.
    columns : pair of int or str, or None, default=None
        The column indices or names. None selects the first two, for overlaying on an existing plot.
    {ax}

    Returns
    -------
    matplotlib Axes
        The axes containing the plot.

    Examples
    --------
    >>> model = fastem.GaussianMixture.from_parameters([1.0], [[0, 0]], [np.diag([1.0, 9.0])])
    >>> [float(ellipse.height) for ellipse in fastem.plot.ellipses(model).patches]
    [6.0, 12.0]
    """
    check_model(model)
    if not get_elliptical_columns(model):
        raise TypeError(f"model must be a fitted Gaussian or Student mixture, not {model!r}")
    marginals = make_marginals(
        model, resolve_column_indices(model, get_elliptical_columns(model)[:2] if columns is None else columns, 2)
    )
    if marginals is None:
        raise ValueError(f"columns must both be Gaussian, not {columns!r}")
    ax = ensure_axes(ax)
    _draw_ellipses(ax, marginals)
    return ax


@fill_docstrings(PLOT_ENTRIES)
def clusters(
    model: Any, X: Any, columns: Any = None, *, y: Any = None, sample_weight: Any = None, ax: Any = None, **inputs: Any
) -> Any:
    """Plot two columns of up to 20,000 rows, colored by cluster, with the centers, ellipses or regression lines.

    Noise is gray. Categories, and integer columns with a range of at most 20, are jittered.

    Parameters
    ----------
    {model, X}
    columns : pair of int or str, or None, default=None
        The column indices or names. None selects the pair that best separates the clusters or, for a
        regression, y and the predictor with the largest effect.
    {y, sample_weight, ax}
    **inputs : dict
        The fit's `covariates`, `offset` or `n_trials`, for these rows.

    Returns
    -------
    matplotlib Axes
        The axes containing the plot. If X has one column, the plot is that of `density`.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(100, 3)) + [[0, 0, 0], [0, 0, 8]] * 50
    >>> fastem.plot.clusters(fastem.KMeans(2, random_state=0).fit(X), X).get_xlabel()
    'column 2'
    """
    plot_data = PlotData(model, X, y, sample_weight, **inputs)
    if len(plot_data.columns.names) == 1:
        return draw_density(ensure_axes(ax), plot_data, 0)
    pair = _select_default_pair(plot_data) if columns is None else resolve_column_indices(model, columns, 2)
    ax = ensure_axes(ax)
    _draw_pair(ax, plot_data, pair)
    _mark_centers(ax, plot_data, pair)
    plot_data.label_axis(ax.xaxis, pair[0])
    plot_data.label_axis(ax.yaxis, pair[1])
    plot_data.draw_legend(ax)
    return ax


@fill_docstrings(PLOT_ENTRIES)
def pairs(
    model: Any, X: Any, columns: Any = 4, *, y: Any = None, sample_weight: Any = None, **inputs: Any
) -> np.ndarray:
    """Plot every pair of the columns that best separate the clusters, with their histograms on the diagonal.

    Parameters
    ----------
    {model, X}
    columns : int, or list of int or str, default=4
        The number of columns to select, or their indices or names. At most 12.
    {y, sample_weight}
    **inputs : dict
        The fit's `covariates`, `offset` or `n_trials`, for these rows.

    Returns
    -------
    ndarray of matplotlib Axes, of shape (n_columns, n_columns)
        The axes of a new figure.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(100, 3)) + [[0, 0, 0], [0, 0, 8]] * 50
    >>> fastem.plot.pairs(fastem.KMeans(2, random_state=0).fit(X), X, 2).shape
    (2, 2)
    """
    plot_data = PlotData(model, X, y, sample_weight, **inputs)
    if not np.ndim(columns):
        check_integer("columns", columns, 1)
    column_indices = (
        resolve_column_indices(model, columns) if np.ndim(columns) else plot_data.select_discriminative_columns(columns)
    )
    if (n := len(column_indices)) > MAX_PAIRED_COLUMNS:
        raise ValueError(f"columns must be at most {MAX_PAIRED_COLUMNS}, not {n}. `profiles` shows more.")
    side = PANEL_INCHES * max(n, 2)
    figure = plt.figure(figsize=(side + PANEL_INCHES, side), layout="constrained")
    axes = figure.subplots(n, n, sharex="col", sharey="row", squeeze=False)
    for (i, y_column), (j, x_column) in itertools.product(enumerate(column_indices), repeat=2):
        if i == j:
            histogram_axes = axes[i, j].twinx()  # the shared y axis is in the column's units
            histogram_axes.set_axis_off()
            draw_histogram(histogram_axes, plot_data, x_column)
        else:
            _draw_pair(axes[i, j], plot_data, [x_column, y_column], scale=0.45)
    for i, j in enumerate(column_indices):
        plot_data.label_axis(axes[-1, i].xaxis, j, PANEL_CHARACTERS)
        plot_data.label_axis(axes[i, 0].yaxis, j)
    axes[0, 0].yaxis.set_visible(n > 1)
    plot_data.draw_legend(figure)
    return axes
