import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import fastem


def make_rgba_disc():
    """Return an RGBA gradient whose alpha channel is a disc with a gradual edge."""
    y, x = np.mgrid[:128, :128]
    alpha = np.clip((50 - np.hypot(y - 64, x - 64)) * 12, 0, 255)
    return np.dstack([2 * x, 2 * y, np.full_like(x, 90), alpha]).astype(np.uint8)


PIXEL_FORMATS = {
    "RGBA": lambda image: image,
    "grey": lambda image: image[..., [0, 3]],
    "16 bits": lambda image: image.astype(np.uint16) * 257,
    "float": lambda image: image / 255,
    "float to 255": lambda image: image.astype(np.float32),
}


@pytest.mark.slow
@pytest.mark.parametrize("n_colors", [2, 5, 64])
@pytest.mark.parametrize("pixel_format", PIXEL_FORMATS)
def test_transparent_and_opaque_alpha_preserved(pixel_format, n_colors):
    image = PIXEL_FORMATS[pixel_format](make_rgba_disc())
    result = fastem.quantize(image, n_colors)
    assert len(result.palette) <= n_colors
    for alpha in (0, image[..., -1].max()):
        assert (result.image[image[..., -1] == alpha, -1] == alpha).all()


def test_partial_alpha_preserved():
    image = make_rgba_disc()
    edge = (image[..., 3] > 0) & (image[..., 3] < 255)
    errors = fastem.quantize(image, 64).image[edge, 3] - image[edge, 3].astype(int)
    assert abs(errors).mean() < 20


@pytest.mark.parametrize("pixel_format", ["RGBA", "float"])
def test_transparent_pixel_colors_are_ignored(pixel_format):
    image, noisy = make_rgba_disc(), make_rgba_disc()
    hidden = image[..., 3] == 0
    noisy[hidden, :3] = np.random.default_rng(0).integers(256, size=(hidden.sum(), 3))
    baseline, other = (fastem.quantize(PIXEL_FORMATS[pixel_format](pixels), 16) for pixels in (image, noisy))
    assert_array_equal(baseline.image, other.image)
    assert np.count_nonzero(baseline.palette[:, 3] == 0) == 1


def test_single_opaque_pixel():
    image = np.random.default_rng(0).integers(256, size=(100, 100, 4), dtype=np.uint8)
    image[..., 3] = 40
    image[0, 0, 3] = 255
    alpha = fastem.quantize(image, 8).image[..., 3]
    assert alpha[0, 0] == 255
    assert np.median(alpha) == 40


def test_single_color():
    assert not fastem.quantize(make_rgba_disc() * np.uint8([1, 1, 1, 0]), 1).image.any()
    with pytest.raises(ValueError, match="n_colors must be at least 2"):
        fastem.quantize(make_rgba_disc(), 1)


def test_save_preserves_alpha(tmp_path):
    Image.fromarray(make_rgba_disc()).save(tmp_path / "in.png")
    result = fastem.quantize(tmp_path / "in.png", 16)
    result.save(tmp_path / "out.png")
    with Image.open(tmp_path / "out.png") as saved:
        assert_array_equal(saved.convert("RGBA"), result.image)


@pytest.mark.parametrize(("dtype", "scale"), [(np.int32, 1), (np.int32, 257), (np.uint16, 257)])
def test_high_bit_depth_grayscale_keeps_brightness(dtype, scale, tmp_path):
    grayscale = Image.fromarray(np.arange(256, dtype=dtype).reshape(16, 16) * scale)
    fastem.quantize(grayscale, 4).save(tmp_path / "out.png")
    with Image.open(tmp_path / "out.png") as saved:
        assert np.mean(saved.convert("L")) == pytest.approx(127.5, abs=2)


def test_16_bit_pgm_keeps_its_scale(tmp_path):
    """With a maximum value of 65535, the value 250 is nearly black, as in a 16-bit PNG."""
    (tmp_path / "dark.pgm").write_bytes(b"P5 2 2 65535\n" + np.array([0, 10, 200, 250], ">u2").tobytes())
    fastem.quantize(tmp_path / "dark.pgm", 4).save(tmp_path / "result.png")
    with Image.open(tmp_path / "result.png") as result:
        assert np.asarray(result.convert("L")).tolist() == [[0, 0], [1, 1]]


def test_16_bit_png_keeps_transparency(tmp_path):
    pixels = np.array([[0, 1000], [40_000, 65_535]], np.uint16)
    Image.fromarray(pixels).save(tmp_path / "source.png", transparency=1000)
    fastem.quantize(tmp_path / "source.png", 4).save(tmp_path / "result.png")
    with Image.open(tmp_path / "result.png") as result:
        assert np.asarray(result.convert("RGBA"))[..., 3].tolist() == [[255, 0], [255, 255]]
