"""Each component's log-density, without its weight."""

from typing import Any

import numpy as np

from ..data.chunk import Chunk
from ..kernels.mixture.distribution import TINY
from ..kernels.mixture.recording import RecordingDensity
from .compiled import CompiledDistribution, allocate_outputs, iterate_upcast_slices, run_output_pass
from .discrete import LinearDistribution
from .prepared import cache_per_model


@cache_per_model
def _compute_log_weights(distribution: Any, params: np.ndarray) -> np.ndarray:
    """Return the part of each component's constant in a pass that comes from its weight, (n_components,)."""
    log_weights = np.log(np.maximum(distribution.compute_weights(params), TINY))
    return log_weights + np.log1p(-params[0, -1]) if distribution.has_noise else log_weights


@cache_per_model
def _requires_separate_passes(distribution: Any, params: np.ndarray) -> bool:
    """Return whether there is no kernel, or a log-density may be minus infinity, which the kernels keep finite."""
    if isinstance(distribution, LinearDistribution):
        return bool(np.isin(params[:, 1:], (0, 1)).any())
    return not distribution.is_compiled


def _score_each_component(chunk: Chunk, distribution: Any, params: np.ndarray) -> np.ndarray:
    single_params = np.hstack([np.ones((len(params), 1)), params[:, 1:]])[:, None]
    return np.column_stack([distribution.evaluate_rows(chunk, values, "scores") for values in single_params])


def compute_log_probs(chunk: Chunk, distribution: Any, params: np.ndarray) -> np.ndarray:
    """Return the log-density of each row of `chunk` under each component, (n_rows, n_components)."""
    if _requires_separate_passes(distribution, params):
        return _score_each_component(chunk, distribution, params)
    dtype = distribution.get_evaluation_dtype(params, chunk.dtype)
    if dtype != chunk.dtype:
        parts = [compute_log_probs(part, distribution, params) for _, part in iterate_upcast_slices(chunk, dtype)]
        return np.concatenate(parts, dtype=chunk.dtype)
    e_step_pass = distribution.load_evaluation_pass(chunk, params, "scores")
    dtype, partition = e_step_pass.outputs.scores.dtype, distribution.make_partition(chunk, len(params))
    log_probs = np.empty((chunk.n_rows, len(params)), dtype)
    recording_pass = e_step_pass._replace(
        density=RecordingDensity(e_step_pass.density, log_probs),
        constants=e_step_pass.constants - _compute_log_weights(distribution, params),
        outputs=allocate_outputs("labels", chunk.n_rows, len(params), dtype)[1],  # the cheapest output
    )
    run_output_pass(recording_pass, partition)
    if type(distribution).evaluate_rows is not CompiledDistribution.evaluate_rows:
        # The override adds the terms that are equal for all components, such as a base measure.
        kernel_scores = CompiledDistribution.evaluate_rows(distribution, chunk, params, "scores")
        log_probs += (distribution.evaluate_rows(chunk, params, "scores") - kernel_scores)[:, None]
    return log_probs
