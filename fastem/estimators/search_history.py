"""The iterations of a fit's winning run that took place in the search, before those of `history_`."""

import numpy as np

from .base import Estimator


def get_search_history(estimator: Estimator) -> tuple[np.ndarray, bool]:
    """Return the objectives of the winning run before `history_`, and whether they were computed on a sample."""
    history, search_history, is_sampled = estimator.__dict__.get("_search_history", (None, None, False))
    return (search_history, is_sampled) if history is estimator.history_ else (np.empty(0), False)


def set_search_history(estimator: Estimator, search_history: np.ndarray, is_sampled: bool) -> None:
    """Store the objectives that precede the current `history_`. They are not saved, and expire with it."""
    estimator._search_history = estimator.history_, search_history, is_sampled
