"""Timing one call, in its library's process."""

import time
import timeit
import warnings

from joblib.externals.loky import get_reusable_executor
from threadpoolctl import threadpool_info

from .registry import Comparison, Measurement

TARGET_SECONDS = 0.7
SLOW_SECONDS = 10  # a reference library's first call of this length is not repeated: warm-up is negligible


def measure_call(comparison: Comparison, library: str) -> tuple[float, float]:
    """Return the best time of several warm calls (two, for slow ones), and the objective."""
    warnings.simplefilter("ignore")
    call = comparison.prepare(library, *comparison.arguments)
    if isinstance(call, Measurement):
        return call
    start_time = time.perf_counter()
    result = call.run()
    times = [time.perf_counter() - start_time]
    if library == "fastem" or times[0] < SLOW_SECONDS:
        times.append(timeit.timeit(call.run, number=1))
    while sum(times[1:]) < TARGET_SECONDS and min(times) < TARGET_SECONDS:
        times.append(timeit.timeit(call.run, number=1))
    return min(times), float(call.objective(result))


def describe_blas() -> str:
    """Return the kernel family of each BLAS library that this process has loaded."""
    pools = (pool for pool in threadpool_info() if pool["user_api"] == "blas")
    return ", ".join(sorted({pool.get("architecture") or pool["internal_api"] for pool in pools}))


def stop_joblib_workers() -> None:
    """Stop joblib's workers, whose idle timeout would delay the exit of this process by minutes."""
    get_reusable_executor().shutdown(kill_workers=True)


def format_milliseconds(seconds: float) -> str:
    return f"{1000 * seconds:,.0f}" if seconds >= 0.1 else f"{1000 * seconds:.3g}"
