"""The per-row distance bounds (Hamerly, 2010) that Lloyd's pass and its high-drift filter share."""

from typing import NamedTuple

import numpy as np


class HamerlyBounds(NamedTuple):
    """Assignment state that persists between passes.

    A row's bound gap is a lower bound on (distance to the second nearest center) - (distance to the assigned center).
    """

    labels: np.ndarray  # (n_rows,)
    bound_gaps: np.ndarray  # (n_rows + MAX_BLOCK_LANES,)
    reference_points: np.ndarray  # (n_centers, padded n_features), float64
    gap_decrements: np.ndarray  # (n_centers,), in a padded buffer; empty before the first step
