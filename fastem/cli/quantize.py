"""`fastem quantize`."""

import json
from pathlib import Path

from PIL import Image

import fastem

from ..image import load_pixels
from .figures import check_figure_path, save_figure
from .options import check_paths


def run_command(
    source: Path, target: Path, k: int, seed: int, plot: Path | None, as_json: bool, threads: int | None
) -> None:
    check_paths([source], [target, plot])
    check_figure_path(plot)
    if target.suffix.lower() != ".png":
        raise ValueError(f"The result is an indexed PNG, so OUT must end in .png, but it is {target.name}")
    pixels = load_pixels(source)
    result = fastem.quantize(pixels, k, random_state=seed, n_threads=threads)
    with Image.open(source) as original:
        profile = original.info.get("icc_profile") if original.mode in ("RGB", "RGBA", "P") else None
    result.save(target, compress_level=3, icc_profile=profile)
    if plot:
        save_figure(plot, lambda axes: fastem.plot.quantized(pixels, result, axes=axes), 2)
    (height, width), ratio, size = result.indices.shape, result.compression_ratio, target.stat().st_size
    if as_json:
        print(
            json.dumps(
                {"width": width, "height": height, "k": len(result.palette), "compression_ratio": ratio, "bytes": size}
            )
        )
    else:
        print(f"{target}: {width} x {height} pixels, {len(result.palette)} colors, {size:,} bytes")
        print(f"Compression ratio of palette and indices to raw pixels: {ratio:.2f}")
