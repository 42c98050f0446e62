"""Score mixture candidates. Each gets a short run, and only those that may become the best are run to convergence."""

from typing import Any

import numpy as np

from ..algorithms.mixture.criteria import compute_parameter_penalties, compute_relative_entropy
from ..algorithms.mixture.fit import MixtureCandidate, MixtureFitter
from ..algorithms.mixture.sample import SampleCache
from ..data.base import Source
from ..distributions.base import Distribution
from ..estimators.access import check_arguments
from ..estimators.criteria import InformationCriteriaMixin, compute_criteria
from ..estimators.density import MixtureDensity
from ..estimators.mixture import BaseMixture
from ..estimators.mixture_fit import check_observed, complete_fit, make_fitter
from ..kernels.search.candidate_selection import CandidateScores, compute_optimistic_margin, select_best_candidate
from .cross_validation import CrossValidation
from .design_effects import count_excess_parameters
from .goodness_of_fit import ContingencyTable

# With too many components the likelihood has a flat ridge, on which about one fit in 100 exceeds the default limit.
DEFAULT_MAX_ITER, EXTENDED_MAX_ITER = 1000, 20_000
CRITERIA = "bic", "icl", "aic", "sabic", "caic", "heldout", "lrt"

Scores = dict[str, Any]


def _find_distribution_indices(distributions: list[Distribution]) -> list[int]:
    """Return, for each distribution, the index of the first equivalent one."""
    first_indices, distribution_indices = list[int](), []
    for index, distribution in enumerate(distributions):
        distribution_indices.append(
            next((first for first in first_indices if distributions[first].is_compatible(distribution)), index)
        )
        first_indices += [index] * (distribution_indices[-1] == index)
    return distribution_indices


class MixtureScorer:
    """Fits and ranks mixture candidates."""

    size_parameter = "n_components"

    def __init__(self, source: Source, criterion: str, rng: np.random.Generator) -> None:
        self.source, self.criterion = source, criterion
        self.finished_indices = set[int]()  # of the candidates that `fit_candidates` ran to convergence
        self._contingency_table = ContingencyTable(source)
        if criterion == "heldout":
            self._cross_validation = CrossValidation(source, rng)

    @staticmethod
    def get_criteria(estimator: BaseMixture) -> tuple[str, ...]:
        """Return the supported criteria, the default first."""
        return CRITERIA if isinstance(estimator, InformationCriteriaMixin) else ("heldout",)

    def _compute_statistics(self, model: BaseMixture, density: MixtureDensity) -> Scores:
        """Return the information criteria, and the other statistics of a published table of models."""
        (distribution, params), scores = density, compute_criteria(model, self.source, density)
        mean_entropy = (scores["icl"] - scores["bic"]) / (2 * self.source.n_observations)
        scores["relative_entropy"] = compute_relative_entropy(mean_entropy, len(params) + distribution.has_noise)
        inlier_fraction = 1 - params[0, -1] if distribution.has_noise else 1
        scores["min_weight"] = float(distribution.compute_weights(params).min() * inlier_fraction)
        return scores | self._contingency_table.compute_statistics(density, int(scores["n_parameters"]))

    def _compute_scores(self, model: BaseMixture, fitter: MixtureFitter, candidate: MixtureCandidate) -> Scores:
        """Return the criteria and "merit": the selection criterion with the penalty for degenerate components."""
        scores: Scores = {}
        penalty = candidate.objective - candidate.penalized_log_likelihood
        if isinstance(model, InformationCriteriaMixin):
            scores |= self._compute_statistics(model, MixtureDensity(fitter.distribution, candidate.params))
        if self.criterion == "heldout":
            scores["heldout"] = self._cross_validation.compute_score(model, fitter.distribution)
            scores["merit"] = scores["heldout"] - penalty
        else:
            n_observations = self.source.n_observations
            scores["merit"] = scores[self.criterion] + 2 * penalty * n_observations
            if n_excess := count_excess_parameters(self.source, fitter.distribution, candidate.params):
                penalties = compute_parameter_penalties(n_observations)
                scores["merit"] += n_excess * float(penalties.get(self.criterion, penalties["bic"]))
        return scores | {"converged": candidate.converged}

    def _finish_and_score(self, model: BaseMixture, fitter: MixtureFitter) -> Scores:
        fit = complete_fit(model, fitter)
        return self._compute_scores(model, fitter, fitter.make_candidate(fit))

    def fit_individually(self, model: BaseMixture) -> Scores:
        """Fit `model` as its `fit` method does, sharing nothing with other candidates, and return its scores."""
        fitter = make_fitter(model, SampleCache(self.source))
        if model.max_iter == DEFAULT_MAX_ITER:
            fitter.config.max_iter = EXTENDED_MAX_ITER
        return self._finish_and_score(model, fitter)

    def _run_short_fits(self, distribution_indices: list[int]) -> list[MixtureCandidate]:
        """Return a short run per candidate, initialized from the one with the same distribution and one size less."""
        short_runs, fitters_by_size = {}, dict[tuple[int, int], MixtureFitter]()
        for index in sorted(range(len(distribution_indices)), key=lambda index: self._models[index].n_components):
            fitter, size = self._fitters[index], self._models[index].n_components
            short_runs[index] = fitter.run_short_fit(fitters_by_size.get((distribution_indices[index], size - 1)))
            fitters_by_size.setdefault((distribution_indices[index], size), fitter)
        return [short_runs[index] for index in range(len(distribution_indices))]

    def finish_candidate(self, index: int) -> float:
        """Run candidate `index` to convergence and return its penalized criterion. The selection loop calls this."""
        self._candidate_scores[index] = self._finish_and_score(self._models[index], self._fitters[index])
        self.finished_indices.add(index)
        return self._candidate_scores[index]["merit"]

    def fit_candidates(self, models: list[BaseMixture]) -> list[Scores]:
        """Return each candidate's scores. The best of `models` is left fitted."""
        check_observed(models[0], self.source)
        samples = SampleCache(self.source)
        for model in models:
            check_arguments(model)
        fitters = [make_fitter(model, samples) for model in models]
        if self.criterion == "heldout":
            return list(map(self._finish_and_score, models, fitters, strict=True))
        self._models, self._fitters, distribution_indices = (
            models,
            fitters,
            _find_distribution_indices([fitter.distribution for fitter in fitters]),
        )
        short_runs, n_observations = self._run_short_fits(distribution_indices), self.source.n_observations
        self._candidate_scores = list(map(self._compute_scores, models, fitters, short_runs, strict=True))
        pairs = zip(fitters, short_runs, strict=True)
        # Where a short run may be far from its optimum, all sizes next to the best are finished. Its initial
        # partition ignores the covariates, which may be what separates the components.
        are_unreliable = any(
            fitter.distribution.n_covariates or not fitter.distribution.has_compact_components for fitter in fitters
        )
        candidate_scores = CandidateScores(
            np.fmin([row["merit"] for row in self._candidate_scores], np.inf),
            np.array(
                [
                    compute_optimistic_margin(
                        fitter.distribution.count_parameters(1), short_run.improvement * n_observations
                    )
                    for fitter, short_run in pairs
                ]
            ),
            np.array([model.n_components for model in models]),
            np.array(distribution_indices) * (not are_unreliable),
            are_unreliable or any(fitter.sample.origin for fitter in fitters),
        )
        select_best_candidate(self, candidate_scores)
        return self._candidate_scores

    def compute_ranking_scores(self, candidate_scores: list[Scores]) -> np.ndarray:
        """Return each candidate's penalized criterion, signed so that higher is better."""
        return np.array([row["merit"] for row in candidate_scores]) * (1 if self.criterion == "heldout" else -1)
