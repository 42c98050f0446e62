"""Decoding, decompression and comments in text files."""

import gzip

import numpy as np
import pandas as pd
import pytest

import fastem
from fastem.io.csv import text

from ..cli_helpers import ROWS, format_rows, run_fit

CSV_BODY = format_rows(ROWS)
ASCII_PREFIX = "a,b,c,name\n" + CSV_BODY.replace("\n", ",Ann\n")


def read_rows(path, **options):
    return np.vstack(list(fastem.scan(path, **options)))


@pytest.fixture(params=[text.BLOCK_BYTES, 1000], ids=["one block", "many blocks"])
def block_bytes(request, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", request.param)


@pytest.mark.parametrize("comment", ['# new probe,"long type', '#probe,2,"long type', '# a,"b ""c"" d'])
@pytest.mark.parametrize("repeats", [1, 20])
def test_quote_in_comment_does_not_drop_rows(tmp_path, block_bytes, comment, repeats):
    (tmp_path / "data.csv").write_text("a,b,c\n" + f"{CSV_BODY * repeats}{comment}\n" * 2 + CSV_BODY)
    np.testing.assert_array_equal(read_rows(tmp_path / "data.csv"), np.tile(ROWS, (2 * repeats + 1, 1)))


def test_hash_in_multiline_field_is_data(tmp_path, block_bytes):
    notes = ["first\n# heading", "list\n#tag,", 'say\n# so,"hi"', "two\nlines"] * 50
    frame = pd.DataFrame({"order": [f"#{i}" for i in range(200)], "note": notes, "copy": notes, "a": ROWS[:, 0]})
    frame.to_csv(tmp_path / "data.csv", index=False, lineterminator="\n")
    assert read_rows(tmp_path / "data.csv", columns=["note", "copy", "a"]).tolist() == frame.iloc[:, 1:].values.tolist()


def test_late_cp1252_comment_is_skipped(tmp_path):
    path = tmp_path / "late.csv"
    path.write_text(f"a,b,c\n{CSV_BODY * 100}# 20 \N{DEGREE SIGN}C\n{CSV_BODY}", encoding="cp1252")
    with pytest.warns(UserWarning, match="Read as cp1252.*encoding="):
        assert read_rows(path).shape == (20_200, 3)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*Read as cp1252")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("name", ["größe", "crème brûlée", "µg/l", "5 €"])
def test_single_non_ascii_field(tmp_path, block_bytes, encoding, name):
    (tmp_path / "data.csv").write_text(f"{ASCII_PREFIX}1,2,3,{name}\n", encoding=encoding)
    assert read_rows(tmp_path / "data.csv", columns=["a", "name"])[-1].tolist() == [1, name]


def test_bytes_undefined_in_cp1252(tmp_path):
    content = (ASCII_PREFIX + "10,10,10,Besançon\n" * 20).encode("mac_roman")
    result = run_fit(tmp_path, content, "--labels", tmp_path / "out.csv")
    assert (result["n_rows"], result["n_features"]) == (220, 3)
    assert "undecodable" not in str(result["notes"])
    assert "'name' has undecodable" in str(run_fit(tmp_path, content, "--model", "mixed")["notes"])


def test_uppercase_compression_suffix_is_read(tmp_path):
    (tmp_path / "OUT.CSV.GZ").write_bytes(gzip.compress(f"a,b,c\n{CSV_BODY}".encode()))
    assert read_rows(tmp_path / "OUT.CSV.GZ").shape == (200, 3)
