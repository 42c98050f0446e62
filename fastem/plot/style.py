"""Axes, colors, legends and parameter descriptions shared by all plots."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.lines import Line2D

from ..docstrings import parse_entries
from ..summaries.rendering import format_printable, truncate_name

MAX_LEGEND_ENTRIES = 18  # the number of distinct colors; such a legend fills the default figure's height
NOISE_COLOR = (0.65, 0.65, 0.65, 1.0)
INVERSE_GOLDEN_RATIO = 0.618  # as a step size, it gives consecutive labels distant hues

PLOT_ENTRIES = parse_entries("""
model : clusterer or mixture
    A fitted model.
y : array-like of shape (n_samples,)
    The response, for a `RegressionMixture`. It is treated as a last column, "y".
ax : matplotlib Axes or None
    The axes to draw on. None creates a figure.
""")


def ensure_axes(ax: Any) -> Any:
    """Return `ax`, or the axes of a new figure if it is None."""
    return plt.subplots(figsize=(7, 4.5), layout="constrained")[1] if ax is None else ax


def make_cluster_colors(labels: Any) -> np.ndarray:
    """Return an RGBA color for each label, (n_labels, 4). Only noise, label -1, is gray."""
    count = max(labels) + 1
    if count <= MAX_LEGEND_ENTRIES:
        paired = np.delete(plt.get_cmap("tab20")(np.arange(20)).reshape(10, 2, 4), 7, axis=0)  # without its grays
        palette = np.vstack([paired[:, 0], paired[:, 1]])[:count]
    else:
        palette = plt.get_cmap("turbo")(0.05 + 0.9 * (np.arange(count) * INVERSE_GOLDEN_RATIO % 1))
    return np.vstack([palette, NOISE_COLOR])[list(labels)]


def format_label(name: Any) -> str:
    """Return `name` truncated and escaped, since Matplotlib parses a pair of dollar signs as a formula."""
    return format_printable(truncate_name(name)).replace("$", r"\$")


def format_cluster_name(label: int) -> str:
    return "noise" if label < 0 else f"cluster {label}"


def draw_legend(ax: Any, handles: list[Any], names: list[str], title: str | None = None) -> None:
    """Draw a legend to the right of `ax`, which may be axes or a figure."""
    if handles:
        font_size = "small" if len(handles) > 12 else None
        location = (
            {"loc": "upper left", "bbox_to_anchor": (1, 1)} if hasattr(ax, "plot") else {"loc": "outside right upper"}
        )
        ax.legend(handles, names, title=title, frameon=False, fontsize=font_size, alignment="left", **location)


def draw_cluster_legend(
    ax: Any, labels: list[int], percentages: list[str], title: str | None, *extra_handles: Any
) -> None:
    """Draw a legend on axes or a figure. With more than `MAX_LEGEND_ENTRIES` clusters, only noise is listed."""
    listed_indices = [k for k, label in enumerate(labels) if max(labels) < MAX_LEGEND_ENTRIES or label < 0]
    markers = [Line2D([], [], color=color, marker="o", ls="") for color in make_cluster_colors(labels)[listed_indices]]
    names = [format_cluster_name(labels[k]) + (f" ({percentages[k]})" if percentages else "") for k in listed_indices]
    draw_legend(
        ax,
        [*markers, *extra_handles],
        [*names, *(handle.get_label() for handle in extra_handles)],
        title if listed_indices else None,
    )
