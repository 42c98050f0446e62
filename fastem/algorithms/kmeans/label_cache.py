"""A per-chunk cache of the labels computed with the objective, so that `labels_` needs no additional pass."""

import numpy as np

from ...data.chunk import Chunk


def store_cached_labels(chunk: Chunk, centers: np.ndarray, labels: np.ndarray) -> None:
    chunk.cache["labels"] = centers, labels


def pop_cached_labels(chunk: Chunk, centers: np.ndarray) -> np.ndarray | None:
    """Remove and return the labels cached for the same `centers` object, or None.

    The entry is valid only once, because the caller may then modify the array.
    """
    cached_centers, labels = chunk.cache.pop("labels", (None, None))
    return labels if cached_centers is centers else None
