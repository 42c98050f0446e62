"""Detection of CPU contention, under which the thread pool is slower than one thread.

If other processes occupy the cores, a parallel call waits for a descheduled thread, and one such wait costs as much as
a hundred small kernels. Results do not depend on the thread count, so wall-clock time can decide it.
"""

import math
import time

MIN_SPEEDUP = 1.1  # a lower speedup counts as a loss: a waiting thread spins, which also slows the others
MAX_CREDIT_SECONDS = 0.01  # cap on accumulated savings; absorbs one slow call on an idle machine
INITIAL_CREDIT_SECONDS = 0.001  # covers waking the pool, and is shorter than a scheduler time slice
BACKOFF_FACTOR = 30  # backoff time over time lost, which limits losses to a few percent
MAX_BACKOFF_SECONDS = 1.0
LONG_CALL_SECONDS = 0.02  # serial time of several time slices, above which even a contended pool is faster


class ContentionMonitor:
    """Tracks the time recently saved by the pool. If this credit is negative, short calls temporarily run serially."""

    def __init__(self) -> None:
        self._credit, self._backoff_deadline = INITIAL_CREDIT_SECONDS, -math.inf

    @property
    def is_backing_off(self) -> bool:
        return time.perf_counter() < self._backoff_deadline

    def record_call(self, seconds: float, speedup: float) -> None:
        """Update the credit for a parallel call that took `seconds` and achieved `speedup` over one thread."""
        self._credit = min(self._credit + seconds * (speedup - MIN_SPEEDUP), MAX_CREDIT_SECONDS)
        if self._credit < 0:
            backoff_seconds = min(
                BACKOFF_FACTOR * max(INITIAL_CREDIT_SECONDS - self._credit, seconds * (1 - speedup)),
                MAX_BACKOFF_SECONDS,
            )
            self._credit, self._backoff_deadline = INITIAL_CREDIT_SECONDS, time.perf_counter() + backoff_seconds
