"""Regenerate the tutorials' figures by running their `python` blocks: `python docs/make_figures.py`."""

import contextlib
import re
from pathlib import Path

import matplotlib
from PIL import Image

TUTORIAL_DIRECTORY = Path(__file__).resolve().parent / "tutorials"


def make_figures() -> None:
    """Write each tutorial's figures to `TUTORIAL_DIRECTORY` as palette PNGs, which are about a third of the size."""
    matplotlib.use("Agg")
    matplotlib.rcParams.update({"savefig.dpi": 90, "savefig.bbox": "tight"})
    with contextlib.chdir(TUTORIAL_DIRECTORY):
        for page in sorted(Path().glob("*.md")):
            blocks = re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
            exec("\n".join(blocks), {"__name__": "example"})
        for path in Path().glob("*.png"):
            Image.open(path).convert("RGB").quantize(256, Image.Quantize.FASTOCTREE).save(path, optimize=True)


if __name__ == "__main__":
    make_figures()
