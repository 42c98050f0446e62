"""The time of a first call in a new process, with an empty kernel cache and then with a filled one."""

import os
import subprocess
import sys
import tempfile
import time

PREAMBLE = "import numpy as np, fastem; X = np.random.default_rng(0).normal(size=(1000, 4))"
CALLS = {
    "KMeans": "fastem.KMeans(3).fit(X).predict(X)",
    "GaussianMixture": "fastem.GaussianMixture(3).fit(X).predict(X)",
    "fit_groups": "fastem.fit_groups(fastem.KMeans(3), X.reshape(10, 100, 4))",
    "fit_groups, mixtures": "fastem.fit_groups(fastem.GaussianMixture(), X.reshape(10, 100, 4), n=range(1, 4))",
}


def _time_process(call: str, cache: str) -> float:
    start_time = time.perf_counter()
    # Run in the cache directory, so that the fastem under test is the installed one.
    command, environment = [sys.executable, "-c", f"{PREAMBLE}; {call}"], os.environ | {"NUMBA_CACHE_DIR": cache}
    subprocess.run(command, cwd=cache, env=environment, check=True)
    return time.perf_counter() - start_time


class Compiling:
    params = [list(CALLS)]  # noqa: RUF012
    param_names = ["call"]  # noqa: RUF012
    timeout = 300

    def setup_cache(self):
        """Both times for each call, so that it compiles only once."""
        times = {}
        for name, call in CALLS.items():
            with tempfile.TemporaryDirectory() as cache:
                times[name] = _time_process(call, cache), _time_process(call, cache)
        return times

    def track_cold_start(self, times, name):
        return times[name][0]

    track_cold_start.unit = "seconds"

    def track_cached_start(self, times, name):
        return times[name][1]

    track_cached_start.unit = "seconds"
