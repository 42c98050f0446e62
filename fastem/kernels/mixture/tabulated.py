"""A density that reads precomputed log-densities."""

from typing import NamedTuple

import numpy as np

from ...engine.jit_functions import jit_function, jit_inline
from ...engine.memory import get_register_block_lanes, load_scalar, store_scalar
from .responsibilities import (
    accumulate_statistics,
    add_log_densities,
    load_coefficients,
    make_density_workspace,
    skip_statistics,
)


class TabulatedDensity(NamedTuple):
    data: np.ndarray  # (n_rows, n_components)


accumulate_statistics.register(TabulatedDensity)(skip_statistics)


@load_coefficients.register(TabulatedDensity)
@jit_inline
def _skip_coefficients(density: TabulatedDensity, coefficients: np.ndarray, constants: np.ndarray) -> None:
    pass


@make_density_workspace.register(TabulatedDensity)
@jit_inline
def _make_empty_workspace(density: TabulatedDensity, n_components: int, tile_rows: int, arena: np.ndarray) -> int:
    return 0


@add_log_densities.register(TabulatedDensity)
@jit_function
def _add_tabulated_log_densities(
    density: TabulatedDensity, row_indices: np.ndarray, first: int, workspace: int, log_probs: np.ndarray
) -> None:
    n_components, width = density.data.shape[1], get_register_block_lanes(log_probs)
    for lane in range(width):
        for k in range(n_components):
            offset = first * n_components + k * width + lane
            store_scalar(
                log_probs,
                offset,
                load_scalar(log_probs, offset)
                + load_scalar(density.data, load_scalar(row_indices, first + lane) * n_components + k),
            )
