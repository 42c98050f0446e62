"""Keeps PyArrow from importing pandas, which takes longer than fitting a small file."""

import sys
from pathlib import Path

lazy import pyarrow as pa

from ..io.options import PARQUET_SUFFIXES


class _PandasHidingFinder:
    """A `sys.meta_path` entry under which importing pandas fails."""

    def find_spec(self, fullname: str, path: object, target: object = None) -> None:
        if fullname == "pandas":
            raise ModuleNotFoundError(fullname, name=fullname)


def skip_pandas_import(data: Path) -> None:
    """Make PyArrow behave as if pandas were not installed, unless `data` is Parquet, which may hold pandas' types.

    PyArrow tries that import once in a process, at its first conversion from Python objects.
    """
    if "pandas" in sys.modules or data.is_dir() or data.suffix.lower() in PARQUET_SUFFIXES:
        return
    sys.meta_path.insert(0, finder := _PandasHidingFinder())
    try:
        pa.array([])
    finally:
        sys.meta_path.remove(finder)
