"""The M-step for covariances with equal volume, shape or orientation (Celeux and Govaert, 1995):

    covariance_k = volume_k basis_k' diag(shape_k) basis_k,    where the product of each shape_k is 1.

The variance floors are applied to the unconstrained covariances first, so that the result satisfies the constraint
exactly. The inner iterations start from the old parameters and are monotone, so the likelihood increases however
early they stop.
"""

from typing import Any, NamedTuple

import numpy as np

from ...engine.jit_functions import jit_allocating, jit_function
from ...engine.memory import load_scalar, store_scalar
from ..mixture import distribution
from .coefficients import compute_log_product
from .delegation import register_m_step
from .rotations import diagonalize_matrix, rotate_common_basis, transform_from_basis, transform_to_basis
from .steps import GaussianKernels, apply_variance_floors, copy_elements, get_diagonal_stride

MAX_INNER_ITERATIONS = 30
MIN_IMPROVEMENT = 1e-11  # per inner iteration, in twice the mean log-likelihood: far below any `tol`
MIN_COMPONENT_WEIGHT = 1e-9  # lets an empty component take part in the constraint
GOLDEN_RATIO = (1 + 5**0.5) / 2


class DecomposedKernels(NamedTuple):
    inner: Any  # handle of the distribution with unconstrained covariances
    margin_kernels: GaussianKernels  # the same distribution, with only the relative floor `margin`
    has_equal_volume: bool
    has_equal_shape: bool  # never true with both other flags, since that is the tied covariance
    has_equal_orientation: bool


@jit_function
def _compute_geometric_mean(values: np.ndarray) -> float:
    return np.exp(compute_log_product(values, 0, 1, len(values)) / len(values))


@jit_function
def _fit_variances(
    model: DecomposedKernels, free_variances: np.ndarray, weights: np.ndarray, volumes: np.ndarray, out: np.ndarray
) -> float:
    """Write the constrained maximum-likelihood variances to `out`; return sum_k weight_k log |covariance_k|.

    `free_variances` and `out` are (n_components, d); `weights` and `volumes` are (n_components,). With an equal
    shape, this is one alternation between the shape and `volumes`, which is defined up to a factor and updated in
    place.
    """
    n_components, d = free_variances.shape
    if model.has_equal_shape:
        for j in range(d):
            out[0, j] = 0.0
            for k in range(n_components):
                out[0, j] += weights[k] * free_variances[k, j] / volumes[k]
        for k in range(n_components - 1, -1, -1):
            if not model.has_equal_volume:
                volumes[k] = 0.0
                for j in range(d):
                    volumes[k] += free_variances[k, j] / out[0, j] / d
            for j in range(d):
                out[k, j] = volumes[k] * out[0, j]
    else:
        volume = 0.0
        for k in range(n_components):
            volumes[k] = _compute_geometric_mean(free_variances[k])
            volume += weights[k] * volumes[k]
        for k in range(n_components):
            for j in range(d):
                out[k, j] = free_variances[k, j] * (volume / volumes[k] if model.has_equal_volume else 1.0)
    loss = 0.0
    for k in range(n_components):
        loss += weights[k] * compute_log_product(out, k * d, 1, d)
    return loss


@jit_function
def _sort_axes(matrix: np.ndarray, d: int, basis: np.ndarray) -> None:
    """Sort the eigenpairs in `matrix` and `basis` by decreasing eigenvalue, which is optimal for an equal shape."""
    for i in range(d):
        best = i
        for j in range(i + 1, d):
            best = j if matrix[j * (d + 1)] > matrix[best * (d + 1)] else best
        matrix[i * (d + 1)], matrix[best * (d + 1)] = matrix[best * (d + 1)], matrix[i * (d + 1)]
        for c in range(d):
            basis[i * d + c], basis[best * d + c] = basis[best * d + c], basis[i * d + c]


@jit_function
def _find_common_basis(old: np.ndarray, d: int, traces: np.ndarray, basis: np.ndarray, workspace: np.ndarray) -> None:
    """Write the common eigenvectors of the covariances in `old`, (n_components, n_params), to `basis`, (d * d,).

    A sum with irregular weights is diagonalized, since it has repeated eigenvalues only where every covariance does.
    """
    for offset in range(d * d):
        store_scalar(workspace, offset, 0.0)
    for k in range(len(old)):
        factor = (1 + k * GOLDEN_RATIO % 1) / traces[k]
        for offset in range(d * d):
            store_scalar(workspace, offset, load_scalar(workspace, offset) + factor * old[k, 1 + d + offset])
    diagonalize_matrix(workspace, d, basis)


@register_m_step(DecomposedKernels)
@jit_allocating
def _maximize_decomposed(model: DecomposedKernels, stats: np.ndarray, old: np.ndarray, new: np.ndarray) -> float:
    """Run the unconstrained M-step, then impose the constraint on `new`. Return the number of floored variances."""
    n_floored = distribution.maximize_params(model.inner, stats, old, new)
    n_components, d, is_matrix = len(new), len(model.margin_kernels.floors), model.margin_kernels.is_matrix
    size = d * d if is_matrix else d
    stride = get_diagonal_stride(model.margin_kernels)
    rotates_jointly = is_matrix and model.has_equal_orientation
    matrices, bases, workspace = np.empty((n_components, size)), np.empty((n_components, size)), np.empty(size)
    free_variances, variances = np.empty((n_components, d)), np.empty((n_components, d))
    weights, volumes = np.empty(n_components), np.empty(n_components)
    for k in range(n_components):
        copy_elements(new[k], 1 + d, size, matrices[k], 0)
        weights[k], volumes[k] = max(new[k, 0], MIN_COMPONENT_WEIGHT), 0.0
        for j in range(d):  # with an equal shape, the traces are proportional to the volumes
            volumes[k] += old[k, 1 + d + j * stride]
    if rotates_jointly:
        _find_common_basis(old, d, volumes, bases[0], workspace)
    for k in range(n_components):
        if rotates_jointly:
            transform_to_basis(matrices[k], d, bases[0], workspace)
        elif is_matrix:
            diagonalize_matrix(matrices[k], d, bases[k])
            _sort_axes(matrices[k], d, bases[k])
        if model.has_equal_volume:
            volumes[k] = 1.0

    loss = np.inf
    for step in range(
        MAX_INNER_ITERATIONS if rotates_jointly or (model.has_equal_shape and not model.has_equal_volume) else 1
    ):
        if rotates_jointly and step:
            rotate_common_basis(matrices, weights, variances, bases[0])
        for k in range(n_components):
            for j in range(d):
                free_variances[k, j] = max(matrices[k, j * stride], distribution.TINY)
        previous_loss, loss = loss, _fit_variances(model, free_variances, weights, volumes, variances)
        if not previous_loss - loss > MIN_IMPROVEMENT:
            break

    for k in range(n_components):
        if is_matrix:
            transform_from_basis(variances[k], bases[0 if rotates_jointly else k], new[k], 1 + d)
        else:
            copy_elements(variances[k], 0, d, new[k], 1 + d)
    return n_floored + apply_variance_floors(model.margin_kernels, new)
