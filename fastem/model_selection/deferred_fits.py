"""The candidates' fits that `select` postpones until its table is read."""

import copy
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..algorithms.mixture.config import compute_default_tol
from ..algorithms.mixture.criteria import compute_masked_mean_score
from ..data.base import ChunkFunction, MemorySource, Source
from ..data.chunk import Chunk
from ..estimators.access import copy_with_arguments, get_conditional_model, limit_estimator_threads
from ..estimators.mixture import BaseMixture
from .mixtures import MixtureScorer, Scores

MAX_COPIED_BYTES = 1 << 26  # a larger X is referenced, since a copy would defeat fits in bounded memory
UNCHANGED_TOLERANCE = 1e-5  # relative, of a log-likelihood that is summed again in another order, possibly in float32
NEGLIGIBLE_CRITERION = 2.0  # a difference in BIC that is "not worth more than a bare mention" (Kass and Raftery)


class _CopiedSource(Source):
    """A copy of a source's chunks. It keeps their boundaries, on which a seeded fit depends."""

    def __init__(self, source: Source, chunks: list[Chunk]) -> None:
        self.n_rows, self.n_features, self.dtype = source.n_rows, source.n_features, source.dtype
        self.is_sparse, self._chunks = source.is_sparse, chunks

    def map(self, function: ChunkFunction, *args: Any) -> Iterator[Any]:
        return (function(chunk, *args) for chunk in self._chunks)


def _copy_source(source: Source) -> Source | None:
    """Return a copy of `source` that shares no rows with the caller's X, or None if it is too large."""
    n_elements = source.chunk.X.size if isinstance(source, MemorySource) else source.n_rows * source.n_features
    if n_elements * source.dtype.itemsize > MAX_COPIED_BYTES:
        return None
    chunks = [
        Chunk(chunk.X.copy(), chunk.weights.copy(), None, chunk.has_missing, chunk.first_row)
        for chunk in source.iterate_chunks()
    ]
    copied_source = MemorySource(chunks[0]) if isinstance(source, MemorySource) else _CopiedSource(source, chunks)
    copied_source.weight_type = source.weight_type
    return copied_source


class DeferredFits:
    """Fits each candidate as its own `fit` would, independently of later edits to X and to the selected model.

    `scorer` has ranked the `candidates`, which are arguments for `template`, and has selected `best_model`.
    """

    def __init__(
        self,
        scorer: MixtureScorer,
        template: BaseMixture,
        candidates: list[dict[str, Any]],
        best_model: BaseMixture,
        rng: np.random.Generator,
    ) -> None:
        self._template, self._candidates = copy.deepcopy((template, candidates))
        self._criterion, self._finished_indices = scorer.criterion, scorer.finished_indices
        self._rng, self._seed = rng, int(rng.integers(2**31))  # the seed replaces a `random_state` that has state
        copied_source = _copy_source(scorer.source)
        self._source = copied_source or scorer.source
        self._reference_model = None if copied_source else get_conditional_model(best_model)

    def _check_unchanged(self, expected_log_likelihood: float) -> None:
        """Raise ValueError if X, which was too large to copy, no longer gives the selected model's log-likelihood."""
        if self._reference_model is None:
            return
        model, source = self._reference_model, self._source
        log_likelihood = compute_masked_mean_score(source, model.distribution, model.params) * source.n_observations
        if not math.isclose(log_likelihood, expected_log_likelihood, rel_tol=UNCHANGED_TOLERANCE):
            raise ValueError(
                f"X was modified after select: the log-likelihood of best_ is {log_likelihood:.8g}, not "
                f"{expected_log_likelihood:.8g}. Read table_ first if X has over {MAX_COPIED_BYTES >> 20} MiB."
            )

    def _fit_candidate(self, scorer: MixtureScorer, arguments: dict[str, Any]) -> tuple[BaseMixture, Scores]:
        model = copy_with_arguments(self._template, arguments)
        random_state = model.random_state
        model.random_state = random_state if isinstance(random_state, int | np.integer) else self._seed
        scores = scorer.fit_individually(model)
        model.random_state = random_state
        return model, scores

    def complete_scores(self, scores: list[Scores], best_index: int) -> tuple[list[Scores], int, BaseMixture | None]:
        """Return the final scores, the index of the best candidate, and its model if that replaces the selected one.

        A candidate that `select` already ran to convergence keeps that fit, unless its own is clearly better.
        """
        source, scores, best_model = self._source, scores.copy(), None
        convergence_error = 2 * source.n_observations * compute_default_tol(source.weight_and_count[1])
        margin, selected_index = NEGLIGIBLE_CRITERION + convergence_error, best_index
        with limit_estimator_threads(self._template):
            self._check_unchanged(scores[best_index]["log_likelihood"])
            scorer = MixtureScorer(source, self._criterion, self._rng)
            for index in sorted(range(len(scores)), key=lambda index: index != selected_index):
                model, new_scores = self._fit_candidate(scorer, self._candidates[index])
                old_scores = scores[index]
                is_replaced = new_scores["merit"] < old_scores["merit"] - margin
                if index != selected_index:
                    is_replaced |= index not in self._finished_indices or not old_scores["converged"]
                    is_replaced |= new_scores[self._criterion] < old_scores[self._criterion] - margin
                if is_replaced:
                    if new_scores["merit"] < scores[best_index]["merit"]:
                        best_index, best_model = index, model
                    scores[index] = new_scores
        return scores, best_index, best_model
