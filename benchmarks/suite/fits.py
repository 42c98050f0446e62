"""Time, memory, objective and time over the NumPy baseline's, for each workload. Lower is better for all."""

import math
import sys
import timeit
import tracemalloc
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2]))  # last, so that the fastem under test is the installed one

from benchmarks.workloads import WORKLOADS


class Fits:
    params = [list(WORKLOADS)]  # noqa: RUF012
    param_names = ["workload"]  # noqa: RUF012
    timeout = 300

    def setup(self, name):
        self.ours, self.baseline = WORKLOADS[name]()
        self.ours()  # compiles

    def time_fit(self, name):
        self.ours()

    def track_peak_memory(self, name):
        """What the fit itself allocates. The process's peak would be the compiler's."""
        tracemalloc.start()
        self.ours()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    track_peak_memory.unit = "bytes"

    def track_objective(self, name):
        return self.ours()

    track_objective.unit = "objective"

    def track_time_over_baseline(self, name):
        """NaN, which ASV shows as n/a, for a workload without a baseline."""
        if self.baseline is None:
            return math.nan
        ours, baseline = (
            min(timeit.repeat(run, number=1, repeat=n)) for run, n in ((self.ours, 9), (self.baseline, 2))
        )
        return ours / baseline

    track_time_over_baseline.unit = "ratio"
