"""Learning rates for stochastic approximation."""

import math
import numbers
from dataclasses import dataclass
from typing import Any

type Schedule = tuple[float, float, float]  # the scale, offset and power of a learning rate

COUNT_SCHEDULE: Schedule = (1.0, 0.0, 1.0)  # gives all rows equal weight


@dataclass(frozen=True)
class RobbinsMonro:
    """The learning rate `scale / (offset + n) ** power` for the n-th update, n = 1, 2, ...

    The Robbins-Monro conditions require positive rates whose sum diverges and whose sum of squares converges. A rate
    above 1 would overshoot, and is clipped to 1.

    Parameters
    ----------
    scale : float, default=1.0
        The numerator of the rate. Must be positive.
    offset : float, default=0.0
        Added to the update count. Must exceed -1; a larger value damps the first updates.
    power : float, default=1.0
        The decay exponent, in (0.5, 1]. A smaller value gives early batches less weight.

    Examples
    --------
    >>> model = fastem.GaussianMixture(learning_rate=fastem.RobbinsMonro(power=1.0))
    >>> model.partial_fit([[0.0], [2]]).partial_fit([[4.0], [6]]).means_
    array([[3.]])
    """

    scale: float = 1.0
    offset: float = 0.0
    power: float = 1.0

    def __post_init__(self) -> None:
        if not 0.5 < self.power <= 1:
            raise ValueError(f"power must lie in (0.5, 1] to meet the Robbins-Monro conditions, not {self.power}")
        if not 0 < self.scale < math.inf:
            raise ValueError(
                f"scale must be positive and finite to meet the Robbins-Monro conditions, not {self.scale}"
            )
        if not -1 < self.offset < math.inf:
            raise ValueError(f"offset must be finite and above -1, so that every rate is positive, not {self.offset}")


def parse_learning_rate(learning_rate: Any) -> Schedule:
    """Return (scale, offset, power) for `learning_rate`: "count", a constant in (0, 1], or a `RobbinsMonro`."""
    if isinstance(learning_rate, str) and learning_rate == "count":
        learning_rate = RobbinsMonro()
    if isinstance(learning_rate, RobbinsMonro):
        return float(learning_rate.scale), float(learning_rate.offset), float(learning_rate.power)
    if isinstance(learning_rate, numbers.Real) and 0 < float(learning_rate) <= 1:
        return float(learning_rate), 0.0, 0.0
    raise ValueError(f"learning_rate must be 'count', a number in (0, 1] or a RobbinsMonro, not {learning_rate!r}")


DEFAULT_EM_SCHEDULE = "count"  # any other rate forgets, which biases the weights of a sorted stream
