"""Validation and encoding of discrete rows, and the parameter-independent part of their log-likelihood."""

import math
from typing import Any

import numpy as np

from ...engine.blocks import partition_rows
from ...engine.jit import parallel_kernel
from ...engine.jit_functions import jit_inline
from ...engine.memory import load_scalar, store_scalar
from ..rows import get_row_entry, get_row_span

_LOG_FACTORIALS = np.array([math.lgamma(i + 1) for i in range(1024)])


@jit_inline
def _compute_log_factorial(x: float, log_factorials: np.ndarray) -> float:
    return load_scalar(log_factorials, np.intp(x)) if x < len(log_factorials) else math.lgamma(x + 1)


@parallel_kernel
def _compute_base_measure_block(
    block: int, start: int, stop: int, data: Any, limits: np.ndarray, log_factorials: np.ndarray, out: np.ndarray
) -> None:
    for i in range(start, stop):
        (first, end), value = get_row_span(data, i), 0.0
        for position in range(first, end):
            column, x = get_row_entry(data, first, position)
            limit = load_scalar(limits, column)
            if (x >= 0) & (x <= limit) & (x == np.floor(x)):
                if limit > 1:
                    value -= _compute_log_factorial(x, log_factorials)
                    if limit < np.inf:
                        value += _compute_log_factorial(limit, log_factorials) - _compute_log_factorial(
                            limit - x, log_factorials
                        )
            elif x == x:
                value = np.nan
        out[i] = value


def compute_log_base_measure(data: Any, limits: np.ndarray, row_size: float) -> np.ndarray:
    """Return each row's log base measure, (n_rows,), for dense or sparse `data` with about `row_size` entries per row.

    `limits`, (d,), is each feature's number of trials. A finite limit contributes a log binomial coefficient, and an
    infinite one (Poisson) contributes -log x!. The result is NaN for a row with a value that is not an integer in
    [0, limit].
    """
    out = np.empty(data.shape[0])
    _compute_base_measure_block(partition_rows(len(out), 60 * row_size), data, limits, _LOG_FACTORIALS, out)
    return out


@parallel_kernel
def _encode_categories_block(
    block: int, start: int, stop: int, X: np.ndarray, categories: np.ndarray, offsets: np.ndarray, out: np.ndarray
) -> None:
    d = X.shape[1]
    for i in range(start, stop):
        for j in range(d):
            x = load_scalar(X, i * d + j)
            low = load_scalar(offsets, j)
            size = load_scalar(offsets, j + 1) - load_scalar(offsets, j)
            while size > 1:
                low += size // 2 * (load_scalar(categories, low + size // 2) <= x)
                size -= size // 2
            store_scalar(
                out, i * d + j, low if load_scalar(categories, low) == x else len(categories) if x != x else -1
            )


def compute_category_codes(X: np.ndarray, categories: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return the index in `categories` of each element of `X`, as int32 (n_rows, d).

    The sorted categories of feature j are `categories[offsets[j] : offsets[j + 1]]`. NaN maps to `len(categories)`,
    and an unknown value to -1.
    """
    out = np.empty(X.shape, np.int32)
    _encode_categories_block(partition_rows(len(X), 100 * X.shape[1]), X, categories, offsets, out)
    return out
