"""Real-world file formats, based on public bug reports."""

import csv
import gzip
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastem

from ..cli_helpers import ROWS, TRUE_LABELS, YES_NO_ROWS, assert_rows_clustered, format_rows, get_fit_error, run_fit


@pytest.mark.parametrize("name", ["No", "customerid", "RowNumber", "Unnamed: 0.1", "...1", None])
def test_row_counter_is_excluded(tmp_path, name):
    """A first column of 1, 2, ..., n is excluded from the features."""
    header = f"{name},a,b,c\n" if name else ""
    assert_rows_clustered(run_fit(tmp_path, header + format_rows([i + 1, *row] for i, row in enumerate(ROWS))))


@pytest.mark.parametrize(("separator", "scale"), [("\t", 70), (";", 1000)], ids=["tab", "semicolon"])
def test_period_as_thousands_separator(tmp_path, separator, scale):
    """1.260 for 1260 is parsed correctly or raises an error; it is never silently 1.26."""
    amounts = (ROWS[:, 1] * scale).astype(int)
    rows = ([int(row[0]), f"{amount:,}".replace(",", ".")] for row, amount in zip(ROWS, amounts, strict=True))
    content = format_rows([["age", "amount"], *rows], separator)
    options = []
    if amounts.min() >= 1000:  # indistinguishable from a decimal point
        assert "--decimal" in get_fit_error(tmp_path, content)
        options = ["--decimal", ","]
    result = run_fit(tmp_path, content, *options)
    assert np.average(np.array(result["centres"])[:, 1], weights=result["sizes"]) == pytest.approx(amounts.mean())


@pytest.mark.parametrize("variant", ["fixed", "variable"])
def test_parquet_embedding_column(tmp_path, variant):
    """A list<float> column is clustered as its 16 numbers."""
    vectors = (np.random.default_rng(0).normal(size=(200, 16)) + 3 * TRUE_LABELS[:, None]).astype(np.float32)
    column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), 16) if variant == "fixed" else list(vectors)
    pq.write_table(pa.table({"id": range(200), "embedding": column}), tmp_path / "data.parquet")
    result = run_fit(tmp_path, None, "--columns", "embedding", name="data.parquet")
    assert (result["n_features"], result["sizes"]) == (16, [100, 100])


@pytest.mark.parametrize("marker", ["nan", "<NA>"])
def test_missing_markers_in_string_columns(tmp_path, marker):
    """Python's and pandas' missing-value markers are parsed as missing, like NaN, and not as categories."""
    answers = np.where(np.random.default_rng(2).random(YES_NO_ROWS.shape) < 0.1, marker, YES_NO_ROWS)
    run_fit(tmp_path, "a,b,c\n" + format_rows(answers), "--model", "categorical", "--save", tmp_path / "model.fastem")
    assert [list(categories) for categories in fastem.load(tmp_path / "model.fastem").categories_] == [
        ["no", "yes"]
    ] * 3


def test_quoted_na_is_category(tmp_path):
    """A class whose rows all say "NA" in quotes (North America) is not silently reported as 100% EU."""
    rows = (['"NA"' if label else '"EU"', *row] for label, row in zip(TRUE_LABELS, YES_NO_ROWS, strict=True))
    result = run_fit(tmp_path, "region,a,b,c\n" + format_rows(rows), "--model", "categorical")
    assert sorted(center[0] for center in result["centres"]) == ["EU (100%)", "NA (100%)"]


@pytest.mark.parametrize("model", ["categorical", "kmeans"])
def test_export_with_three_header_rows(tmp_path, model):
    """Question texts and import ids under the names are not respondents, and the 200 that follow are read."""
    preamble = io.StringIO()
    ids = [json.dumps({"ImportId": f"QID{j}"}) for j in (1, 2, 3)]
    csv.writer(preamble, lineterminator="\n").writerows([["Q1", "Q2", "Q3"], ["Tea?", "Coffee?", "Juice?"], ids])
    content = preamble.getvalue() + format_rows(YES_NO_ROWS if model == "categorical" else ROWS)
    assert run_fit(tmp_path, content, "--model", model)["n_rows"] == 200


def test_question_marks_are_missing(tmp_path):
    """The UCI marker "?" in a numeric column is a missing value for a mixture."""
    rows = ([row[0], "?" if i % 17 == 5 else row[1], row[2]] for i, row in enumerate(ROWS))
    assert_rows_clustered(run_fit(tmp_path, format_rows(rows), "--model", "gmm", name="table.data"), 0.1)


@pytest.mark.parametrize("variant", ["padded", "named_rows", "double_tabs"])
def test_aligned_columns(tmp_path, variant):
    """A run of whitespace is one separator, as for np.loadtxt and R's read.table."""
    if variant == "double_tabs":
        content = "".join(("\t\t" if i % 30 == 7 else "\t").join(map(str, row)) + "\n" for i, row in enumerate(ROWS))
    else:
        names = [f"S{i}".ljust(6) * (variant == "named_rows") for i in range(200)]
        content = format_rows(([name, *(f"{x:8.2f}" for x in row)] for name, row in zip(names, ROWS, strict=True)), "")
    assert_rows_clustered(run_fit(tmp_path, content, name="table.data"))


@pytest.mark.parametrize("separator", [" ", "\t"], ids=["space", "tab"])
def test_r_write_table(tmp_path, separator):
    """R's default: a header with one field fewer than the rows means that the first column holds row names."""
    content = format_rows([['"a"', '"b"', '"c"'], *([f'"{i + 1}"', *row] for i, row in enumerate(ROWS))], separator)
    assert_rows_clustered(run_fit(tmp_path, content, name="table.txt"))


@pytest.mark.parametrize(
    ("preamble", "footer"), [("# site,north,pier\n# unit,m,m\n", ""), ("", "# end\n")], ids=["top", "end"]
)
def test_comment_lines(tmp_path, preamble, footer):
    """Lines that begin with # around a table of numbers are comments."""
    assert_rows_clustered(run_fit(tmp_path, preamble + "a,b,c\n" + format_rows(ROWS) + footer))


@pytest.mark.parametrize("variant", ["cp1252", "utf-16", "gzip"])
def test_common_encodings(tmp_path, variant):
    """Excel's cp1252 CSV, its UTF-16 text and .csv.gz are read."""
    text = "größe,b,c\n" + format_rows(ROWS)
    content = gzip.compress(text.encode()) if variant == "gzip" else text.encode(variant)
    assert_rows_clustered(run_fit(tmp_path, content, name="data.csv" + ".gz" * (variant == "gzip")))


@pytest.mark.parametrize("note", ["", "checked"], ids=["empty", "late_word"])
def test_column_empty_for_2000_rows(tmp_path, note):
    """A text column without numbers is excluded from a long file, as from a short one."""
    rows = ([*row, note * (i == 2500)] for i, row in enumerate(np.tile(ROWS, (15, 1))))
    assert run_fit(tmp_path, "a,b,c,note\n" + format_rows(rows))["columns"] == ["a", "b", "c"]


def test_partitioned_parquet_directory(tmp_path):
    """A directory of part files, as Spark and Dask write it, is read as one data set."""
    (tmp_path / "data.parquet").mkdir()
    for part, rows in enumerate(np.split(ROWS, 2)):
        pq.write_table(pa.table(dict(zip("abc", rows.T, strict=True))), tmp_path / f"data.parquet/part-{part}.parquet")
    assert_rows_clustered(run_fit(tmp_path, None, name="data.parquet"))


def test_r_write_csv_of_factors(tmp_path):
    """A first line that starts with an empty quoted field is a header, and the first column holds row names."""
    rows = ([f'"{i + 1}"', *(f'"{string}"' for string in row)] for i, row in enumerate(YES_NO_ROWS))
    result = run_fit(tmp_path, format_rows([['""', '"a"', '"b"', '"c"'], *rows]), "--model", "categorical")
    assert (result["n_rows"], result["columns"]) == (200, ["a", "b", "c"])


def test_values_with_units(tmp_path):
    """A column of measurements such as "39.1 mm" is read, not left out as text."""
    assert_rows_clustered(run_fit(tmp_path, "a,b,c\n" + format_rows([f"{a} mm", b, c] for a, b, c in ROWS)))


def test_labels_format_follows_suffix(tmp_path):
    """--labels out.parquet writes Parquet."""
    run_fit(tmp_path, "a,b,c\n" + format_rows(ROWS), "--labels", tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").num_rows == 200
