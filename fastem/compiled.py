"""Three core operations, callable from Python and from your own `@njit` functions, including `prange` loops.

Each runs on the calling thread and never modifies its arguments, which may have any real dtype and any memory layout.
"""

from collections.abc import Callable

import numpy as np
from numba import TypingError, types
from numba.extending import overload, register_jitable
from numpy.typing import ArrayLike

from .algorithms.kmeans.lloyd import MAX_STEPS
from .data.chunk import make_read_only
from .data.validation import FLOAT32_RANGE, MAX_MAGNITUDE, ensure_float_array, get_compute_dtype
from .kernels.gaussian.serial import score_gaussian_rows
from .kernels.kmeans.serial import compute_max_magnitude, label_rows, run_lloyd_in_place

__all__ = ["kmeans", "log_density", "nearest"]

WEIGHT_TOL = 1e-5  # tolerance on the sum of the weights; float32 weights also meet it

_jitable = register_jitable(fastmath=False)  # inheriting a caller's fastmath would remove the NaN checks


def _convert_to_matrix(X: ArrayLike) -> np.ndarray:
    """Return `X` as a C-contiguous 2-D array of float32 or float64."""
    X = np.asarray(X)
    if X.ndim != 2 or X.dtype.kind not in "fiub":
        raise ValueError(f"X, centres and means must be 2-D arrays of numbers, not {X.ndim}-D of {X.dtype}")
    return make_read_only(ensure_float_array(X, get_compute_dtype(X.dtype)))


@overload(_convert_to_matrix, strict=False)
def _compile_matrix_conversion(X: types.Type) -> Callable[[np.ndarray], np.ndarray]:
    """Return the implementation of `_convert_to_matrix` for compiled callers."""
    if not isinstance(X, types.Array) or X.ndim != 2 or isinstance(X.dtype, types.Complex):
        raise TypingError(f"X, centres and means must be 2-D arrays of numbers, not {X}")
    if X.dtype in (types.float32, types.float64):
        return lambda X: np.ascontiguousarray(X)
    return lambda X: np.ascontiguousarray(X).astype(np.float64)


@_jitable
def _check_matrices(X: np.ndarray, centers: np.ndarray) -> None:
    """Raise `ValueError` if the shapes are incompatible, or a value is not finite or too large to square."""
    if len(centers) == 0 or centers.shape[1] == 0:
        raise ValueError("centres or means must have at least one row and one column")
    if X.shape[1] != centers.shape[1]:
        raise ValueError("X must have as many columns as centres or means")
    largest = max(compute_max_magnitude(X), compute_max_magnitude(centers))
    if largest > MAX_MAGNITUDE:
        raise ValueError("X, centres or means contains NaN, infinity or a value too large to square")
    if X.itemsize == 4 and largest > 0 and not FLOAT32_RANGE[0] < largest < FLOAT32_RANGE[1]:
        raise ValueError("The squared values of X, centres or means are outside the float32 range. Pass X as float64.")


@_jitable
def nearest(X: np.ndarray, centres: np.ndarray) -> np.ndarray:  # vocabulary: ignore
    """Return the index of each row's nearest center. Ties go to the lower index.

    Parameters
    ----------
    X : ndarray of shape (n_samples, n_features)
        The input rows.
    centres : ndarray of shape (n_clusters, n_features)
        The cluster centers.

    Returns
    -------
    ndarray of shape (n_samples,)
        The indices into `centres`, as int32.

    Examples
    --------
    >>> fastem.compiled.nearest(np.array([[0.0], [8], [3]]), np.array([[1.0], [9]])).tolist()
    [0, 1, 0]
    """
    rows = _convert_to_matrix(X)
    centers = _convert_to_matrix(centres).astype(rows.dtype)  # vocabulary: ignore
    _check_matrices(rows, centers)
    labels = np.empty(len(rows), np.int32)
    label_rows(rows, centers, labels)
    return labels


@_jitable
def kmeans(
    X: np.ndarray,
    centres: np.ndarray,  # vocabulary: ignore
    max_iter: int = 300,
) -> tuple[np.ndarray, np.ndarray, float]:
    """Run Lloyd's algorithm from `centres` until no center moves.

    Parameters
    ----------
    X : ndarray of shape (n_samples, n_features)
        The input rows.
    centres : ndarray of shape (n_clusters, n_features)
        The initial centers.
    max_iter : int, default=300
        The maximum number of iterations. With 0, the rows are only labeled.

    Returns
    -------
    centres : ndarray of shape (n_clusters, n_features)
        The final centers, in the order of the initial ones. An empty cluster keeps its center.
    labels : ndarray of shape (n_samples,)
        The index of each row's nearest final center, as int32.
    inertia : float
        The sum of squared distances to those centers.

    Examples
    --------
    >>> X = np.array([[0.0], [2], [8], [10]])
    >>> centres, labels, inertia = fastem.compiled.kmeans(X, X[:2])
    >>> labels.tolist(), round(inertia, 6)
    ([0, 0, 1, 1], 4.0)
    """
    rows = _convert_to_matrix(X)
    centers = _convert_to_matrix(centres).astype(rows.dtype)  # vocabulary: ignore
    _check_matrices(rows, centers)
    if len(rows) == 0:
        raise ValueError("X must have at least one row")
    if not max_iter >= 0:
        raise ValueError("max_iter must be at least 0")
    labels = np.empty(len(rows), np.int32)
    inertia = run_lloyd_in_place(rows, centers, int(min(max_iter, MAX_STEPS)), labels)
    return centers, labels, inertia


@_jitable
def log_density(X: np.ndarray, weights: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """Return each row's log-density under a Gaussian mixture.

    Parameters
    ----------
    X : ndarray of shape (n_samples, n_features)
        The input rows.
    weights : ndarray of shape (n_components,)
        The component weights, which sum to 1.
    means : ndarray of shape (n_components, n_features)
        The component means.
    covariances : ndarray of shape (n_components, n_features, n_features)
        The component covariances, which must be positive definite.

    Returns
    -------
    ndarray of shape (n_samples,)
        The log-densities, in float64.

    Examples
    --------
    >>> fastem.compiled.log_density(np.zeros((1, 2)), np.ones(1), np.zeros((1, 2)), np.eye(2)[None]).round(4)
    array([-1.8379])
    """
    rows = np.asarray(_convert_to_matrix(X), np.float64)
    centers = _convert_to_matrix(means).astype(np.float64)
    _check_matrices(rows, centers)
    n_components, d = centers.shape
    flat_weights = np.asarray(weights).flatten().astype(np.float64)
    flat_covariances = np.asarray(covariances).flatten().astype(np.float64)
    if np.asarray(weights).ndim != 1 or len(flat_weights) != n_components:
        raise ValueError("weights must have shape (K,), for means of shape (K, d)")
    shape = np.asarray(covariances).shape
    if len(shape) != 3 or shape[0] != n_components or shape[-1] != d or len(flat_covariances) != n_components * d * d:
        raise ValueError("covariances must have shape (K, d, d), for means of shape (K, d)")
    if not (flat_weights.min() >= 0 and abs(flat_weights.sum() - 1) <= WEIGHT_TOL):
        raise ValueError("weights must be at least 0, and sum to 1")
    scores = np.empty(len(rows))
    if compute_max_magnitude(flat_covariances) == np.inf or not score_gaussian_rows(
        rows, flat_weights, centers, flat_covariances, scores
    ):
        raise ValueError("covariances must be finite and positive definite")
    return scores
