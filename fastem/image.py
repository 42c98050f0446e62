"""Color quantization by K-means."""

import math
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
lazy from PIL import Image, ImageOps

from .docstrings import fill_docstrings
from .estimators.kmeans import KMeans
from .estimators.validation import check_integer
from .outputs import replace_atomically

type ImageLike = ArrayLike | Image.Image | str | Path

SLICE_PIXELS = 1 << 18  # converted to floats at a time, to limit memory use
TOLERANCE = 1e-3  # looser than the K-means default, since the centers are rounded to a palette
OPAQUE_GAP = 2  # times the full scale: the maximum distance between two four-channel colors
PNG_COLORS = 256


def _get_full_scale(dtype: np.dtype) -> int:
    """Return the channel value of white and of opaque alpha."""
    if dtype.kind in "fb":
        return 1
    return 65535 if dtype.kind == "u" and dtype.itemsize == 2 else 255


@dataclass(frozen=True)
class Quantized:
    """An indexed image, the result of `quantize`.

    Attributes
    ----------
    palette : ndarray of shape (n_colors, n_channels)
        The colors, in the image's dtype. For a grayscale image of shape (height, width), one value per color.
    indices : ndarray of shape (height, width)
        Each pixel's index in the palette.
    """

    palette: np.ndarray
    indices: np.ndarray

    @property
    def image(self) -> np.ndarray:
        """The quantized image, with the shape of the original."""
        return self.palette.take(self.indices, axis=0)

    @property
    def compression_ratio(self) -> float:
        """The size of the original in bits, divided by that of the palette and the indices."""
        color_bits = 8 * self.palette[0].nbytes
        n_colors = len(self.palette)
        compressed_bits = n_colors * color_bits + self.indices.size * math.ceil(math.log2(n_colors))
        return self.indices.size * color_bits / compressed_bits

    def save(self, path: str | Path, **options: Any) -> None:
        """Write an indexed PNG, which holds at most 256 colors.

        Parameters
        ----------
        path : str or Path
            The file to write.
        **options : dict
            Options for Pillow's `Image.save`.
        """
        if len(self.palette) > PNG_COLORS:
            raise ValueError(f"An indexed PNG holds at most {PNG_COLORS} colors, not n_colors={len(self.palette)}")
        full_scale = _get_full_scale(self.palette.dtype)
        scaled = np.rint(self.palette.reshape(len(self.palette), -1) * (255 / full_scale))
        if not 0 <= scaled.min() <= scaled.max() <= 255:
            raise ValueError(f"To be saved, an image of {self.palette.dtype} needs values from 0 to {full_scale}")
        channels = {1: [0, 0, 0], 2: [0, 0, 0, 1], 3: [0, 1, 2], 4: [0, 1, 2, 3]}[scaled.shape[1]]
        indexed_image = Image.fromarray(self.indices)
        indexed_image.putpalette(scaled[:, channels].astype(np.uint8).tobytes(), "RGBA"[: len(channels)])
        with replace_atomically(path) as temporary_path:
            indexed_image.save(temporary_path, "PNG", **options)


def _convert_pillow_image(image: Any) -> np.ndarray:
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):  # Pillow scales a PGM to 16 bits
        gray = np.asarray(image).astype(np.uint16)
        if "transparency" not in image.info:
            return gray
        alpha = np.where(gray == image.info["transparency"], 0, _get_full_scale(gray.dtype))
        return np.dstack([gray, alpha.astype(gray.dtype)])
    if image.mode == "I":  # 32-bit mode has no fixed full scale; Pillow uses it for both 8-bit and 16-bit values
        pixels = np.asarray(image)
        narrowest = np.min_scalar_type(pixels.max(initial=0))
        return pixels.astype(narrowest) if narrowest.itemsize <= 2 and pixels.min(initial=0) >= 0 else pixels
    if image.mode not in ("LA", "RGBA", "F"):
        mode = "L" if image.mode in ("1", "L") else "RGB"
        image = image.convert(mode + "A" * image.has_transparency_data)
    return np.asarray(image)


def load_pixels(image: ImageLike) -> np.ndarray:
    """Return the validated pixel array of an array-like, a Pillow image or a path."""
    if isinstance(image, str | Path):
        with Image.open(image) as opened:
            ImageOps.exif_transpose(opened, in_place=True)  # a copy would lose the file format
            return load_pixels(opened)
    pixels = _convert_pillow_image(image) if hasattr(image, "convert") else np.asarray(image)
    if (
        pixels.ndim not in (2, 3)
        or not pixels.size
        or math.prod(pixels.shape[2:]) > 4
        or pixels.dtype.kind not in "uifb"
    ):
        raise ValueError(
            f"image must be numbers of shape (height, width) or (height, width, 1 to 4), not {pixels.shape}"
        )
    return pixels


def _count_colors(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the unique colors of uint8 `pixels` and their counts. For other dtypes, return `(pixels, None)`."""
    if pixels.dtype != np.uint8:
        return pixels, None
    keys = np.zeros((len(pixels), 4), np.uint8)
    for channel in range(pixels.shape[1]):
        keys[:, channel] = pixels[:, channel]
    unique_keys, counts = np.unique(keys.view(np.uint32), return_counts=True)
    return unique_keys.view(np.uint8).reshape(-1, 4)[:, : pixels.shape[1]], counts


def _cast_to_float(pixels: np.ndarray) -> np.ndarray:
    return np.asarray(pixels, np.result_type(pixels.dtype, np.float32))


def _make_palette(centers: np.ndarray, dtype: np.dtype) -> np.ndarray:
    rounded = centers if dtype.kind == "f" else np.rint(centers)
    return np.unique(rounded.astype(dtype), axis=0)


def _fit_centers(model: KMeans, rows: np.ndarray, counts: np.ndarray | None, n_centers: int) -> np.ndarray:
    model.n_clusters = min(n_centers, len(rows))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the image may have fewer than n_colors colors
        return model.fit(rows, sample_weight=counts).cluster_centers_


def _find_nearest_colors(model: KMeans, pixels: np.ndarray, palette: np.ndarray) -> np.ndarray:
    """Return each pixel's index in `palette`. This overwrites `model.cluster_centers_`."""
    model.cluster_centers_ = palette
    indices = np.empty(len(pixels), np.min_scalar_type(len(palette) - 1))
    for start in range(0, len(pixels), SLICE_PIXELS):
        part = slice(start, start + SLICE_PIXELS)
        indices[part] = model.predict(_cast_to_float(pixels[part]))
    return indices


def _is_opaque(colors: np.ndarray) -> np.ndarray:
    """Return a mask of the opaque rows of `colors`, whose last channel is alpha."""
    alpha = colors[:, -1]
    return alpha >= max(alpha.max(), _get_full_scale(colors.dtype))  # floats and wide integers may have a larger scale


def _fit_visible_centers(model: KMeans, colors: np.ndarray, counts: np.ndarray | None, n_centers: int) -> np.ndarray:
    """Return centers for colors with alpha > 0. If any color is opaque, at least one center is opaque."""
    rows = _cast_to_float(colors).copy()
    is_opaque = _is_opaque(colors)
    if not is_opaque.any():
        return _fit_centers(model, rows, counts, n_centers)
    # Offsetting the alpha of opaque colors separates their centers, and K-means decides how many they get.
    max_alpha = rows[:, -1].max()
    gap = OPAQUE_GAP * max_alpha
    rows[is_opaque, -1] += gap
    centers = _fit_centers(model, rows, counts, n_centers).copy()
    alpha = centers[:, -1]
    if alpha.max() < max_alpha + gap / 2:  # no center was assigned to the opaque colors
        centers[alpha.argmax()] = np.average(rows[is_opaque], 0, None if counts is None else counts[is_opaque])
    np.minimum(alpha, max_alpha, out=alpha)
    return centers


def _quantize_with_alpha(model: KMeans, pixels: np.ndarray, n_colors: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the palette and the indices. All fully transparent pixels share one entry, whatever their color."""
    colors, counts = _count_colors(pixels)
    is_visible = colors[:, -1] != 0
    transparent = np.zeros((0 if is_visible.all() else 1, pixels.shape[1]), pixels.dtype)
    if not is_visible.any():
        return transparent, np.zeros(len(pixels), np.uint8)
    if n_colors == len(transparent):
        raise ValueError(f"n_colors must be at least 2 if some pixels are transparent, not {n_colors}")
    visible_counts = None if counts is None else counts[is_visible]
    centers = _fit_visible_centers(model, colors[is_visible], visible_counts, n_colors - len(transparent))
    palette = np.vstack([transparent, _make_palette(centers, pixels.dtype)])
    indices = _find_nearest_colors(model, pixels, palette)
    if len(transparent):
        indices[pixels[:, -1] == 0] = 0
    is_opaque_entry = _is_opaque(palette)
    if is_opaque_entry.any() and not is_opaque_entry.all():
        is_misassigned = _is_opaque(pixels) & ~is_opaque_entry[indices]
        indices[is_misassigned] = np.flatnonzero(is_opaque_entry)[
            _find_nearest_colors(model, pixels[is_misassigned], palette[is_opaque_entry])
        ]
    return palette, indices


@fill_docstrings()
def quantize(image: ImageLike, n_colors: int = 16, *, random_state: Any = 0, n_threads: int | None = None) -> Quantized:
    """Reduce a grayscale, RGB or RGBA image to `n_colors` colors, minimizing the squared error by K-means.

    Parameters
    ----------
    image : array-like, Pillow image or path
        An array has shape (height, width) or (height, width, 1 to 4). The last of two or four channels is alpha:
        transparent pixels stay transparent and share one color, and opaque pixels stay opaque.
    n_colors : int, default=16
        The maximum number of colors.
    {random_state, n_threads}

    Returns
    -------
    Quantized
        The palette, and each pixel's index in it.

    Examples
    --------
    >>> result = fastem.quantize(np.array([[0, 2], [200, 202]], np.uint8), 2)
    >>> result.image.tolist()
    [[1, 1], [201, 201]]
    """
    check_integer("n_colors", n_colors, 1)
    array = load_pixels(image)
    pixels = array.reshape(array.shape[0] * array.shape[1], -1)
    model = KMeans(tol=TOLERANCE, random_state=random_state, n_threads=n_threads)
    if pixels.shape[1] in (2, 4):
        palette, indices = _quantize_with_alpha(model, pixels, n_colors)
    else:
        colors, counts = _count_colors(pixels)
        palette = _make_palette(_fit_centers(model, _cast_to_float(colors), counts, n_colors), pixels.dtype)
        indices = _find_nearest_colors(model, pixels, palette)  # rounding may have changed the nearest color
    return Quantized(palette.reshape((-1, *array.shape[2:])), indices.reshape(array.shape[:2]))
