"""Plots of quantized images."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np

from ..image import Quantized, load_pixels


def quantized(image: Any, result: Quantized, *, axes: Any = None) -> Any:
    """Plot an image next to its quantized version.

    Parameters
    ----------
    image : array, Pillow image or path
        The input of `fastem.quantize`.
    result : Quantized
        Its result.
    axes : pair of matplotlib Axes, or None, default=None
        The axes to draw on. None creates a figure.

    Returns
    -------
    pair of matplotlib Axes
        The axes containing the plots.

    Examples
    --------
    >>> image = np.linspace(0, 1, 192).reshape(8, 8, 3)
    >>> fastem.plot.quantized(image, fastem.quantize(image, 4))[0].get_title()
    'original'
    """
    axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")[1] if axes is None else axes
    titles = "original", f"{len(result.palette)} colors, {result.compression_ratio:.1f} times smaller"
    original = load_pixels(image)
    for ax, pixels, title in zip(axes, (original, result.image), titles, strict=True):
        if pixels.ndim == 3 and pixels.shape[2] < 3:  # grayscale, possibly with alpha
            pixels = pixels[..., 0]
        if pixels.ndim == 2:
            ax.imshow(pixels, cmap="gray", vmin=original.min(), vmax=original.max())
        else:
            ax.imshow(pixels / np.iinfo(np.uint16).max if pixels.dtype == np.uint16 else pixels)
        ax.set_title(title)
        ax.set_axis_off()
    return axes
