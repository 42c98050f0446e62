"""A density that writes another density's log-densities to an array, before the pass normalizes them."""

from typing import Any, NamedTuple

import numpy as np

from ...engine.jit_functions import JitValue, jit_allocating, jit_function, jit_inline
from ...engine.memory import get_register_block_lanes, load_scalar, store_scalar
from .responsibilities import (
    accumulate_statistics,
    add_log_densities,
    load_coefficients,
    make_density_workspace,
    skip_statistics,
)


class RecordingDensity(NamedTuple):
    inner: Any
    out: np.ndarray  # (n_rows, n_components): the log-densities, including the pass's constants


accumulate_statistics.register(RecordingDensity)(skip_statistics)


@load_coefficients.register(RecordingDensity)
@jit_inline
def skip_loading(density: Any, coefficients: np.ndarray, constants: np.ndarray) -> None:
    """Implement `load_coefficients` as a no-op, for a density that wraps loaded buffers."""


@make_density_workspace.register(RecordingDensity)
@jit_allocating
def _make_inner_workspace(density: RecordingDensity, n_components: int, tile_rows: int, arena: np.ndarray) -> JitValue:
    return make_density_workspace(density.inner, n_components, tile_rows, arena)


@add_log_densities.register(RecordingDensity)
@jit_function
def _record_log_densities(
    density: RecordingDensity, row_indices: np.ndarray, first: int, workspace: JitValue, log_probs: np.ndarray
) -> None:
    """Padding lanes repeat the last row, so they write the same values again."""
    add_log_densities(density.inner, row_indices, first, workspace, log_probs)
    n_components, width = density.out.shape[1], get_register_block_lanes(log_probs)
    for lane in range(width):
        row = load_scalar(row_indices, first + lane) * n_components
        for k in range(n_components):
            store_scalar(density.out, row + k, load_scalar(log_probs, first * n_components + k * width + lane))
