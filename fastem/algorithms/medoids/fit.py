"""The K-medoids fit: PAM on the dissimilarity matrix of all rows or of a sample, then refinement on all rows."""

from typing import NamedTuple

import numpy as np

from ...data.base import MemorySource, Source
from ...data.chunk import Chunk
from ...data.limits import check_memory
from ...kernels.rows import Rows
from ..kmeans.lloyd import ProgressCallback
from ..kmeans.metrics import EUCLIDEAN, CosineMetric
from ..kmeans.seeding import draw_coreset, draw_random_indices
from ..sampling import collect_weighted_rows, concatenate_chunks, draw_stratified_sample, merge_duplicate_rows
from .dissimilarities import (
    Dissimilarity,
    Gower,
    compute_dissimilarities,
    compute_float32_scale,
    find_eligible_rows,
    find_nearest_medoids,
    is_python_metric,
)
from .pam import PamSolver, draw_plus_plus_medoids
from .refinement import refine_medoids, shuffle_rows, swap_shortlist

SAMPLE_ROWS, SAMPLE_ROWS_PER_MEDOID = 6000, 30  # the sample size is the larger of the two; 6000 rows need 144 MB
CORESET_FRACTION = 0.7  # of the matrix's row capacity, because the coreset size is random
MAX_PYTHON_METRIC_ROWS = 2500  # each pair costs one call of the user's function
MAX_REFINEMENT_ELEMENTS = 1 << 24  # sample size, in elements, for a source that is not in memory
SHORTLIST_ROUNDS = 2  # on synthetic problems, round 1 lowers the loss by 0.6% and round 2 by 0.03%


class MedoidOptions(NamedTuple):
    """The arguments of a fit. `init` is "k-medoids++", "random", row indices, or points, (n_medoids, d)."""

    n_medoids: int
    metric: Dissimilarity
    init: str | np.ndarray
    max_iter: int
    should_search: bool
    max_memory: float


class MedoidFit(NamedTuple):
    """The medoids' row indices and values, the number of distinct medoids, and the loss after each round."""

    indices: np.ndarray
    points: np.ndarray | None  # None for a precomputed matrix
    n_distinct: int
    history: list[float]
    converged: bool


class _SamplingCosine(CosineMetric):
    """The cosine metric for sampling. It keeps zero rows, because one of them can be a medoid."""

    def get_kernel_rows(self, chunk: Chunk) -> Rows:
        return chunk.get_unit_rows()

    def select_informative_rows(self, chunk: Chunk) -> Chunk:
        return chunk


def _run_pam(
    pam: PamSolver,
    rows: Chunk,
    init: str | np.ndarray,
    options: MedoidOptions,
    rng: np.random.Generator,
    progress: ProgressCallback,
) -> tuple[np.ndarray, list[float], bool]:
    """Initialize the medoids from `init`, run PAM, and run the local search if `options.should_search`.

    Return the medoid indices in `rows`, the loss after each round, and whether no improving swap remains.
    """
    sampling_weights = rows.get_all_weights() * pam.allowed
    if isinstance(init, np.ndarray):
        medoids = init
    elif init == "random":
        with np.errstate(divide="ignore"):  # zero-weight rows sort last
            medoids = draw_random_indices(Chunk(rows.X, sampling_weights), options.n_medoids, 1, rng)[0].copy()
    else:
        medoids = draw_plus_plus_medoids(pam.swap_state.D, sampling_weights, options.n_medoids, rng)
    history, converged = pam.run_swaps(medoids, options.max_iter, progress)
    medoids = pam.swap_state.medoids.copy()
    if options.should_search and converged:
        best_medoids, loss = pam.run_local_search(options.max_iter, rng)
        if not np.array_equal(best_medoids, medoids):
            return best_medoids, [*history, loss], converged
    return medoids, history, converged


def fit_precomputed(
    source: Source, options: MedoidOptions, rng: np.random.Generator, progress: ProgressCallback
) -> MedoidFit:
    """Fit medoids to a `source` that holds the (n_rows, n_rows) dissimilarity matrix."""
    if not isinstance(source, MemorySource):
        check_memory(2 * source.n_rows**2 * source.dtype.itemsize, "A precomputed X", "Pass the rows and a metric.")
    rows = concatenate_chunks(list(source.iterate_chunks()))
    pam = PamSolver(rows.X, rows.get_all_weights(), options.n_medoids)
    indices, history, converged = _run_pam(pam, rows, options.init, options, rng, progress)
    return MedoidFit(indices, None, options.n_medoids, history, converged)


def _draw_sample(source: Source, options: MedoidOptions, rng: np.random.Generator) -> tuple[Chunk, bool]:
    """Return distinct rows whose float32 matrix fits `options.max_memory`, and whether they cover all of `source`."""
    n_medoids, max_rows = options.n_medoids, int((options.max_memory / 4) ** 0.5)
    if is_python_metric(options.metric):
        max_rows = min(max_rows, MAX_PYTHON_METRIC_ROWS)
    if source.weight_and_count[1] <= max(max_rows, n_medoids):
        return merge_duplicate_rows(collect_weighted_rows(source)), True
    target_rows = max(SAMPLE_ROWS, SAMPLE_ROWS_PER_MEDOID * n_medoids)
    size = max(min(target_rows, max_rows), 2 * n_medoids)
    if isinstance(options.metric, Gower):  # bounded, so distant clusters need no importance sampling
        return merge_duplicate_rows(draw_stratified_sample(source, size, rng)), False
    sampling_metric = _SamplingCosine() if options.metric == "cosine" else EUCLIDEAN
    sample = draw_coreset(source, int(CORESET_FRACTION * size), n_medoids, rng, sampling_metric)
    if sample.n_rows > size:
        sample = merge_duplicate_rows(draw_stratified_sample(MemorySource(sample), size, rng))
    return sample, False


def _gather_rows(chunk: Chunk, indices: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Return (k, row values) for each source row `indices[k]` that lies in `chunk`."""
    local_indices = indices - chunk.first_row
    return [(k, chunk.X[row].copy()) for k, row in enumerate(local_indices) if 0 <= row < chunk.n_rows]


def _map_init_to_sample(sample: Chunk, source: Source, options: MedoidOptions) -> str | np.ndarray:
    """Return `options.init`, with row indices or points replaced by the indices of the nearest rows in `sample`."""
    if isinstance(options.init, str):
        return options.init
    points = options.init
    if points.ndim == 1:
        row_by_medoid = dict(source.map_reduce(_gather_rows, points))
        points = np.array([row_by_medoid[k] for k in range(options.n_medoids)])
    points = points.astype(source.dtype)
    if not isinstance(options.metric, Gower):
        return find_nearest_medoids(points, sample.X, options.metric)[0]
    allowed = np.flatnonzero(find_eligible_rows(sample.X, options.metric))
    matrix = compute_dissimilarities(points, sample.X[allowed], options.metric)
    # A row has dissimilarity 0 to every row that matches on shared features, so ties go to its exact duplicate.
    mismatches = compute_dissimilarities(_replace_nan(points), _replace_nan(sample.X[allowed]), "hamming")
    return allowed[np.lexsort((mismatches, matrix))[:, 0]]


def _refine_on_source(
    source: Source, medoids: np.ndarray, options: MedoidOptions, rng: np.random.Generator, progress: ProgressCallback
) -> tuple[np.ndarray, list[float], bool]:
    """Refine a sample's `medoids` on all rows or, if `source` is not in memory, on a larger sample.

    Return the medoids, the loss after each iteration, and whether the refinement converged.
    """
    metric, max_iter = options.metric, options.max_iter
    if isinstance(source, MemorySource):
        rows = source.chunk
    else:
        rows = draw_stratified_sample(source, min(MAX_REFINEMENT_ELEMENTS // source.n_features, source.n_rows), rng)
    shuffled = shuffle_rows(rows, rng)
    if max_iter and not is_python_metric(metric):
        max_elements = int(min(options.max_memory / 4, 2 * SAMPLE_ROWS**2))
        for _ in range(SHORTLIST_ROUNDS):
            refined = refine_medoids(rows, shuffled, medoids, metric, max_iter, progress)
            medoids = swap_shortlist(rows, shuffled, refined[0], metric, max_elements, max_iter, rng)
            if medoids is refined[0]:
                return refined
    return refine_medoids(rows, shuffled, medoids, metric, max_iter, progress)


def _replace_nan(X: np.ndarray) -> np.ndarray:
    """Replace NaN by the largest finite value, so that missing values compare equal only to each other."""
    return np.nan_to_num(X, nan=np.finfo(X.dtype).max)


def _find_medoid_rows(chunk: Chunk, medoids: np.ndarray) -> list[tuple[int, int]]:
    """Return (medoid index, source row index) for the first positive-weight row of `chunk` equal to each medoid."""
    medoids = _replace_nan(medoids)
    candidates = np.flatnonzero(np.isin(_replace_nan(chunk.X[:, 0]), medoids[:, 0]) & (chunk.get_all_weights() > 0))
    labels, distances = find_nearest_medoids(_replace_nan(chunk.X[candidates]), medoids, "hamming")
    candidates, labels = candidates[distances == 0], labels[distances == 0]
    matched_labels, first_indices = np.unique(labels, return_index=True)
    return list(zip(matched_labels.tolist(), (chunk.first_row + candidates[first_indices]).tolist(), strict=True))


def fit_rows(source: Source, options: MedoidOptions, rng: np.random.Generator, progress: ProgressCallback) -> MedoidFit:
    """Fit medoids to the rows of `source` under `options.metric`."""
    sample, is_complete = _draw_sample(source, options, rng)
    check_memory(4 * sample.n_rows**2, f"The dissimilarity matrix of {sample.n_rows} rows", "Lower max_memory.")
    if isinstance(options.metric, Gower):
        options = options._replace(metric=options.metric.restrict_medoids(sample.X, options.n_medoids))
    init = _map_init_to_sample(sample, source, options)
    factor = compute_float32_scale(compute_dissimilarities(sample.X[:1], sample.X, options.metric))
    matrix = compute_dissimilarities(sample.X, sample.X, options.metric, np.float32, factor)
    pam = PamSolver(
        matrix, sample.get_all_weights(), options.n_medoids, factor, find_eligible_rows(sample.X, options.metric)
    )
    sample_indices, history, converged = _run_pam(pam, sample, init, options, rng, progress)
    del matrix, pam  # free the memory for refinement
    medoids = sample.X[sample_indices]
    if not is_complete:
        medoids, history, converged = _refine_on_source(source, medoids, options, rng, progress)
    row_by_medoid = dict(source.map_reduce(_find_medoid_rows, medoids)[::-1])
    points = _replace_nan(medoids)
    representatives = find_nearest_medoids(points, points, "hamming")[0]  # medoids repeat if few rows differ
    indices = np.array([row_by_medoid[k] for k in representatives])
    return MedoidFit(indices, medoids, len(row_by_medoid), history, converged)
