"""Refinement of medoids on more rows than a full dissimilarity matrix could hold.

The cost of a candidate medoid is estimated from its dissimilarities to a subset of rows, the *references*.
"""

from collections.abc import Callable

import numpy as np

from ...data.chunk import Chunk
from ...engine.blocks import MIN_THREADED_ROWS
from ...engine.threads import map_on_threads
from ..sampling import sort_by_label
from .dissimilarities import (
    Dissimilarity,
    compute_dissimilarities,
    compute_float32_scale,
    find_eligible_rows,
    find_nearest_medoids,
    is_python_metric,
)
from .pam import PamSolver

INITIAL_REFERENCES = 32  # in the first round of sequential halving
ELIMINATION_FACTOR = 8  # each round divides the candidate count and multiplies the reference count by this
REFINEMENT_RTOL = 2e-4  # refinement stops when the loss decreases by at most this fraction
SHORTLIST_SIZE, MIN_CANDIDATES_PER_CLUSTER = 500, 10  # the shortlist size is the total over all clusters
SHORTLIST_REFERENCES = ELIMINATION_FACTOR * INITIAL_REFERENCES  # the second round of halving ranks the shortlist
ROWS_PER_CANDIDATE = 500  # cluster rows evaluated per shortlisted candidate
SLICE_ELEMENTS = 1 << 21  # dissimilarities computed at once, which bounds the memory per thread


def _compute_candidate_costs(
    references: np.ndarray, weights: np.ndarray, candidates: np.ndarray, metric: Dissimilarity
) -> np.ndarray:
    """Return each candidate's weighted sum of dissimilarities from `references`, (n_candidates,)."""
    costs, width = np.zeros(len(candidates)), min(len(candidates), SLICE_ELEMENTS // INITIAL_REFERENCES)
    for first_column in range(0, len(candidates), width):
        for first_row in range(0, len(references), SLICE_ELEMENTS // width):
            rows = slice(first_row, first_row + SLICE_ELEMENTS // width)
            columns = slice(first_column, first_column + width)
            matrix = compute_dissimilarities(references[rows], candidates[columns], metric)
            costs[columns] += np.einsum("j,jc->c", weights[rows].astype(matrix.dtype), matrix)
    return costs


def _select_central_rows(
    members: np.ndarray, weights: np.ndarray, metric: Dissimilarity, n_selected: int, max_references: int
) -> np.ndarray:
    """Return the indices of at least `n_selected` eligible rows of the shuffled `members` with a low cost.

    Uses correlated sequential halving (Baharav and Tse, 2019): each round scores fewer candidates on more references.
    """
    candidates, n_references = np.arange(len(members))[find_eligible_rows(members, metric)], INITIAL_REFERENCES
    while n_references < max_references and len(candidates) > n_selected:
        references = slice(n_references)
        costs = _compute_candidate_costs(members[references], weights[references], members.take(candidates, 0), metric)
        n_kept = max(len(candidates) // ELIMINATION_FACTOR, n_selected)
        candidates = candidates[np.argpartition(costs, n_kept - 1)[:n_kept]]
        n_references *= ELIMINATION_FACTOR
    return candidates


def _find_best_member(
    members: np.ndarray, weights: np.ndarray, medoid: np.ndarray, metric: Dissimilarity
) -> np.ndarray:
    """Return the row with the lowest estimated cost among the shuffled `members` and the current `medoid`."""
    weights = weights / weights.mean()
    central_rows = members[_select_central_rows(members, weights, metric, INITIAL_REFERENCES - 1, len(members))]
    candidates = np.vstack([medoid, central_rows])
    return candidates[_compute_candidate_costs(members, weights, candidates, metric).argmin()]


def _split_by_label(labels: np.ndarray, shuffled: np.ndarray, n_medoids: int) -> list[np.ndarray]:
    """Return each cluster's row indices, in the order of `shuffled`."""
    shuffled_labels = labels[shuffled]
    return np.split(
        shuffled[sort_by_label(shuffled_labels, n_medoids)],
        np.bincount(shuffled_labels, minlength=n_medoids).cumsum()[:-1],
    )


def _should_use_threads(rows: Chunk, metric: Dissimilarity) -> bool:
    return rows.n_rows >= MIN_THREADED_ROWS and not is_python_metric(metric)


def shuffle_rows(rows: Chunk, rng: np.random.Generator) -> np.ndarray:
    """Return the indices of the positive-weight rows, in random order."""
    order = rng.permutation(rows.n_rows)
    return order if rows.weights.all() else order[rows.weights[order] > 0]


def swap_shortlist(
    rows: Chunk,
    shuffled: np.ndarray,
    medoids: np.ndarray,
    metric: Dissimilarity,
    max_elements: int,
    max_iter: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Run PAM with many reference rows and few candidates: `medoids` and the most central rows of each cluster.

    This finds improvements that change several clusters at once, which `refine_medoids` cannot. The matrix has about
    `max_elements` elements. Return the new medoids if they lower the loss on all `rows`, else the object `medoids`.
    """
    n_medoids, weights = len(medoids), rows.get_all_weights()
    n_per_cluster = min(
        max(MIN_CANDIDATES_PER_CLUSTER, SHORTLIST_SIZE // n_medoids), int(max_elements**0.5) // (4 * n_medoids)
    )
    if n_per_cluster < 2:
        return medoids
    labels, nearest = find_nearest_medoids(rows.X, medoids, metric)

    def select_shortlist(members: np.ndarray) -> np.ndarray:
        members = members[: ROWS_PER_CANDIDATE * n_per_cluster]
        X, references = rows.X.take(members, 0), slice(SHORTLIST_REFERENCES)
        central = _select_central_rows(X, weights[members], metric, n_per_cluster, SHORTLIST_REFERENCES)
        if len(central) > n_per_cluster:
            costs = _compute_candidate_costs(X[references], weights[members[references]], X[central], metric)
            central = central[costs.argsort()[:n_per_cluster]]
        return members[central]

    clusters = filter(len, _split_by_label(labels, shuffled, n_medoids))
    shortlist = map_on_threads(select_shortlist, clusters, _should_use_threads(rows, metric))
    candidates = np.vstack([medoids, rows.X[np.unique(np.concatenate(shortlist))]])
    # Importance sampling: distant rows are drawn more often and weighted less, so that a rare cluster keeps its medoid.
    n_references = max_elements // len(candidates) - len(candidates)
    probabilities = (
        weights * (1 / rows.total_weight + nearest / (rows.compute_weighted_sum(nearest) or 1)) * (n_references / 2)
    )
    probabilities = np.minimum(probabilities, 1) if n_references < len(shuffled) else 1.0 * (weights > 0)
    references = np.flatnonzero(rng.random(rows.n_rows) < probabilities)
    D = compute_dissimilarities(
        np.vstack([candidates, rows.X[references]]), candidates, metric, np.float32, compute_float32_scale(nearest)
    )
    candidate_weights = np.full(len(candidates), 1e-9 * weights.mean())  # negligible, but must be positive
    pam = PamSolver(D, np.append(candidate_weights, weights[references] / probabilities[references]), n_medoids)
    pam.run_swaps(np.arange(n_medoids), max_iter)
    new_medoids = candidates[pam.swap_state.medoids]
    new_loss = rows.compute_weighted_sum(find_nearest_medoids(rows.X, new_medoids, metric)[1])
    return new_medoids if new_loss < rows.compute_weighted_sum(nearest) else medoids


def refine_medoids(
    rows: Chunk,
    shuffled: np.ndarray,
    medoids: np.ndarray,
    metric: Dissimilarity,
    max_iter: int,
    callback: Callable[[float], None] | None,
) -> tuple[np.ndarray, list[float], bool]:
    """Alternate between assigning rows and moving each medoid to the best row of its cluster.

    Return the medoids, (n_medoids, d), the loss after each iteration, and whether it converged.
    """
    weights, medoids = rows.get_all_weights(), medoids.copy()
    labels, nearest = find_nearest_medoids(rows.X, medoids, metric)
    history = [rows.compute_weighted_sum(nearest)]
    is_large = _should_use_threads(rows, metric)

    def update_medoid(cluster: tuple[int, np.ndarray]) -> None:
        k, members = cluster
        if len(members):
            medoids[k] = _find_best_member(rows.X.take(members, 0), weights[members], medoids[k], metric)

    for _ in range(max_iter):
        clusters = enumerate(_split_by_label(labels, shuffled, len(medoids)))
        map_on_threads(update_medoid, sorted(clusters, key=lambda cluster: -len(cluster[1])), is_large)
        labels, nearest = find_nearest_medoids(rows.X, medoids, metric)
        history.append(rows.compute_weighted_sum(nearest))
        if callback:
            callback(-history[-1])
        if history[-2] - history[-1] <= REFINEMENT_RTOL * history[-1]:
            return medoids, history[1:], True
    return medoids, history[1:] or history, False
