"""Distributions of independent columns, for `mixture` and `multiply_factors`. Parameters have a row per component."""

import numpy as np
lazy from scipy.special import gammaln

from .em import Factor

MIN_PROBABILITY = 1e-15  # keeps logarithms finite
LOG_DISPERSION_RANGE, N_BISECTIONS = (-16.0, 16.0), 30


def compute_log_factorials(counts: np.ndarray) -> np.ndarray:
    return gammaln(np.arange(counts.max() + 1) + 1)[counts.astype(np.intp)]


def compute_log_binomials(counts: np.ndarray, n_trials: int) -> np.ndarray:
    successes = np.arange(n_trials + 1)
    table = gammaln(n_trials + 1) - gammaln(successes + 1) - gammaln(n_trials - successes + 1)
    return table[counts.astype(np.intp)]


def _compute_clipped_logs(values: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(values, MIN_PROBABILITY))


def make_binomial_factor(X: np.ndarray, n_trials: int = 1) -> Factor:
    """Return binomial or Bernoulli columns with the parameters (probs,)."""
    constants = compute_log_binomials(X, n_trials).sum(1) if n_trials > 1 else 0

    def compute_log_density(probs: np.ndarray) -> np.ndarray:
        log_failures = _compute_clipped_logs(1 - probs)
        log_odds = _compute_clipped_logs(probs) - log_failures
        return log_odds @ X.T + n_trials * log_failures.sum(1, keepdims=True) + constants

    return Factor(compute_log_density, lambda resp: (resp @ X / n_trials,))


def make_poisson_factor(X: np.ndarray) -> Factor:
    """Return Poisson columns with the parameters (rates,)."""
    constants = compute_log_factorials(X).sum(1)
    return Factor(
        lambda rates: _compute_clipped_logs(rates) @ X.T - rates.sum(1, keepdims=True) - constants,
        lambda resp: (resp @ X,),
    )


def make_categorical_factor(codes: np.ndarray) -> Factor:
    """Return columns of `codes` 0, 1, ... with the parameters (probs,), which concatenates the columns' categories."""
    indicators = np.hstack([column[:, None] == np.arange(column.max() + 1) for column in codes.T], dtype=np.float64)
    return Factor(lambda probs: _compute_clipped_logs(probs) @ indicators.T, lambda resp: (resp @ indicators,))


def make_lognormal_factor(X: np.ndarray) -> Factor:
    """Return log-normal columns that may be 0, with the parameters (log_means, log_variances, zero_probs)."""
    logs = np.log(np.where(X > 0, X, 1))
    entries, constants = np.hstack([X > 0, logs, np.square(logs), X == 0]), logs.sum(1)

    def compute_log_density(means: np.ndarray, variances: np.ndarray, zero_probs: np.ndarray) -> np.ndarray:
        intercepts = np.log1p(-zero_probs) - (np.square(means) / variances + np.log(2 * np.pi * variances)) / 2
        slopes = np.hstack([intercepts, means / variances, -0.5 / variances, _compute_clipped_logs(zero_probs)])
        return slopes @ entries.T - constants

    def maximize(resp: np.ndarray) -> tuple:
        positive_probs, sums, squares, zero_probs = np.hsplit(resp @ entries, 4)
        means = sums / positive_probs
        return means, squares / positive_probs - np.square(means), zero_probs

    return Factor(compute_log_density, maximize)


def make_negative_binomial_factor(X: np.ndarray) -> Factor:
    """Return negative binomial columns with the parameters (means, dispersions). Both steps use a table by count."""
    columns, values = X.T.astype(np.intp, order="C"), np.arange(X.max() + 1)

    def compute_log_density(means: np.ndarray, dispersions: np.ndarray) -> np.ndarray:
        means, dispersions = means.T[..., None], np.maximum(dispersions.T[..., None], MIN_PROBABILITY)
        increments = np.log1p(dispersions * values)
        tables = increments.cumsum(2) - increments + values * _compute_clipped_logs(means) - gammaln(values + 1)
        tables -= (values + 1 / dispersions) * np.log1p(dispersions * means)
        return sum(table.take(column, 1) for table, column in zip(tables, columns, strict=True))  # type: ignore[return-value]

    def maximize(resp: np.ndarray) -> tuple:
        """Find the root of each dispersion's score by bisection."""
        histograms = np.array([[np.bincount(column, row, len(values)) for column in columns] for row in resp])
        means, survivals = histograms @ values, histograms[..., :0:-1].cumsum(2)[..., ::-1]
        low, high = (np.full(means.shape, bound) for bound in LOG_DISPERSION_RANGE)
        for _ in range(N_BISECTIONS):
            middle = (low + high) / 2
            sizes = np.exp(-middle)
            is_too_high = (survivals / (sizes[..., None] + values[:-1])).sum(2) > np.log1p(means / sizes)
            low, high = np.where(is_too_high, low, middle), np.where(is_too_high, middle, high)
        return means, np.exp(low)

    return Factor(compute_log_density, maximize)
