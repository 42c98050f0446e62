"""Parquet column types, checksums and the order of parts."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import fastem

from ..cli_helpers import ROWS, run_fit, try_fit

COLUMNS = dict(zip("abc", ROWS.T, strict=True))
SPARK_VECTOR = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)


def read_rows(path, **options):
    return np.vstack(list(fastem.scan(path, **options)))


def make_spark_vector(row, is_sparse):
    if not is_sparse:
        return {"type": 1, "values": row.tolist()}
    return {"type": 0, "size": len(row), "indices": row.nonzero()[0].tolist(), "values": row[row != 0].tolist()}


@pytest.mark.parametrize("is_directory", [False, True])
def test_tensor_column_is_read(tmp_path, is_directory):
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(ROWS)
    pq.write_table(pa.table({"v": tensors, "c": ROWS[:, 0]}), tmp_path / "data.parquet")
    path = tmp_path if is_directory else tmp_path / "data.parquet"
    assert fastem.scan(path).columns == ["v[0]", "v[1]", "v[2]", "c"]
    assert_array_equal(read_rows(path), np.c_[ROWS, ROWS[:, 0]])
    assert run_fit(tmp_path, None, "--labels", tmp_path / "out.csv", name="data.parquet")["n_features"] == 4


@pytest.mark.parametrize("sparse_period", [1, 3, 1000], ids=["sparse", "mixed", "dense"])
def test_spark_vector_column_is_read(tmp_path, sparse_period):
    expected = np.where(ROWS > 10, ROWS, 0)
    vectors = [make_spark_vector(row, (index + 1) % sparse_period == 0) for index, row in enumerate(expected)]
    vectors[4], expected[4] = None, np.nan
    pq.write_table(pa.table({"features": pa.array(vectors, SPARK_VECTOR)}), tmp_path / "data.parquet")
    assert_array_equal(read_rows(tmp_path / "data.parquet"), expected)
    assert_array_equal(read_rows(tmp_path), expected)


@pytest.mark.parametrize("value", [{"x": 1.5}, ["tag"], [[1.5]], b"\xff", pd.Timedelta(1, "s")], ids=repr)
def test_unsupported_type_warns(tmp_path, value):
    pq.write_table(pa.table(COLUMNS | {"other": [value] * 200}), tmp_path / "data.parquet")
    with pytest.warns(UserWarning, match="'other'.*unsupported type"):
        assert_array_equal(read_rows(tmp_path / "data.parquet"), ROWS)
    process = try_fit(tmp_path, None, "--model", "mixed", name="data.parquet")
    assert process.returncode == 0
    assert "unsupported type" in process.stderr


@pytest.mark.parametrize("arrow_type", [pa.float64(), pa.int32(), pa.bool_(), pa.decimal128(9, 3)], ids=str)
def test_typed_null_column_is_left_out(tmp_path, arrow_type):
    pq.write_table(pa.table(COLUMNS | {"discount": pa.nulls(200, arrow_type)}), tmp_path / "data.parquet")
    assert run_fit(tmp_path, None, name="data.parquet")["left_out"] == {"discount": "empty"}


def test_null_string_column_is_left_out_unless_a_later_file_has_values(tmp_path):
    pq.write_table(pa.table(COLUMNS | {"plan": pa.nulls(200, pa.string())}), tmp_path / "0.parquet")
    pq.write_table(pa.table(COLUMNS | {"plan": ["free", "paid"] * 100}), tmp_path / "1.parquet")
    assert run_fit(tmp_path, None, "--model", "mixed", name="0.parquet")["left_out"] == {"plan": "empty"}
    model = fastem.MixedMixture(2, random_state=0).fit(fastem.scan(tmp_path / "*.parquet"))
    assert list(model.feature_names_in_) == ["a", "b", "c", "plan"]


def test_column_with_late_value_is_not_empty(tmp_path):
    pq.write_table(pa.table(COLUMNS | {"late": pa.nulls(200, pa.float64())}), tmp_path / "0.parquet")
    pq.write_table(pa.table(COLUMNS | {"late": [None] * 199 + [1.5]}), tmp_path / "1.parquet")
    for path in (tmp_path, tmp_path / "*.parquet", tmp_path / "1.parquet"):
        assert fastem.scan(path).columns == ["a", "b", "c", "late"]


def test_page_checksum_is_verified(tmp_path):
    path = tmp_path / "corrupt.parquet"
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False, "write_page_checksum": True}
    pq.write_table(pa.table(COLUMNS), path, **options)
    content = bytearray(path.read_bytes())
    content[content.index(ROWS[1, 0].tobytes()) + 6] ^= 0x40
    path.write_bytes(content)
    with pytest.raises(ValueError, match="damaged"):
        read_rows(path)


@pytest.mark.parametrize("pattern", ["", "*.parquet"])
def test_dask_parts_keep_row_order(tmp_path, pattern):
    dd.from_pandas(pd.DataFrame(COLUMNS), npartitions=12).to_parquet(tmp_path / "table")
    assert_array_equal(read_rows(tmp_path / "table" / pattern), ROWS)
