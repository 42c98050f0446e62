"""Freeing a component of a fit, so that a stage can move it to a cluster that the fit has missed."""

from typing import NamedTuple

import numpy as np

from ...kernels.search.backend import SearchState
from ...kernels.search.moves import compute_overfitting_threshold, find_removable_components
from .penalty import EVALUATE_ONLY
from .search import SampleBackend


class FreedComponent(NamedTuple):
    """The component that a fit needs least, and the fit without it."""

    component: int
    loss: float  # for a total weight of 1, less what the component may gain by overfitting the sample
    params: np.ndarray  # with the component merged into its partner


def free_component(backend: SampleBackend, state: SearchState, stats: np.ndarray) -> FreedComponent:
    """Merge the component whose loss of penalized log-likelihood is least. `stats` are those of `state.params`.

    The merge costs in `state` assume hard labels, so they cannot distinguish two halves of a cluster from two
    overlapping clusters. The loss is therefore measured by an E-step, for the cheapest merges and the lightest
    component.
    """
    runner, params, config = backend.initializer.runner, state.params, backend.config
    removable = np.union1d(find_removable_components(state)[: config.n_removals], params[:, 0].argmin())
    params_batch = params[None].repeat(len(removable) + 1, 0)
    with np.errstate(all="ignore"):
        for run, k in enumerate(removable, 1):
            merged_stats, partner = stats.copy(), state.scores.merge_partners[k]
            merged_stats[[partner]] = runner.distribution.combine_statistics(stats[[partner]], 1.0, stats[[k]], 1.0)
            merged_stats[k, 0] = 0
            merged = runner.run_m_step(merged_stats, params)[0]
            params_batch[run] = np.where(np.isfinite(merged), merged, params)  # a user's family may divide by 0
        scores = backend.scorer.score_fits(runner.run_em(params_batch, EVALUATE_ONLY))
        losses = np.nan_to_num(scores[0] - scores[1:])
    # A component with too few rows for its variances is degenerate, however well it fits them.
    losses[params[removable, 0] * runner.distribution.n_observations < runner.distribution.min_rows] = 0
    best, problem = int(losses.argmin()), backend.problem
    overfitting_nats = compute_overfitting_threshold(problem.n_parameters, len(backend.weights), config)
    loss = losses[best] - overfitting_nats / problem.n_observations
    return FreedComponent(removable[best], loss, params_batch[1 + best])
