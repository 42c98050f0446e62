"""Student-t components: Gaussians in which each row has a latent precision scale u."""

from typing import Self

import numpy as np

from ..data.chunk import Chunk
from ..engine.jit_functions import JitValue
from ..kernels.draws import draw_gaussian_rows
from ..kernels.gaussian.student import StudentDensity
from ..kernels.gaussian.student_steps import FIXED, FREE, SHARED, StudentKernels, compute_expected_excess
from ..kernels.mixture.distribution import DISTRIBUTION
from .base import Distribution
from .compiled import DensitySpec
from .embedding import RowEmbedding, shrink_distant_rows
from .feature_statistics import MAX_FLOOR_FRACTION, FeatureStatistics
from .fill_values import FillMaskingDistribution
from .gaussian import GaussianDistribution

INITIAL_DEGREES = 8.0  # heavy enough to ignore outliers at initialization, yet close to a Gaussian
MIN_SHRINKAGE_COLUMNS = 20  # in fewer, clipping each column is enough to keep the tails from attracting centers


class StudentDistribution(FillMaskingDistribution):
    """The "covariances" field holds the scale matrices. `df` is a number, "shared" or "free".

    Statistics have two additional columns: the weighted sums of u and of u - log u - 1.
    """

    has_compact_components = False
    allows_outliers = has_extended_components = True

    def __init__(self, gaussian: GaussianDistribution, df: float | str) -> None:
        self.__dict__.update(gaussian.__dict__)
        self.df = df
        self.fields = gaussian.fields | {"df": ()}
        self.n_coefficients = gaussian.n_coefficients + 1
        self.n_stats = gaussian.n_stats + 2
        self.degrees_mode = {"shared": SHARED, "free": FREE}[df] if isinstance(df, str) else FIXED

    def copy_with_feature_statistics(self, feature_statistics: FeatureStatistics) -> Self:
        """Let a floor reach the column's whole variance, or the tails absorb a discrete column's rare values."""
        distribution = super().copy_with_feature_statistics(feature_statistics)
        if self.reg_covar is None:
            floors = np.minimum(feature_statistics.rounding, feature_statistics.floors / MAX_FLOOR_FRACTION)
            distribution.floors = distribution.compute_floors(np.maximum(floors, feature_statistics.floors))
        return distribution

    def embed_rows(self, rows: Chunk, weights: np.ndarray) -> list[RowEmbedding]:
        [embedding] = super().embed_rows(rows, weights)
        if self.n_features < MIN_SHRINKAGE_COLUMNS:
            return [embedding]
        return [embedding._replace(rows=shrink_distant_rows(embedding.rows, weights))]

    def make_kernels(self, dtype: np.dtype) -> JitValue:
        return StudentKernels(DISTRIBUTION.bind_object(super().make_kernels(dtype)), self.n_features, self.degrees_mode)

    def make_density(self, chunk: Chunk, n_components: int) -> DensitySpec:
        chunk = self.mask_fill_values(chunk)
        density = self.make_untied_density(chunk, n_components)
        missing_count_coefficients = np.empty((n_components, 1 + self.n_features * chunk.has_missing, 2))
        kernel = StudentDensity(*density.kernel, np.empty(n_components), missing_count_coefficients)  # type: ignore[call-arg]
        return density._replace(kernel=kernel, n_sums=density.n_sums + 2 * n_components)

    def estimate_row_cost(self, row_size: float) -> float:
        return super().estimate_row_cost(row_size) + 60  # cost of the logarithm

    def is_compatible(self, other: Distribution) -> bool:
        return isinstance(other, StudentDistribution) and other.df == self.df and super().is_compatible(other)

    def append_degrees(self, gaussian_params: np.ndarray) -> np.ndarray:
        """Return `gaussian_params` with a last column of initial degrees of freedom."""
        degrees = INITIAL_DEGREES if isinstance(self.df, str) else self.df
        return np.column_stack([gaussian_params, np.full(len(gaussian_params), float(degrees))])

    def make_placeholder_params(self, n_components: int) -> np.ndarray:
        return self.append_degrees(super().make_placeholder_params(n_components))

    def convert_to_statistics(self, params: np.ndarray) -> np.ndarray:
        excesses = [compute_expected_excess(degrees, self.n_features) for degrees in params[:, -1]]
        return np.column_stack([params[:, :-1], params[:, 0], params[:, 0] * excesses])

    def combine_statistics(
        self, first: np.ndarray, first_weight: float, second: np.ndarray, second_weight: float
    ) -> np.ndarray:
        """The moments are weighted by the sum of u, so that column is swapped with the weight while they are pooled."""
        permutation = np.arange(self.n_stats)
        permutation[[0, -2]] = permutation[[-2, 0]]
        stats = super().combine_statistics(first[:, permutation], first_weight, second[:, permutation], second_weight)
        return np.ascontiguousarray(stats[:, permutation])

    def count_parameters_by_field(self, n_components: int) -> dict[str, int]:
        n_degrees = {FIXED: 0, SHARED: 1, FREE: n_components}[self.degrees_mode]
        return super().count_parameters_by_field(n_components) | {"df": n_degrees}

    def draw_rows(self, params: np.ndarray, components: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        degrees = params[components, -1]
        means, roots = self.get_sampling_arrays(params)
        offsets = draw_gaussian_rows(components, np.zeros_like(means), roots, int(rng.integers(2**62)))
        return means[components] + offsets * np.sqrt(degrees / rng.chisquare(degrees))[:, None]
