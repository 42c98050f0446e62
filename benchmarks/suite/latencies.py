"""The time of one warm inference call. Lower is better."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2]))  # last, so that the fastem under test is the installed one

from benchmarks.latency_cases import CASES

CALLS = (
    "KMeans small predict 1",
    "KMeans/cosine large predict 1",
    "KMeans/cosine large predict 70",
    "KMeans/cosine/shared large predict 1",
    "KMeans/cosine large nearest 1",
    "KMeans/cosine large nearest 1000",
    "GaussianMixture small score_samples 1",
    "GaussianMixture large score_samples 1",
    "GaussianMixture large score_samples 70",
    "GaussianMixture small tail_probability 1",
    "GaussianMixture small tail_probability/missing 1000",
    "GaussianMixture large sample 1",
    "GaussianMixture/diag large adapt 300",
    "MixedMixture small predict 1",
)


class Latencies:
    params = [CALLS]  # noqa: RUF012
    param_names = ["call"]  # noqa: RUF012
    timeout = 300

    def setup(self, call):
        case, method, n_rows = call.rsplit(maxsplit=2)
        self.comparison = CASES[case].prepare()[method]
        self.input = self.comparison.make_input(int(n_rows))
        self.comparison.function(self.input)  # compiles, and fills the caches

    def time_call(self, call):
        self.comparison.function(self.input)
