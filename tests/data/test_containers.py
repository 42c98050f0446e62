"""Directories, frames and arrays as third-party libraries produce them."""

import errno
import os
import pickle
import subprocess
import sys
import tempfile
import textwrap

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp
import xarray
from numpy.testing import assert_allclose, assert_array_equal

import fastem
from fastem.data import chunked

RNG = np.random.default_rng(0)
X = np.concatenate([RNG.normal(size=(100, 3)) + 6 * k for k in range(3)])
FRAME = pd.DataFrame(X, columns=list("abc"))
INITIAL_CENTERS = X[[0, 100, 200]]


def compute_inertia(rows):
    return fastem.KMeans(3, init=INITIAL_CENTERS).fit(rows).inertia_


def run_python(code, cwd=None, **env):
    """Run `code` in a subprocess with two threads."""
    env = os.environ | {"OMP_NUM_THREADS": "2", "NUMBA_NUM_THREADS": "2"} | env
    return subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)], env=env, cwd=cwd, capture_output=True, text=True, timeout=400
    )


def write_parquet(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(data), path)


# Files


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="has no such limit")
@pytest.mark.parametrize("input_format", ["npy", "fortran", "parquet"])
def test_more_files_than_descriptors(tmp_path, input_format):
    for part in range(1100):
        rows = X[part % 30 :: 30]
        if input_format == "parquet":
            write_parquet(tmp_path / f"{part:04}.parquet", dict(zip("abc", rows.T, strict=True)))
        else:
            np.save(tmp_path / f"{part:04}.npy", np.asfortranarray(rows) if input_format == "fortran" else rows)
    process = run_python(
        f"""
        import resource, fastem
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))  # macOS's usual limit; Linux has 1,024
        fastem.KMeans(3, random_state=0).fit(fastem.scan({"." if input_format == "parquet" else "*.npy"!r}))
        """,
        tmp_path,
    )
    assert process.returncode == 0, process.stderr[-200:]


def test_parquet_directory_skips_hidden_paths(tmp_path):
    for name in ("part-0.parquet", "_temporary/0/part-0.parquet", ".ipynb_checkpoints/part-0.parquet"):
        write_parquet(tmp_path / name, FRAME)
    assert fastem.scan(tmp_path).shape == pq.read_table(tmp_path).shape


def test_parquet_directory_reads_all_suffixes(tmp_path):
    for name in ("a.parquet", "b.pq"):
        write_parquet(tmp_path / name, FRAME)
    assert fastem.scan(tmp_path).shape == pq.read_table(tmp_path).shape


def test_hive_partition_columns(tmp_path):
    FRAME.assign(year=np.repeat([2020, 2021, 2022], 100)).to_parquet(tmp_path, partition_cols=["year"])
    assert fastem.scan(tmp_path, ["a", "year"]).shape == (300, 2)
    assert_array_equal(np.vstack(list(fastem.scan(tmp_path, "year")))[::100, 0], [2020, 2021, 2022])


def test_parquet_embedding_column(tmp_path):
    write_parquet(tmp_path / "e.parquet", {"embedding": pa.FixedSizeListArray.from_arrays(X.ravel(), 3)})
    assert fastem.scan(tmp_path / "e.parquet", ["embedding"]).shape == X.shape


def test_parquet_part_with_null_column(tmp_path):
    write_parquet(tmp_path / "0.parquet", FRAME)
    write_parquet(tmp_path / "1.parquet", FRAME.assign(c=None))
    assert fastem.scan(tmp_path).shape == pq.read_table(tmp_path).shape


def test_long_csv_field(tmp_path):
    (tmp_path / "t.csv").write_text(f"a,b,text\n1,2,{'x' * 140_000}\n3,4,y\n5,6,z\n")
    assert fastem.scan(tmp_path / "t.csv").shape == (3, 2)


def test_first_parquet_part_with_null_column(tmp_path):
    write_parquet(tmp_path / "0.parquet", FRAME.assign(c=None))
    write_parquet(tmp_path / "1.parquet", FRAME)
    assert fastem.scan(tmp_path).columns == ["a", "b", "c"]
    assert fastem.scan(tmp_path / "*.parquet").columns == ["a", "b", "c"]


@pytest.mark.slow
def test_scan_emits_no_resource_warning(tmp_path):
    FRAME.to_csv(tmp_path / "t.csv", index=False)
    process = run_python(
        "import fastem; fastem.scan('t.csv').shape", tmp_path, PYTHONWARNINGS="default::ResourceWarning"
    )
    assert "ResourceWarning" not in process.stderr


# Arrays and frames


def test_in_memory_xarray():
    assert compute_inertia(xarray.DataArray(X)) == pytest.approx(compute_inertia(X))


def test_sparse_with_strided_data():
    rows = sp.csr_array(X)
    data = np.c_[rows.data, rows.data]
    assert compute_inertia(sp.csr_array((data[:, 0], rows.indices, rows.indptr))) == pytest.approx(compute_inertia(X))


def test_column_named_collect():
    assert len(fastem.KMeans(3).fit(FRAME.assign(collect=FRAME.a > 3)).labels_) == 300


# Vector columns

VECTORS = {
    "pandas arrays": lambda: pd.DataFrame({"v": list(X[:, :2]), "c": X[:, 2]}),
    "pandas lists": lambda: pd.DataFrame({"v": X[:, :2].tolist(), "c": X[:, 2]}, index=np.arange(300)[::-1]),
    "pandas on Arrow": lambda: VECTORS["Arrow in chunks"]().to_pandas(types_mapper=pd.ArrowDtype),
    "polars lists": lambda: pl.DataFrame({"v": X[:, :2].tolist(), "c": X[:, 2]}),
    "polars arrays": lambda: pl.DataFrame({"v": X[:, :2], "c": X[:, 2]}),
    "Arrow in chunks": lambda: pa.Table.from_batches(pa.table({"v": X[:, :2].tolist(), "c": X[:, 2]}).to_batches(70)),
}


@pytest.mark.parametrize("input_format", VECTORS)
def test_vector_columns_of_frames(input_format):
    frame = VECTORS[input_format]()
    model = fastem.KMeans(3, init=INITIAL_CENTERS).fit(frame)
    assert model.inertia_ == compute_inertia(X)
    assert list(model.feature_names_in_) == ["v[0]", "v[1]", "c"]
    assert_array_equal(model.predict(frame[5:]), model.labels_[5:])
    assert fastem.KMeans(3, init=INITIAL_CENTERS[:, :2]).fit(frame["v"]).n_features_in_ == 2


def test_vector_column_is_not_copied():
    values = X.astype(np.float32)
    data = pa.table({"v": pa.FixedSizeListArray.from_arrays(values.ravel(), 3)})
    assert np.shares_memory(fastem.KMeans()._open_source(data, reset=True).chunk.X, values)


@pytest.mark.parametrize("in_file", [False, True])
def test_missing_and_ragged_vectors(tmp_path, in_file):
    def read_vectors(vectors):
        write_parquet(tmp_path / "v.parquet", {"v": vectors})
        source = fastem.scan(tmp_path / "v.parquet", "v") if in_file else pa.table({"v": vectors})
        return next(fastem.GaussianMixture()._open_source(source, reset=True).iterate_chunks()).X

    assert_array_equal(read_vectors([None, [1, None], [], [3, 4]]), [[np.nan] * 2, [1, np.nan], [np.nan] * 2, [3, 4]])
    with pytest.raises(ValueError, match="column 'v' has 3 numbers at row 1, but 2"):
        read_vectors([[1, 2], [3, 4, 5]])


# Directories and scan options


def test_spark_and_hive_directory(tmp_path):
    write_parquet(tmp_path / "year=2020/site=a/000000_0", FRAME.assign(year=2020))
    write_parquet(tmp_path / "year=2021/site=b/part-0.snappy.parquet", FRAME.assign(year=2021, a=np.arange(300) % 7))
    for filename in ("_SUCCESS", "README.md", "year=2020/.000000_0.crc"):
        (tmp_path / filename).write_text("x")
    rows = pickle.loads(pickle.dumps(fastem.scan(tmp_path)))
    assert (rows.columns, rows.ignored_text) == (["a", "b", "c", "year"], ["site"])
    assert_array_equal(np.vstack(list(rows))[:, [1, 3]], np.c_[np.tile(X[:, 1], 2), np.repeat([2020, 2021], 300)])


def test_truncated_or_modified_part(tmp_path):
    for name in ("0.parquet", "1.parquet"):
        write_parquet(tmp_path / name, FRAME)
    rows = fastem.scan(tmp_path)
    assert rows.shape == (600, 3)
    write_parquet(tmp_path / "1.parquet", FRAME[:10])
    assert rows.shape == (310, 3)
    os.truncate(tmp_path / "1.parquet", 100)
    with pytest.raises(ValueError, match=r"1\.parquet is truncated"):
        rows.get_chunk_descriptors()


def test_scan_format_options(tmp_path):
    (tmp_path / "t.txt").write_bytes("1:2\n身長:体重\n1.260:-999\n2.500:3,5\n".encode("cp932"))
    rows = fastem.scan(tmp_path / "t.txt", separator=":", decimal=",", encoding="cp932", missing=-999, skip=1)
    assert rows.columns == ["身長", "体重"]
    assert_array_equal(np.vstack(list(rows)), [[1260, np.nan], [2500, 3.5]])
    np.save(tmp_path / "t.npy", [[1, -999], [2, 3]])
    assert_array_equal(np.vstack(list(fastem.scan(tmp_path / "t.npy", missing=[-999]))), [[1, np.nan], [2, 3]])


def test_scan_warns_on_row_counter(tmp_path):
    write_parquet(tmp_path / "t.parquet", FRAME.assign(n=RNG.permutation(300)))
    with pytest.warns(UserWarning, match="'n'.*row counter"):
        assert_allclose(np.vstack(list(fastem.scan(tmp_path / "t.parquet"))), X)


@pytest.mark.filterwarnings("ignore:.*(Units|part of the header)")
@pytest.mark.parametrize("template", ["mass,b\n1.5 {0},2.5\n3.5 {0},1.5\n", "mass,b\n{0},m\n1.5,2.5\n3.5,1.5\n"])
def test_scan_rejects_files_with_different_units(tmp_path, template):
    for part, unit in enumerate(["kg", "kg", "g"]):
        (tmp_path / f"part{part}.csv").write_text(template.format(unit))
    assert fastem.scan(tmp_path / "part[01].csv").shape == (4, 2)
    assert fastem.scan(tmp_path / "part*.csv", "b").shape == (6, 1)
    with pytest.raises(ValueError, match=r"'mass' is in kg in .*part0.csv, but in g in .*part2.csv"):
        list(fastem.scan(tmp_path / "part*.csv"))


def test_scan_warns_once_about_skipped_row(tmp_path):
    for part in range(2):
        (tmp_path / f"part{part}.csv").write_text("x,y\n<0.1,<0.1\n1.5,2.5\n3.5,1.5\n0.5,4.5\n")
    with pytest.warns(UserWarning, match=r"part0.csv: Line 2 is part of the header") as caught:
        list(fastem.scan(tmp_path / "part*.csv"))
    assert len(caught) == 1


# Temporary directory


def test_missing_temp_directory_is_reported(tmp_path, monkeypatch):
    FRAME.to_csv(tmp_path / "t.csv", index=False)
    monkeypatch.setenv("TMPDIR", str(tmp_path / "gone"))
    with pytest.warns(UserWarning, match="TMPDIR is .*gone"):
        fastem.scan(tmp_path / "t.csv").get_chunk_descriptors()
    monkeypatch.delenv("TMPDIR")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    with pytest.raises(FileNotFoundError, match=r"temporary directory .*gone.*TMPDIR"):
        fastem.scan(tmp_path / "t.csv").get_chunk_descriptors()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="has no limit on a file's size")
def test_full_temp_directory_is_reported_and_cleaned(tmp_path):
    pd.concat([FRAME] * 50).to_csv(tmp_path / "t.csv", index=False)
    code = """
        import resource, fastem
        rows = fastem.scan("t.csv")
        rows.columns
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
        rows.shape
        """
    message = run_python(code, tmp_path, TMPDIR=str(tmp_path)).stderr.splitlines()[-1]
    assert f"{tmp_path} cannot store more than 0.2 MB" in message
    assert os.listdir(tmp_path) == ["t.csv"]


def test_insufficient_disk_space_for_labels(tmp_path, monkeypatch):
    np.save(tmp_path / "X.npy", X)
    monkeypatch.setattr(chunked, "get_memory_limit", lambda: 2000)
    monkeypatch.setattr("shutil.disk_usage", lambda directory: type("Usage", (), {"free": 100}))
    with pytest.raises(OSError, match=r"temporary directory .* MB") as failure:
        fastem.KMeans(3, init=INITIAL_CENTERS).fit(fastem.scan(tmp_path / "X.npy", chunk_rows=100))
    assert failure.value.errno == errno.ENOSPC
