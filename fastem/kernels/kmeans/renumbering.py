"""In-place renumbering of cluster labels."""

import numpy as np

from ...engine.jit import serial_kernel
from ...engine.memory import load_scalar, store_scalar


@serial_kernel
def _map_labels(labels: np.ndarray, label_mapping: np.ndarray) -> None:
    for i in range(len(labels)):
        store_scalar(labels, i, load_scalar(label_mapping, load_scalar(labels, i)))


def renumber_labels(labels: np.ndarray, order: np.ndarray | None) -> np.ndarray:
    """Relabel cluster `order[k]` as k in place, and return `labels`. An `order` of None changes nothing.

    NumPy indexing would first convert the labels to intp, at several times the cost.
    """
    if order is not None:
        _map_labels(labels, order.argsort())
    return labels
