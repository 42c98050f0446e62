"""Save matplotlib figures without a display."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

lazy from matplotlib.backend_bases import FigureCanvasBase
lazy from matplotlib.figure import Figure

from ..outputs import replace_atomically


def check_figure_path(path: Path | None) -> None:
    if path and path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"--plot needs an image file name, such as result.png or result.svg, not {path.name}")


def save_figure(path: Path, draw: Callable[[Any], Any], n_panels: int) -> None:
    """Call `draw` on a row of `n_panels` axes, and save the figure to `path` atomically."""
    figure = Figure(figsize=(6.5 * n_panels, 4.5), layout="constrained")
    draw(figure.subplots(1, n_panels, squeeze=False)[0])
    with replace_atomically(path) as temporary_path:
        figure.savefig(temporary_path, dpi=130)
