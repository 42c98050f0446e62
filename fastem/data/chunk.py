"""`Chunk`, a block of validated rows in the layout that the kernels require."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..kernels.checks import compute_inverse_norms
from ..kernels.rows import Csr, Rows
from .weights import WeightStatistics, compute_weight_statistics

NO_WEIGHTS = np.empty(0)
NO_SCALES = {np.dtype(dtype): np.empty(0, dtype) for dtype in (np.float32, np.float64)}


def make_read_only(array: np.ndarray) -> np.ndarray:
    """Return a read-only view. Numba specializes on writability, so uniform flags avoid a second compilation."""
    view = array.view()
    view.setflags(write=False)
    return view


def make_kernel_data(X: Any) -> Any:
    """Return a dense or CSR `X` as the read-only array or `Csr` tuple that kernels accept."""
    if isinstance(X, np.ndarray):
        return make_read_only(X)
    return Csr(make_read_only(X.data), make_read_only(X.indices), make_read_only(X.indptr), X.shape)


@dataclass(eq=False)
class Chunk:
    """Consecutive rows of a source. `X` is a C-contiguous array or a canonical CSR matrix, float32 or float64.

    `cache` holds a fit's state for these rows between passes; a source may provide an empty one on every pass.
    Only a chunk with `is_resident` may cache more than a few numbers per row.
    """

    X: Any
    weights: np.ndarray = field(default_factory=lambda: NO_WEIGHTS)  # empty if all are 1
    labels: np.ndarray | None = None  # known component of each row, or -1
    has_missing: bool = False
    first_row: int = 0
    is_resident: bool = True
    cache: dict[Any, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.n_rows: int = self.X.shape[0]
        self.dtype: np.dtype = self.X.dtype
        self.is_sparse = not isinstance(self.X, np.ndarray)
        self.rows = Rows(make_kernel_data(self.X), self.weights, NO_SCALES[self.dtype])

    def __reduce__(self) -> Any:
        return _restore_chunk, (self.X, self.weights, self.labels, self.has_missing, self.first_row, self.is_resident)

    def get_or_compute[T](self, key: Any, compute: Callable[[], T]) -> T:
        """Return `cache[key]`, storing the result of `compute()` there first if it is absent."""
        if key not in self.cache:
            self.cache[key] = compute()
        return self.cache[key]

    @property
    def row_size(self) -> float:
        """The mean number of stored elements per row."""
        return self.X.size / self.n_rows

    @property
    def total_weight(self) -> float:
        return self.get_or_compute("weight", lambda: float(self.weights.sum())) if len(self.weights) else self.n_rows

    def compute_weight_statistics(self) -> WeightStatistics:
        return compute_weight_statistics(self.weights, self.n_rows)

    def get_all_weights(self) -> np.ndarray:
        return self.weights if len(self.weights) else np.ones(self.n_rows)

    def compute_weighted_sum(self, values: np.ndarray) -> float:
        return float((values * self.weights if len(self.weights) else values).sum(dtype=np.float64))

    def get_unit_rows(self) -> Rows:
        """Return the rows with scale factors that normalize each to unit length. The data is not copied."""
        scales = self.get_or_compute("scales", lambda: compute_inverse_norms(self.rows.data, self.dtype, self.row_size))
        return self.rows._replace(scales=scales)

    def get_dense_rows(self, indices: Any) -> np.ndarray:
        """Return the rows at `indices` as a dense array."""
        return self.X[indices].toarray() if self.is_sparse else self.X[indices]

    def take_rows(self, indices: np.ndarray, weights: np.ndarray | None = None) -> Chunk:
        """Return a chunk of the rows at `indices`. `weights`, if given, replaces their weights."""
        if weights is None:
            weights = self.weights[indices] if len(self.weights) else NO_WEIGHTS
        X = self.X[indices] if self.is_sparse else self.X.take(indices, axis=0)
        return Chunk(X, weights, None if self.labels is None else self.labels[indices], self.has_missing)


def _restore_chunk(X: Any, weights: np.ndarray, labels: Any, *rest: Any) -> Chunk:
    """Unpickle a chunk without its cache. Weights and labels are copied: read-only ones would recompile kernels."""
    return Chunk(X, weights.copy(), None if labels is None else labels.copy(), *rest)
