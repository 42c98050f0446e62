"""Dense low-dimensional projections of wide sparse rows."""

import numpy as np
import scipy.sparse as sp

from ..data.chunk import Chunk
from ..kernels.cholesky import compute_inverse_cholesky

PROJECTION_WIDTH = 256  # a projection to this many columns preserves distances to within about 5%
OVERSAMPLING = 12  # directions beyond n_clusters, which make the leading ones more accurate
N_POWER_ITERATIONS = 2  # each multiplies a direction's weight by its squared singular value


def is_wide_sparse(sample: Chunk) -> bool:
    return sample.is_sparse and sample.X.shape[1] > PROJECTION_WIDTH


def _project_rows(X: sp.csr_array, width: int) -> np.ndarray:
    """Return the dense projection of `X` to (n_rows, width) by signed feature hashing, with a fixed seed."""
    rng, d = np.random.default_rng(0), X.shape[1]
    signs = rng.choice([-1, 1], d).astype(X.dtype)
    return (X @ sp.csr_array((signs, rng.integers(width, size=d), np.arange(d + 1)), shape=(d, width))).toarray()


def make_dense_sample(sample: Chunk) -> Chunk:
    """Return `sample` as dense rows; if it is wide and sparse, a random projection that roughly preserves distances."""
    if not sample.is_sparse:
        return sample
    X = _project_rows(sample.X, PROJECTION_WIDTH) if is_wide_sparse(sample) else sample.X.toarray()
    return Chunk(X, sample.weights, has_missing=sample.has_missing)


def project_on_principal_directions(X: sp.csr_array, weights: np.ndarray, n_clusters: int) -> Chunk:
    """Return the coordinates of `X` in its approximate leading principal directions, by power iteration.

    Documents on one topic share few terms, so their raw distances barely separate the clusters; these coordinates do.
    """
    X, relative_weights = X.astype(np.float64), (weights / weights.mean())[:, None]
    points = _project_rows(X, min(n_clusters + OVERSAMPLING, PROJECTION_WIDTH))
    for _ in range(N_POWER_ITERATIONS):
        probes = points * relative_weights
        points = X @ (X.T @ probes)
        gram = np.einsum("ia,ib->ab", probes, points)
        gram.flat[:: len(gram) + 1] += 1e-10 * gram.trace() + 1e-300  # keeps it positive definite
        points = np.einsum("ib,ab->ia", points, compute_inverse_cholesky(gram))
    return Chunk(np.ascontiguousarray(points), weights)
