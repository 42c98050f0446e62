"""Match the clusters of refitted models to those of the original model by their common rows."""

import numpy as np
lazy from scipy.optimize import linear_sum_assignment

IDENTITY_BONUS = 1e-9  # breaks ties in favor of the same index, for example between empty clusters


def match_clusters(overlaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the match of each original cluster and its Jaccard index, both of shape (n_refits, n_clusters).

    `overlaps[r, i, j]` is the weight common to original cluster i and cluster j of refit r. The last i and j are the
    noise, which is not matched.
    """
    unions = overlaps.sum(1, keepdims=True) + overlaps.sum(2, keepdims=True) - overlaps
    jaccards = (overlaps / np.where(unions > 0, unions, 1))[:, :-1, :-1]
    cluster_indices = np.arange(jaccards.shape[1])
    scores = jaccards + IDENTITY_BONUS * np.eye(len(cluster_indices))
    matches = scores.argmax(2)
    for refit in np.flatnonzero((np.sort(matches) != cluster_indices).any(1)):  # two clusters have the same best match
        matches[refit] = linear_sum_assignment(scores[refit], maximize=True)[1]
    return matches, np.take_along_axis(jaccards, matches[..., None], 2)[..., 0]
