"""`open_table`, which selects the reader for a path."""

import os
from pathlib import Path

from .base import TableReader
from .npy import is_npy
from .npy_reader import NpyReader
from .options import PARQUET_SUFFIXES, WORKBOOK_SUFFIXES, ReadOptions
lazy from .csv.inference import infer_csv_format
lazy from .csv.reader import CsvReader
lazy from .excel import open_sheet
lazy from .parquet import ParquetReader, read_schema
lazy from .parquet_directory import ParquetDirectoryReader, list_parquet_parts


def open_table(path: str, options: ReadOptions) -> TableReader:
    """Return a reader for `path`, selected by its suffix. A directory is Parquet, and the default is delimited text."""
    suffix = Path(path).suffix.lower()
    if suffix in WORKBOOK_SUFFIXES:
        return open_sheet(path, options)
    if os.path.isdir(path):
        options.check_no_skip(path)
        return ParquetDirectoryReader(path, list_parquet_parts(path), options)
    if suffix in PARQUET_SUFFIXES:
        options.check_no_skip(path)
        return ParquetReader(path, read_schema(path), options)
    if is_npy(path):
        options.check_no_skip(path)
        return NpyReader(path, options)
    return CsvReader(infer_csv_format(path, options))
