"""The objectives of the EM run that wins a search."""

from collections.abc import Iterable

import numpy as np

NO_HISTORY = np.empty(0)


def hash_params(params_batch: np.ndarray) -> list[int]:
    return [hash(params.tobytes()) for params in params_batch]


class SearchHistory:
    """The search resumes a run several times. Each segment is found by the hash of the parameters at which it ended."""

    def __init__(self) -> None:
        self._segments: dict[int, tuple[int, np.ndarray]] = {}  # final hash -> (initial hash, objectives)

    def add_segments(
        self, initial_hashes: list[int], params_batch: np.ndarray, histories: Iterable[np.ndarray]
    ) -> None:
        """Record the runs that led from `initial_hashes` to `params_batch`, and their objectives by iteration."""
        for initial_hash, final_hash, history in zip(initial_hashes, hash_params(params_batch), histories, strict=True):
            self._segments.setdefault(final_hash, (initial_hash, history))

    def trace_objectives(self, params: np.ndarray) -> np.ndarray:
        """Return the objective after each iteration that led to `params`, since their initialization or last move."""
        (key,), histories = hash_params(params[None]), dict[int, np.ndarray]()
        while key in self._segments and key not in histories:  # a run from a fixed point ends where it started
            initial_hash, histories[key] = self._segments[key]
            key = initial_hash
        return np.concatenate([NO_HISTORY, *reversed(histories.values())])
