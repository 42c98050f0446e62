"""Comparisons on small data, at equal objectives: `python -m benchmarks.comparisons.small [PATTERN] [--seed N]`.

Where scikit-learn's default reaches fastem's objective, it is the reference. Elsewhere the reference is scikit-learn
with ten restarts and a smaller tolerance. Both are timed.
"""

import argparse
import itertools
import multiprocessing
import os
import re
import statistics
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import fastem

from ..datasets import RealDataset, Shape
from .calls import GAUSSIAN, KMEANS, SKLEARN, get_estimator_class, make_comparisons
from .objectives import compute_objective
from .registry import Comparison, TimedCall
from .timing import format_milliseconds, measure_call

RESTARTS = "scikit-learn, restarts"
COVARIANCE_TYPES = "full", "tied", "diag", "spherical"
SIZES = range(1, 10)
# Objectives within these are equal: a fraction of the inertia, and nats for each row.
INERTIA_TOLERANCE, DEVIANCE_TOLERANCE = 1e-3, 1e-3


def prepare_fit(library: str, name: str, shape: Shape | RealDataset, covariance_type: str = "") -> TimedCall:
    X, options = shape.make_rows(), {"covariance_type": covariance_type} if covariance_type else {}
    restart_options = (
        {"n_init": 10} | ({"tol": 1e-6, "max_iter": 1000} if covariance_type else {}) if library == RESTARTS else {}
    )
    model = get_estimator_class(library.partition(",")[0], name)(shape.k, random_state=0, **options, **restart_options)
    return TimedCall(lambda: model.fit(X), lambda fitted: compute_objective(X, fitted))


def prepare_select(library: str, shape: Shape | RealDataset) -> TimedCall:
    """Time the search for the lowest BIC over 1 to 9 components and four covariance types."""
    X, estimator_class = shape.make_rows(), get_estimator_class(library, GAUSSIAN)

    def run_sklearn() -> object:
        models = (
            estimator_class(k, covariance_type=name, random_state=0).fit(X)
            for k, name in itertools.product(SIZES, COVARIANCE_TYPES)
        )
        return min(models, key=lambda model: model.bic(X))

    def run_fastem() -> object:
        return fastem.select(estimator_class(random_state=0), X, SIZES, covariance_type=COVARIANCE_TYPES).best_

    return TimedCall(run_fastem if library == "fastem" else run_sklearn, lambda model: model.bic(X))


def _draw_shape(rng: np.random.Generator, center_scale: float) -> Shape:
    while True:
        n, d, k = np.exp(rng.uniform(np.log([100, 1, 2]), np.log([20_000, 24, 12]))).round().astype(int).tolist()
        if n >= 10 * k * d:
            return Shape(int(float(f"{n:.2g}")), d, k, center_scale=center_scale)


def draw_comparisons(seed: int) -> list[Comparison]:
    rng, center_scales, libraries = np.random.default_rng(seed), [3.0, 1.0, 0.0] * 4, (*SKLEARN, RESTARTS)
    real = [RealDataset("iris", 3), RealDataset("wine", 3), RealDataset("breast_cancer", 2)]
    kmeans = [
        (KMEANS, shape)
        for shape in (
            *(_draw_shape(rng, center_scale) for center_scale in center_scales),
            *real,
            RealDataset("digits", 10),
        )
    ]
    gaussian = [
        (GAUSSIAN, _draw_shape(rng, center_scale), covariance_type)
        for center_scale, covariance_type in zip(center_scales, itertools.cycle(COVARIANCE_TYPES))
    ]
    return [
        *make_comparisons("KMeans", libraries, prepare_fit, kmeans),
        *make_comparisons(
            "GaussianMixture", libraries, prepare_fit, [*gaussian, *((GAUSSIAN, shape, "full") for shape in real)]
        ),
        *make_comparisons(
            "select",
            SKLEARN,
            prepare_select,
            [(shape,) for shape in (*(_draw_shape(rng, s) for s in center_scales[:6]), *real)],
        ),
    ]


def _choose_reference(comparison: Comparison, results: dict[str, tuple[float, float]]) -> str:
    fastem_value, sklearn_value = results["fastem"][1], results["scikit-learn"][1]
    tolerance = INERTIA_TOLERANCE * fastem_value if comparison.group == KMEANS else DEVIANCE_TOLERANCE
    return RESTARTS if RESTARTS in results and sklearn_value > fastem_value + tolerance else "scikit-learn"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only comparisons whose group or label matches")
    parser.add_argument("--seed", type=int, default=0, help="seed of the random shapes")
    options = parser.parse_args()
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # they would slow the reference libraries
        os.environ.pop(name, None)
    selected = [
        comparison
        for comparison in draw_comparisons(options.seed)
        if re.search(options.pattern, f"{comparison.group}: {comparison.label}")
    ]
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as fastem_worker, ProcessPoolExecutor(1, spawn) as sklearn_worker:
        for group, members in itertools.groupby(selected, lambda comparison: comparison.group):
            group_comparisons, speedups = list(members), []
            print(f"## Small data: {group}\n\n| | Speedup | Against | {' | '.join(group_comparisons[0].libraries)} |")
            print(f"|---|--:|---|{'--:|' * len(group_comparisons[0].libraries)}")
            for comparison in group_comparisons:
                workers = {
                    library: fastem_worker if library == "fastem" else sklearn_worker
                    for library in comparison.libraries
                }
                results = {
                    name: worker.submit(measure_call, comparison, name).result() for name, worker in workers.items()
                }
                reference = _choose_reference(comparison, results)
                speedups.append(results[reference][0] / results["fastem"][0])
                cells = " | ".join(
                    f"{format_milliseconds(seconds)} ({value:.6g})" for seconds, value in results.values()
                )
                against = "restarts" if reference == RESTARTS else "default"
                print(f"| {comparison.label} | {speedups[-1]:.1f}x | {against} | {cells} |", flush=True)
            print(f"\nGeometric mean: {statistics.geometric_mean(speedups):.1f}x\n")


if __name__ == "__main__":
    main()
