"""Comparisons on random data shapes, which no library was tuned for."""

from collections.abc import Callable

import numpy as np

from ..datasets import Shape
from . import calls, steps
from .calls import GAUSSIAN, KMEANS, MINIBATCH, SKLEARN, SKLEARN_AND_INTELEX, VARIATIONAL
from .registry import Comparison

LAYOUTS = "", "", "column-major", "pandas", "polars"
N_REPEATS = 6


def _draw_shape(rng: np.random.Generator, cost: Callable[[int, int, int], float], max_cost: float) -> Shape:
    """Draw rows, columns and K log-uniformly, subject to `cost(n, d, k) <= max_cost`."""
    while True:
        sizes = np.exp(rng.uniform(np.log([100, 1, 2]), np.log([10**7, 1536, 4096])))
        n, d, k = (round(float(f"{size:.2g}")) for size in sizes)
        if 20 * k <= n and n * d <= 5e7 and cost(n, d, k) <= max_cost:
            return Shape(n, d, k, str(rng.choice(["float32", "float64"])), float(rng.choice([0, 1, 3])))


def _estimate_kmeans_cost(n: int, d: int, k: int) -> float:
    return n * (d + 8) * (k + 8)


def _estimate_diagonal_cost(n: int, d: int, k: int) -> float:
    return n * (d + 60) * (k + 8)


def _estimate_full_cost(n: int, d: int, k: int) -> float:
    return n * k * (d + 20) ** 2 if n >= 10 * k * d else np.inf


def draw_comparisons(seed: int) -> list[Comparison]:
    rng, comparisons = np.random.default_rng(seed), []

    def add_comparison(group: str, *entry: object) -> None:
        libraries, prepare, *case = entry
        comparisons.extend(calls.make_comparisons(f"Random shapes: {group}", libraries, prepare, [tuple(case)]))

    for _ in range(2 * N_REPEATS):
        add_comparison(
            "20 Lloyd steps",
            (*SKLEARN_AND_INTELEX, "faiss"),
            steps.prepare_lloyd,
            _draw_shape(rng, _estimate_kmeans_cost, 4e9),
        )
    for covariance_type, cost in [("full", _estimate_full_cost), ("diag", _estimate_diagonal_cost)] * N_REPEATS:
        add_comparison(
            "10 EM steps", ("daal4py", *SKLEARN), steps.prepare_em, _draw_shape(rng, cost, 6e8), covariance_type
        )
    for name in [KMEANS, KMEANS, MINIBATCH] * N_REPEATS:
        layout = str(rng.choice([*LAYOUTS, "weights"]))
        add_comparison(
            "default K-means",
            SKLEARN_AND_INTELEX if name == KMEANS else SKLEARN,
            calls.prepare_fit,
            name,
            _draw_shape(rng, _estimate_kmeans_cost, 1e9),
            layout,
        )
    for name, covariance_type in [
        (GAUSSIAN, "full"),
        (GAUSSIAN, "diag"),
        (GAUSSIAN, "tied"),
        (GAUSSIAN, "spherical"),
        (VARIATIONAL, "full"),
        (VARIATIONAL, "diag"),
    ] * 3:
        shape = _draw_shape(
            rng, _estimate_full_cost if covariance_type in ("full", "tied") else _estimate_diagonal_cost, 1.5e8
        )
        add_comparison(
            "default mixtures",
            SKLEARN,
            calls.prepare_fit,
            name,
            shape,
            str(rng.choice(LAYOUTS)),
            {"covariance_type": covariance_type},
        )
    for method in ["predict", "transform", "score"] * N_REPEATS:
        shape = _draw_shape(rng, _estimate_kmeans_cost, 1e9 if method == "transform" else 4e9)
        add_comparison(
            "KMeans methods", SKLEARN_AND_INTELEX, calls.prepare_method, KMEANS, method, shape, str(rng.choice(LAYOUTS))
        )
    for method in ("predict", "predict_proba", "score_samples", "sample"):
        for covariance_type, cost in ("full", _estimate_full_cost), ("diag", _estimate_diagonal_cost):
            add_comparison(
                "mixture methods",
                SKLEARN,
                calls.prepare_method,
                GAUSSIAN,
                method,
                _draw_shape(rng, cost, 2e9),
                "",
                covariance_type,
            )
    return comparisons
