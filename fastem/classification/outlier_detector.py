"""An outlier detector whose threshold is a quantile of held-out log-densities."""

import numbers
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags, get_tags
lazy from sklearn.model_selection import check_cv

from ..data.base import MemorySource, Source
from ..data.chunk import Chunk
from ..docstrings import fill_docstrings
from ..estimators.access import clone_with_schema, get_fitted_model, limit_estimator_threads, open_fit_source
from ..estimators.base import Estimator, check_row_count
from ..estimators.fitted_model import FittedMixture
from ..estimators.identifiability import warn_if_undetermined
from ..estimators.mixture import BaseMixture
from ..estimators.mixture_fit import check_observed, fit_source
from ..estimators.validation import InputData, Seed, check_integer, check_number, make_generator, validate_array
from ..model_selection.cross_validation import MAX_ROWS, CrossValidation
from ..resampling.populations import load_into_memory
from .inner_mixtures import (
    check_mixture,
    check_restored_mixture,
    copy_column_attributes,
    get_outer_schema,
    make_template,
    map_sources,
)

TARGET_OUTLIERS = 400  # among the rows that are cross-validated; the flagged fraction then has a relative error of 5%
N_TAIL_ROWS = 10  # from which a threshold below all scores is extrapolated
N_COMPLETE_DRAWS = 2000  # on which tail probabilities are converted to log-densities


def _convert_to_complete_scores(probabilities: np.ndarray, model: FittedMixture) -> np.ndarray:
    """Return the log-densities of complete rows that have the tail `probabilities`."""
    distribution, params = model.distribution.make_sampling_model(model.params)
    draws = Chunk(
        np.array(distribution.sample_mixture(params, N_COMPLETE_DRAWS, np.random.default_rng(0))[0], float, order="C")
    )
    scores = np.sort(model.evaluate_rows(MemorySource(draws), "scores"))
    knots = np.sort(np.log(model.compute_tail_probabilities(MemorySource(draws))))
    logs, middle = np.log(np.maximum(probabilities, np.finfo(float).tiny)), len(knots) // 2
    slope = (scores[middle] - scores[0]) / (knots[middle] - knots[0]) if knots[middle] > knots[0] else 1.0
    return np.interp(logs, knots, scores) + slope * np.minimum(logs - knots[0], 0)


def _score_rows(chunk: Chunk, model: FittedMixture) -> np.ndarray:
    """Return the log-densities of the rows, on the scale of complete rows. An unseen category lowers them."""
    distribution, params = model.distribution, model.params
    scores = distribution.evaluate_rows(chunk, params, "scores").astype(np.float64)
    scores += distribution.score_unseen_values(chunk, params)
    if chunk.has_missing and len(indices := np.flatnonzero(np.isnan(abs(chunk.X).sum(1)))):
        probabilities = model.compute_tail_probabilities(MemorySource(chunk.take_rows(indices)))
        scores[indices] = _convert_to_complete_scores(probabilities, model)
    return scores


def _compute_threshold(scores: np.ndarray, weights: np.ndarray, n_observations: float, fraction: float) -> float:
    """Return the value below which a new score falls with probability `fraction`, given `n_observations` others.

    The k-th lowest of n scores is the k / (n + 1) quantile. Below the lowest, the tail is taken as exponential.
    """
    order = scores.argsort()
    scores = scores[order].clip(min=np.finfo(np.float32).min)  # a row may be impossible under the other folds' model
    ranks = weights[order].cumsum() * (n_observations / weights.sum())
    # A repeated row keeps its score from its first rank to its last.
    first_ranks = np.minimum(np.append(0, ranks[:-1]) + 1, ranks)
    knots, values = np.column_stack([first_ranks, ranks]).ravel(), scores.repeat(2)
    rank = fraction * (n_observations + 1)
    tail = np.interp(np.arange(1, N_TAIL_ROWS + 2), knots, values)
    return float(np.interp(rank, knots, values) + (tail[-1] - tail[:-1].mean()) * np.log(min(rank, 1)))


@fill_docstrings()
class MixtureOutlierDetector(Estimator):
    """Flags the rows with the lowest density under a mixture. NaN is a missing value.

    The threshold comes from cross-validation, so it flags the fraction `contamination` of new rows even if the mixture
    overfits, or its tails are too light. Of the training rows it may flag fewer.

    Parameters
    ----------
    estimator : mixture
        The model of the rows. It is cloned, and may be for any type of columns.
    contamination : float, default=0.01
        The fraction of new rows from the training distribution to flag, up to 0.5.
    cv : int, scikit-learn splitter or list of (train, test) indices, default=5
        The number of random folds, or the splits. With splits, X is read into memory.
    random_state : int, NumPy generator or None, default=None
        The source of randomness for the folds and the fits. None is that of `estimator`.
    {n_threads}

    Attributes
    ----------
    estimator_ : mixture
        Fitted to all rows.
    offset_ : float
        The threshold: `decision_function` is `score_samples` minus this.
    {n_features_in_, feature_names_in_}

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(500, 2))
    >>> detector = fastem.MixtureOutlierDetector(fastem.GaussianMixture(random_state=0)).fit(X)
    >>> detector.predict([[0, 1], [5, 5]]).tolist()
    [1, -1]
    """

    estimator: BaseMixture
    contamination: float
    cv: Any
    random_state: Seed
    novelty = True  # as in LocalOutlierFactor: `contamination` refers to new rows, so there is no `fit_predict`
    _fitted_attribute = "estimator_"

    def __init__(
        self,
        estimator: BaseMixture,
        contamination: float = 0.01,
        cv: Any = 5,
        *,
        random_state: Seed = None,
        n_threads: int | None = None,
    ) -> None:
        self._store_arguments(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "outlier_detector"
        if isinstance(self.estimator, BaseMixture):
            tags.input_tags = get_tags(self.estimator).input_tags
        return tags

    def _check_arguments(self) -> None:
        check_mixture(self.estimator)
        check_number("contamination", self.contamination, exclusive=True)
        if self.contamination > 0.5:
            raise ValueError(f"contamination must be at most 0.5, not {self.contamination}")
        if isinstance(self.cv, str) or not (isinstance(self.cv, Iterable) or hasattr(self.cv, "split")):
            check_integer("cv", self.cv, 2)

    def _export_state(self) -> dict[str, Any]:
        return {}

    def _import_state(self, state: dict[str, Any]) -> None:
        check_restored_mixture("estimator_", self.estimator_, self.n_features_in_)
        validate_array("offset_", self.offset_, ())

    def _split_rows(self, mixture: BaseMixture, source: Source) -> list[tuple[MemorySource, MemorySource]]:
        """Return the training and test rows of each fold."""
        distribution = get_fitted_model(mixture).distribution
        if isinstance(self.cv, numbers.Integral):
            check_row_count(source, "cv", int(self.cv))
            rng, max_rows = make_generator(mixture.random_state), int(TARGET_OUTLIERS / self.contamination)
            cross_validation = CrossValidation(source, rng, int(self.cv), max(max_rows, MAX_ROWS), merges_rows=True)
            return list(cross_validation.iterate_folds(mixture, distribution))
        rows, folds = distribution.mask_fill_values(load_into_memory(source).chunk), []
        weights = rows.get_all_weights()
        for split in check_cv(self.cv).split(rows.X):
            training, test = (np.arange(rows.n_rows)[indices][weights[indices] > 0] for indices in split)
            if len(test):
                folds.append((MemorySource(rows.take_rows(training)), MemorySource(rows.take_rows(test))))
                folds[-1][0].weight_type = source.weight_type
        if not folds:
            raise ValueError(f"cv={self.cv!r} gives no test row with a positive weight")
        return folds

    def _estimate_offset(self, mixture: BaseMixture, source: Source) -> float:
        """Return the threshold for `mixture`, which is fitted to `source`."""
        training_sources, test_sources = zip(*self._split_rows(mixture, source), strict=True)

        def score_fold(fold: int) -> np.ndarray:
            fit_source(fold_mixture := clone_with_schema(mixture), training_sources[fold])
            return _score_rows(test_sources[fold].chunk, get_fitted_model(fold_mixture))

        weights = np.concatenate([test.chunk.get_all_weights() for test in test_sources])
        n_observations = weights.sum() if source.has_frequency_weights else weights.sum() ** 2 / (weights @ weights)
        held_out_scores = map_sources(score_fold, training_sources)
        training_scores = [_score_rows(test.chunk, get_fitted_model(mixture)) for test in test_sources]
        held_out, in_sample = (
            _compute_threshold(np.concatenate(scores), weights, n_observations, self.contamination)
            for scores in (held_out_scores, training_scores)
        )
        # Estimation error lowers new scores and raises training scores by equal amounts, in proportion to 1 / n.
        # The folds' fits have only a fraction of the rows, and this removes their excess error.
        fraction = np.mean([training.chunk.total_weight for training in training_sources]) / source.weight_and_count[0]
        return float(held_out + max(in_sample - held_out, 0) * (1 - fraction) / (1 + fraction))

    def fit(self, X: InputData, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the mixture, and cross-validate it to find the threshold.

        Parameters
        ----------
        {X, y, sample_weight}

        Returns
        -------
        self
            This estimator.
        """
        self._check_arguments()
        with self._guard_fit():
            mixture = make_template(self.estimator, self.random_state)
            source = open_fit_source(mixture, X, None, sample_weight, reset=True)
            check_observed(mixture, source)
            with limit_estimator_threads(mixture):
                fit_source(mixture, source)
                self.estimator_, self.offset_ = mixture, self._estimate_offset(mixture, source)
            copy_column_attributes(mixture, self)
            warn_if_undetermined(mixture)
        return self

    def score_samples(self, X: InputData) -> np.ndarray:
        """Return each row's log-density; lower is more anomalous.

        A row with missing values gets that of a complete row with the same `tail_probability`. A category that the
        fit has not seen counts as at most as probable as the rarest seen one.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (n_samples,)
            The scores.
        """
        self._check_fitted()
        schema = replace(get_outer_schema(self.estimator_, self), on_unseen=None, category_validator=None)
        with self._limit_threads():
            return schema.open_source(X, single_pass=True).map_rows(_score_rows, get_fitted_model(self.estimator_))

    def decision_function(self, X: InputData) -> np.ndarray:
        """Return `score_samples` minus `offset_`.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (n_samples,)
            Negative for outliers.
        """
        return self.score_samples(X) - self.offset_

    def predict(self, X: InputData) -> np.ndarray:
        """Return whether each row is an outlier.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (n_samples,)
            The value -1 for an outlier, and 1 otherwise.
        """
        return np.where(self.decision_function(X) < 0, -1, 1)
