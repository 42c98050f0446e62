"""Model selection after a short run of every candidate: only those that may still be best are fitted fully."""

import math
from typing import Any, NamedTuple

import numpy as np

from ...engine.jit_functions import generic, jit_allocating, jit_function
from ..arrays import argsort_stable
from .config import DEFAULT_SEARCH_CONFIG, SearchConfig


class CandidateScores(NamedTuple):
    """Arrays of shape (n_candidates,), and one flag."""

    criteria: np.ndarray  # in twice the nats, like BIC; lower is better; infinite if there is no fit
    optimistic_margins: np.ndarray  # how far finishing may lower the criterion
    sizes: np.ndarray  # component counts
    family_indices: np.ndarray  # each below n_candidates; equal for candidates that differ only in size
    are_sampled: bool  # also finish the candidates whose size is adjacent to the best one's


@generic
def finish_candidate(scorer: Any, index: int) -> float:
    """Fit candidate `index` fully, and return its criterion."""
    return scorer.finish_candidate(index)


@jit_function
def compute_optimistic_margin(
    n_parameters: float, last_improvement: float, config: SearchConfig = DEFAULT_SEARCH_CONFIG
) -> float:
    """Return how far finishing a short run may lower its criterion, for `n_parameters` per component."""
    optimum_nats = config.optimistic_nats + config.optimistic_per_parameter * n_parameters
    return 2 * (optimum_nats + config.optimistic_improvement_multiplier * abs(last_improvement))


@jit_function
def _is_beaten_by_smaller(scores: CandidateScores, index: int) -> bool:
    """Return whether a smaller candidate of its family beats `index`, which below the best size suggests a poor run."""
    count = 0
    for other in range(len(scores.sizes)):
        is_smaller = (
            scores.family_indices[other] == scores.family_indices[index] and scores.sizes[other] < scores.sizes[index]
        )
        count += is_smaller and scores.criteria[other] < scores.criteria[index]
    return count > 0


@jit_allocating
def select_best_candidate(scorer: Any, scores: CandidateScores, config: SearchConfig = DEFAULT_SEARCH_CONFIG) -> int:
    """Return the index of the best candidate, which is finished on return. `scores.criteria` is updated in place."""
    criteria, optimistic_margins, sizes, family_indices, are_sampled = scores
    order = argsort_stable(criteria)
    improvements = np.zeros(len(criteria))
    is_finished = np.zeros(len(criteria), np.intp)
    best, rank = order[0], 0
    while rank < len(order):
        index, rank = order[rank], rank + 1
        observed_margin = config.observed_improvement_factor * improvements[family_indices[index]]
        is_near = criteria[index] - max(optimistic_margins[index], observed_margin) < criteria[best]
        # Only a finished fit searches for rare clusters.
        is_adjacent = family_indices[index] == family_indices[best] and abs(sizes[index] - sizes[best]) == 1
        is_adjacent = is_adjacent and (
            are_sampled or (sizes[index] < sizes[best] and _is_beaten_by_smaller(scores, index))
        )
        if not is_finished[index] and (index == best or is_near or is_adjacent):
            short_run_criterion, criterion = criteria[index], finish_candidate(scorer, index)
            criteria[index], is_finished[index], rank = criterion if criterion < math.inf else math.inf, 1, 0
            if short_run_criterion < math.inf and criterion < math.inf:
                improvements[family_indices[index]] = max(
                    improvements[family_indices[index]], short_run_criterion - criterion
                )
            best = index if criteria[index] < criteria[best] else best
    return best
