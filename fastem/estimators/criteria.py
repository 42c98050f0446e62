"""Information criteria, for the mixtures that are fitted by maximum likelihood."""

from typing import Any

from numpy.typing import ArrayLike

from ..algorithms.mixture.criteria import (
    compute_information_criteria,
    compute_likelihood_and_entropy,
    compute_masked_mean_score,
)
from ..data.base import Source, add_tuples
from ..data.row_inputs import add_row_inputs
from ..docstrings import fill_docstrings
from .base import Estimator
from .density import MixtureDensity
from .mixture_covariates import add_covariates, make_public_density
from .mixture_fit import get_fixed_names
from .validation import Covariates, InputData


def count_free_parameters(estimator: Estimator, density: MixtureDensity) -> int:
    distribution, params = density
    n_terms = distribution.n_terms if distribution.n_covariates else 1
    inner_density = MixtureDensity(*distribution.remove_covariates(params))
    counts = {"weights": (len(params) - 1) * n_terms, **estimator._count_component_parameters(inner_density)}
    return sum(count for name, count in counts.items() if name not in get_fixed_names(estimator))


def compute_criteria(estimator: Estimator, source: Source, density: MixtureDensity) -> dict[str, float]:
    """Return the information criteria of `density`, a possible fit of `estimator`, on `source`, by name."""
    density = make_public_density(estimator, density)
    likelihood, entropy = source.map_reduce(compute_likelihood_and_entropy, *density, combine=add_tuples)
    total, n_parameters = source.weight_and_count[0], count_free_parameters(estimator, density)
    return compute_information_criteria(likelihood / total, entropy / total, n_parameters, source.n_observations)


def _compute_aic_bic(estimator: Estimator, X: InputData, sample_weight: ArrayLike | None) -> dict[str, float]:
    """Return the information criteria with the entropy taken as 0, so that only "aic" and "bic" are valid."""
    with estimator._limit_threads():
        model, source = estimator._open_for_prediction(X, sample_weight)
        score = compute_masked_mean_score(source, model.distribution, model.params)
        return compute_information_criteria(score, 0.0, estimator.n_parameters_, source.n_observations)


@fill_docstrings()
class InformationCriteriaMixin:
    """Adds AIC, BIC and ICL to a `BaseMixture`. It has no state."""

    @property
    def n_parameters_(self: Any) -> int:
        """The number of free parameters."""
        return count_free_parameters(self, add_covariates(self, self._get_density()))

    def aic(self: Any, X: InputData, sample_weight: ArrayLike | None = None, *, covariates: Covariates = None) -> float:
        """Akaike's information criterion.

        Parameters
        ----------
        {X, sample_weight, covariates}

        Returns
        -------
        float
            Lower is better.
        """
        return _compute_aic_bic(self, add_row_inputs(X, covariates), sample_weight)["aic"]

    def bic(self: Any, X: InputData, sample_weight: ArrayLike | None = None, *, covariates: Covariates = None) -> float:
        """The Bayesian information criterion.

        Parameters
        ----------
        {X, sample_weight, covariates}

        Returns
        -------
        float
            Lower is better; mclust prints it with the other sign.
        """
        return _compute_aic_bic(self, add_row_inputs(X, covariates), sample_weight)["bic"]

    def icl(self: Any, X: InputData, sample_weight: ArrayLike | None = None, *, covariates: Covariates = None) -> float:
        """The integrated completed likelihood: BIC plus twice the entropy of the responsibilities.

        Parameters
        ----------
        {X, sample_weight, covariates}

        Returns
        -------
        float
            Lower is better.
        """
        with self._limit_threads():
            model, source = self._open_for_prediction(add_row_inputs(X, covariates), sample_weight)
            return compute_criteria(self, source, MixtureDensity(model.distribution, model.params))["icl"]
