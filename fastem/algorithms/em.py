"""The EM loop for models whose E-step and M-step are Python functions."""

import contextlib
import math
import numbers
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..kernels.em import N_SLOTS, EMOptions, extrapolate_squarem, run_em

Params = Any  # a number, an array, or a tuple of them
EStep = Callable[[Params], tuple[Any, float]]
MStep = Callable[[Any], Params]

DECREASE_RTOL = 1e-9  # a smaller relative decrease of the objective is rounding error, and is not reported


class LikelihoodDecreaseWarning(RuntimeWarning):
    """An iteration decreased the likelihood, which a correct E-step and M-step never do.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     result = fastem.em(lambda x: (x, -x * x), lambda x: x + 1, 0.0)
    >>> caught[0].category is fastem.LikelihoodDecreaseWarning
    True
    """


class UndefinedLikelihoodError(ValueError):
    """An unaccelerated EM step produced a NaN log-likelihood."""


@dataclass
class EMResult:
    """The result of `em`.

    Attributes
    ----------
    params : number, array, or tuple of them
        The final parameters.
    history : ndarray of shape (n_iter,)
        The log-likelihood after each iteration.
    n_iter : int
        The number of iterations.
    converged : bool
        Whether `tol` or `until` ended the run.
    objective : float
        The log-likelihood of `params`.
    stats : object
        The E-step's result for `params`.

    Examples
    --------
    >>> result = fastem.em(lambda x: (x, -x * x), lambda x: x / 2, 8.0, tol=0, max_iter=3, accelerate=False)
    >>> result.params, result.history
    (1.0, array([-16.,  -4.,  -1.]))
    """

    params: Any
    history: np.ndarray
    n_iter: int
    converged: bool
    objective: float
    stats: Any


def _flatten_params(params: Params) -> np.ndarray:
    """Concatenate a number, an array or a tuple of them into a 1-D float array."""
    return np.concatenate(
        [np.ravel(part) for part in (params if isinstance(params, tuple) else (params,))], dtype=float
    )


def _unflatten_params(params: Params, flat: np.ndarray) -> Params:
    """Invert `_flatten_params`: return `flat` with the structure and shapes of `params`."""
    if not isinstance(params, tuple):
        return flat.reshape(np.shape(params))[()]
    segments = np.split(flat, np.cumsum([np.size(part) for part in params])[:-1])
    return getattr(params, "_make", tuple)(map(_unflatten_params, params, segments, strict=True))


class FunctionSteps:
    """The `steps` object of `kernels.em`, built from an E-step function and an M-step function.

    In a trial step, `ValueError` and `ArithmeticError` are suppressed and the objective is NaN.
    """

    def __init__(
        self, e_step: EStep, m_step: MStep, initial_params: Params, callback: Callable[[float], Any] | None
    ) -> None:
        self._e_step, self._m_step, self._callback = e_step, m_step, callback
        self.slots: list[Params] = [initial_params] * N_SLOTS
        self.stats: Any = None
        self.history: list[float] = []  # element 0 is the objective at the initial parameters
        self._has_failed = False

    def run_e_step(self, slot: int, is_trial: bool) -> float:
        if not is_trial:
            self.stats, objective = self._e_step(self.slots[slot])
            if np.ndim(objective):
                raise TypeError(
                    "e_step must return (stats, log_likelihood) with a scalar log_likelihood, "
                    f"got shape {np.shape(objective)}"
                )
            return float(objective)
        with np.errstate(all="ignore"), contextlib.suppress(ValueError, ArithmeticError):
            if not self._has_failed:
                return self.run_e_step(slot, False)
        return math.nan

    def run_m_step(self, source: int, target: int, is_trial: bool) -> None:
        if not is_trial:
            self.slots[target], self._has_failed = self._m_step(self.stats), False
            return
        self._has_failed = True
        with np.errstate(all="ignore"), contextlib.suppress(ValueError, ArithmeticError):
            self.run_m_step(source, target, False)

    def estimate_step_improvement(self, first: int, second: int) -> float:
        return math.inf

    def extrapolate_params(self, path: tuple[int, int, int], max_length: float, target: int) -> float:
        first, second, third = (_flatten_params(self.slots[slot]) for slot in path)
        extrapolated = np.empty_like(first)
        requested_length = extrapolate_squarem(first, second, third, np.ones_like(first), max_length, extrapolated)
        self.slots[target] = _unflatten_params(self.slots[path[1]], extrapolated)
        return requested_length

    def record_iteration(self, n_iter: int, slot: int, objective: float) -> bool:
        self.history.append(objective)
        if n_iter and self._callback:
            self._callback(objective)
        return False


def check_objective_defined(objective: float, n_iter: int) -> None:
    """Raise `UndefinedLikelihoodError` if `objective`, the result of iteration `n_iter`, is NaN."""
    if math.isnan(objective):
        advice = "A component may have collapsed onto one row; a variance floor in the M-step prevents that."
        raise UndefinedLikelihoodError(f"The log-likelihood is NaN after step {n_iter}. {advice}")


def warn_likelihood_decrease(step_name: str, decrease: float) -> None:
    message = f"{step_name} lowered the log-likelihood by {decrease:.3g}. Check the E- and M-steps."
    warnings.warn(message, LikelihoodDecreaseWarning, stacklevel=2)


class _CheckedSteps(FunctionSteps):
    """Adds the stopping conditions of `em`, and stores the result to return."""

    until: Callable[[], bool] | None
    report_decrease: bool
    stops_on_decrease: bool
    result: tuple[Params, Any, float]  # (params, statistics, objective)
    is_stopped = False  # whether `until` returned true

    def record_iteration(self, n_iter: int, slot: int, objective: float) -> bool:
        super().record_iteration(n_iter, slot, objective)
        if n_iter:
            check_objective_defined(objective, n_iter)
            previous_objective = self.history[-2]
            decrease = previous_objective - objective
            if self.report_decrease and decrease > DECREASE_RTOL * max(abs(previous_objective), 1):
                warn_likelihood_decrease(f"Step {n_iter}", decrease)
                if self.stops_on_decrease:
                    return True
            self.is_stopped = bool(self.until and self.until())
        self.result = self.slots[slot], self.stats, objective
        return self.is_stopped


def em(
    e_step: EStep,
    m_step: MStep,
    start: Any,
    *,
    tol: float = 1e-8,
    max_iter: int = 1000,
    accelerate: bool = True,
    callback: Callable[[float], Any] | None = None,
    until: Callable[[], bool] | None = None,
    report_decrease: bool = True,
) -> EMResult:
    """Maximize the likelihood of a latent-variable model.

    Parameters
    ----------
    e_step : callable
        `e_step(params) -> (stats, log_likelihood)`. For invalid parameters, which extrapolation may propose, it can
        return NaN or raise `ValueError`.
    m_step : callable
        `m_step(stats) -> params`, in new arrays.
    start : number, array, or tuple of them
        The initial parameters.
    tol : float, default=1e-8
        Stop when the estimated distance of the log-likelihood from its limit is below `tol`. With 0, run `max_iter`
        iterations.
    max_iter : int, default=1000
        The maximum number of iterations.
    accelerate : bool, default=True
        Use SQUAREM extrapolation, accepting only steps that do not decrease the log-likelihood.
    callback : callable or None, default=None
        Called with the log-likelihood after each iteration.
    until : callable or None, default=None
        An additional stopping rule, called without arguments after each iteration; a true result ends the run.
    report_decrease : bool, default=True
        Warn with `LikelihoodDecreaseWarning` if an iteration decreases the likelihood by more than rounding error.
        Unless `tol` is 0, the run then ends and returns the preceding parameters; `history` includes the decrease.

    Returns
    -------
    EMResult
        The parameters, and the history of the run.

    Examples
    --------
    The mean of exponential lifetimes, with two observed at 1 and 3, and a third censored at 4:

    >>> def e_step(mean):
    ...     return 1 + 3 + (4 + mean), -2 * np.log(mean) - 8 / mean
    >>> float(round(fastem.em(e_step, lambda total: total / 3, 1.0).params, 2))
    4.0
    """
    if not (isinstance(tol, numbers.Real) and isinstance(max_iter, numbers.Integral) and tol >= 0 and max_iter >= 0):
        raise ValueError(
            f"tol must be a number >= 0 and max_iter an integer >= 0, got tol={tol!r} and max_iter={max_iter!r}"
        )
    steps = _CheckedSteps(e_step, m_step, start, callback)
    steps.until, steps.report_decrease, steps.stops_on_decrease = until, report_decrease, tol > 0
    _, n_iter, converged, _, _ = run_em(steps, EMOptions(tol, max_iter, accelerate))
    params, stats, objective = steps.result
    return EMResult(params, np.array(steps.history[1:]), n_iter, bool(converged or steps.is_stopped), objective, stats)
