"""`fastem demo`: scikit-learn's handwritten digits (Alpaydin and Kaynak, 1998), which need no download."""

import sys
import time
import timeit
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.datasets import load_digits

import fastem

from .. import baseline
from ..engine.cpu import REGISTER_BYTES
from ..engine.threads import count_available_threads
from ..estimators.identifiability import IdentifiabilityWarning
from ..summaries.rendering import align_rows

N_ITERATIONS = 10


def _measure_run(run: Callable[[], float]) -> list[Any]:
    """Return the objective that `run` computes, and its best time of five in milliseconds."""
    with warnings.catch_warnings(action="ignore", category=IdentifiabilityWarning):  # the clusters are not used
        objective = run()
        time.sleep(0.2)  # lets the other implementation's threads stop spinning
        return [objective, 1000 * min(timeit.repeat(run, number=1, repeat=5))]


def _make_comparison_row(task: str, run_fastem: Callable[[], float], run_numpy: Callable[[], float]) -> list[Any]:
    (fastem_objective, fastem_time), (numpy_objective, numpy_time) = _measure_run(run_fastem), _measure_run(run_numpy)
    return [
        task,
        fastem_objective,
        numpy_objective,
        f"{fastem_time:.2f}",
        f"{numpy_time:.2f}",
        f"{numpy_time / fastem_time:.1f}x",
    ]


def run_command() -> None:
    X, digits = load_digits(return_X_y=True)
    X = np.ascontiguousarray(X)
    print("The first run compiles the kernels, which takes some seconds.", file=sys.stderr)
    hardware = f"{8 * REGISTER_BYTES}-bit SIMD kernels, {count_available_threads()} threads"
    print(f"{len(X):,} handwritten digits of 8 x 8 pixels; {hardware}\n")
    model = fastem.KMeans(10, random_state=0).fit(X)
    counts = [np.bincount(digits[model.labels_ == k]) for k in range(10)]
    rows = [[k, int(c.sum()), int(c.argmax()), f"{c.max() / c.sum():.0%}"] for k, c in enumerate(counts)]
    print(f"KMeans(10) finds these clusters, with inertia {model.inertia_:,.0f}:")
    print(*align_rows([["cluster", "rows", "commonest digit", "its share"], *rows]), sep="\n")

    initial_centers, weights, covariances = X[:10], np.full(10, 0.1), np.tile(20 * np.eye(64), (10, 1, 1))
    kmeans = fastem.KMeans(10, init=initial_centers, max_iter=N_ITERATIONS, tol=0)
    mixture = fastem.GaussianMixture(
        10, weights_init=weights, means_init=initial_centers, precisions_init=np.linalg.inv(covariances)
    )
    mixture.set_params(reg_covar=0.1, max_iter=N_ITERATIONS, tol=0, accelerate=False)
    rows = [
        ["", "objective", "NumPy's", "ms", "NumPy's", "speed-up"],
        _make_comparison_row(
            "K-means", lambda: kmeans.fit(X).inertia_, lambda: baseline.kmeans(X, initial_centers, N_ITERATIONS)[1]
        ),
        _make_comparison_row(
            "Gaussian mixture",
            lambda: mixture.fit(X).lower_bound_,
            lambda: baseline.gaussian_mixture(X, weights, initial_centers, covariances, N_ITERATIONS, 0.1)[2],
        ),
    ]
    print(f"\n{N_ITERATIONS} steps from one start, beside the NumPy baseline:", *align_rows(rows), sep="\n")
