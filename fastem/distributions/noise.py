"""Gaussian components with an additional uniform component for rows that belong to no cluster."""

import math
from typing import Any, Self

import numpy as np

from ..data.base import Source
from ..data.chunk import Chunk
from ..engine.jit_functions import JitValue
from ..kernels.gaussian.noise import NoiseKernels
from ..kernels.mixture.distribution import DISTRIBUTION
from ..kernels.search.config import SUBCOMPONENT, SearchConfig
from .base import NamedArrays
from .compiled import DensitySpec
from .covariances import CovarianceType
from .discrete import FLOOR_COUNT
from .feature_statistics import FeatureStatistics
from .gaussian import GaussianDistribution
from .noise_box import BoundingBox, estimate_noise_box, extend_noise_box, merge_boxes
from .penalty import Penalty, PenaltyContext

INITIAL_NOISE_WEIGHT = 0.1  # from this value EM reaches both low and high noise weights in a few steps
MAX_NOISE_FLOOR = 0.01  # caps the floor on the noise weight when n_observations is small


class NoisyDistribution(GaussianDistribution):
    """Gaussian components and uniform noise over a box around the rows.

    `volume` rescales the box and keeps its proportions; None keeps its size. The noise has the same density outside
    the box, so that a distant row is noise and not impossible.
    """

    has_noise = allows_outliers = True
    has_compact_components = False

    def __init__(self, gaussian: GaussianDistribution, volume: float | None) -> None:
        self.__dict__.update(gaussian.__dict__)
        self.volume = volume
        self.fields = gaussian.fields | {"noise": ()}
        self.n_coefficients = gaussian.n_coefficients + 1
        self.n_stats = gaussian.n_stats + 1
        self.box = BoundingBox(np.full(self.n_features, np.inf), np.full(self.n_features, -np.inf))

    def copy_with_box(self, box: BoundingBox) -> Self:
        """Return a copy whose box also covers `box`."""
        distribution = self.copy_with_n_observations(self.n_observations)
        distribution.box = merge_boxes(self.box, box)
        return distribution

    def copy_with_feature_statistics(self, feature_statistics: FeatureStatistics) -> Self:
        """Raise each floor to the rounding variance, or the noise absorbs a discrete column's rare values."""
        distribution = super().copy_with_feature_statistics(feature_statistics)
        if self.reg_covar is None:
            rounding = feature_statistics.rounding * (feature_statistics.pivots > 0)
            distribution.floors = distribution.compute_floors(np.maximum(rounding, feature_statistics.floors))
        return distribution

    def needs_calibration(self, initializes_from_rows: bool) -> bool:
        return True

    def calibrate_to_data(self, sample: Chunk, origin: Source | None) -> Self:
        box = sample.get_or_compute("noise box", lambda: estimate_noise_box(sample, origin))
        return super().calibrate_to_data(sample, origin).copy_with_box(box)

    def extend_support(self, batch: Chunk) -> Self:
        distribution = self.copy_with_box(extend_noise_box(self.box, batch))
        feature_statistics = self.feature_statistics
        if feature_statistics is None or self.n_observations >= 2 * np.count_nonzero(feature_statistics.pivots) + 2:
            return distribution
        # A few rows always lie in a hyperplane. Noise confined to it would be dense enough to take all later rows.
        pivots = np.where(feature_statistics.pivots > 0, feature_statistics.pivots, feature_statistics.variances)
        return distribution.copy_with_feature_statistics(feature_statistics._replace(pivots=pivots))

    @property
    def log_widths(self) -> np.ndarray:
        """The log of the box's width in each column.

        In a direction without variance the noise gets the Gaussians' density, or no row could be assigned to it.
        """
        widths = self.box.high - self.box.low
        is_flat = ~(widths > 0)
        if self.feature_statistics and self.volume is None:
            is_flat |= (self.feature_statistics.pivots == 0) & (self.feature_statistics.variances > 0)
        log_widths = np.log(np.where(is_flat, np.sqrt(2 * np.pi * self.floors), widths))
        if self.volume is None:
            return log_widths
        return log_widths + (math.log(self.volume) - log_widths.sum()) / self.n_features

    @property
    def box_center(self) -> np.ndarray:
        return np.nan_to_num(self.box.low / 2 + self.box.high / 2)

    def configure_search(self, config: SearchConfig) -> SearchConfig:
        """Splits do not reveal a cluster hidden in the noise, so random moves replace the subcomponent stage."""
        return super().configure_search(config).disable_stages(SUBCOMPONENT)._replace(is_always_thorough=True)

    def make_penalty(self, context: PenaltyContext) -> Penalty:
        """The penalty gives a redundant column its full variance, so the noise's density must fall equally."""
        statistics = self.feature_statistics
        assert statistics is not None
        is_redundant = (statistics.pivots == 0) & (statistics.observed > 0) & (self.volume is None)
        density_ratio = math.exp(-self.compute_redundancy_correction(is_redundant * statistics.variances))

        def evaluate_objectives(params_batch: np.ndarray) -> np.ndarray:
            scaled, noise_weights = params_batch.copy(), params_batch[..., -1]
            scaled[..., -1] *= density_ratio
            scaled[..., 0] *= (1 - noise_weights) / (1 - scaled[..., -1])
            return context.evaluate_objectives(scaled)

        return super().make_penalty(context._replace(evaluate_objectives=evaluate_objectives))

    def smooth_fields(self, arrays: NamedArrays) -> None:
        np.maximum(arrays["noise"], INITIAL_NOISE_WEIGHT, out=arrays["noise"])

    def make_kernels(self, dtype: np.dtype) -> JitValue:
        floor = min(FLOOR_COUNT / self.n_observations, MAX_NOISE_FLOOR)
        return NoiseKernels(DISTRIBUTION.bind_object(super().make_kernels(dtype)), float(self.log_widths.sum()), floor)

    def make_density(self, chunk: Chunk, n_components: int) -> DensitySpec:
        missing_log_volumes = np.einsum("ij,j->i", np.isnan(chunk.X), self.log_widths) if chunk.has_missing else []
        return super().make_density(chunk, n_components)._replace(noise=np.append(0.0, missing_log_volumes))

    def make_placeholder_params(self, n_components: int) -> np.ndarray:
        return np.column_stack(
            [super().make_placeholder_params(n_components), np.full(n_components, INITIAL_NOISE_WEIGHT)]
        )

    def convert_to_statistics(self, params: np.ndarray) -> np.ndarray:
        stats = params.copy()
        stats[:, 0] *= 1 - params[:, -1]
        stats[:, -1] /= len(params)
        return stats

    def count_parameters_by_field(self, n_components: int) -> dict[str, int]:
        return super().count_parameters_by_field(n_components) | {"noise": 1 + (self.volume is None)}

    def condition_on_row(
        self, params: np.ndarray, row: np.ndarray, covariance_type: CovarianceType
    ) -> tuple[Any, np.ndarray]:
        gaussian, conditional_params = super().condition_on_row(params, row, covariance_type)
        is_unknown = np.isnan(row)
        gaussian_weight = conditional_params[:, 0].sum()
        half_widths = np.exp(self.log_widths[is_unknown]) / 2
        center = self.box_center[is_unknown]
        conditional = NoisyDistribution(gaussian, float(np.prod(2 * half_widths))).copy_with_box(
            BoundingBox(center - half_widths, center + half_widths)
        )
        conditional_params[:, 0] = conditional_params[:, 0] / gaussian_weight if gaussian_weight else params[:, 0]
        return conditional, np.column_stack(
            [conditional_params, np.full(len(conditional_params), max(1 - gaussian_weight, 0))]
        )

    def sample_mixture(
        self, params: np.ndarray, n_rows: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        rows, components = super().sample_mixture(params, n_rows, rng)
        is_noise = rng.random(n_rows) < params[0, -1]
        offsets = rng.random((np.count_nonzero(is_noise), self.n_features)) - 0.5
        rows[is_noise], components[is_noise] = self.box_center + offsets * np.exp(self.log_widths), -1
        return rows, components

    def impute_missing(self, params: np.ndarray, X: np.ndarray, responsibilities: np.ndarray) -> np.ndarray:
        # The Gaussian imputation assigns the unused responsibility to the first mean, so subtract that mean.
        noise_contribution = responsibilities[:, -1:] * (self.box_center - self.unpack_params(params)["means"][0])
        return super().impute_missing(params, X, responsibilities[:, :-1]) + noise_contribution

    def export_state(self) -> dict[str, Any]:
        return super().export_state() | {"box": {"low": self.box.low, "high": self.box.high}}

    def restore_state(self, state: dict[str, Any]) -> None:
        super().restore_state(state)
        self.box = BoundingBox(np.array(state["box"]["low"], float), np.array(state["box"]["high"], float))
        if any(bound.shape != (self.n_features,) or np.isnan(bound).any() for bound in self.box):
            raise ValueError(f"each bound of the noise box must hold n_features={self.n_features} numbers, without NaN")
