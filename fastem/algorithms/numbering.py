"""Canonical cluster order, so that the same optimum always has the same labels."""

import numpy as np

FRACTION_DIGITS = 12  # beyond these digits, sums of the same weights depend on the summation order
COLUMN_GROWTH = 4  # of the number of columns that break ties, from one attempt to the next


def compute_cluster_order(sizes: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Return the permutation that sorts clusters into canonical order.

    Clusters sort by descending size, with ties broken lexicographically by center; with one feature, by ascending
    center. `sizes` is (..., n_clusters) and `centers` is (..., n_clusters, d); leading axes index separate fits.
    """
    if centers.shape[-1] == 1:
        return np.lexsort((-sizes, centers[..., 0]))
    total = sizes.sum(axis=-1, keepdims=True)
    size_keys = np.rint(sizes * (-(10.0**FRACTION_DIGITS) / np.where(total > 0, total, 1.0)))

    # The first feature nearly always breaks all ties, and sorting by every feature is expensive.
    first_column = centers[..., 0]
    keys = np.sort(size_keys + 1j * first_column)
    if (keys[..., 1:] != keys[..., :-1]).all():
        return np.lexsort((first_column, size_keys))
    n_columns = 1
    while True:
        n_columns *= COLUMN_GROWTH
        leading = centers[..., :n_columns]
        order = np.lexsort((*np.moveaxis(leading, -1, 0)[::-1], size_keys))
        ordered = np.take_along_axis(leading, order[..., None], -2)
        if n_columns >= centers.shape[-1] or (ordered[..., 1:, :] != ordered[..., :-1, :]).any(axis=-1).all():
            return order
