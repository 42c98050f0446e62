"""Measure the coverage of bootstrap and outcome intervals, and the level and power of the likelihood-ratio test.

Every dataset is drawn from a known mixture. Run `python -m benchmarks.uncertainty`.
"""

import argparse
import re
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

import fastem

from .covariates import CovariateProblem, measure_effects

POPULATION_ROWS = 1_000_000  # the sample size that defines the true K-means centers


class Problem(NamedTuple):
    truth: Any  # a mixture, from which the datasets are drawn
    n_rows: int
    missing: float = 0.0  # the fraction of missing values
    step: float = 0.0  # to which values are rounded
    is_weighted: bool = False  # by weights that are not integers
    is_hard: bool = False  # fitted by K-means

    def draw_rows(self, seed: int) -> tuple[np.ndarray, np.ndarray | None]:
        rng, (distribution, params) = np.random.default_rng([seed, self.n_rows]), self.truth._get_density()
        X = distribution.sample_mixture(params, self.n_rows, rng)[0].astype(float)
        if self.step:
            X = np.round(X / self.step) * self.step
        X[rng.random(X.shape) < self.missing] = np.nan
        return X, rng.uniform(0.2, 2, len(X)) if self.is_weighted else None

    def make_model(self, seed: int) -> Any:
        if self.is_hard:
            return fastem.KMeans(self.truth.n_components, random_state=seed)
        return type(self.truth)(**self.truth.get_params() | {"random_state": seed})


def make_gaussian_mixture(weights: list[float], gap: float, d: int, covariance_type: str = "full") -> Any:
    """Return a mixture of unit-variance components, `gap` standard deviations apart along the diagonal."""
    k = len(weights)
    means = np.outer(np.arange(k), np.full(d, gap / np.sqrt(d)))
    covariances = {"full": np.tile(np.eye(d), (k, 1, 1)), "diag": np.ones((k, d)), "tied": np.eye(d)}[covariance_type]
    return fastem.GaussianMixture.from_parameters(weights, means, covariances, covariance_type=covariance_type)


def make_bernoulli_mixture(weights: list[float], low: float, high: float, d: int) -> Any:
    probs = np.linspace(low, high, len(weights))[:, None].repeat(d, 1)
    return fastem.BernoulliMixture.from_parameters(weights, probs)


def make_poisson_mixture(weights: list[float], rates: list[float], d: int) -> Any:
    return fastem.PoissonMixture.from_parameters(weights, np.array(rates)[:, None].repeat(d, 1))


COVERED = {
    "2 Gaussians 4 deviations apart, 500 x 2": lambda: Problem(make_gaussian_mixture([0.6, 0.4], 4, 2), 500),
    "The same, 100 x 2": lambda: Problem(make_gaussian_mixture([0.6, 0.4], 4, 2), 100),
    "2 Gaussians 2.5 apart, tied, 500 x 2": lambda: Problem(make_gaussian_mixture([0.6, 0.4], 2.5, 2, "tied"), 500),
    "3 Gaussians 5 apart, 600 x 3, a tenth missing, weighted": lambda: Problem(
        make_gaussian_mixture([0.5, 0.3, 0.2], 5, 3), 600, missing=0.1, is_weighted=True
    ),
    "2 Bernoulli classes, 500 x 6": lambda: Problem(make_bernoulli_mixture([0.6, 0.4], 0.25, 0.75, 6), 500),
    "2 Poisson components, 300 x 2": lambda: Problem(make_poisson_mixture([0.6, 0.4], [2, 7], 2), 300),
    "K-means, 2 clusters 3 apart, 500 x 2": lambda: Problem(make_gaussian_mixture([0.6, 0.4], 3, 2), 500, is_hard=True),
}
# The coverage and bias of covariate effects and of a distal outcome.
EFFECTS = {
    "2 Gaussians 2 apart, 1,000 x 2": lambda: CovariateProblem(1000, 2, 2, 1, separation=2.0),
    "3 Gaussians 3 apart, 600 x 6, a strong outcome": lambda: CovariateProblem(600, 6, 3, 2, outcome_effect=4.0),
    "2 classes, 500 x 6 binary items": lambda: CovariateProblem(500, 6, 2, 2, n_categories=2),
    "3 classes, 1,000 x 9 items of 3 categories": lambda: CovariateProblem(1000, 9, 3, 1, n_categories=3),
}
# Each is tested at its true number of components.
LEVEL = {
    "1 Gaussian, 200 x 2": lambda: Problem(make_gaussian_mixture([1], 0, 2), 200),
    "1 Gaussian, 200 x 1, rounded to half a deviation": lambda: Problem(
        make_gaussian_mixture([1], 0, 1), 200, step=0.5
    ),
    "1 Gaussian, 200 x 3, a tenth missing, weighted": lambda: Problem(
        make_gaussian_mixture([1], 0, 3), 200, missing=0.1, is_weighted=True
    ),
    "2 Gaussians 4 apart, 200 x 2": lambda: Problem(make_gaussian_mixture([0.6, 0.4], 4, 2), 200),
    "2 Bernoulli classes, 300 x 6": lambda: Problem(make_bernoulli_mixture([0.6, 0.4], 0.25, 0.75, 6), 300),
    "1 Poisson component, 200 x 2": lambda: Problem(make_poisson_mixture([1], [4], 2), 200),
}
# And each of these at one fewer.
POWER = {
    "2 Gaussians 3 apart, 200 x 2": lambda: Problem(make_gaussian_mixture([0.6, 0.4], 3, 2), 200),
    "2 Gaussians 2.5 apart, tied, 200 x 2": lambda: Problem(make_gaussian_mixture([0.6, 0.4], 2.5, 2, "tied"), 200),
    "3 Gaussians 3.5 apart, 300 x 4": lambda: Problem(make_gaussian_mixture([0.4, 0.3, 0.3], 3.5, 4), 300),
    "2 Bernoulli classes at 0.35 and 0.65, 300 x 6": lambda: Problem(
        make_bernoulli_mixture([0.6, 0.4], 0.35, 0.65, 6), 300
    ),
}


def measure_coverage(problem: Problem, n_datasets: int) -> dict[str, float]:
    """Return, for each attribute, the fraction of its elements' 95% intervals that contain the true value."""
    truth = problem.truth
    if problem.is_hard:
        truth = problem.make_model(0).set_params(tol=0).fit(problem._replace(n_rows=POPULATION_ROWS).draw_rows(0)[0])
    location_attribute = next(
        name for name in ("cluster_centers_", "means_", "probs_", "rates_") if hasattr(truth, name)
    )
    hits: dict[str, list[float]] = {}
    for seed in range(n_datasets):
        X, weights = problem.draw_rows(seed)
        model = problem.make_model(seed).fit(X, sample_weight=weights)
        gaps = getattr(model, location_attribute)[:, None] - getattr(truth, location_attribute)
        order = linear_sum_assignment(np.square(gaps).sum(2))[1]
        for name, (low, high) in fastem.bootstrap(model, X, sample_weight=weights, random_state=seed).intervals.items():
            is_shared = name == "covariances_" and truth.covariance_type == "tied"
            true = getattr(truth, name) if is_shared else getattr(truth, name)[order]
            hits.setdefault(name, []).append(np.mean((low <= true) & (true <= high)))
    return {name: float(np.mean(fractions)) for name, fractions in hits.items()}


def compute_p_values(problem: Problem, n_components: int, n_datasets: int, n_resamples: int = 199) -> np.ndarray:
    results = []
    for seed in range(n_datasets):
        X, weights = problem.draw_rows(seed)
        model = problem.make_model(seed)
        result = fastem.select(model, X, n_components, "lrt", sample_weight=weights, n_resamples=n_resamples)
        results.append(result.table_[0]["p_value"])
    return np.array(results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only the lines that match")
    parser.add_argument("--datasets", type=int, default=400, help="for each line; a quarter as many for the power")
    options = parser.parse_args()
    for check, problems in {"coverage": COVERED, "effects": EFFECTS, "level": LEVEL, "power": POWER}.items():
        for label in (label for label in problems if re.search(options.pattern, f"{check}: {label}")):
            problem = problems[label]()
            if check == "coverage":
                figures = ", ".join(
                    f"{name} {fraction:.1%}" for name, fraction in measure_coverage(problem, options.datasets).items()
                )
            elif check == "effects":
                figures = measure_effects(problem, options.datasets)
            else:
                n_components = problem.truth.n_components - (check == "power")
                results = compute_p_values(problem, n_components, options.datasets // (4 if check == "power" else 1))
                figures = f"{np.mean(results <= 0.05):.1%} rejected"
            print(f"{check}: {label}: {figures}", flush=True)


if __name__ == "__main__":
    main()
