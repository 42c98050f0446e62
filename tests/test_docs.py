"""Documentation examples run and print what their pages show, and relative links resolve."""

import re
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
NUMBER = re.compile(r"-?\d+(?:,\d{3})*(?:\.\d+)?")
# A `python` block, and the `text` block of its output if one follows directly.
EXAMPLE = re.compile(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", re.DOTALL)

parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def assert_output_matches(actual, expected):
    """Compare the words exactly, and the numbers to 2% or one unit of the last decimal, as rounding varies by CPU."""
    assert NUMBER.sub("#", actual).split() == NUMBER.sub("#", expected).split()
    for actual_number, expected_number in zip(NUMBER.findall(actual), NUMBER.findall(expected), strict=True):
        unit = 10.0 ** -len(expected_number.partition(".")[2])
        expected_value = pytest.approx(float(expected_number.replace(",", "")), rel=0.02, abs=1.01 * unit)
        assert float(actual_number.replace(",", "")) == expected_value


@pytest.mark.slow
@parametrize_pages
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    matplotlib.use("Agg")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for code, expected_output in EXAMPLE.findall(page.read_text(encoding="utf-8")):
        exec(code, namespace)
        output = capsys.readouterr().out
        if expected_output:
            assert_output_matches(output, expected_output)
    plt.close("all")


@parametrize_pages
def test_links_resolve(page):
    links = re.findall(r"\]\(([^)#:]+)[#)]", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
