"""What the search needs to know about regression components of any family."""

from abc import abstractmethod
from typing import Self

import numpy as np

from ..data.base import Source
from ..data.chunk import Chunk
from ..kernels.search.config import SUBCOMPONENT, SearchConfig
from .base import Distribution

MIN_ROWS_PER_COEFFICIENT = 3  # in any data, a search finds this many rows that one regression fits almost exactly


def _has_two_valued_column(X: np.ndarray) -> bool:
    low, high = np.fmin.reduce(X), np.fmax.reduce(X)
    return bool(((low < high) & ~((low < X) & (high > X)).any(0)).any())


class BaseRegressionDistribution(Distribution):
    """Regressions of one response on the first `n_predictors` columns.

    With an indicator among the predictors, two components can exchange their rows of one category. Each such pairing is
    a local optimum with well-separated regressions and regular residuals, so only a thorough search finds the best.
    """

    has_compact_components = False
    has_extended_components = True
    n_predictors: int
    _has_indicator = False

    @property
    def regression(self) -> Self:
        return self

    def get_predictors(self, chunk: Chunk) -> np.ndarray:
        return chunk.X[:, : self.n_predictors]

    def count_modeled_columns(self) -> int:
        return 1

    def calibrate_to_data(self, sample: Chunk, origin: Source | None) -> Self:
        distribution = super().calibrate_to_data(sample, origin).copy_with_n_observations(self.n_observations)
        distribution._has_indicator = _has_two_valued_column(self.get_predictors(sample))
        return distribution

    def configure_search(self, config: SearchConfig) -> SearchConfig:
        """Random moves along a regression replace the subcomponent stage."""
        config = config._replace(is_always_thorough=config.is_always_thorough or self._has_indicator)
        return super().configure_search(config).disable_stages(SUBCOMPONENT)

    @abstractmethod
    def _compute_squared_distances(self, params: np.ndarray) -> np.ndarray:
        """Return the mean squared difference of each two regressions, in variances of the response."""

    def compute_separations(self, params: np.ndarray) -> np.ndarray:
        """Return 0 where a distance shows no good fit: with an indicator, or for a regression through a few rows."""
        squared_distances = self._compute_squared_distances(params)
        np.fill_diagonal(squared_distances, np.inf)
        is_reliable = (params[:, 0] * self.n_observations >= self.min_rows) & (not self._has_indicator)
        return np.where(is_reliable, np.sqrt(squared_distances.min(1)), 0)
