"""Product quantization (Jégou, Douze and Schmid, 2011): K-means in each of several equal ranges of the columns."""

from collections.abc import Callable

import numpy as np

from ...data.base import MemorySource, Source
from ...data.chunk import Chunk
from ...engine.blocks import MIN_BLOCK_COST
from ...engine.threads import count_available_threads, map_on_threads
from ..sampling import collect_or_sample_rows
from .budget import TARGET_ROWS, count_affordable_rows
from .metrics import EUCLIDEAN
from .two_level import FAST_FIT, THOROUGH_FIT, TwoLevelResult, fit_two_level, has_many_centers

ROWS_PER_CENTER = 256  # a larger sample lowers the error by less than 0.4%
MIN_THREADED_COST = 10 * MIN_BLOCK_COST  # of one subspace; below it, the threads would mostly wait for the GIL


def _map_subspaces[T](function: Callable[[Chunk, int], T], chunk: Chunk, n_subspaces: int, n_centers: int) -> list[T]:
    """Return `function(columns, subspace)` for each subspace of `chunk`.

    Each thread takes whole subspaces. If there are too few, the kernels use the threads instead.
    """
    n_columns = chunk.X.shape[1] // n_subspaces
    subvectors = chunk.X.view(f"V{n_columns * chunk.X.itemsize}")  # one element each, so that they are copied whole

    def apply_to_subspace(subspace: int) -> T:
        columns = subvectors[:, subspace].copy().view(chunk.dtype).reshape(-1, n_columns)
        return function(Chunk(columns, chunk.weights), subspace)

    is_large = chunk.n_rows * n_columns * n_centers >= MIN_THREADED_COST and n_subspaces >= count_available_threads()
    return map_on_threads(apply_to_subspace, range(n_subspaces), is_large)


def fit_codebooks(
    source: Source,
    n_subspaces: int,
    n_centers: int,
    tol: float,
    max_steps: int,
    rng: np.random.Generator,
    progress: Callable[[float], None] | None = None,
) -> list[TwoLevelResult]:
    """Return the fit of each subspace, on a sample of a large `source`. `progress` gets each one's negative inertia."""
    max_rows = min(max(ROWS_PER_CENTER * n_centers, TARGET_ROWS), count_affordable_rows(source, n_centers))
    sample, seeds = collect_or_sample_rows(source, max_rows, rng), rng.integers(2**62, size=n_subspaces)
    # With few centers and columns, probing regions saves little time, and misses many of the nearest centers.
    options = THOROUGH_FIT if has_many_centers(source, n_centers) else FAST_FIT._replace(n_probes=None, n_sweeps=3)
    options = options._replace(tol=tol, max_steps=max_steps)

    def fit_subspace(columns: Chunk, subspace: int) -> TwoLevelResult:
        subspace_rng = np.random.default_rng(seeds[subspace])
        [result] = fit_two_level(MemorySource(columns), n_centers, EUCLIDEAN, options, subspace_rng)
        if progress:
            progress(-result.history[-1])
        return result

    return _map_subspaces(fit_subspace, sample, n_subspaces, n_centers)


def encode_chunk(chunk: Chunk, codebooks: np.ndarray) -> np.ndarray:
    """Return the nearest center in each subspace, (n_rows, n_subspaces), in the narrowest unsigned dtype."""
    n_subspaces, n_centers, _ = codebooks.shape
    dtype = np.min_scalar_type(n_centers - 1)

    def encode_subspace(columns: Chunk, subspace: int) -> np.ndarray:
        return EUCLIDEAN.assign_labels(columns, codebooks[subspace]).astype(dtype)

    return np.array(_map_subspaces(encode_subspace, chunk, n_subspaces, n_centers)).T.copy()


def compute_quantization_error(chunk: Chunk, codebooks: np.ndarray) -> float:
    """Return the weighted sum of squared distances from the rows to their decoded values."""

    def compute_subspace_error(columns: Chunk, subspace: int) -> float:
        return EUCLIDEAN.compute_inertia(columns, codebooks[subspace])

    return sum(_map_subspaces(compute_subspace_error, chunk, *codebooks.shape[:2]))
