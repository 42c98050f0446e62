"""Select mixtures by sequential tests: add components while the likelihood-ratio test rejects the smaller model."""

from typing import Any

import numpy as np

from ..algorithms.mixture.sample import SampleCache
from ..data.base import Source
from ..estimators.access import check_arguments, get_conditional_model
from ..estimators.mixture import BaseMixture
from ..estimators.mixture_fit import check_observed, get_fixed_names, make_fitter
from ..estimators.validation import check_integer, check_number
from ..resampling.likelihood_ratio import LikelihoodRatioTest
from ..resampling.populations import Population, load_into_memory
from ..resampling.simulation import make_observed_dataset
from .mixtures import MixtureScorer, Scores


def check_lrt_arguments(n_resamples: int, significance: float) -> None:
    check_integer("n_resamples", n_resamples, 1)
    check_number("significance", significance, exclusive=True)
    if significance >= 1:
        raise ValueError(f"significance must be a probability below 1, such as 0.05, not {significance}")
    if 1 / (n_resamples + 1) > significance:
        raise ValueError(
            f"With n_resamples={n_resamples} no p-value can reach significance={significance}. Increase n_resamples."
        )


def _make_size_sequences(candidates: list[dict[str, Any]]) -> list[list[int]]:
    """Return lists of the indices of candidates that differ only in `n_components`, in increasing order of it."""
    sequences: dict[tuple[int, ...], list[int]] = {}
    for index in sorted(range(len(candidates)), key=lambda index: candidates[index]["n_components"]):
        other_arguments = tuple(id(value) for name, value in candidates[index].items() if name != "n_components")
        sequences.setdefault(other_arguments, []).append(index)
    return list(sequences.values())


class LikelihoodRatioScorer(MixtureScorer):
    """Selects `n_components` by tests for each combination of other arguments, then among those by penalized BIC."""

    def __init__(self, source: Source, n_resamples: int, significance: float, rng: np.random.Generator) -> None:
        source = load_into_memory(source)
        super().__init__(source, "bic", rng)
        self._n_resamples, self._significance, self._rng = int(n_resamples), float(significance), rng
        self._observed, self._samples = make_observed_dataset(Population(source)), SampleCache(source)

    def _fit_and_test(self, model: BaseMixture) -> Scores:
        fitter = make_fitter(model, self._samples)
        scores = self._finish_and_score(model, fitter)
        test = LikelihoodRatioTest(fitter, get_conditional_model(model).params, self._observed)
        statistic, p_value = test.run_test(self._n_resamples, self._significance, self._rng)
        return scores | {"lrt": statistic, "p_value": p_value}

    def select_candidate(
        self, models: list[BaseMixture], candidates: list[dict[str, Any]]
    ) -> tuple[dict[int, Scores], int]:
        """Return the scores of the tested candidates by index, and the index of the selected one."""
        check_observed(models[0], self.source)
        for model in models:
            check_arguments(model)
            if get_fixed_names(model):
                raise ValueError('criterion="lrt" adds a component, so it can\'t be combined with fixed')
        scores, final_indices = {}, []
        for sequence in _make_size_sequences(candidates):
            for index in sequence:
                scores[index] = self._fit_and_test(models[index])
                if scores[index]["p_value"] > self._significance:
                    break
            final_indices.append(index)
        return scores, min(final_indices, key=lambda index: np.nan_to_num(scores[index]["merit"], nan=np.inf))
