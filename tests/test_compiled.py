"""`fastem.compiled` against naive float64 oracles, from Python and from Numba."""

import numba
import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

import fastem
from fastem.compiled import kmeans, log_density, nearest

RNG = np.random.default_rng(0)
X = RNG.normal(size=(301, 5)) + 3 * RNG.integers(2, size=(301, 5))
WEIGHTS = np.array([0.5, 0.2, 0.3, 0.0])
MEANS = X[:4].copy()
COVARIANCES = np.array([np.cov(X[k::4].T) for k in range(4)])


def compute_squared_distances(rows, centers):
    return ((rows[:, None].astype(float) - centers) ** 2).sum(2)


def run_naive_kmeans(rows, centers, n_steps):
    for _ in range(n_steps):
        labels = compute_squared_distances(rows, centers).argmin(1)
        centers = np.array([rows[labels == k].astype(float).mean(0) for k in range(len(centers))])
    return (
        centers,
        compute_squared_distances(rows, centers).argmin(1),
        compute_squared_distances(rows, centers).min(1).sum(),
    )


def compute_naive_log_density(rows):
    log_probs = [multivariate_normal(mean, c).logpdf(rows) for mean, c in zip(MEANS, COVARIANCES, strict=True)]
    return logsumexp(log_probs, 0, WEIGHTS[:, None])


@pytest.mark.slow
@pytest.mark.parametrize("rows", [X, X.astype(np.float32), np.asfortranarray(X), (5 * X).astype(int)])
def test_from_python(rows):
    initial_centers = MEANS.copy()
    np.testing.assert_array_equal(
        fastem.compiled.nearest(rows, initial_centers), compute_squared_distances(rows, initial_centers).argmin(1)
    )
    for n_steps in 0, 2, 100:
        for actual, expected in zip(
            kmeans(rows, initial_centers, n_steps), run_naive_kmeans(rows, initial_centers, n_steps), strict=True
        ):
            np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(
        log_density(rows, WEIGHTS, initial_centers, COVARIANCES), compute_naive_log_density(rows), rtol=1e-9
    )
    np.testing.assert_array_equal(initial_centers, MEANS)


@pytest.mark.slow
def test_inside_parallel_loop():
    @numba.njit(parallel=True, fastmath=True)
    def fit_datasets(datasets, weights, means, covariances):
        out = np.empty((len(datasets), 3))
        for g in numba.prange(len(datasets)):
            centers, _, out[g, 0] = kmeans(datasets[g], means, 50)
            out[g, 1] = nearest(datasets[g], centers).sum()
            out[g, 2] = log_density(datasets[g], weights, means, covariances).sum()
        return out

    datasets = X[:300].reshape(100, 3, 5).transpose(1, 0, 2)  # strided
    for dataset, actual in zip(datasets, fit_datasets(datasets, WEIGHTS, MEANS, COVARIANCES), strict=True):
        _, labels, inertia = run_naive_kmeans(dataset, MEANS, 50)
        np.testing.assert_allclose(actual, [inertia, labels.sum(), compute_naive_log_density(dataset).sum()])


@pytest.mark.slow
def test_validation_inside_numba():
    assign_labels = numba.njit(fastmath=True)(lambda rows, centers: nearest(rows, centers))
    with pytest.raises(ValueError, match="as many columns"):
        assign_labels(X, MEANS[:, :2].copy())
    with pytest.raises(ValueError, match="NaN"):
        assign_labels(X * np.nan, MEANS)
    with pytest.raises(numba.TypingError, match="2-D arrays"):
        assign_labels(X[0], MEANS)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (nearest, (X[0], MEANS), "2-D"),
        (nearest, (X, MEANS[:0]), "at least one row"),
        (nearest, ((1e20 * X).astype(np.float32), MEANS), "float64"),
        (kmeans, (X, MEANS[:, 1:], 5), "as many columns"),
        (kmeans, (X[:0], MEANS, 5), "at least one row"),
        (kmeans, (X, MEANS, -1), "max_iter"),
        (log_density, (X, WEIGHTS[1:], MEANS, COVARIANCES), "weights must have shape"),
        (log_density, (X, 2 * WEIGHTS, MEANS, COVARIANCES), "sum to 1"),
        (log_density, (X, WEIGHTS, MEANS, COVARIANCES[:, 1:]), "covariances must have shape"),
        (log_density, (X, WEIGHTS, MEANS, -COVARIANCES), "positive definite"),
    ],
)
def test_invalid_arguments(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)
