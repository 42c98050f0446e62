"""Measure how often default fits of large data with unequal, overlapping clusters match EM from the true means.

python -m benchmarks.small_groups [--first-seed N] [--problems N]
"""

import argparse
import warnings
from typing import Any

import numpy as np

import fastem

MODEL_TYPES = "full", "tied", "diag", "spherical", "bernoulli", "poisson"
MIN_WEIGHT = 0.002
MAX_ELEMENTS = 1.5e7
SHORTFALLS = 0.001, 0.01  # nats a row


def _draw_log_uniform(rng: np.random.Generator, low: float, high: float) -> int:
    return int(np.exp(rng.uniform(np.log(low), np.log(high))))


def make_problem(model_type: str, rng: np.random.Generator) -> tuple[Any, np.ndarray, dict[str, np.ndarray]]:
    """Return a model, rows in clusters 3 to 8 standard deviations apart, and initial parameters from the labels."""
    d, k = _draw_log_uniform(rng, 10, 48 if model_type in ("full", "tied") else 300), _draw_log_uniform(rng, 3, 25)
    n = int(min(rng.uniform(40_000, 120_000), MAX_ELEMENTS / d))
    weights = rng.dirichlet(np.full(k, rng.choice([0.5, 1, 5]))) + MIN_WEIGHT
    labels = rng.choice(k, n, p=weights / weights.sum())
    shifts = (rng.uniform(3, 8) / np.sqrt(2 * d) * rng.normal(size=(k, d)))[labels]
    if model_type == "bernoulli":
        X = 1.0 * (rng.random((n, d)) < 1 / (1 + np.exp(-2 * shifts)))
        model, init_name = fastem.BernoulliMixture(k), "probs_init"
    elif model_type == "poisson":
        X = 1.0 * rng.poisson(4 * np.exp(shifts / 2))
        model, init_name = fastem.PoissonMixture(k), "rates_init"
    else:
        log_scale_deviation = rng.uniform(0, 2) / np.sqrt(d) * (model_type != "tied")
        scales = np.exp(log_scale_deviation * rng.normal(size=(k, 1 if model_type == "spherical" else d)))
        X = (shifts + scales[labels] * rng.normal(size=(n, d))).astype(np.float32)
        model, init_name = fastem.GaussianMixture(k, covariance_type=model_type), "means_init"
    return model, X, {init_name: np.array([X[labels == label].mean(0) for label in range(k)])}


def compute_shortfall(model_type: str, seed: int) -> float:
    model, X, initial_params = make_problem(model_type, np.random.default_rng([seed, MODEL_TYPES.index(model_type)]))
    default_score = model.set_params(random_state=seed).fit(X).lower_bound_
    return model.set_params(**initial_params).fit(X).lower_bound_ - default_score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=100_000)
    parser.add_argument("--problems", type=int, default=30)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print(f"| Within, nats a row | {' | '.join(MODEL_TYPES)} |\n|---|{'--:|' * len(MODEL_TYPES)}")
    seeds = range(options.first_seed, options.first_seed + options.problems)
    shortfalls = np.array([[compute_shortfall(model_type, seed) for model_type in MODEL_TYPES] for seed in seeds])
    for tolerance in SHORTFALLS:
        print(f"| {tolerance} | {' | '.join(f'{rate:.0%}' for rate in (shortfalls < tolerance).mean(0))} |")


if __name__ == "__main__":
    main()
