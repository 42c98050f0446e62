"""`quantize`, and its plot."""

import matplotlib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from sklearn.datasets import load_sample_image

import fastem

from .oracles import compute_squared_distances

matplotlib.use("Agg")


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
def test_quantize(mode, tmp_path):
    image = Image.fromarray(load_sample_image("china.jpg")[::3, ::3]).convert(mode)
    if mode == "RGBA":
        image.putalpha(image.convert("L"))
    pixels, result = np.asarray(image), fastem.quantize(image, 12)
    flat = pixels.reshape(result.indices.size, -1)
    assert_array_equal(
        result.indices.ravel(), compute_squared_distances(flat, result.palette.reshape(12, -1)).argmin(1)
    )
    pillow = np.asarray(image.quantize(12, dither=Image.Dither.NONE).convert(mode), float)
    assert np.square(result.image - pixels.astype(float)).mean() < np.square(pillow - pixels).mean()
    assert result.compression_ratio == pytest.approx(8 * flat.size / (12 * 8 * len(mode) + 4 * len(flat)))
    result.save(tmp_path / "out.png")
    with Image.open(tmp_path / "out.png") as saved:
        assert saved.mode == "P"
        assert_array_equal(saved.convert(mode), result.image)
    assert len(fastem.plot.quantized(image, result)) == 2


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_image_with_few_colors_is_unchanged(dtype):
    pixels = np.eye(5, dtype=dtype)
    assert_array_equal(fastem.quantize(pixels, 16).image, pixels)
