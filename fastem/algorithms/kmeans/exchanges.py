"""Local search for many centers: one exchange round splits many clusters and merges as many pairs.

A split is paired with a merge only if its improvement exceeds the merge's cost, so the inertia does not increase.
"""

from collections.abc import Iterator

import numpy as np

from ...kernels.kmeans.hartigan import Clusters, compute_row_errors, split_rows
from ...kernels.kmeans.regions import Candidates
from .region_index import RegionIndex


def _iterate_disjoint_merges(merges: Candidates, max_cost: float, is_used: list[bool]) -> Iterator[int]:
    """Yield clusters to merge into their partners, in ascending order of cost, and mark both in `is_used`."""
    partners, affordable = merges.labels.tolist(), np.flatnonzero(merges.costs < max_cost)
    for k in affordable[merges.costs[affordable].argsort(kind="stable")].tolist():
        if not (is_used[k] or is_used[partners[k]]):
            is_used[k] = is_used[partners[k]] = True
            yield k


def _match_splits_to_merges(improvements: np.ndarray, merges: Candidates) -> np.ndarray:
    """Pair the best splits with the lowest-cost merges while the improvement exceeds the cost.

    Return (2, n_pairs) indices: the clusters to split, and the clusters to drop.
    """
    split_order = iter(np.argsort(-improvements, kind="stable").tolist())
    is_used = [False] * len(improvements)
    pairs = []
    for dropped in _iterate_disjoint_merges(merges, improvements.max(), is_used):
        split_index = next((k for k in split_order if not is_used[k]), None)
        if split_index is None or improvements[split_index] <= merges.costs[dropped]:
            break
        is_used[split_index] = True
        pairs.append((split_index, dropped))
    return np.array(pairs, np.intp).reshape(-1, 2).T


def find_exchanges(
    index: RegionIndex, clusters: Clusters, splits_all: bool, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels after all exchanges that reduce the inertia, and the reduction from each exchange.

    Unless `splits_all`, only the clusters whose error is above the mean are candidates for a split.
    """
    rows = index.points.rows
    row_errors = compute_row_errors(rows, clusters)
    min_error = 0.0 if splits_all else row_errors.sum() / len(clusters.means)
    splits = split_rows(rows, clusters, row_errors, min_error, int(rng.integers(2**62)))
    merges = index.find_merge_candidates(clusters.means, clusters.weights)
    split_indices, dropped = _match_splits_to_merges(splits.improvements, merges)
    child_labels = np.arange(len(clusters.means), dtype=np.int32)[:, None].repeat(2, axis=1)
    child_labels[dropped], child_labels[split_indices, 1] = merges.labels[dropped, None], dropped
    labels = child_labels.take(2 * clusters.labels + splits.is_in_second_child)
    return labels, splits.improvements[split_indices] - merges.costs[dropped]
