"""The penalties for degenerate components, which give the penalized log-likelihood by which mixtures are ranked.

A Gaussian's likelihood is unbounded as its variance shrinks, yet a cluster without variance is usually real. So no
fit is rejected or modified. Its score is its objective minus a finite penalty for the overestimate caused by
rounding, too few rows and directions without variance. The penalty's reference scale comes from the data, never from
the fit, which could reduce it.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..data.chunk import Chunk, make_read_only
from ..kernels.gaussian.penalty import (
    MAX_PROBED_ROWS,
    REDUNDANT,
    REFERENCE_SCALE,
    PenaltyParams,
    compute_reference_scales,
    regularize_and_penalize,
)
from ..kernels.gaussian.steps import GaussianKernels

EXTRA_ROWS = 3  # a variance given p columns needs p + 3 rows; with fewer, its inverse has no finite mean


class PenaltyContext(NamedTuple):
    """What a penalty may read about the rows that were fitted, and about a sample of them."""

    n_observations: float  # of the fitted rows
    dtype: np.dtype  # of their E-step passes
    evaluate_objectives: Callable[[np.ndarray], np.ndarray]  # on the fitted rows, for each run in a batch of parameters
    sample: Chunk
    sample_weights: np.ndarray  # (n_sample_rows,), summing to 1
    n_sample_observations: float
    get_sample_points: Callable[[], np.ndarray]  # coordinates in which similar rows are close
    fit_single_component: Callable[[], np.ndarray]  # returns the parameters of a one-component fit to the sample
    multiplicity: float = 1.0  # typical observations per distinct row; repeats of a row determine no variance


class Penalty:
    """The penalty of a bounded likelihood, which is 0. Objectives and scores are for a total weight of 1."""

    def penalize_objectives(self, params_batch: np.ndarray, objectives: np.ndarray) -> np.ndarray:
        """Return the penalized log-likelihood of each run in `params_batch`. May overwrite its finite `objectives`."""
        return objectives


class GaussianPenalty(Penalty):
    """Scores fits under regularized covariances, minus a penalty for components with too few rows.

    Regularization raises the variances of redundant features. `compute_correction` maps those variances,
    (n_features,), to the log-likelihood that this loses, which is added back.
    """

    def __init__(
        self,
        context: PenaltyContext,
        kernels: GaussianKernels,
        penalty_params: PenaltyParams,
        compute_correction: Callable[[np.ndarray], float],
    ) -> None:
        self._context, self._kernels = context, kernels
        penalty_params = penalty_params._replace(min_rows=penalty_params.min_rows * context.multiplicity)
        self._penalty_params, self._compute_correction = penalty_params, compute_correction

    def _measure_reference_scales(self) -> np.ndarray:
        """Store each feature's reference scale in the penalty parameters, and return the scales."""
        sample, feature_params = self._context.sample, self._penalty_params.feature_params
        stride = -(-sample.n_rows // MAX_PROBED_ROWS)
        X = np.ascontiguousarray(sample.X[::stride], float)
        points = np.ascontiguousarray(self._context.get_sample_points()[::stride], float)
        compute_reference_scales(make_read_only(X), points, self._kernels.is_spherical, feature_params)
        return feature_params[REFERENCE_SCALE]

    def penalize_objectives(self, params_batch: np.ndarray, objectives: np.ndarray) -> np.ndarray:
        kernels, penalty_params = self._kernels, self._penalty_params
        penalties, is_changed = np.empty(len(params_batch)), np.empty(len(params_batch), bool)
        while not regularize_and_penalize(
            kernels, penalty_params, regularized := params_batch.copy(), penalties, is_changed
        ):
            key = "reference scales", kernels.is_matrix, kernels.is_spherical
            scales = self._context.sample.get_or_compute(key, self._measure_reference_scales)
            penalty_params.feature_params[REFERENCE_SCALE] = scales
        if is_changed.any():
            correction = self._compute_correction(penalty_params.feature_params[REDUNDANT])
            objectives[is_changed] = self._context.evaluate_objectives(regularized[is_changed]) + correction
        return objectives - penalties


class CustomPenalty(Penalty):
    """The penalty of a user's family, whose variances are unknown.

    The log-density that a component with fewer than `min_rows` contributes is capped at the median of a one-component
    fit. `evaluate_rows` is the distribution's method.
    """

    def __init__(self, context: PenaltyContext, evaluate_rows: Callable[..., np.ndarray], min_rows: int) -> None:
        self._context, self._min_rows = context, min_rows
        self._evaluate_sample = functools.partial(evaluate_rows, context.sample)

    @functools.cached_property
    def _median_score(self) -> float:
        """The median log-density of the sample under a one-component fit."""
        return float(np.median(self._evaluate_sample(self._context.fit_single_component(), "scores")))

    def penalize_objectives(self, params_batch: np.ndarray, objectives: np.ndarray) -> np.ndarray:
        for run, params in enumerate(params_batch):
            is_small = params[:, 0] * self._context.n_sample_observations < self._min_rows
            if is_small.any():
                small_responsibilities = self._evaluate_sample(params, "probabilities")[:, is_small].sum(1)
                excess = np.maximum(self._evaluate_sample(params, "scores") - self._median_score, 0)
                objectives[run] -= np.einsum("i,i,i->", self._context.sample_weights, small_responsibilities, excess)
        return objectives
