"""The measurements that the gate makes in each side's process, on the benchmarks of the ASV suite."""

import functools
import time
import timeit

from .suite.fits import Fits

MIN_TURN_SECONDS, MIN_TURN_CALLS = 0.05, 2


@functools.lru_cache(maxsize=1)
def _prepare_benchmark(name: str) -> Fits:
    benchmark = Fits()
    benchmark.setup(name)
    return benchmark


def track_metrics(name: str) -> dict[str, float]:
    benchmark = _prepare_benchmark(name)
    return {"memory": benchmark.track_peak_memory(name), "objective": float(benchmark.track_objective(name))}


def time_turn(name: str) -> float:
    """Return the shortest of a few calls. The first is slow while the other side's threads still spin."""
    call, times = functools.partial(_prepare_benchmark(name).time_fit, name), []
    deadline = time.perf_counter() + MIN_TURN_SECONDS
    while len(times) < MIN_TURN_CALLS or time.perf_counter() < deadline:
        times.append(timeit.timeit(call, number=1))
    return min(times)
