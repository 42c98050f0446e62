"""Histograms of one column, by cluster."""

from typing import Any

import numpy as np

from ..docstrings import fill_docstrings
from .marginals import Marginals, make_marginals
from .plot_inputs import PlotData, resolve_column_indices
from .style import PLOT_ENTRIES, ensure_axes

MIN_BINS, MAX_BINS = 10, 100
CURVE_POINTS = 1000
MAX_PEAK_RATIO = 3  # times the tallest bar; limits the y axis for a component with near-zero variance


def _compute_bin_edges(values: np.ndarray) -> np.ndarray:
    """Return bin edges. For values on a regular grid, the width is a multiple of the step, which avoids aliasing."""
    unique_values, n_bins = np.unique(values), int(np.clip(2 * len(values) ** 0.45, MIN_BINS, MAX_BINS))
    if len(unique_values) > 1:
        step = np.diff(unique_values).min()
        steps = (unique_values - unique_values[0]) / step
        if abs(steps - steps.round()).max() < 0.01:
            n_steps = round(steps[-1]) + 1
            width = 1 if step == 1 and n_steps <= MAX_BINS else -(-n_steps // n_bins)
            return unique_values[0] + step * (np.arange(0, n_steps + width, width, dtype=float) - 0.5)
    return np.histogram_bin_edges(values, n_bins)


def draw_histogram(ax: Any, plot_data: PlotData, j: int, alpha: float = 1.0) -> float:
    """Draw column j's histogram, stacked by cluster with total area 1. Return the height of the tallest bar."""
    values = plot_data.get_column_values(j)
    is_observed = ~np.isnan(values)
    if not is_observed.any():
        return 1.0
    edges, weights = _compute_bin_edges(values[is_observed]), plot_data.sample.get_all_weights()[is_observed]
    bins = np.arange(len(plot_data.labels) + 1), edges
    counts = np.histogram2d(plot_data.cluster_indices[is_observed], values[is_observed], bins, weights=weights)[0]
    stacked_heights = np.cumsum(counts / weights.sum() / np.diff(edges), axis=0)
    for k in np.flatnonzero(counts.any(1)):
        ax.stairs(
            stacked_heights[k],
            edges,
            baseline=stacked_heights[k - 1] if k else 0,
            fill=True,
            color=plot_data.colors[k],
            alpha=alpha,
            lw=0,
        )
    return float(stacked_heights.max())


def _draw_curves(ax: Any, plot_data: PlotData, marginals: Marginals, max_height: float) -> Any:
    """Draw each component's density and their sum. Return the line of the sum, for the legend."""
    low, high = ax.get_xlim()
    grid = np.linspace(low, high, CURVE_POINTS)
    curves = marginals.compute_densities(grid)
    name = "mixture, without noise" if -1 in plot_data.labels else "mixture"
    (line,) = ax.plot(grid, curves.sum(0), color="black", lw=2.5, label=name)
    for k in np.flatnonzero(marginals.is_shown):
        ax.plot(grid, curves[k], color=plot_data.colors[k])
    ax.set_ylim(0, min(ax.get_ylim()[1], MAX_PEAK_RATIO * max_height))
    return line


def draw_density(ax: Any, plot_data: PlotData, j: int) -> Any:
    """Draw column j's histogram, any component densities and the legend on `ax`, and return it."""
    marginals = make_marginals(plot_data.model, [j])
    max_height = draw_histogram(ax, plot_data, j, 0.35 if marginals else 1.0)
    plot_data.draw_legend(ax, *[_draw_curves(ax, plot_data, marginals, max_height)] if marginals else [])
    plot_data.label_axis(ax.xaxis, j)
    ax.set_ylabel("fraction of rows" if j in plot_data.columns.categories else "density")
    return ax


@fill_docstrings(PLOT_ENTRIES)
def density(
    model: Any,
    X: Any,
    column: int | str | None = None,
    *,
    y: Any = None,
    sample_weight: Any = None,
    ax: Any = None,
    **inputs: Any,
) -> Any:
    """Plot a column's histogram by cluster, with a Gaussian or Student mixture's component densities and their sum.

    Parameters
    ----------
    {model, X}
    column : int, str or None, default=None
        The column index or name. None selects the column that best separates the clusters.
    {y, sample_weight, ax}
    **inputs : dict
        The fit's `covariates`, `offset` or `n_trials`, for these rows.

    Returns
    -------
    matplotlib Axes
        The axes containing the plot.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(100, 2)) + [[0, 0], [0, 8]] * 50
    >>> fastem.plot.density(fastem.KMeans(2, random_state=0).fit(X), X).get_xlabel()
    'column 1'
    """
    plot_data = PlotData(model, X, y, sample_weight, **inputs)
    (j,) = plot_data.select_discriminative_columns(1) if column is None else resolve_column_indices(model, [column], 1)
    return draw_density(ensure_axes(ax), plot_data, j)
