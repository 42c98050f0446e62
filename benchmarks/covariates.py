"""Planted mixtures whose weights depend on covariates, and the bias and coverage of their estimated effects."""

from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
lazy from scipy.stats import norm

lazy import fastem


class CovariateProblem(NamedTuple):
    """Unit Gaussians, or categories that are their quantiles. Class k is shifted in every K-th column from k."""

    n_rows: int
    n_features: int
    n_components: int
    n_covariates: int
    n_categories: int = 0  # 0 for Gaussian columns
    separation: float = 3.0  # between two classes, in standard deviations
    outcome_effect: float = 1.0  # between consecutive classes, in standard deviations

    def __str__(self) -> str:
        kind = f"{self.n_categories} categories" if self.n_categories else "Gaussian"
        return f"{self.n_rows:,} x {self.n_features}, {kind}, K {self.n_components}, {self.n_covariates} covariates"

    @property
    def slopes(self) -> np.ndarray:
        """The log-odds against class 0, (n_components, n_covariates): 1, -1 or 0."""
        classes = np.arange(self.n_components)[:, None]
        return np.array([0.0, 1, -1])[(classes + np.arange(self.n_covariates)) % 3] * (classes > 0)

    def draw_rows(self, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the features, covariates and classes."""
        rng, k = np.random.default_rng(seed), self.n_components
        Z = rng.normal(size=(self.n_rows, self.n_covariates))
        classes = (Z @ self.slopes.T + rng.gumbel(size=(self.n_rows, k))).argmax(1)
        shift = self.separation / np.sqrt(2 * self.n_features / k)
        X = rng.normal(shift * (np.arange(self.n_features) % k == classes[:, None]))
        if self.n_categories:
            X = np.digitize(X - shift / 2, norm.ppf(np.arange(1, self.n_categories) / self.n_categories))
        return X, Z, classes

    def make_model(self, seed: int) -> Any:
        if self.n_categories:
            return fastem.CategoricalMixture(self.n_components, random_state=seed)
        return fastem.GaussianMixture(self.n_components, covariance_type="diag", random_state=seed)


def _match_classes(model: Any, X: np.ndarray, classes: np.ndarray, **inputs: Any) -> np.ndarray:
    """Return the planted class of each component."""
    overlaps = model.predict_proba(X, **inputs).T @ np.eye(model.n_components)[classes]
    return linear_sum_assignment(overlaps, maximize=True)[1]


def measure_effects(problem: CovariateProblem, n_datasets: int) -> str:
    """Describe the estimates of the slopes, and of an outcome's means in a fit without covariates.

    A ratio is the regression coefficient of the estimated contrasts on the true ones, which is 1 without bias.
    """
    slopes, means, hits, rejections = [], [], {"slopes": [], "outcome": []}, []
    for seed in range(n_datasets):
        X, Z, classes = problem.draw_rows(seed)
        model = problem.make_model(seed).fit(X, covariates=Z)
        true = problem.slopes[_match_classes(model, X, classes, covariates=Z)]
        true -= true[0]
        low, high = fastem.bootstrap(model, X, covariates=Z, random_state=seed).intervals["weight_coef_"]
        hits["slopes"].append(((low <= true) & (true <= high))[1:].mean())
        slopes.append(np.vdot(model.weight_coef_, true) / np.vdot(true, true))

        model, noise = problem.make_model(seed).fit(X), np.random.default_rng([seed, 1]).normal(size=len(X))
        true = problem.outcome_effect * _match_classes(model, X, classes)
        frame = fastem.compare_outcome(model, X, problem.outcome_effect * classes + noise).to_frame()
        hits["outcome"].append(((frame["low"] <= true) & (true <= frame["high"])).mean())
        means.append(np.polyfit(true, frame["mean"], 1)[0])
        rejections.append(fastem.compare_outcome(model, X, noise).p_value <= 0.05)
    return (
        f"slopes {np.mean(hits['slopes']):.1%} (ratio {np.mean(slopes):.3f}), "
        f"outcome {np.mean(hits['outcome']):.1%} (ratio {np.mean(means):.3f}, level {np.mean(rejections):.1%})"
    )
