"""Tail probabilities: the probability that a new row has a lower density, over a row's observed columns."""

import copy
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...data.chunk import Chunk
from ...distributions.base import Distribution
from ...distributions.gaussian import GaussianDistribution
from ...distributions.prepared import cache_per_model, cache_submodel
from ...kernels.gaussian.full_missing import group_by_pattern
from ...kernels.mixture.tails import convert_to_tail_probabilities

# 20,000 draws estimate a probability of 0.05 with a relative error of 3%.
MAX_DRAWS, MAX_DRAWN_ELEMENTS, MIN_DRAWS = 20_000, 1 << 22, 2000
# A pattern of missing values keeps the scores whose ranks differ by this fraction, about 11 kB. That changes a
# probability by less than its sampling error.
RANK_RESOLUTION = 1 / 256
# A new pattern scores only MIN_DRAWS draws, of which it keeps every fourth. The lowest eighth of them are too few
# for the tail, so all draws are scored once a row of the pattern falls there.
BULK_RANKS = np.arange(MIN_DRAWS, MIN_DRAWS // 8, -4)[::-1]
MAX_CACHED_PATTERNS = 4096


class ReferenceSample(NamedTuple):
    """Rows drawn from a mixture, and the component of each; -1 is noise."""

    rows: np.ndarray
    components: np.ndarray


class PatternScores(NamedTuple):
    """The reference scores of one pattern of missing values, which are valid for rows that reach `min_score`."""

    quantiles: np.ndarray
    min_score: float


def _draw_reference_sample(distribution: Distribution, params: np.ndarray) -> ReferenceSample:
    """Draw from the mixture with a fixed seed, so that a row's tail probability is deterministic."""
    n_draws = max(min(MAX_DRAWS, MAX_DRAWN_ELEMENTS // distribution.n_features), MIN_DRAWS)
    distribution, params = distribution.make_sampling_model(params)
    rows, components = distribution.sample_mixture(params, n_draws, np.random.default_rng(0))
    return ReferenceSample(np.ascontiguousarray(rows, float), components)


@cache_submodel
def _remove_noise(distribution: Any, params: np.ndarray) -> tuple[Distribution, np.ndarray]:
    return GaussianDistribution(distribution.covariance_type, distribution.n_features, None), params[:, :-1].copy()


def get_ranking_model(distribution: Distribution, params: np.ndarray) -> tuple[Distribution, np.ndarray]:
    """Return the mixture without any uniform noise component.

    It ranks rows in the same order, and also ranks those whose Gaussian density is lost to rounding next to the noise.
    """
    return _remove_noise(distribution, params) if distribution.has_noise else (distribution, params)


def _score_without_noise(chunk: Chunk, distribution: Distribution, params: np.ndarray) -> np.ndarray:
    distribution, params = get_ranking_model(distribution, params)
    return distribution.evaluate_rows(chunk, params, "scores")


def _score_reference_sample(
    sample: ReferenceSample, distribution: Distribution, params: np.ndarray, is_observed: np.ndarray
) -> np.ndarray:
    """Return the sorted scores that new rows with the columns `is_observed` have, allowing for estimation error."""
    rows, changes = sample.rows.copy(), np.zeros(len(sample.rows))
    if math.isfinite(distribution.n_observations) and is_observed.any():
        changes += distribution.add_estimation_error(params, rows, sample.components, is_observed)
    rows[:, ~is_observed] = np.nan
    chunk = Chunk(rows, has_missing=not is_observed.all())
    if changes.any():  # a row keeps the density of the other components
        responsibilities = distribution.evaluate_rows(chunk, params, "probabilities")
        with np.errstate(divide="ignore"):
            lower_bounds = np.log1p(-responsibilities[np.arange(len(rows)), sample.components].clip(max=1))
        changes = np.maximum(changes, lower_bounds)
    return np.sort(_score_without_noise(chunk, distribution, params) + changes)


class TailReference:
    """The sorted scores of new rows from a mixture: for complete rows, and for recent patterns of missing values."""

    def __init__(self, distribution: Distribution, params: np.ndarray) -> None:
        self._distribution, self._params = distribution, params
        sample, is_observed = _draw_reference_sample(distribution, params), np.ones(distribution.n_features, bool)
        self._scores = _score_reference_sample(sample, distribution, params, is_observed)
        n_draws, ranks = len(self._scores), [0]
        while ranks[-1] < n_draws * BULK_RANKS[0] / MIN_DRAWS:
            ranks.append(ranks[-1] + max(int(ranks[-1] * RANK_RESOLUTION), 1))
        self._tail_ranks, self._levels = np.array(ranks[1:-1]), np.arange(n_draws + 1) / n_draws
        self._pattern_levels = np.concatenate([[0], self._tail_ranks / n_draws, BULK_RANKS / MIN_DRAWS])
        self._pattern_scores: dict[bytes, PatternScores] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_pattern_scores": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = copy.deepcopy(state)  # unpickled arrays may be read-only, which would recompile kernels

    def convert_scores(self, scores: np.ndarray) -> np.ndarray:
        """Replace the float64 `scores` of complete rows by their tail probabilities, and return that array."""
        convert_to_tail_probabilities(scores, self._scores, self._levels)
        return scores

    def _score_pattern(
        self, is_observed: np.ndarray, min_score: float, get_sample: Callable[[], ReferenceSample]
    ) -> PatternScores:
        """Compute and cache reference scores that are valid down to `min_score`. The tail never changes the bulk."""
        key, sample, n_tail = is_observed.tobytes(), get_sample(), len(self._tail_ranks)
        if (pattern := self._pattern_scores.get(key)) is None:
            indices = np.arange(MIN_DRAWS) * len(sample.rows) // MIN_DRAWS
            subsample = ReferenceSample(sample.rows[indices], sample.components[indices])
            bulk = _score_reference_sample(subsample, self._distribution, self._params, is_observed)[BULK_RANKS - 1]
            pattern = PatternScores(np.append(np.full(n_tail, bulk[0]), bulk), float(bulk[0]))
        if min_score < pattern.min_score:
            tail = _score_reference_sample(sample, self._distribution, self._params, is_observed)[self._tail_ranks - 1]
            pattern = PatternScores(np.append(tail.clip(max=pattern.min_score), pattern.quantiles[n_tail:]), -math.inf)
        if len(self._pattern_scores) >= MAX_CACHED_PATTERNS:
            self._pattern_scores = {}
        self._pattern_scores[key] = pattern
        return pattern

    def _convert_by_pattern(self, scores: np.ndarray, X: np.ndarray) -> np.ndarray:
        """Return the tail probabilities of the rows X, which have missing values, from their `scores`."""
        order, ends = group_by_pattern(X, min_rows=1)[0]
        starts = np.append(0, ends[:-2])
        sorted_scores, patterns = scores[order], ~np.isnan(X[order[starts]])
        min_scores = np.fmin.reduceat(sorted_scores, starts).tolist()
        get_sample = functools.cache(lambda: _draw_reference_sample(self._distribution, self._params))
        for start, stop, is_observed, min_score in zip(
            starts.tolist(), ends.tolist(), patterns, min_scores, strict=False
        ):
            key = is_observed.tobytes()
            if 0 not in key:
                self.convert_scores(sorted_scores[start:stop])
                continue
            if (pattern := self._pattern_scores.get(key)) is None or min_score < pattern.min_score:
                pattern = self._score_pattern(is_observed, min_score, get_sample)
            convert_to_tail_probabilities(sorted_scores[start:stop], pattern.quantiles, self._pattern_levels)
        scores[order] = sorted_scores
        return scores

    def compute_probabilities(self, chunk: Chunk) -> np.ndarray:
        """Return the tail probability of each row of `chunk`."""
        if chunk.dtype != float:
            chunk = Chunk(chunk.X.astype(float), has_missing=chunk.has_missing)
        scores = _score_without_noise(chunk, self._distribution, self._params)
        scores += self._distribution.score_unseen_values(chunk, self._params)
        if chunk.has_missing:
            return self._convert_by_pattern(scores, chunk.get_dense_rows(slice(None)))
        return self.convert_scores(scores)


@cache_per_model
def get_tail_reference(distribution: Distribution, params: np.ndarray) -> TailReference:
    return TailReference(distribution, params)
