"""Jacobi rotations of batches of symmetric matrices.

Unlike LAPACK's eigensolvers, they keep small eigenvalues accurate when features have very different scales. A
`basis` is an orthogonal matrix with one axis per row. Matrices are flat, (d * d,), and batches are
(n_components, d * d).
"""

import numpy as np

from ...engine.jit_functions import jit_function, jit_inline
from ...engine.memory import load_scalar, store_scalar

NEGLIGIBLE_SQUARE = 1e-24  # a squared correlation that needs no rotation
MAX_SWEEPS = 40  # convergence is quadratic and takes fewer than ten Jacobi sweeps


@jit_inline
def _rotate_rows(matrix: np.ndarray, d: int, i: int, j: int, cos: float, sin: float) -> None:
    """Apply a Givens rotation to rows `i` and `j` of `matrix`, in place."""
    for c in range(d):
        a, b = load_scalar(matrix, i * d + c), load_scalar(matrix, j * d + c)
        store_scalar(matrix, i * d + c, cos * a - sin * b)
        store_scalar(matrix, j * d + c, sin * a + cos * b)


@jit_function
def _rotate_matrix(matrix: np.ndarray, d: int, i: int, j: int, cos: float, sin: float) -> None:
    """Transform a symmetric `matrix`, in place, to the basis in which axes `i` and `j` are rotated."""
    a, b, c = load_scalar(matrix, i * d + i), load_scalar(matrix, j * d + j), load_scalar(matrix, i * d + j)
    _rotate_rows(matrix, d, i, j, cos, sin)
    store_scalar(matrix, i * d + i, cos * cos * a - 2 * cos * sin * c + sin * sin * b)
    store_scalar(matrix, j * d + j, sin * sin * a + 2 * cos * sin * c + cos * cos * b)
    store_scalar(matrix, i * d + j, cos * sin * (a - b) + (cos * cos - sin * sin) * c)
    store_scalar(matrix, j * d + i, load_scalar(matrix, i * d + j))
    for r in range(d):
        store_scalar(matrix, r * d + i, load_scalar(matrix, i * d + r))
        store_scalar(matrix, r * d + j, load_scalar(matrix, j * d + r))


@jit_inline
def _compute_jacobi_rotation(gap: float, cross: float) -> tuple[float, float]:
    """Return (cos, sin) of the smallest rotation that diagonalizes [[a, cross], [cross, a + gap]]."""
    tangent = 2 * cross / (abs(gap) + np.sqrt(gap * gap + 4 * cross * cross))
    cos = 1 / np.sqrt(1 + tangent * tangent)
    return cos, cos * (tangent if gap >= 0 else -tangent)


@jit_function
def diagonalize_matrix(matrix: np.ndarray, d: int, basis: np.ndarray) -> None:
    """Diagonalize `matrix` in place, and write its eigenvectors to the rows of `basis`."""
    for offset in range(d * d):
        store_scalar(basis, offset, offset % (d + 1) == 0)
    for _ in range(MAX_SWEEPS):
        has_rotated = False
        for i in range(d):
            for j in range(i + 1, d):
                a = load_scalar(matrix, i * d + i)
                b = load_scalar(matrix, j * d + j)
                cross = load_scalar(matrix, i * d + j)
                if (cross / a) * (cross / b) > NEGLIGIBLE_SQUARE:
                    cos, sin = _compute_jacobi_rotation(b - a, cross)
                    _rotate_matrix(matrix, d, i, j, cos, sin)
                    _rotate_rows(basis, d, i, j, cos, sin)
                    has_rotated = True
        if not has_rotated:
            return


@jit_function
def rotate_common_basis(matrices: np.ndarray, weights: np.ndarray, variances: np.ndarray, basis: np.ndarray) -> None:
    """Run one sweep of Flury and Gautschi (1986), updating `matrices` and their common `basis` in place.

    `weights` is (n_components,) and `variances` is (n_components, d). Each pair of axes is rotated to minimize

        sum_k weight_k sum_j matrix_kjj / variance_kj.
    """
    n_components, d = variances.shape
    for i in range(d):
        for j in range(i + 1, d):
            gap = cross = 0.0
            for k in range(n_components):
                factor, component_matrix = weights[k] * (1 / variances[k, i] - 1 / variances[k, j]), matrices[k]
                gap += factor * (load_scalar(component_matrix, j * d + j) - load_scalar(component_matrix, i * d + i))
                cross += factor * load_scalar(component_matrix, i * d + j)
            if cross != 0:
                cos, sin = _compute_jacobi_rotation(gap, cross)
                if gap < 0:  # that angle is the maximum; the minimum is 90 degrees further
                    cos, sin = -sin, cos
                for k in range(n_components):
                    _rotate_matrix(matrices[k], d, i, j, cos, sin)
                _rotate_rows(basis, d, i, j, cos, sin)


@jit_function
def transform_to_basis(matrix: np.ndarray, d: int, basis: np.ndarray, workspace: np.ndarray) -> None:
    """Replace `matrix` by basis matrix basis'. `workspace` is (d * d,)."""
    for source, target in ((matrix, workspace), (workspace, matrix)):
        for i in range(d):
            for j in range(d):
                product = 0.0
                for c in range(d):
                    product += load_scalar(basis, i * d + c) * load_scalar(source, j * d + c)
                store_scalar(target, i * d + j, product)


@jit_function
def transform_from_basis(variances: np.ndarray, basis: np.ndarray, out: np.ndarray, offset: int) -> None:
    """Write basis' diag(variances) basis to `out[offset:]`. `variances` is (d,)."""
    d = len(variances)
    for i in range(d):
        for j in range(i + 1):
            product = 0.0
            for axis in range(d):
                product += (
                    load_scalar(basis, axis * d + i) * load_scalar(variances, axis) * load_scalar(basis, axis * d + j)
                )
            store_scalar(out, offset + i * d + j, product)
            store_scalar(out, offset + j * d + i, product)
