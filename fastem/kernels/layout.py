"""Conversion from column-major to row-major layout, for data frames."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..engine.blocks import partition_rows
from ..engine.jit import parallel_kernel
from ..engine.memory import load_scalar, prefetch_element, store_scalar
from ..engine.transpose import transpose_4x4

CACHE_BLOCK_ROWS = 128  # output rows that stay in the L1 cache while they are written


@parallel_kernel
def _transpose_kernel(block: int, start: int, stop: int, elements: np.ndarray, stride: int, out: np.ndarray) -> None:
    """Set `out[i, j] = elements[j * stride + i]` for rows `start:stop` of `out`, (n_rows, d)."""
    d = out.shape[1]
    vector_stop = start + (stop - start) // 4 * 4 if d >= 4 else start
    for first_row in range(start, vector_stop, CACHE_BLOCK_ROWS):
        for column in range(0, d, 4):
            j = min(column, d - 4)
            for i in range(first_row, min(first_row + CACHE_BLOCK_ROWS, vector_stop), 4):
                prefetch_element(elements, (j + (i >> 2 & 3)) * stride + i + CACHE_BLOCK_ROWS)
                prefetch_element(elements, (j + (i >> 2 & 3)) * stride + i + CACHE_BLOCK_ROWS + 8)
                transpose_4x4(elements, j * stride + i, stride, out, i * d + j, d)
    for first_row in range(vector_stop, stop, CACHE_BLOCK_ROWS):
        for j in range(d):
            for i in range(first_row, min(first_row + CACHE_BLOCK_ROWS, stop)):
                store_scalar(out, i * d + j, load_scalar(elements, j * stride + i))


def convert_to_row_major(X: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return a C-ordered copy of `X` in `dtype`. Its columns must be contiguous and at ascending addresses."""
    out, stride = np.empty(X.shape, dtype), X.strides[1] // X.itemsize
    elements = as_strided(X, ((X.shape[1] - 1) * stride + len(X),), (X.itemsize,), writeable=False)
    _transpose_kernel(partition_rows(len(out), 15 * X.shape[1]), elements, stride, out)
    return out
