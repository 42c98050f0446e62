"""Objectives over iterations, and criteria over candidates."""

from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from ..docstrings import fill_docstrings
from ..estimators.access import check_fitted
from ..estimators.base import Estimator
from ..estimators.clusterer import BaseClusterer
from ..estimators.search_history import get_search_history
from ..model_selection import SelectionResult
from .style import MAX_LEGEND_ENTRIES, PLOT_ENTRIES, draw_legend, ensure_axes, format_label, make_cluster_colors

MARKERS = "osD^v"  # combined with colors, these distinguish mclust's 14 covariance types
ACRONYMS = "aic", "bic", "icl", "sabic", "caic"
MAX_MARKED_ITERATIONS = 50  # more markers would merge


@fill_docstrings(PLOT_ENTRIES)
def convergence(model: Any, *, ax: Any = None) -> Any:
    """Plot the objective after each iteration, for a model or the result of `fastem.em`.

    The winning run is drawn from its initialization: its iterations in the search, and then those of `history_`.
    If the search saw only a sample, its part is dashed. A loaded model has only `history_`.

    Parameters
    ----------
    model : estimator or EMResult
        A completed fit.
    {ax}

    Returns
    -------
    matplotlib Axes
        The axes containing the plot.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> fastem.plot.convergence(fastem.KMeans(2, random_state=0).fit(X)).get_ylabel()
    'inertia'
    """
    if isinstance(model, Estimator):
        check_fitted(model)
        (search_history, is_sampled), final_history = get_search_history(model), model.history_
    else:
        search_history, is_sampled, final_history = np.empty(0), False, model.history
    ax, history = ensure_axes(ax), np.concatenate([search_history, final_history])
    iterations, n_sampled = np.arange(1, len(history) + 1), len(search_history) * is_sampled
    marker = "o" if len(history) <= MAX_MARKED_ITERATIONS else None
    (line,) = ax.plot(iterations[n_sampled:], history[n_sampled:], marker=marker)
    if n_sampled:
        (sample_line,) = ax.plot(iterations[:n_sampled], search_history, marker=marker, ls="--", color="gray")
        ax.legend([sample_line, line], ["on a sample", "on all rows"])
    ax.set(xlabel="iteration", ylabel="inertia" if isinstance(model, BaseClusterer) else "log-likelihood")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.ticklabel_format(axis="y", useOffset=False)
    return ax


@fill_docstrings(PLOT_ENTRIES)
def selection(result: SelectionResult, *, ax: Any = None) -> Any:
    """Plot the criterion against the number of components, and circle the selected candidate.

    Each combination of the other arguments has a line. For the criterion "lrt", the p-values are drawn.

    Parameters
    ----------
    result : SelectionResult
        The result of `fastem.select`.
    {ax}

    Returns
    -------
    matplotlib Axes
        The axes containing the plot.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(100, 2)) + [[0, 0], [0, 8]] * 50
    >>> result = fastem.select(fastem.GaussianMixture(random_state=0), X, [1, 2, 3])
    >>> fastem.plot.selection(result).get_ylabel()
    'BIC'
    """
    table = result.table_  # read first, since completing it may change the best candidate
    ax, (size_name, *other_names), rows_by_label = ensure_axes(ax), result.best_params_, dict[str, list[Any]]()
    score_name = "p_value" if result.criterion == "lrt" else result.criterion
    for row in table:
        rows_by_label.setdefault(", ".join(format_label(row[name]) for name in other_names), []).append(row)
    handles, colors = [], make_cluster_colors(range(len(rows_by_label)))
    for i, rows in enumerate(rows_by_label.values()):
        sizes, scores = [row[size_name] for row in rows], np.array([row.get(score_name) for row in rows], float)
        handles += ax.plot(sizes, scores, marker=MARKERS[i % len(MARKERS)], ms=4, color=colors[i])
    best = result.best_scores_
    best_score = np.array(best.get(score_name), float)
    if np.isfinite(best_score):
        ax.scatter(best[size_name], best_score, s=180, facecolors="none", edgecolors="black", lw=1.5, zorder=3)
    else:  # one cluster has no silhouette
        ax.axvline(best[size_name], color="black", ls=":")
    ax.set(xlabel=size_name, ylabel=score_name.upper() if score_name in ACRONYMS else score_name)
    ax.set_title(
        "Selected: " + ", ".join(f"{name}={format_label(value)}" for name, value in result.best_params_.items())
    )
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if 1 < len(rows_by_label) <= MAX_LEGEND_ENTRIES:
        draw_legend(ax, handles, list(rows_by_label), ", ".join(other_names))
    return ax
