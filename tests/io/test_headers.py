"""Headers of two rows, merged cells, and headers whose names recur in the data."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

import fastem

from ..cli_helpers import ROWS, assert_rows_clustered, format_rows, run_fit

IDENTIFIED_ROWS = [[5000 + index // 2, *row] for index, row in enumerate(ROWS.tolist())]


def write_workbook(path, rows, merged_ranges):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    for cell_range in merged_ranges:
        workbook.active.merge_cells(cell_range)
    workbook.save(path)


def test_merged_two_row_header_keeps_identifier_name(tmp_path):
    header = [["ID", "Scores", None, None], [None, "algebra", "drawing", "music"]]
    write_workbook(tmp_path / "data.xlsx", header + IDENTIFIED_ROWS, ["A1:A2", "B1:D1"])
    result = run_fit(tmp_path, None, name="data.xlsx")
    assert (result["columns"], result["left_out"]) == (["algebra", "drawing", "music"], {"ID": "identifier"})


@pytest.mark.parametrize("header", ["ID,Scores,,\n,a,b,c\n", "ID,a,Scores,\n,,b,c\n"])
def test_two_row_header_in_text(tmp_path, header):
    result = run_fit(tmp_path, header + format_rows(IDENTIFIED_ROWS))
    assert (result["columns"], result["left_out"]) == (["a", "b", "c"], {"ID": "identifier"})
    assert_rows_clustered(result)


@pytest.mark.parametrize("offset", [0, 2])
def test_vertically_merged_cells_apply_to_all_rows(tmp_path, offset):
    shops = np.repeat(["north", "south", "east", "west"], 50).tolist()
    rows = [["shop", "a", "b", "c"], *([shop, *row] for shop, row in zip(shops, ROWS.tolist(), strict=True))]
    letter = "ABC"[offset]
    merged_ranges = [f"{letter}{start}:{letter}{start + 49}" for start in range(2 + offset, 202, 50)]
    write_workbook(tmp_path / "data.xlsx", [[]] * offset + [[None] * offset + row for row in rows], merged_ranges)
    assert np.vstack(list(fastem.scan(tmp_path / "data.xlsx", "shop")))[:, 0].tolist() == shops


@pytest.mark.parametrize("has_header", [True, False])
def test_checkbox_header_is_not_a_data_row(tmp_path, has_header):
    rng = np.random.default_rng(0)
    labels = np.arange(300) % 2
    columns = {
        option: np.where(rng.random(300) < np.where(labels == index % 2, 0.9, 0.1), option, "")
        for index, option in enumerate(["corn", "peas", "rice", "beans", "salad", "rolls"])
    }
    frame = pd.DataFrame(columns | {"portion": rng.choice(["small", "large"], 300)})
    frame.to_csv(tmp_path / "data.csv", index=False, header=has_header)
    assert fastem.scan(tmp_path / "data.csv", range(7)).shape == (300, 7)
