"""Array operations that run as NumPy calls in Python, and as loops that compile quickly in kernels."""

import numpy as np

from ..engine.jit_functions import generic, jit_allocating, jit_function
from ..engine.memory import load_scalar, store_scalar


@generic
def argsort_stable(values: np.ndarray) -> np.ndarray:
    """Return the stable argsort of a short array. The compiled body is an insertion sort."""
    return values.argsort(kind="stable")


@argsort_stable.register(np.ndarray)
@jit_allocating
def _argsort_by_insertion(values: np.ndarray) -> np.ndarray:
    order = np.empty(len(values), np.intp)
    for i in range(len(values)):
        index = i
        while index and values[order[index - 1]] > values[i]:
            order[index], index = order[index - 1], index - 1
        order[index] = i
    return order


@generic
def take_rows(array: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return `array[indices]`, avoiding Numba's compile time for advanced indexing."""
    return array[indices]


@take_rows.register(np.ndarray)
@jit_allocating
def _take_rows_compiled(array: np.ndarray, indices: np.ndarray) -> np.ndarray:
    out = np.empty((len(indices), *array.shape[1:]))
    for index in range(len(indices)):
        copy_array(array[indices[index]], out[index])
    return out


@generic
def copy_array(source: np.ndarray, target: np.ndarray) -> None:
    """Copy `source` to `target`. Both are contiguous and have the same shape."""
    target[...] = source


@copy_array.register(np.ndarray)
@jit_function
def _copy_array_compiled(source: np.ndarray, target: np.ndarray) -> None:
    for i in range(target.size):
        store_scalar(target, i, load_scalar(source, i))
