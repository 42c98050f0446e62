"""The EM loop, with SQUAREM extrapolation (Varadhan and Roland, 2008) and the stopping rule.

The same source runs compiled for small in-memory data, and as Python otherwise. It operates on `steps`, an object that
holds `N_SLOTS` parameter sets in numbered slots: either a NamedTuple registered with the generic functions below, or a
Python object that has them as methods.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..engine.jit import serial_kernel
from ..engine.jit_functions import generic, jit_function
from ..engine.memory import load_scalar, store_scalar

N_SLOTS = 4
STEP_LENGTH_FACTOR = 4.0  # the maximum step length grows by this after an accepted extrapolation, else shrinks
MIN_STEP_LENGTH = 1.2  # length 1 is an ordinary EM step, so a shorter extrapolation is not worth a pass
# The Aitken factor is 1 / (1 - convergence rate): the distance to the limit divided by the last improvement.
MAX_AITKEN_FACTOR = 1e4
# A lower bound that decays with the iterations, because a slow direction is visible only after the fast ones converge.
INITIAL_AITKEN_FACTOR = 1e3
AITKEN_SAFETY_FACTOR = 4.0  # fast directions bias the measured factor downward
AITKEN_DECAY = 0.95  # an extrapolation damps the slow direction, which hides it from the next few estimates
MAX_SIGN_CHANGES = 4  # an improvement that changes sign this often is dominated by rounding error


class EMOptions(NamedTuple):
    """The stopping tolerance, the iteration limit, and whether to use SQUAREM."""

    tol: float
    max_iter: int
    accelerate: bool


@generic
def run_e_step(steps: Any, slot: int, is_trial: bool) -> float:
    """Compute the sufficient statistics at the parameters in `slot`, and return the objective.

    If `is_trial`, the parameters may be invalid, and the result is then NaN.
    """
    return steps.run_e_step(slot, is_trial)


@generic
def run_m_step(steps: Any, source: int, target: int, is_trial: bool) -> None:
    """Write to slot `target` the M-step for the current statistics, which were computed at slot `source`."""
    steps.run_m_step(source, target, is_trial)


@generic
def estimate_step_improvement(steps: Any, first: int, second: int) -> float:
    """Return the approximate objective improvement from slot `first` to `second`, or infinity if it is unknown."""
    return steps.estimate_step_improvement(first, second)


@generic
def extrapolate_params(steps: Any, path: tuple[int, int, int], max_length: float, target: int) -> float:
    """Write the SQUAREM extrapolation of the three slots `path` to slot `target`, shortened to valid parameters.

    Return the step length before clipping to `max_length`, as `extrapolate_squarem` does.
    """
    return steps.extrapolate_params(path, max_length, target)


@generic
def record_iteration(steps: Any, n_iter: int, slot: int, objective: float) -> bool:
    """Record the result of iteration `n_iter`, where 0 is the initial state. Return whether to stop immediately."""
    return steps.record_iteration(n_iter, slot, objective)


@serial_kernel
def extrapolate_squarem(
    first: np.ndarray, second: np.ndarray, third: np.ndarray, scales: np.ndarray, max_length: float, out: np.ndarray
) -> float:
    """Write out = first + 2 a r + a^2 v for three successive EM iterates (Varadhan and Roland, 2008).

    Here r = second - first, v = third - 2 second + first, and a = min(|r| / |v|, max_length). The norms are weighted by
    `scales`, which makes the parameters comparable. All arrays have the same size. Return |r| / |v|.
    """
    step_squared_norm = curvature_squared_norm = 0.0
    for i in range(out.size):
        step = load_scalar(second, i) - load_scalar(first, i)
        curvature = load_scalar(third, i) - load_scalar(second, i) - step
        step_squared_norm += (step * load_scalar(scales, i)) ** 2
        curvature_squared_norm += (curvature * load_scalar(scales, i)) ** 2
    requested_length = math.sqrt(step_squared_norm / (curvature_squared_norm + 1e-200))
    length = min(requested_length, max_length)
    for i in range(out.size):
        step = load_scalar(second, i) - load_scalar(first, i)
        curvature = load_scalar(third, i) - load_scalar(second, i) - step
        store_scalar(out, i, load_scalar(first, i) + length * (2 * step + length * curvature))
    return requested_length


@jit_function
def _estimate_aitken_factor(improvement: float, previous_improvement: float) -> float:
    """Return 1 / (1 - rate) from two successive unaccelerated improvements, capped at `MAX_AITKEN_FACTOR`."""
    if improvement < previous_improvement < math.inf:
        return min(previous_improvement / (previous_improvement - improvement), MAX_AITKEN_FACTOR)
    return MAX_AITKEN_FACTOR


@jit_function
def run_em(steps: Any, options: EMOptions) -> tuple[int, int, bool, float, float]:
    """Run EM from slot 0 until the objective is estimated to be within `options.tol` of its limit.

    With `options.accelerate`, every second step is followed by an extrapolation, which is accepted only if the
    objective does not decrease. Return (slot of the final parameters, iteration count, converged, objective,
    improvement over the last two iterations).
    """
    previous, current, proposed, trial = 1, 0, 2, 3
    objective = run_e_step(steps, current, False)
    record_iteration(steps, 0, current, objective)
    n_iter, n_sign_changes, converged, can_extrapolate = 0, 0, False, options.accelerate
    improvement = previous_improvement = math.inf
    max_length, aitken_factor = STEP_LENGTH_FACTOR, 1.0
    while n_iter < options.max_iter and not converged:
        run_m_step(steps, current, proposed, False)
        step_improvement = estimate_step_improvement(steps, current, proposed) if options.tol > 0 else math.inf
        if n_iter > 0 and step_improvement * MAX_AITKEN_FACTOR < options.tol:
            return current, n_iter, True, objective, 0.0

        new_objective = -math.inf
        if can_extrapolate and n_iter % 2 == 1:
            requested_length = extrapolate_params(steps, (previous, current, proposed), max_length, trial)
            aitken_factor = max(aitken_factor * AITKEN_DECAY, min(requested_length, MAX_AITKEN_FACTOR))
            length = min(requested_length, max_length)
            if length >= MIN_STEP_LENGTH:
                if run_e_step(steps, trial, True) >= objective:
                    run_m_step(steps, trial, previous, True)  # restores the M-step's constraints
                    new_objective = run_e_step(steps, previous, True)
                if new_objective >= objective:
                    previous, proposed = proposed, previous
                    max_length = max(max_length, length * STEP_LENGTH_FACTOR)
                else:
                    new_objective, max_length = -math.inf, max(length / STEP_LENGTH_FACTOR, 2.0)
        if new_objective == -math.inf:
            new_objective = run_e_step(steps, proposed, False)

        n_iter += 1
        previous_improvement, improvement, objective = improvement, new_objective - objective, new_objective
        previous, current, proposed = current, proposed, previous
        if record_iteration(steps, n_iter, current, objective) or math.isnan(objective):
            break
        if n_iter > 1 and improvement < 0:  # a regularized objective that can decrease cannot validate a trial
            can_extrapolate = False
        is_stationary = (step_improvement if step_improvement < math.inf else abs(improvement)) < options.tol
        if is_stationary and improvement * previous_improvement < 0:
            n_sign_changes += 1
        if not can_extrapolate:
            aitken_factor = max(
                aitken_factor * AITKEN_DECAY * (n_iter > 2),
                _estimate_aitken_factor(abs(improvement), abs(previous_improvement)),
            )
        min_change = min(abs(improvement), abs(previous_improvement))
        distance = max(
            abs(improvement) + abs(previous_improvement),
            min_change * max(AITKEN_SAFETY_FACTOR * aitken_factor, INITIAL_AITKEN_FACTOR / n_iter**2),
        )
        converged = options.tol > 0 and (
            improvement == 0 or (is_stationary and (distance < options.tol or n_sign_changes >= MAX_SIGN_CHANGES))
        )
    return current, n_iter, converged, objective, improvement + previous_improvement if n_iter > 1 else improvement
