"""Counting sort of rows by integer code."""

import numpy as np

from ..engine.jit import serial_kernel


@serial_kernel
def _fill_buckets(codes: np.ndarray, next_offsets: np.ndarray, order: np.ndarray) -> None:
    """Write each row index i to `order[next_offsets[codes[i]]]`, and increment that offset."""
    for i in range(len(codes)):
        order[next_offsets[codes[i]]] = i
        next_offsets[codes[i]] += 1


def sort_by_code(codes: np.ndarray, n_codes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the stable sort order of `codes`, (n_rows,), and the offsets of each code in it, (n_codes + 1,).

    NumPy's stable sort is comparison-based for integers above 16 bits, and would take longer than a million small fits.
    """
    offsets = np.append(0, np.bincount(codes, minlength=n_codes).cumsum())
    order = np.empty(len(codes), np.intp)
    _fill_buckets(codes, offsets.copy(), order)
    return order, offsets
