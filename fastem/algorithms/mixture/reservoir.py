"""A bounded, weighted sample of a stream's rows, and the rule for when to refit it. Both exist only in memory."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from ...data.chunk import Chunk
from ...distributions.base import Distribution, normalize_last_axis
from ..sampling import concatenate_chunks, sort_by_label

MAX_PARTS = 256  # batches that are held separately; each append copies a list of this length
GOLDEN_RATIO = (1 + math.sqrt(5)) / 2  # its multiples are evenly spread modulo 1
MIN_SCORE = -1e30  # replaces a score of -inf, and has a finite square
MIN_DEVIATION = math.sqrt(0.5)  # of the log-density of one Gaussian column
CLIP_SPREADS = 20  # median absolute deviations, beyond which a score does not widen the reference deviation
MAX_SAMPLING_SHORTFALL = 10.0  # so that one extreme row does not exhaust the quota of poorly explained rows
CUSUM_SLACK, CUSUM_THRESHOLD = 0.5, 16.0  # in deviations; a stationary stream then rarely raises an alarm
MIN_REFIT_INTERVAL = 8  # rows; fewer seldom change a fit
# A refit that changes nothing postpones the next by a factor of 1 for each such number of rows, up to the maximum. With
# fewer, overfitting may hide a cluster that a later refit would find.
BACKOFF_ROWS, BACKOFF_ROWS_PER_PARAMETER, MAX_BACKOFF = 128, 2, 4
# A token bucket bounds the amortized cost: each row adds this many rows of refitting, up to a burst of refits.
REFIT_ROWS_PER_ROW, MAX_REFIT_BURST = 8, 64
MIN_REFIT_COST = 1024  # rows that cost as much as a fit's fixed overhead


def compute_scores(distribution: Distribution, params: np.ndarray, rows: Chunk) -> np.ndarray:
    """Return the finite float64 log-density of each of `rows`."""
    return np.fmax(distribution.evaluate_rows(rows, params, "scores"), MIN_SCORE, dtype=float)


def _draw_systematically(probabilities: np.ndarray, offset: float) -> np.ndarray:
    """Return ascending indices, each with its probability if `offset` is uniform in [0, 1)."""
    totals = probabilities.cumsum()
    return totals.searchsorted(np.arange(offset, totals[-1]), "right")


class RefitMonitor(NamedTuple):
    """Requests a refit at geometrically spaced sample sizes, or when a CUSUM test finds that scores have fallen."""

    mean_score: float
    score_deviation: float
    due_observations: float  # the sample size of the next scheduled refit
    threshold: float = CUSUM_THRESHOLD
    n_tokens: float = MAX_REFIT_BURST
    n_new_rows: int = 0  # since the last refit
    cusum: float = 0.0
    has_alarm: bool = False

    @classmethod
    def make_from_scores(cls, scores: np.ndarray, weights: np.ndarray, n_observations: float) -> RefitMonitor:
        """Return the monitor of a model that gives these `scores` to a sample of the `n_observations` rows so far."""
        median = np.median(scores)
        scores = np.maximum(scores, median - CLIP_SPREADS * max(np.median(abs(scores - median)), MIN_DEVIATION))
        mean = float(np.average(scores, weights=weights))
        deviation = math.sqrt(np.average(np.square(scores - mean), weights=weights))
        return cls(mean, max(deviation, MIN_DEVIATION), 2.0 ** math.frexp(n_observations)[1])

    def compute_shortfalls(self, scores: np.ndarray) -> np.ndarray:
        """Return the number of standard deviations by which each of `scores` is below the mean."""
        return (self.mean_score - scores) / self.score_deviation

    def add_scores(self, scores: np.ndarray, n_stored_rows: int) -> RefitMonitor:
        """Return the monitor after a batch with these `scores`. A refit would cost `n_stored_rows`."""
        sums = self.cusum + np.cumsum(self.compute_shortfalls(scores) - CUSUM_SLACK)
        sums -= np.minimum.accumulate(np.minimum(sums, 0))
        n_new_tokens = REFIT_ROWS_PER_ROW * len(scores) / max(n_stored_rows, MIN_REFIT_COST)
        return self._replace(
            n_tokens=min(self.n_tokens + n_new_tokens, MAX_REFIT_BURST),
            n_new_rows=self.n_new_rows + len(scores),
            cusum=float(sums[-1]),
            has_alarm=self.has_alarm or bool(sums.max() > self.threshold),
        )

    def is_refit_due(self, n_observations: float) -> bool:
        is_permitted = self.n_tokens >= 1 and self.n_new_rows >= MIN_REFIT_INTERVAL
        return n_observations >= self.due_observations or (self.has_alarm and is_permitted)

    def restart_after_refit(
        self, fresh: RefitMonitor, n_observations: float, n_parameters: int, has_changed: bool
    ) -> RefitMonitor:
        """Return `fresh` with this monitor's tokens.

        If nothing has changed, a scheduled refit postpones the next, and an alarm doubles the threshold.
        """
        is_scheduled = n_observations >= self.due_observations
        if has_changed:
            return fresh._replace(n_tokens=self.n_tokens - (not is_scheduled))
        if is_scheduled:
            factor = min(
                max(n_observations // (BACKOFF_ROWS + BACKOFF_ROWS_PER_PARAMETER * n_parameters), 1), MAX_BACKOFF
            )
            return fresh._replace(due_observations=factor * fresh.due_observations, n_tokens=self.n_tokens)
        return fresh._replace(
            due_observations=self.due_observations, threshold=2 * self.threshold, n_tokens=self.n_tokens - 1
        )


@dataclass(frozen=True, eq=False)
class Reservoir:
    """Rows whose weighted sums estimate those of the stream. It holds up to twice `capacity` rows between batches.

    It is immutable, so copies of a model share it.
    """

    capacity: int
    monitor: RefitMonitor
    parts: tuple[Chunk, ...]
    scales: np.ndarray  # the factor on each part's weights, by which a learning rate forgets
    n_rows: int
    is_exact: bool = True  # it holds every row of the stream, with its original weight
    has_simulated_rows: bool = False  # drawn from the model, for a part of the stream that has only statistics
    categories: Any = None  # those that the rows' codes refer to

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @property
    def is_full(self) -> bool:
        return self.n_rows > 2 * self.capacity

    def replace_rows(self, rows: Chunk, **fields: Any) -> Self:
        """Return a copy that holds only `rows`, with `fields` replaced."""
        return replace(self, parts=(rows,), scales=np.ones(1), n_rows=rows.n_rows, **fields)

    def _admit_rows(self, batch: Chunk, scores: np.ndarray, rate: float) -> Chunk:
        """Return a copy of the rows of `batch` that `subsample_rows` might keep, weighted by inverse probability.

        The batch has the fraction `rate` of the stream's weight, so a long stream skips most well explained rows.
        """
        weights = batch.get_all_weights()
        factor = max(self.capacity * rate, 1) / batch.total_weight
        if self.is_exact or factor * weights.min() >= 1:
            return batch.take_rows(np.flatnonzero(weights))
        shortfalls = np.maximum(self.monitor.compute_shortfalls(scores), 0)
        probabilities = np.minimum(factor * weights * (1 + shortfalls * shortfalls), 1)
        indices = _draw_systematically(probabilities, self.monitor.n_new_rows * GOLDEN_RATIO % 1)
        return batch.take_rows(indices, weights[indices] / probabilities[indices])

    def append_rows(self, batch: Chunk, scores: np.ndarray, rate: float, old_scale: float, new_scale: float) -> Self:
        """Return a copy with rows of `batch`, which has `scores` and the fraction `rate` of the stream's weight.

        The scales multiply the weights of the old rows and of the new ones.
        """
        rows = self._admit_rows(batch, scores, rate)
        monitor = self.monitor.add_scores(scores[batch.weights > 0] if len(batch.weights) else scores, self.n_rows)
        reservoir = self.replace_rows(self.collect_rows()) if len(self.parts) >= MAX_PARTS else self
        return replace(
            reservoir,
            monitor=monitor,
            parts=(*reservoir.parts, rows),
            scales=np.append(reservoir.scales * old_scale, new_scale),
            n_rows=reservoir.n_rows + rows.n_rows,
            is_exact=self.is_exact and old_scale == new_scale == 1,
        )

    def collect_rows(self) -> Chunk:
        """Return a new chunk of all rows in order of arrival. It is sparse or labeled if any part is."""
        is_sparse = any(part.is_sparse for part in self.parts)
        has_labels = any(part.labels is not None for part in self.parts)
        return concatenate_chunks(
            [
                Chunk(
                    sp.csr_array(part.X) if is_sparse else part.X,
                    scale * part.get_all_weights(),
                    np.full(part.n_rows, -1, np.int32) if has_labels and part.labels is None else part.labels,
                    part.has_missing,
                )
                for part, scale in zip(self.parts, self.scales.tolist(), strict=True)
            ]
        )

    def subsample_rows(self, distribution: Distribution, params: np.ndarray, rng: np.random.Generator) -> Self:
        """Return a copy with at most `capacity` rows, drawn systematically and weighted by inverse probability.

        Equal quotas are drawn by weight, equally from the components, and from poorly explained rows, so that a small
        cluster keeps its rows whether or not it has a component.
        """
        rows = self.collect_rows()
        weights, labels = rows.weights, distribution.evaluate_rows(rows, params, "labels") + 1
        shortfalls = self.monitor.compute_shortfalls(compute_scores(distribution, params, rows))
        quotas = (
            weights,
            weights / np.maximum(np.bincount(labels, weights), 1e-300)[labels],
            weights * np.square(shortfalls.clip(1e-3, MAX_SAMPLING_SHORTFALL)),
        )
        probabilities = np.minimum(self.capacity / len(quotas) * sum(map(normalize_last_axis, quotas)), 1)
        order = sort_by_label(labels, len(params) + 1)
        indices = np.sort(order[_draw_systematically(probabilities[order], rng.random())])
        return self.replace_rows(rows.take_rows(indices, weights[indices] / probabilities[indices]), is_exact=False)
