"""One data set in many CSV dialects and layouts, and the options that resolve ambiguous files."""

import bz2
import datetime
import gzip
import io
import json

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastem

from ..cli_helpers import (
    ROWS,
    YES_NO_ROWS,
    assert_rows_clustered,
    format_rows,
    get_fit_error,
    run_cli,
    run_fit,
    try_fit,
)

FRAME = pd.DataFrame(ROWS, columns=list("abc"))
CSV_BODY = format_rows(ROWS)
CLEAN_CSV = "a,b,c\n" + CSV_BODY
EUROPEAN_CSV = CLEAN_CSV.replace(",", ";").replace(".", ",")
LONG_ROWS = np.tile(ROWS, (30, 1))  # exceeds the rows and bytes sampled for format inference


def format_with_savetxt(**options):
    text = io.StringIO()
    np.savetxt(text, ROWS, **options)
    return text.getvalue()


def prepend_column(name, make_value, **options):
    """Return `FRAME` as CSV with a leading column `name` whose values are `make_value(row_index)`."""
    return FRAME.set_axis(pd.Index([make_value(i) for i in range(200)], name=name)).to_csv(**options)


WITH_HEADER = {
    "savetxt": format_with_savetxt(header="a b c", footer="the end"),
    "savetxt with commas": format_with_savetxt(header="made by a script\na,b,c", delimiter=","),
    "savetxt, aligned": format_with_savetxt(header="   a        b        c", fmt="%8.2f"),
    "a hash on the header": "#" + CLEAN_CSV,
    "a long preamble": "# a remark, with a comma\n" * 700 + CLEAN_CSV,
    "comments between rows": "a,b,c\n" + format_rows(ROWS[:90]) + "# day 2\n#1.0,2.0,3.0\n" + format_rows(ROWS[90:]),
    "settings of an instrument": "".join(f"Setting {i}: on\n" for i in range(40)) + "[Data]\n" + CLEAN_CSV,
    "padded details": "Report,,\nRows,200,\nExported,2024-01-31,\n,,\n" + CLEAN_CSV,
    "a padded title and text first": "Report,,,\nRows,200,,\n" + prepend_column("name", lambda i: f"n{i}"),
    "footnotes": CLEAN_CSV + "\nSource: our survey, 2024\n\n* provisional\n",
    "padded footnotes": prepend_column("name", lambda i: f"n{i}") + ",,,\nSource: our survey,,,\n",
    "units": "a,b,c\nmm,°C,%\n" + CSV_BODY,
    "one unit": "a,b,c\n,[kg],\n" + CSV_BODY,
    "units and kinds": "TOA5,station,CR1000,1234,os\na,b,c\nm,m,s\nAvg,Avg,Smp\n" + CSV_BODY,
    "groups above": "size,,mass\n" + CLEAN_CSV,
    "repeated groups above": "size,size,mass\n" + CLEAN_CSV,
    "a gap below the header": "a,b,c\n\n" + CSV_BODY,
    "a header typed with spaces": "a, b, c\n" + CSV_BODY,
    "a title and a header with spaces": "My data\na, b, c\n" + CSV_BODY,
    "doubled line ends": CLEAN_CSV.replace("\n", "\r\r\n"),
    "Excel's sep line": "sep=;\n" + EUROPEAN_CSV,
    "write.csv2": prepend_column("", lambda i: str(i + 1), sep=";", decimal=",", quoting=2),
    "write.table with commas": '"a","b","c"\n' + format_rows([f'"{3 * i}"', *row] for i, row in enumerate(ROWS)),
    "write.table without quotes": "a b c\n" + format_rows(([i + 1, *row] for i, row in enumerate(ROWS)), " "),
    "write.table with text": '"car" "a" "b" "c"\n'
    + format_rows(([f'"{i}"', '"Fiat 128, red"', *row] for i, row in enumerate(ROWS)), " "),
    "blanks and decimal commas": EUROPEAN_CSV.replace(";", " "),
    "tabs and decimal commas": EUROPEAN_CSV.replace(";", "\t"),
    "a printed frame": FRAME.to_string(),
    "a Markdown table": "| a | b | c |\n|---|---|---|\n" + "".join(f"| {a} | {b} | {c} |\n" for a, b, c in ROWS),
    "a filtered index": prepend_column("X", lambda i: 3 * i + i % 2),
    "a shuffled index": prepend_column("key", lambda i: i * 77 % 200),
    "a counter of floats": prepend_column("n", float),
    "a column named #": prepend_column("#", lambda i: i + 1),
    "colours": prepend_column("colour", lambda i: f"#{i:02x}aa00"),
    "a key in small letters": prepend_column("customerid", lambda i: 15_600_000 + i * i * 7 % 99_991),
    "account numbers": prepend_column("account", lambda i: 10**17 + i * 98_765_432_101),
    "quotes after blanks": '"n", "a", "b", "c"\n'
    + format_rows((['"Lee, J"', *(f'"{x}"' for x in row)] for row in ROWS), ", "),
    "postcodes": prepend_column("zip", lambda i: f"{i % 50 * 1234:05}"),
    "tickets": prepend_column("ticket", lambda i: f"PC {i}" if i % 4 == 0 else str(i * 1237)),
    "ordinals": prepend_column("class", lambda i: ["1st", "2nd", "3rd", "3rd"][i % 4]),
    "times": prepend_column("time", lambda i: f"2024-01-31 10:{i % 60:02}:00"),
    "dotted dates": prepend_column("Tag", lambda i: f"{i % 28 + 1:02}.01.2024", sep=";", decimal=","),
    "serial dates": prepend_column("date", lambda i: 45_000 + i // 3),
    "commas in tabbed text": prepend_column("name", lambda i: f"Lee, {i}, Jr", sep="\t"),
    "a column of NA": prepend_column("none", lambda i: "NA"),
    "currencies and percents": "a,b,c\n" + format_rows([f"${a}", f"{b} €", f"{c}%"] for a, b, c in ROWS),
    "UTF-16 without a mark": CLEAN_CSV.encode("utf-16-le"),
    "UTF-16 with tabs": ("Größen\r\n" + CLEAN_CSV.replace(",", "\t")).encode("utf-16"),
}
WITHOUT_HEADER = {
    "savetxt": format_with_savetxt(),
    "savetxt under a remark": format_with_savetxt(header="Made on a Monday in May"),
    "decimal commas": CSV_BODY.replace(",", ";").replace(".", ","),
    "decimal commas between tabs": CSV_BODY.replace(",", "\t").replace(".", ","),
    "blanks, then a tab": "".join(f'{a:<8}{b:<8}{c:<8}\t"ford torino"\n' for a, b, c in ROWS),
    "a class at the end": format_rows([*row, "Iris-setosa"] for row in ROWS),
}


@pytest.mark.slow
@pytest.mark.parametrize("variant", WITH_HEADER)
def test_files_with_header(tmp_path, variant):
    result = run_fit(tmp_path, WITH_HEADER[variant], "--labels", tmp_path / "out.csv")
    assert result["columns"] == ["a", "b", "c"]
    assert_rows_clustered(result)
    assert_rows_clustered(run_fit(tmp_path, None, "--columns", "a,b,c", name="out.csv"))


@pytest.mark.parametrize("variant", WITHOUT_HEADER)
def test_files_without_header(tmp_path, variant):
    assert_rows_clustered(run_fit(tmp_path, WITHOUT_HEADER[variant]))


@pytest.mark.parametrize("names", ["2021,2020,2019", "2019,2020,total", "0,1,target"])
def test_numbers_as_names(tmp_path, names):
    assert run_fit(tmp_path, f"{names}\n{CSV_BODY}")["columns"] == names.split(",")


def test_wavelengths_as_names(tmp_path):
    assert_allclose(
        scan_content(tmp_path, "400.5,402,403.5,405,406.5,408\n" + format_rows(np.c_[ROWS, ROWS])), np.c_[ROWS, ROWS]
    )


def scan_content(directory, content, **options):
    (directory / "data.csv").write_bytes(content.encode())
    return np.vstack(list(fastem.scan(directory / "data.csv", **options)))


@pytest.mark.filterwarnings("ignore:.*Units")
@pytest.mark.parametrize(
    ("content", "values"),
    [
        ('x,y\n"1,234.5",1\n12.5,7\n', [1234.5, 12.5]),
        ('x,y\n"1,234",1.5\n"12,500",7\n', [1234, 12500]),
        ('x,y\n"1,234,567",1\n"12,500",7\n', [1234567, 12500]),
        ('x,y\n"12,34,567.5",1\n5,7\n', [1234567.5, 5]),
        ("x;y\n1.234,5;1\n12,5;7\n", [1234.5, 12.5]),
        ("x;y\n1.260;1,5\n12.500;7\n", [1260, 12500]),
        ("x;y\n1.260;1.5\n12.500;7\n", [1.26, 12.5]),
        ("x;y\n1,260;1\n12,500;7\n", [1.26, 12.5]),
        ("x;y\n1\u00a0234,5;1\n\u22122;7\n", [1234.5, -2]),
        ("x;y\n1'234.5;1\n12.5;7\n", [1234.5, 12.5]),
        ("x,y\n1.260,1\n12.500,7\n", [1.26, 12.5]),
        ('x,y\n"($1,234.50)",1\n-$3.00,7\n$4.00,7\n', [-1234.5, -3, 4]),
        ("x,y\n.,1\n#NULL!,7\n\\N,2\n .5,2\n", [np.nan, np.nan, np.nan, 0.5]),
        ("x y\n 3\n1.5 4\n2.5 7\n", [np.nan, 1.5, 2.5]),
        ("x\ty\tz\n\t3\t1\n1.5\t\t1\n2.5\t7\t1\n", [np.nan, 1.5, 2.5]),
        ("-0,257\n1,05\n2,5\n3,07\n", [-0.257, 1.05, 2.5, 3.07]),
        (",0\n0,1.5\n1,2.5\n2,3.5\n", [1.5, 2.5, 3.5]),
        ("t|x\nLee, J|1.5\nLee, K|2.5\n", [1.5, 2.5]),
        ("t x\na;b 1.5\na;b 2.5\n", [1.5, 2.5]),
        ("x\n39.1 mm\n40.2 mm\n38 mm\n", [39.1, 40.2, 38]),
    ],
)
def test_notations(tmp_path, content, values):
    assert_allclose(scan_content(tmp_path, content)[:, 0], values)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN_CSV.replace(",", ":"), ["--separator", ":"]),
        (CLEAN_CSV.replace("a,", "温度℃,").encode("cp932"), ["--encoding", "cp932"]),
        ("a,b,c\n" + format_rows(ROWS[:9]) + "-,-,-\n" + format_rows(ROWS[9:]), ["--missing", "-"]),
        ("7,8,9\n" + CLEAN_CSV, ["--skip", "1"]),
        ("a,b,c\n1,2,3\n\nSecond table\n" + CLEAN_CSV, ["--skip", "4"]),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_error_names_relevant_option(tmp_path, content, options):
    assert options[0] in get_fit_error(tmp_path, content, "--model", "gmm")
    result = run_fit(tmp_path, content, "--model", "gmm", *options)
    assert_allclose(sorted(result["centres"]), sorted(run_fit(tmp_path, CLEAN_CSV)["centres"]), atol=1e-3)


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("x,y\n" + "1.5,2.5\n3.5,1.5\n" * 20 + "oops,1\n2.5,0.5\n", {}, "missing='oops'"),
        ("1.5,oops\n" + "1.5,2.5\n3.5,1.5\n", {}, "header=True or header=False"),
        (CLEAN_CSV + "1\n", {}, "pass separator="),
        ("x\n1,5\n2,5\n3,5\n", {}, "decimal=','"),
        (CLEAN_CSV, {"skip": 999}, "skip=999"),
        (CLEAN_CSV, {"encoding": "nothing"}, "encoding= must be"),
    ],
    ids=["missing", "header", "separator", "decimal", "skip", "encoding"],
)
def test_scan_error_names_python_parameters(tmp_path, content, options, expected):
    with pytest.raises(ValueError, match=expected) as error:
        scan_content(tmp_path, content, **options)
    assert "--" not in str(error.value)


def test_scan_warning_names_python_parameter(tmp_path):
    with pytest.warns(UserWarning, match="numbers among words; missing="):
        scan_content(tmp_path, prepend_column("w", lambda i: "<0.5" if i % 3 else i / 8))


def test_ambiguous_decimal_point_warns(tmp_path):
    assert "--decimal" in try_fit(tmp_path, "x\ty\n10.260\t1\n12.500\t7\n").stderr


def test_one_column_of_decimal_commas(tmp_path):
    assert "--decimal" in get_fit_error(tmp_path, "x\n1,5\n2,5\n3,5\n")
    assert_allclose(scan_content(tmp_path, "x\n1,5\n2,5\n3,5\n", decimal=",")[:, 0], [1.5, 2.5, 3.5])


def test_late_ambiguous_decimal_mark_raises(tmp_path):
    assert "--decimal" in get_fit_error(tmp_path, "x;y\n" + "5;6\n" * 3000 + "1.260;7\n")


@pytest.mark.parametrize(
    ("make_value", "reason"),
    [
        (lambda i: f"{i} kg" if i % 2 else f"{i} g", "mixed units"),
        (lambda i: "<0.5" if i % 3 else i / 8, "numbers among words"),
        (lambda i: str([i / 8, 0.5]), "vectors as text"),
    ],
)
def test_unparsable_numeric_column_warns(tmp_path, make_value, reason):
    assert f"is left out ({reason}" in try_fit(tmp_path, prepend_column("w", make_value)).stderr


@pytest.mark.parametrize("first_lines", ["x\nabout 5", "x\n#DIV/0!", "x\nrefused", "x,y\n-,-"])
def test_invalid_first_row_is_not_units_row(tmp_path, first_lines):
    assert "at line 2" in get_fit_error(tmp_path, f"{first_lines}\n" + format_rows(ROWS[:, : 1 + ("," in first_lines)]))


def test_category_normalization(tmp_path):
    content = "a\n" + "é b\ne\u0301\u00a0b\nc\nNA\n" * 5
    process = try_fit(tmp_path, content, "--model", "categorical", "--save", tmp_path / "model")
    assert "can't determine this model" in process.stderr  # two classes from one column
    assert list(fastem.load(tmp_path / "model").categories_[0]) == ["c", "é b"]
    assert "both 'C' and 'c'" in try_fit(tmp_path, content + "C\n", "--model", "categorical").stderr


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_late_non_ascii_character(tmp_path, encoding):
    content = "a,b,c,name\n" + format_rows([*row, "Ann"] for row in LONG_ROWS) + "9,9,9,Zoë\n"
    run_fit(tmp_path, content.encode(encoding), "--labels", tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv")["name"].iloc[-1] == "Zoë"


def test_late_numeric_values(tmp_path):
    content = "a,b,c,d\n" + format_rows([*row, 2.5 if i > 5000 else ""] for i, row in enumerate(LONG_ROWS))
    assert scan_content(tmp_path, content)[-1, 3] == 2.5
    assert scan_content(tmp_path, content.replace(",2.5\n", ",2.5 kg\n"), columns="d")[-1, 0] == 2.5


def test_frequencies_and_sorted_values_are_not_counters(tmp_path):
    assert run_fit(tmp_path, "x,n\n" + format_rows([i, 3] for i in range(30)), "--weights", "n")["columns"] == ["x"]
    assert run_fit(tmp_path, prepend_column("income", lambda i: 20_000 + i * i))["columns"][0] == "income"


@pytest.mark.parametrize(
    "content",
    [
        '"a" "b" "c"\n'
        + format_rows(([f'"n{i}"', *(f'"{string}"' for string in row)] for i, row in enumerate(YES_NO_ROWS)), " "),
        "a b c\n" + format_rows(YES_NO_ROWS, " "),
        pd.DataFrame(YES_NO_ROWS, columns=list("abc")).to_csv(),
        "id,a,b,c\n,Response,Response,Response\n" + format_rows([i, *row] for i, row in enumerate(YES_NO_ROWS)),
        "id,a,b,c\nYour number,Tea?,Coffee?,Juice?\n" + format_rows([i, *row] for i, row in enumerate(YES_NO_ROWS)),
        "a,b,c\nunsure,unsure,unsure\n" + format_rows(YES_NO_ROWS[1:]),
        "My survey,,\n,,\na,b,c\n" + format_rows(YES_NO_ROWS),
    ],
    ids=["write.table", "blanks", "pandas", "a row of kinds", "questions", "a rare respondent", "a title"],
)
def test_string_columns(tmp_path, content):
    result = run_fit(tmp_path, content, "--model", "categorical")
    assert (result["n_rows"], result["columns"]) == (200, ["a", "b", "c"])


def test_missing_option_replaces_default_markers(tmp_path):
    content = "a\n" + "NA\nEU\nrefused\n" * 5
    process = try_fit(tmp_path, content, "--model", "categorical", "--missing", "refused", "--save", tmp_path / "model")
    assert "can't determine this model" in process.stderr  # two classes from one column
    assert list(fastem.load(tmp_path / "model").categories_[0]) == ["EU", "NA"]


def test_compressed_text(tmp_path):
    assert_rows_clustered(run_fit(tmp_path, bz2.compress(FRAME.to_string().encode()), name="data.txt.bz2"))
    assert "truncated" in get_fit_error(
        tmp_path, gzip.compress(format_rows(LONG_ROWS).encode())[:-200], name="data.csv.gz"
    )
    assert ".gz" in get_fit_error(tmp_path, gzip.compress(CLEAN_CSV.encode()))


def test_standard_input(tmp_path):
    process = run_cli("fit", "-", "-k", 2, "--json", "--labels", tmp_path / "out.csv", stdin=EUROPEAN_CSV.encode())
    assert_rows_clustered(json.loads(process.stdout))
    assert_allclose(pd.read_csv(tmp_path / "out.csv")[list("abc")], ROWS)
    assert "standard input is empty" in run_cli("fit", "-").stderr


def test_workbook(tmp_path):
    book = openpyxl.Workbook()
    sheet = book.create_sheet("Data")
    sheet["B3"] = "Measurements, by hand"
    sheet.append([])
    sheet.append([None, "No", "day", "a", "b", "c"])
    for i, row in enumerate(ROWS):
        sheet.append([None, i + 1, datetime.date(2024, 1, 1 + i % 28), *row])
    book.create_sheet("Notes").append(["none"])
    book.save(tmp_path / "data.xlsx")
    result = run_fit(tmp_path, None, name="data.xlsx")
    assert_rows_clustered(result)
    assert "--sheet" in result["notes"][0]
    assert fastem.scan(tmp_path / "data.xlsx", list("abc"), sheet="Data", skip=4).shape == (200, 3)
    assert "'Notes'" in get_fit_error(tmp_path, None, "--sheet", "Other", name="data.xlsx")
    sheet["E9"] = "#DIV/0!"
    book.save(tmp_path / "data.xlsx")
    assert "'#DIV/0!' at line 9" in get_fit_error(tmp_path, None, name="data.xlsx")
    assert "no workbook" in get_fit_error(tmp_path, CLEAN_CSV, name="data.xlsx")
