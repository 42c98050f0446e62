"""`select`: choose the number of components and other hyperparameters."""

import itertools
import operator
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from ..algorithms.kmeans.size_limits import validate_size_limits
from ..data.base import Source
from ..docstrings import fill_docstrings
from ..engine.threads import limit_threads
from ..estimators.access import check_arguments, copy_with_arguments, open_fit_source
from ..estimators.clusterer import BaseClusterer
from ..estimators.kmeans import get_size_limits
from ..estimators.mixture import BaseMixture
from ..estimators.pipelines import fit_transformers, get_final_estimator, is_pipeline
from ..estimators.validation import check_choice, make_generator
from .clusterers import ClustererScorer
from .result import SelectionResult
lazy from ..estimators.elliptical import list_covariance_types
lazy from .cross_validation import N_FOLDS
lazy from .deferred_fits import DeferredFits
lazy from .likelihood_ratio import LikelihoodRatioScorer, check_lrt_arguments
lazy from .mixtures import MixtureScorer, Scores

INPUT_ARGUMENTS = "columns", "categories", "weight_type", "family"
ROW_ARGUMENTS = "covariates", "offset", "n_trials"  # `select` takes them by name, but `fit_groups` reads them as a grid


def _validate_grid_values(estimator: Any, name: str, requested: Any, n_features: int) -> list[Any]:
    """Return the candidate values of parameter `name` as a list, with `covariance_type="all"` expanded."""
    if name in ROW_ARGUMENTS and name not in estimator.get_params(deep=False):
        raise ValueError(f"fit_groups does not support {name}. Call fit or select with {name} for each group.")
    values = [requested] if isinstance(requested, str) or not isinstance(requested, Iterable) else list(requested)
    if name not in estimator.get_params(deep=False) or not values:
        raise ValueError(f"{name} must be an argument of {type(estimator).__name__}, with at least one value")
    if name in INPUT_ARGUMENTS:
        raise ValueError(f"{name} cannot be in the grid, since X is read only once. Set it on the estimator.")
    if name == "covariance_type" and "all" in values:
        covariance_types = (
            list_covariance_types(estimator, n_features) if value == "all" else [value] for value in values
        )
        return list(dict.fromkeys(itertools.chain(*covariance_types)))
    return values


def expand_grid(
    estimator: Any, size_parameter: str, n: Any, grid: dict[str, Any], n_features: int = 2
) -> list[dict[str, Any]]:
    """Return each candidate's arguments. `n_features` matters only if it is 1, where covariance types coincide."""
    choices = {
        name: _validate_grid_values(estimator, name, requested, n_features)
        for name, requested in {size_parameter: n, **grid}.items()
    }
    return [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())]


def _can_satisfy_size_limits(model: Any, source: Source) -> bool:
    if size_limits := get_size_limits(model):
        check_arguments(model)
        try:
            validate_size_limits(source, model.n_clusters, *size_limits)
        except ValueError:
            return False
    return True


def find_best_candidate(
    scorer: MixtureScorer | ClustererScorer, models: list[Any], candidates: list[dict[str, Any]]
) -> tuple[list[Scores], int]:
    """Return the scores of `models`, whose arguments are `candidates`, and the index of the best, which is fitted."""
    if isinstance(scorer, MixtureScorer):
        scores = scorer.fit_candidates(models)
    else:
        scores = [scorer.fit_candidate(model) | {"converged": model.converged_} for model in models]
    ranking_scores = scorer.compute_ranking_scores(list(map(operator.or_, candidates, scores, strict=True)))
    return scores, int(np.where(np.isnan(ranking_scores), -np.inf, ranking_scores).argmax())


@fill_docstrings()
def select(
    estimator: Any,
    X: Any,
    n: Any = range(1, 10),
    criterion: str | None = None,
    *,
    y: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    covariates: Any = None,
    offset: ArrayLike | None = None,
    n_trials: ArrayLike | None = None,
    n_resamples: int = 199,
    significance: float = 0.05,
    **grid: Any,
) -> SelectionResult:
    """Fit a copy of `estimator` for each number of components in `n` and each combination in `grid`; keep the best.

    Parameters
    ----------
    estimator : mixture, hard clusterer, or a Pipeline that ends in one
        Its other arguments, including `random_state`, apply to all candidates. It is not modified.
        A pipeline's transformers are fitted once, to all rows, with `sample_weight` if they accept it.
    X : table of shape (n_samples, n_features)
        Any input that the estimator accepts. It is read and validated once for all candidates.
    n : int or iterable of int, default=range(1, 10)
        The numbers of components. Values that are infeasible for the row count or size limits are skipped.
        A warning reports if the largest is selected.
    criterion : str, default=None
        For mixtures "bic" (the default), "icl", "aic", "sabic" (the sample-size adjusted BIC), "caic" (the consistent
        AIC), or "heldout", the five-fold cross-validated log-likelihood.
        Candidates are ranked by "merit", which is the criterion with a penalty for degenerate components, and for
        those that consist of a few rows with large sampling weights.
        Or "lrt", which takes the first of `n` that a parametric bootstrap of the likelihood ratio does not reject for
        one more component, or else the last. BIC then chooses among the combinations in `grid`.
        For hard clusterers "silhouette" (the default), on a sample, or "inertia", the knee of its curve.
        The silhouette selects one cluster if it does not exceed that of unclustered reference data, and a finer
        clustering than its maximum if all of that clustering's clusters are well separated.
    y : array-like of shape (n_samples,), default=None
        The response, for a `RegressionMixture`.
    {sample_weight}
    covariates : table of shape (n_samples, n_covariates), or column names, default=None
        The predictors of a mixture's weights, as in its `fit`.
    offset : array-like of shape (n_samples,), default=None
        For a `RegressionMixture`, as in its `fit`.
    n_trials : int or array-like, default=None
        For a `RegressionMixture`, as in its `fit`. For an estimator with this argument, it is part of `grid`.
    n_resamples : int, default=199
        For "lrt", the maximum number of simulated datasets per test. Each is as large as X, which may have up to
        50 million values.
    significance : float, default=0.05
        For "lrt", the largest p-value that rejects a model.
    **grid : list
        Values for the estimator's other arguments, such as `n_factors`, except `columns`, `categories`,
        `family` and `weight_type`. `covariance_type="all"` means every distinct covariance type that it supports.

    Returns
    -------
    SelectionResult
        With the best fitted candidate as `best_`, and every candidate's scores in `table_`. The
        first access to `table_` fits the mixtures that were not needed to find `best_`.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(300, 2))
    >>> X[200:] += 6
    >>> model = fastem.GaussianMixture(random_state=0)
    >>> fastem.select(model, X, range(1, 5), covariance_type=["full", "tied"]).best_params_
    {'n_components': 2, 'covariance_type': 'tied'}
    >>> [row["p_value"] <= 0.05 for row in fastem.select(model, X, criterion="lrt").table_]
    [True, False]
    """
    pipeline = estimator if is_pipeline(estimator) else None
    estimator = estimator() if isinstance(estimator, type) else get_final_estimator(estimator)
    if not isinstance(estimator, BaseClusterer | BaseMixture):
        raise TypeError(f"estimator must be one of fastem's mixtures or clusterers, not {estimator!r}")
    scorer_class = ClustererScorer if isinstance(estimator, BaseClusterer) else MixtureScorer
    criteria = scorer_class.get_criteria(estimator)
    criterion = criterion or criteria[0]
    check_choice("criterion", criterion, criteria)
    check_lrt_arguments(n_resamples, significance)
    if n_trials is not None and "n_trials" in estimator.get_params(deep=False):
        grid, n_trials = grid | {"n_trials": n_trials}, None
    if pipeline is not None:
        grid = {name.removeprefix(f"{pipeline.steps[-1][0]}__"): values for name, values in grid.items()}
        pipeline, X = fit_transformers(pipeline, X, y, sample_weight)
    template, inputs = clone(estimator), {"covariates": covariates, "offset": offset, "n_trials": n_trials}
    with limit_threads(template.n_threads), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # reported in `table_`
        source = open_fit_source(template, X, y, sample_weight, reset=True, **inputs)
        max_size = source.weight_and_count[1] * (N_FOLDS - (criterion == "heldout")) // N_FOLDS
        requested = expand_grid(estimator, scorer_class.size_parameter, n, grid, template.n_features_in_)
        feasible = (c for c in requested if c[scorer_class.size_parameter] <= max_size)
        # If no candidate is feasible, fitting the first one raises the error that explains why.
        candidates = [
            c for c in feasible if _can_satisfy_size_limits(copy_with_arguments(template, c), source)
        ] or requested[:1]
        models, rng = [copy_with_arguments(template, c) for c in candidates], make_generator(template.random_state)
        requested_sizes, deferred_fits = {c[scorer_class.size_parameter] for c in requested}, None
        if criterion == "lrt":
            scores_by_index, best_index = LikelihoodRatioScorer(
                source, n_resamples, significance, rng
            ).select_candidate(models, candidates)
            indices = sorted(scores_by_index)
            best_model, best_index = models[best_index], indices.index(best_index)
            candidates, scores = [candidates[i] for i in indices], [scores_by_index[i] for i in indices]
            if scores[best_index]["p_value"] > significance:  # one more component was tested, and is no better
                requested_sizes.clear()
        else:
            scorer = scorer_class(source, criterion, rng)
            scores, best_index = find_best_candidate(scorer, models, candidates)
            best_model = models[best_index]
            if isinstance(scorer, MixtureScorer) and criterion != "heldout" and len(candidates) > 1:
                deferred_fits = DeferredFits(scorer, template, candidates, best_model, rng)
    return SelectionResult(
        best_model, candidates, scores, best_index, criterion, requested_sizes, deferred_fits, pipeline
    )
