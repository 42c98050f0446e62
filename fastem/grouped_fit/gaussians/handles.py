"""Handles to the distributions and E-step passes that the compiled search calls, bound once per thread."""

import copy
from typing import Any

import numpy as np

from ...data.chunk import Chunk
from ...distributions.compiled import FLOAT64, RESPONSIBILITY_COST, make_e_step_pass
from ...distributions.gaussian import GaussianDistribution
from ...engine.interfaces import BoundObject, Interface
from ...kernels.gaussian.density import count_moments
from ...kernels.gaussian.penalty import PenaltyParams
from ...kernels.mixture.distribution import DISTRIBUTION
from ...kernels.mixture.responsibilities import E_STEP_PASS, NO_OUTPUTS
from ...kernels.rows import MAX_BLOCK_LANES
from ...kernels.search.groups import CovarianceTypeData


def _pack_distribution_scalars(distribution: GaussianDistribution, penalty_params: PenaltyParams) -> tuple[float, ...]:
    """Return one distribution's scalar constants, in the order that the search kernel reads them."""
    d, unconstrained = distribution.n_features, distribution.make_unconstrained_kernels(FLOAT64)
    covariance_options = (
        unconstrained.reg_covar,
        unconstrained.margin,
        unconstrained.is_matrix,
        unconstrained.is_spherical,
    )
    cost = distribution.estimate_row_cost(d) + RESPONSIBILITY_COST
    sizes = distribution.count_parameters(1), cost, 1 + count_moments(d, unconstrained.is_matrix), distribution.n_stats
    return (
        *covariance_options,
        penalty_params.min_rows,
        penalty_params.required_rows,
        penalty_params.n_component_parameters,
        *sizes,
    )


class HandleBinder:
    """Creates handles and keeps their targets alive, so it must outlive them. Labeling passes write to `labels`."""

    def __init__(self, chunk: Chunk, labels: np.ndarray) -> None:
        self._chunk = chunk
        self._outputs = NO_OUTPUTS[FLOAT64]._replace(labels=labels)
        self._bindings: list[BoundObject] = []

    def _bind_handle(self, interface: Interface, implementation: Any) -> np.ndarray:
        self._bindings.append(interface.bind_object(implementation))
        return self._bindings[-1].handle

    def _bind_e_steps(self, distribution: GaussianDistribution, max_components: int) -> list[list[np.ndarray]]:
        """Return the handles of the statistics passes and of the labeling passes, each indexed by component count."""
        chunk, unweighted = self._chunk, Chunk(self._chunk.X)
        sizes = 1, *range(1, 2 * max_components + 1)  # the search may split every component
        statistics_passes = [make_e_step_pass(distribution.make_density(chunk, size), chunk, size) for size in sizes]
        label_passes = [
            make_e_step_pass(
                distribution.make_density(chunk, size)._replace(tile_rows=MAX_BLOCK_LANES),
                unweighted,
                size,
                self._outputs,
            )
            for size in sizes
        ]
        return [
            [self._bind_handle(E_STEP_PASS, e_step._replace(weight_unit=1.0)) for e_step in passes]
            for passes in (statistics_passes, label_passes)
        ]

    def _bind_distribution(self, distribution: GaussianDistribution, floors: np.ndarray) -> np.ndarray:
        """Return a handle to a copy of `distribution` that reads `floors`, which the search overwrites per group."""
        distribution = copy.copy(distribution)
        distribution.floors = floors
        return self._bind_handle(DISTRIBUTION, distribution.make_kernels(FLOAT64))

    def bind_distributions(
        self, distributions: list[GaussianDistribution], n_blocks: int, max_components: int
    ) -> CovarianceTypeData:
        """Return the constants of each distribution, with separate handles and floor buffers for each block."""
        all_penalty_params = [distribution.make_penalty_params(1) for distribution in distributions]
        floor_buffers = np.empty((n_blocks, len(distributions), self._chunk.X.shape[1]))
        return CovarianceTypeData(
            np.array(list(map(_pack_distribution_scalars, distributions, all_penalty_params, strict=True))),
            np.array([distribution.floors for distribution in distributions]),
            np.array([penalty_params.feature_params for penalty_params in all_penalty_params]),
            np.array(
                [list(map(self._bind_distribution, distributions, floors, strict=True)) for floors in floor_buffers]
            ),
            floor_buffers,
            np.array(
                [
                    [self._bind_e_steps(distribution, max_components) for distribution in distributions]
                    for _ in range(n_blocks)
                ]
            ),
        )
