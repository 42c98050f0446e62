"""The criterion "heldout": a mixture's cross-validated mean log-likelihood."""

from collections.abc import Iterator

import numpy as np

from ..algorithms.sampling import collect_or_sample_rows, merge_duplicate_rows
from ..data.base import MemorySource, Source
from ..data.chunk import Chunk
from ..distributions.base import Distribution
from ..estimators.access import clone_with_schema, get_conditional_model
from ..estimators.mixture import BaseMixture
from ..estimators.mixture_fit import fit_source

MAX_ROWS, N_FOLDS = 50_000, 5
MAX_COUNT = 2**62  # a multinomial draw takes an int64


class CrossValidation:
    """A partition of the observations of `source` into folds. The repeats of a row are assigned independently.

    With `merges_rows`, repeated rows get the same folds as frequency weights.
    """

    def __init__(
        self,
        source: Source,
        rng: np.random.Generator,
        n_folds: int = N_FOLDS,
        max_rows: int = MAX_ROWS,
        merges_rows: bool = False,
    ) -> None:
        rows = collect_or_sample_rows(source, max_rows, rng)
        # In a sample, a row with a large weight is already repeated.
        is_frequency = source.has_frequency_weights and source.weight_and_count[1] <= max_rows
        self._rows = rows = merge_duplicate_rows(rows) if merges_rows and is_frequency else rows
        self._weight_type = "frequency" if is_frequency else "sampling"
        counts = np.rint(rows.get_all_weights()).clip(1, MAX_COUNT).astype(np.int64)
        if is_frequency and counts.max() > 1:
            fractions = rng.multinomial(counts, np.full(n_folds, 1 / n_folds)).T / counts
        else:
            fractions = rng.permutation(rows.n_rows) % n_folds == np.arange(n_folds)[:, None]
        self._fold_weights = fractions * rows.get_all_weights()  # (n_folds, n_rows)

    def _make_source(self, rows: Chunk, weights: np.ndarray, min_rows: int = 1) -> MemorySource:
        """Return the `rows` with non-zero `weights`. Frequency weights are divided among copies to reach `min_rows`."""
        indices = np.flatnonzero(weights)
        n_copies = min_rows if len(indices) < min_rows and self._weight_type == "frequency" else 1
        indices = indices.repeat(n_copies)
        source = MemorySource(rows.take_rows(indices, weights[indices] / n_copies))
        source.weight_type = self._weight_type
        return source

    def iterate_folds(
        self, model: BaseMixture, distribution: Distribution
    ) -> Iterator[tuple[MemorySource, MemorySource]]:
        """Yield the training and test rows of each fold. `distribution`, calibrated on all rows, masks fill values."""
        rows = distribution.mask_fill_values(self._rows)
        for fold in np.flatnonzero(self._fold_weights.any(1)):
            training_weights = np.delete(self._fold_weights, fold, 0).sum(0)
            training_source = self._make_source(rows, training_weights, model.n_components)
            yield training_source, self._make_source(rows, self._fold_weights[fold])

    def compute_score(self, model: BaseMixture, distribution: Distribution) -> float:
        """Return the mean log-likelihood of each fold under a copy of `model` that is fitted to the other folds."""
        total = 0.0
        for training_source, test_source in self.iterate_folds(model, distribution):
            fit_source(fold_model := clone_with_schema(model), training_source)
            total += get_conditional_model(fold_model).compute_mean_score(test_source) * test_source.chunk.total_weight
        return total / self._rows.total_weight
