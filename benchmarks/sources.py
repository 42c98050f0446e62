"""Time and peak memory of one fit through each source, at two sizes: `python -m benchmarks.sources`."""

import contextlib
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import scipy.sparse as sp
lazy import dask.array as da
lazy import distributed

lazy import fastem

from .datasets import Shape, format_count, make_gaussian_init

SOURCE_TYPES = "array", "memmap", "npy", "parquet", "csv", "dask", "dask cluster", "sparse"
MEMORY_LIMIT_BYTES = 1_000_000_000
SIZES, D, K = (1_000_000, 10_000_000), 8, 16


def _open_source(source_type: str, directory: Path, stack: contextlib.ExitStack) -> Any:
    if source_type in ("npy", "parquet", "csv"):
        return fastem.scan(directory / f"X.{source_type}")
    X = np.load(directory / "X.npy", "r" if source_type == "memmap" else None)
    if source_type == "sparse":
        return sp.csr_array(X)
    if "dask" not in source_type:
        return X
    if source_type == "dask cluster":
        stack.enter_context(
            distributed.Client(n_workers=2, threads_per_worker=1, dashboard_address=None, silence_logs=50)
        )
        return da.from_npy_stack(directory / "stack", None).persist()
    return da.from_array(X, (len(X) // 2, D), name=False)


def _get_peak_megabytes() -> float:
    """Return the peak resident memory of this process and its workers, including memory-mapped pages."""
    paths = (Path(f"/proc/{p.pid}/status") for p in (psutil.Process(), *psutil.Process().children(recursive=True)))
    return sum(int(path.read_text().partition("VmHWM:")[2].split()[0]) for path in paths) / 1e3


def _measure_source(source_type: str, directory: Path) -> list[str]:
    head = np.array(np.load(directory / "X.npy", "r")[:10_000])
    models = [
        fastem.KMeans(K, init=head[:K], tol=0, max_iter=20),
        fastem.GaussianMixture(K, tol=0, max_iter=10, accelerate=False, **make_gaussian_init(head, K, "full")),
    ]
    with contextlib.ExitStack() as stack:
        X, start_time = _open_source(source_type, directory, stack), time.perf_counter()
        fields = [f"{time.perf_counter() - start_time:.2f}" if X.shape and source_type in ("parquet", "csv") else ""]
        for model in models:
            times = []
            for _ in range(0 if source_type == "sparse" and model is models[1] else 3):
                start_time = time.perf_counter()
                model.fit(X)
                times.append(time.perf_counter() - start_time)
            fields.append(f"{min(times):.2f}" if times else "")
        return [*fields, f"{_get_peak_megabytes():,.0f}"]


def _write_files(n_rows: int, directory: Path) -> None:
    X = Shape(n_rows, D, K, center_scale=1).make_rows().round(4)
    table = pa.table({f"c{j}": column for j, column in enumerate(X.T)})
    np.save(directory / "X.npy", X)
    da.to_npy_stack(directory / "stack", da.from_array(X, (n_rows // 2, D), name=False))
    pyarrow.csv.write_csv(table, directory / "X.csv")
    pyarrow.parquet.write_table(table, directory / "X.parquet")


def _fit_with_memory_limit(path: Path) -> str:
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
    start_time = time.perf_counter()
    model = fastem.KMeans(K, random_state=0).fit(fastem.scan(path))
    seconds, mean = time.perf_counter() - start_time, model.inertia_ / len(model.labels_) / D
    return f"{seconds:.1f} s, inertia {mean:.3f} per element, peak {_get_peak_megabytes():,.0f} MB"


def report_memory_limited_fit() -> None:
    """Time a default fit of a file that is sorted by cluster and over four times the process's memory limit."""
    rng, n_rows = np.random.default_rng(0), 4_400_000
    with tempfile.TemporaryDirectory() as directory:
        X = np.lib.format.open_memmap(Path(directory) / "X.npy", "w+", float, (K * n_rows, D))
        for k in range(K):
            X[k * n_rows : (k + 1) * n_rows] = rng.standard_normal((n_rows, D)) + 4 * rng.standard_normal(D)
        X.flush()
        result = _run_in_new_process(_fit_with_memory_limit, Path(directory) / "X.npy")
        print(f"\n{X.nbytes / 1e9:.1f} GB with a memory limit of {MEMORY_LIMIT_BYTES / 1e9:.1f} GB: {result}")


def _run_in_new_process(function: Any, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def main() -> None:
    print("| Source | Rows | Decoding, s | KMeans, s | GaussianMixture, s | Peak memory, MB |\n|---|" + "--:|" * 5)
    for n_rows in SIZES:
        with tempfile.TemporaryDirectory() as directory:
            _write_files(n_rows, Path(directory))
            for source_type in SOURCE_TYPES:
                fields = _run_in_new_process(_measure_source, source_type, Path(directory))
                print(f"| {source_type} | {format_count(n_rows)} | {' | '.join(fields)} |")
    report_memory_limited_fit()


if __name__ == "__main__":
    main()
