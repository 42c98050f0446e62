"""The additional overfitting of components whose rows have large sampling weights.

The effective sample size accounts for the weights on average. A component's design effect is the mean weight of its
own rows, weighted in turn, on the scale on which the weights sum to that size. Each of its parameters overfits like
that many parameters of an unweighted fit. Without this correction, a few heavy rows get their own component.
"""

import numpy as np

from ..data.base import Source
from ..data.chunk import Chunk
from ..distributions.base import Distribution
from ..summaries.accumulation import SLICE_ELEMENTS, iterate_slices


def _sum_component_weights(chunk: Chunk, distribution: Distribution, params: np.ndarray, scale: float) -> np.ndarray:
    """Return each component's sums of the weights times `scale`, and of their squares: (2, n_components)."""
    sums = np.zeros((2, len(params)))
    for _, part in iterate_slices(chunk, SLICE_ELEMENTS // len(params) + 1):
        responsibilities = np.nan_to_num(distribution.evaluate_rows(part, params, "probabilities"))
        weights = part.get_all_weights() * scale
        sums += np.einsum("pi,ik->pk", [weights, np.square(weights)], responsibilities[:, : len(params)])
    return sums


def count_excess_parameters(source: Source, distribution: Distribution, params: np.ndarray) -> float:
    """Return the number of parameters that design effects above 1 add to the mixture. It is 0 for frequency weights."""
    if len(params) == 1 or source.has_frequency_weights:
        return 0.0
    scale = source.n_observations / source.weight_and_count[0]
    weights, squared_weights = source.map_reduce(_sum_component_weights, distribution, params, scale)
    design_effects = squared_weights[weights > 0] / weights[weights > 0]
    n_component_parameters = 1 + distribution.count_parameters(2) - distribution.count_parameters(1)
    return float(n_component_parameters * np.maximum(design_effects - 1, 0).sum())
