import csv
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import fastem
from fastem.cli.options import ESTIMATOR_NAMES

from ..cli_helpers import run_cli
from ..estimator_helpers import make_data
from ..oracles import DATA_DIRECTORY, make_blobs, needs_data

X = (make_blobs(60, 2, 2, center_scale=6) * [1, 100]).round(2)
CLEAN_CSV = "width,mass\n" + "".join(f"{a},{b}\n" for a, b in X)
LINES = CLEAN_CSV.splitlines()


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_and_parse(command, text=CLEAN_CSV, expect_failure=False):
        (tmp_path / "data.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        process = run_cli(*command.split())
        assert bool(process.returncode) == expect_failure, process.stderr
        assert not expect_failure or len(process.stderr.splitlines()) == 1
        return (
            process.stderr if expect_failure else json.loads(process.stdout) if "--json" in command else process.stdout
        )

    return run_and_parse


CSV_VARIANTS = {
    "semicolons and decimal commas": CLEAN_CSV.replace(",", ";").replace(".", ","),
    "decimal commas, no header": "\n".join(LINES[1:]).replace(",", ";").replace(".", ","),
    "quoted decimal commas": "\n".join('"' + line.replace(",", '"|"') + '"' for line in LINES)
    .replace(".", ",")
    .replace("|", ","),
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "spaces": CLEAN_CSV.replace(",", " "),
    "spaces after commas": CLEAN_CSV.replace(",", ", "),
    "byte-order mark and CRLF": "\ufeff" + CLEAN_CSV.replace("\n", "\r\n"),
    "title": "Measurements\n\n" + CLEAN_CSV,
    "padded title": "Measurements,\n,\n" + CLEAN_CSV,
    "title with the separator": "Measurements, 2026\nBy hand, twice, indoors\n" + CLEAN_CSV,
    "no header": "\n".join(LINES[1:]),
    "empty rows": "\n" + CLEAN_CSV.replace("\n", "\n,\n \n\n"),
    "trailing separators": CLEAN_CSV.replace("\n", ",\n"),
    "years as names": "place,2019,2020\n" + "".join(f"p{i},{line}\n" for i, line in enumerate(LINES[1:])),
    "a separator after the header": CLEAN_CSV.replace("mass", "mass,"),
    "separators after the rows": CLEAN_CSV.replace("\n", ",\n").replace("mass,", "mass"),
    "lists, notes and an empty column": CLEAN_CSV.replace("\n", ",a;b,,\n")
    .replace("a;b,,", "tags,note,none", 1)
    .replace("b,,", "b,hm,", 1),
    "pandas index": pd.DataFrame(X).to_csv(),
    "text and identifiers": pd.DataFrame(X, columns=["a", "b"])
    .assign(ID=range(60), note='x, "y";\nz')
    .to_csv(index=False),
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variants(run_command, variant):
    result = run_command("fit data.csv -k 2 --no-standardize --json --labels out.csv", CSV_VARIANTS[variant])
    expected = fastem.KMeans(2, random_state=0).fit(X)
    assert (result["n_rows"], result["n_features"], result["objective"]) == (60, 2, expected.inertia_)
    assert_array_equal(pd.read_csv("out.csv")["cluster"], expected.labels_)


@pytest.mark.parametrize(
    ("command", "text", "message"),
    [
        ("", CLEAN_CSV.replace(LINES[7], "1.5,12 kg"), "'12 kg' at line 8 (row 6), column 'mass'"),
        ("", CLEAN_CSV + (LINES[1] + "\n") * 3000 + "oops,1", "'oops' at line 3062"),
        ("", "T\n\n" + CLEAN_CSV.replace(LINES[3], "NA,1"), "missing value at line 6, column 'width'"),
        ("", CLEAN_CSV + "1\n", "line 62 (row 60) has 1 fields"),
        ("", "a\tb\n1,234\t2\n5,678\t3\n", "decimals or thousands"),
        ("", "x\n1,5\n2,5\n3,5\n", "decimal marks"),
        ("", "1.5,oops\n" + "\n".join(LINES[1:]), "--header"),
        ("--encoding utf-8", CLEAN_CSV.encode("utf-16"), "--encoding"),
        ("", "", "empty"),
        ("", 'x,n\n1,a\n3,b\n5,"c\n7,d\n9,e\n', "from line 4, where a quote may be open"),
        ("", "name,x\nA,?\nB,4\nC,6\nD,8\n", "missing value at line 2"),
        ("", "name,x\nA,odd\nB,4\nC,6\nD,8\n", "'odd' at line 2"),
        ("", "0,1\n10,20\n11,21\n12,22\n", "--header"),
        ("", "x,y,z\n1,2\n3,4\n5,6\n", "has 3 field(s)"),
        ("", "x;y\n1.200;3\n2.500;4\n950;5\n", "decimals or thousands"),
        ("", "x,y\n1,12%\n2,0.13\n3,0.14\n", "'12%' at line 2"),
        ("", "n,x\na,1\nb,2\nTotal,3\n", "line 4 is a row of totals"),
        ("", "a,b\n", "no rows"),
        ("--columns width,height", CLEAN_CSV, "no column 'height'"),
        ("--weights width", "width,a\n1,2\n-1,3\n", "negative weight at line 3"),
        ("--model bernoulli", "a,b\n0,1\n1,2\n", "2 at line 3, column 'b'"),
        ("--by width --by mass", CLEAN_CSV, "--by takes one column"),
        ("--model binomial", CLEAN_CSV, "--trials"),
        ("--model nothing", CLEAN_CSV, "--model"),
        ("--labels data.csv", CLEAN_CSV, "another file"),
        ("--save nowhere/model", CLEAN_CSV, "nowhere"),
        ("-k 0", CLEAN_CSV, "-k"),
        ("-k 99", CLEAN_CSV, "n_clusters=99"),
    ],
    ids=lambda value: repr(value)[:12],
)
def test_errors_are_single_line(run_command, command, text, message):
    assert message in run_command(f"fit data.csv -k 2 {command}", text, expect_failure=True)


# A regression would require --target.
@pytest.mark.slow
@pytest.mark.parametrize("model", [model for model in ESTIMATOR_NAMES if model != "regression"])
def test_fit_save_and_predict(run_command, model):
    frame = pd.DataFrame(make_data(ESTIMATOR_NAMES[model], 300)[0], columns=list("abcdef"))
    if model == "categorical":
        frame["a"] = frame["a"].map({0: "none", 1: "some", 2: "all"})
    extra = "--trials 5" if model == "binomial" else "--standardize" if model in ("kmeans", "gmm") else ""
    command = f"fit data.csv --model {model} -k 3 --save model --labels fit.csv --plot out.png {extra}"
    assert "Columns used" in run_command(command, frame.to_csv(index=False))
    shuffled = frame[list("fedcba")].rename(columns=str.upper).assign(other=1).to_csv(index=False)
    run_command("predict model data.csv --labels new.csv", shuffled)
    assert_array_equal(pd.read_csv("new.csv")["cluster"], pd.read_csv("fit.csv")["cluster"])
    assert_array_equal(fastem.load("model").predict(frame), pd.read_csv("fit.csv")["cluster"])
    assert "no column 'a'" in run_command("predict model data.csv", expect_failure=True)


@pytest.mark.slow
def test_ranges_weights_and_other_formats(run_command):
    assert run_command("fit data.csv --model gmm -k 1..4 --covariance all --json")["k"] == 2
    weighted = run_command("fit data.csv -k 1 --weights n --json", "x,n\n0,3\n4,1\n")
    assert (weighted["centres"], weighted["left_out"]) == ([[1.0]], {"n": "weights"})
    np.save("data.npy", X)
    pd.DataFrame(X, columns=["a", "b"]).to_parquet("data.parquet")
    results = [
        run_command(f"fit data.{suffix} -k 2 --json --labels out.csv --save model")
        for suffix in ("csv", "parquet", "npy")
    ]
    assert_allclose([result["objective"] for result in results], results[0]["objective"])
    assert run_command("predict model data.csv").splitlines()[0] == "width,mass,cluster,distance"


def test_repeated_column_options_accumulate(run_command):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"spend": rng.normal(size=90), "region": rng.choice(3, 90), "plan": rng.choice(4, 90)})
    options = "--categorical region --categorical plan --columns spend,region --columns plan"
    result = run_command(f"fit data.csv --model mixed -k 2 --json {options}", frame.to_csv(index=False))
    assert result["columns"] == ["spend", "region", "plan"]
    assert {column["name"] for column in result["summary"]["columns"] if "levels" in column} == {"region", "plan"}


def test_formula_injection_is_escaped(run_command):
    run_command("fit data.csv -k 1 --labels out.csv", "=name,x\n=1+1,-1\n@a,+2\n-b,3\n")
    with open("out.csv", newline="") as file:
        assert [row[:2] for row in csv.reader(file)] == [["'=name", "x"], ["'=1+1", "-1"], ["'@a", "+2"], ["'-b", "3"]]


@pytest.mark.slow
def test_quantize_demo_and_warmup(run_command):
    Image.fromarray(np.random.default_rng(0).integers(256, size=(20, 30, 3), dtype=np.uint8)).save("in.png")
    assert (
        run_command("quantize in.png out.png -k 5 --json --plot both.png")["k"]
        == len(Image.open("out.png").getcolors())
        == 5
    )
    assert "image" in run_command("quantize data.csv out.png", expect_failure=True)
    assert "Gaussian mixture" in run_command("demo")
    assert "The kernels are in" in run_command("warmup --model categorical")


def test_help_skips_heavy_imports():
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "fastem", "fit", "--help"], capture_output=True, text=True
    )
    assert "--standardize" in process.stdout
    assert not any(name in process.stderr for name in ("numba", "sklearn", "numpy"))


@needs_data
def test_old_faithful(run_command):
    assert run_command(f"fit {DATA_DIRECTORY}/faithful.csv --model gmm -k 2 --json")["objective"] == pytest.approx(
        -1130.264, abs=5e-4
    )


@pytest.mark.parametrize(
    ("text", "n_rows"),
    [
        ("colour\nteal\nred\nblue\nred\nblue\nred\n", 6),
        ("smoker,drinker\n" + "smoker,no\nnever,yes\n" * 9, 18),
        ("smoker,no\nnever,yes\n" * 9, 18),
        ("Survey, 2026\nkids,pet\n" + "0,None\n1,cat\n3+,None\n" * 4, 12),
    ],
)
def test_string_columns(run_command, text, n_rows):
    assert run_command("fit data.csv --model categorical -k 1 --json", text)["n_rows"] == n_rows


def test_parquet_index_is_excluded(run_command):
    pd.DataFrame(X, pd.Index(np.arange(60) ** 2, name="customer"), ["a", "b"]).to_parquet("data.parquet")
    assert run_command("fit data.parquet -k 2 --json")["left_out"] == {"customer": "identifier"}


@pytest.mark.parametrize("note", ["plain", '"a,b"', '"a\rb"'])
def test_labels_csv_quoting_and_types(run_command, tmp_path, note):
    rows = [f"{x},,{note if x == 1 else 'c'}" for x in (1, 2, 3, 101, 102, 103)]
    run_command("fit data.csv --model gmm -k 2 --columns x --seed 0 --labels out.csv", "\n".join(["x,y,note", *rows]))
    lines = (tmp_path / "out.csv").read_bytes().decode().split("\r\n")
    lines = [line.rpartition(",")[0] for line in lines]  # drop the log-density column
    assert [line[:-10] for line in lines[1:-1]] == rows
    assert {line[-10:] for line in lines[1:-1]} == {",0,1.0,0.0", ",1,0.0,1.0"}
