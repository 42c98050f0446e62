"""The base of the distributions that are fitted as if fill values, such as 9.97e36, were missing."""

import warnings
from typing import Any, Self

import numpy as np

from ..data.base import MemorySource, Source
from ..data.chunk import Chunk
from ..data.weights import PACKAGE_DIRECTORY
from .base import RowOutputName
from .compiled import DensitySpec
from .embedding import RowEmbedding
from .feature_statistics import FeatureStatistics, compute_column_moments
from .gaussian import GaussianDistribution
from .gross_outliers import FILL_DEVIATIONS, find_fill_values, has_fill_values


def warn_fill_value(column_name: str, value: float) -> None:
    warnings.warn(
        f"{column_name} has the value {value:g}, far outside the range of the other rows. "
        "The fit treats such fill values as missing.",
        skip_file_prefixes=(PACKAGE_DIRECTORY,),
    )


def _collect_extreme_rows(chunk: Chunk, statistics: FeatureStatistics) -> list[np.ndarray]:
    """Return the rows of positive weight that may hold fill values, as a list of zero or one arrays."""
    moments = compute_column_moments(Chunk(chunk.X, has_missing=chunk.has_missing))
    with np.errstate(over="ignore", invalid="ignore"):
        squared_sums = moments.scatters + moments.weights * np.square(moments.means - statistics.means)
    if (squared_sums <= FILL_DEVIATIONS**2 * statistics.variances)[statistics.variances > 0].all():
        return []
    is_extreme = find_fill_values(chunk.X, statistics.means, statistics.variances).any(1)
    return [chunk.X[is_extreme & (chunk.get_all_weights() > 0)]]


class FillMaskingDistribution(GaussianDistribution):
    """Masks fill values in E-steps and criteria, if the data or a batch has one. Predictions do not.

    The cost of a row in a Student-t tail grows without bound, and all regressions share the moments of the predictors,
    so neither model can isolate such a value.
    """

    _is_masking = False

    def _copy_with_masking(self, is_masking: bool) -> Self:
        distribution = self.copy_with_n_observations(self.n_observations)
        distribution._is_masking = is_masking
        return distribution

    def _detect_fill_values(self, source: Source) -> bool:
        """Return whether `source` has fill values, and warn if so."""
        statistics = self.feature_statistics
        if statistics is None or not (parts := source.map_reduce(_collect_extreme_rows, statistics)):
            return False
        X = np.concatenate(parts)
        if not has_fill_values(X, statistics.means, statistics.variances):
            return False
        index, column = np.argwhere(find_fill_values(X, statistics.means, statistics.variances))[0]
        name = "y" if self.regression and column == self.n_features - 1 else f"Column {column} of X"
        warn_fill_value(name, X[index, column])
        return True

    def calibrate_to_data(self, sample: Chunk, origin: Source | None) -> Self:
        """Read all of `origin`, since a fill value that the sample lacks may distort a fit without showing in it."""
        distribution, source = super().calibrate_to_data(sample, origin), origin or MemorySource(sample)
        is_masking = sample.get_or_compute("has fill values", lambda: distribution._detect_fill_values(source))
        return distribution._copy_with_masking(is_masking)

    def extend_support(self, batch: Chunk) -> Self:
        return self._copy_with_masking(self._detect_fill_values(MemorySource(batch)))

    def export_state(self) -> dict[str, Any]:
        return super().export_state() | ({"masks_fill_values": True} if self._is_masking else {})

    def restore_state(self, state: dict[str, Any]) -> None:
        super().restore_state(state)
        self._is_masking = bool(state.get("masks_fill_values"))

    def mask_fill_values(self, chunk: Chunk) -> Chunk:
        if not self._is_masking or (statistics := self.feature_statistics) is None:
            return chunk

        def make_masked_chunk() -> Chunk | None:
            is_fill = find_fill_values(chunk.X, statistics.means, statistics.variances)
            return (
                Chunk(np.where(is_fill, np.nan, chunk.X), chunk.weights, chunk.labels, True) if is_fill.any() else None
            )

        key = "masked fill values", statistics.means.tobytes(), statistics.variances.tobytes()
        return (chunk.get_or_compute(key, make_masked_chunk) if chunk.is_resident else make_masked_chunk()) or chunk

    def label_gross_outliers(self, rows: Chunk) -> np.ndarray | None:
        return super().label_gross_outliers(self.mask_fill_values(rows))

    def embed_rows(self, rows: Chunk, weights: np.ndarray) -> list[RowEmbedding]:
        return super().embed_rows(self.mask_fill_values(rows), weights)

    def prepare_evaluation(
        self, chunk: Chunk, params: np.ndarray, output: RowOutputName
    ) -> tuple[DensitySpec, np.ndarray]:
        if self._is_masking:
            return self._copy_with_masking(False).prepare_evaluation(chunk, params, output)
        return super().prepare_evaluation(chunk, params, output)
