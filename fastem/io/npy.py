"""Headers of .npy files, whose data is memory-mapped without decoding."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np


class NpyHeader(NamedTuple):
    shape: tuple[int, int]
    is_fortran: bool
    dtype: np.dtype
    offset: int

    def open_memmap(self, path: str) -> np.memmap:
        return np.memmap(path, self.dtype, "r", self.offset, self.shape, "F" if self.is_fortran else "C")


def is_npy(path: str) -> bool:
    return Path(path).suffix.lower() == ".npy"


def read_npy_header(path: str) -> NpyHeader:
    """Return the header of `path`, treating a 1D array as one column. Raise `ValueError` for an invalid file."""
    formats = np.lib.format
    with open(path, "rb") as file:
        try:
            is_version_1 = formats.read_magic(file)[0] == 1
            read = formats.read_array_header_1_0 if is_version_1 else formats.read_array_header_2_0
            shape, is_fortran, dtype = read(file)
        except ValueError as error:
            raise ValueError(f"{path} is not a .npy file: {error}") from None
        offset = file.tell()
    if len(shape) not in (1, 2) or 0 in shape or dtype.kind not in "fiub":
        raise ValueError(f"{path} must hold a table of numbers with at least one row, not {dtype} of shape {shape}")
    n_rows = shape[0]
    n_columns = shape[1] if len(shape) == 2 else 1
    n_complete_rows = (os.path.getsize(path) - offset) // (n_columns * dtype.itemsize)
    if n_complete_rows < n_rows:
        raise ValueError(f"{path} is truncated: it ends at row {n_complete_rows} of {n_rows}")
    return NpyHeader((n_rows, n_columns), is_fortran, dtype, offset)
