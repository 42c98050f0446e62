"""The types that define a comparison."""

from collections.abc import Callable
from typing import Any, NamedTuple


class TimedCall(NamedTuple):
    """`run` is the timed public call. `objective` scores its result, untimed; lower is better."""

    run: Callable[[], Any]
    objective: Callable[[Any], float]


class Measurement(NamedTuple):
    """The result of a call that was timed in another program."""

    seconds: float
    objective: float


class Comparison(NamedTuple):
    """`prepare(library, *arguments)` returns one library's call, in that library's process."""

    group: str
    label: str
    libraries: tuple[str, ...]
    prepare: Callable[..., TimedCall | Measurement]
    arguments: tuple[Any, ...]
