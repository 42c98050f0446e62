"""The penalized log-likelihood, by which the search and `select` rank mixtures. Distributions define the penalty."""

import numpy as np

from ...distributions.penalty import Penalty, PenaltyContext
from ...kernels.em import EMOptions
from ...kernels.search.backend import compute_multiplicity
from .runner import MixtureResult, MixtureRunner, make_runner
from .sample import MixtureSample

EVALUATE_ONLY = EMOptions(0.0, 0, False)


class FitScorer:
    """Scores fits with `penalty`, for a total weight of 1."""

    def __init__(self, penalty: Penalty) -> None:
        self._penalty = penalty

    def score_fits(self, fits: list[MixtureResult]) -> np.ndarray:
        return self.score_batch(np.array([fit.params for fit in fits]), np.array([fit.objective for fit in fits]))

    def score_batch(self, params_batch: np.ndarray, objectives: np.ndarray) -> np.ndarray:
        """Return the penalized log-likelihood of each run in `params_batch`, or -inf if its objective is not finite."""
        valid_indices, scores = np.isfinite(objectives).nonzero()[0], np.full(len(params_batch), -np.inf)
        if len(valid_indices):
            valid_scores = self._penalty.penalize_objectives(params_batch[valid_indices], objectives[valid_indices])
            scores[valid_indices] = np.fmax(valid_scores, -np.inf)
        return scores


def make_scorer(runner: MixtureRunner, sample: MixtureSample, n_observations: float) -> FitScorer:
    """Return the scorer for fits on the `n_observations` rows of `runner`. Reference scales come from `sample`."""
    distribution = runner.distribution

    def evaluate_objectives(params_batch: np.ndarray) -> np.ndarray:
        return np.array([fit.objective for fit in runner.run_em(params_batch, EVALUATE_ONLY)])

    def fit_single_component() -> np.ndarray:
        labels, base_params = np.zeros((1, sample.chunk.n_rows), np.int32), distribution.make_placeholder_params(1)
        return make_runner(distribution, sample.source).initialize_from_labels(labels, base_params[None])[0]

    context = PenaltyContext(
        n_observations=n_observations,
        dtype=runner.dtype,
        evaluate_objectives=evaluate_objectives,
        sample=sample.chunk,
        sample_weights=sample.weights,
        n_sample_observations=sample.n_observations,
        get_sample_points=lambda: sample.get_coordinates(distribution, 1).points,
        fit_single_component=fit_single_component,
        multiplicity=compute_multiplicity(sample.weights, float(sample.n_observations)),
    )
    return FitScorer(distribution.make_penalty(context))
