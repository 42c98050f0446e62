"""Draw the README's chart from the tables of results.md: `python -m benchmarks.chart`."""

import re
import statistics
from pathlib import Path

from matplotlib.figure import Figure

ROOT = Path(__file__).parents[1]
TICKS = 0.5, 1, 2, 5, 10, 20, 50, 100


def read_speedups(text: str) -> dict[str, list[float]]:
    """Return the column "Speedup" of each section that has one, by heading."""
    sections = re.findall(r"(?ms)^## (.*?)\n\n\| \| Speedup \|(.*?)(?=^## |\Z)", text)
    return {name: [*map(float, re.findall(r"(?m)^\|[^|]+\| ([\d.]+)x \|", table))] for name, table in sections}


def draw_chart(speedups: dict[str, list[float]]) -> Figure:
    names = sorted(speedups, key=lambda name: statistics.geometric_mean(speedups[name]))
    figure = Figure((8, 1 + 0.27 * len(names)), layout="constrained")
    axes = figure.subplots()
    for row, name in enumerate(names):
        axes.plot(speedups[name], [row] * len(speedups[name]), ".", color="0.6")
        axes.plot(statistics.geometric_mean(speedups[name]), row, "D", color="tab:blue")
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xscale="log", xlabel="Speedup over the fastest other library (◆ geometric mean)")
    axes.set_xticks(TICKS, [f"{tick:g}x" for tick in TICKS])
    axes.set_yticks(range(len(names)), names)
    axes.grid(axis="y", color="0.92")
    return figure


if __name__ == "__main__":
    results = (ROOT / "benchmarks" / "results.md").read_text(encoding="utf-8")
    draw_chart(read_speedups(results)).savefig(ROOT / "docs" / "speedups.png", dpi=90)
