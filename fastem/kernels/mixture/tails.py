"""The empirical distribution function of reference scores."""

import numpy as np

from ...engine.jit import serial_kernel
from ...engine.memory import load_scalar

# Below this rank, the probability decays exponentially with the score, as it does for Gaussian and power-law tails.
N_LOWEST = 50
TIE_TOLERANCE = 1e-9  # the scores of equally probable discrete rows may differ by this much


@serial_kernel
def convert_to_tail_probabilities(scores: np.ndarray, quantiles: np.ndarray, levels: np.ndarray) -> None:
    """Replace each of `scores` by its cumulative probability, in place. All arrays are 1-D and float64.

    A score that reaches exactly i of the ascending `quantiles` gets `levels[i]`. The quantiles must start with the
    `N_LOWEST + 1` lowest reference scores.
    """
    threshold, total = quantiles[N_LOWEST], 0.0
    for i in range(N_LOWEST):
        total += quantiles[i]
    tolerance, scale = TIE_TOLERANCE * (1 + abs(threshold)), max(threshold - total / N_LOWEST, TIE_TOLERANCE)
    for i in range(len(scores)):
        target, count, size = scores[i] + tolerance, 0, len(quantiles) + 1
        while size > 1:
            count += size // 2 * (load_scalar(quantiles, count + size // 2 - 1) <= target)
            size -= size // 2
        scores[i] = levels[count] if count >= N_LOWEST else levels[N_LOWEST] * np.exp((scores[i] - threshold) / scale)
