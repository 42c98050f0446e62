"""The factor analyzer's kernels, against dense float64 covariances."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from fastem.algorithms.mixture.runner import make_runner
from fastem.data.base import MemorySource
from fastem.data.chunk import Chunk
from fastem.distributions.factor_analysis import FactorDistribution
from fastem.kernels.em import EMOptions


def make_problem(n_rows, d, q, missing_fraction=0.0, dtype=np.float64, noise_type="diag"):
    """Return a distribution, the parameters of three overlapping components, and weighted rows."""
    rng, distribution = np.random.default_rng(d + q), FactorDistribution(d, q, noise_type)
    arrays = {
        "weights": np.array([0.5, 0.3, 0.2]),
        "means": 5 + rng.normal(size=(3, d)) / np.sqrt(d),
        "covariances": 1 + rng.random((3, d if noise_type == "diag" else 1)) / np.sqrt(d),
        "loadings": rng.normal(size=(3, q, d)) * 2 / np.sqrt(d),
    }
    params = distribution.pack_params(arrays, 3)
    X = distribution.sample_mixture(params, n_rows, rng)[0].astype(dtype)
    X[rng.random(X.shape) < missing_fraction * (np.arange(n_rows) % 3)[:, None]] = np.nan
    X[1] = np.nan if missing_fraction else X[1]
    return distribution, params, Chunk(X, rng.random(n_rows), has_missing=bool(missing_fraction))


def compute_expected_moments(X, mean, covariance):
    """Return each row's log-density, its conditional mean, and its conditional covariance."""
    scores, filled, covariances = np.zeros(len(X)), X.astype(float), []
    for i, row in enumerate(filled):
        observed = ~np.isnan(row)
        block, delta = covariance[np.ix_(observed, observed)], (row - mean)[observed]
        slopes = np.linalg.solve(block, covariance[observed])
        scores[i] = multivariate_normal.logpdf(delta, cov=block) if observed.any() else 0
        row[:] = mean + delta @ slopes
        covariances.append(covariance - covariance[:, observed] @ slopes)
    return scores, filled, np.array(covariances)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("missing_fraction", [0, 0.2])
@pytest.mark.parametrize(
    ("n_rows", "d", "q"), [(70, 1, 0), (300, 3, 1), (90, 17, 2), (70, 9, 3), (70, 33, 4), (70, 20, 10), (12, 131, 5)]
)
def test_e_step_matches_dense_oracle(n_rows, d, q, missing_fraction, dtype):
    distribution, params, chunk = make_problem(n_rows, d, q, missing_fraction, dtype)
    arrays, tolerance = distribution.unpack_params(params), 1e-9 if dtype == np.float64 else 2e-4
    covariances = arrays["loadings"].swapaxes(1, 2) @ arrays["loadings"] + arrays["covariances"][:, None] * np.eye(d)
    moments = [compute_expected_moments(chunk.X, *pair) for pair in zip(arrays["means"], covariances, strict=True)]
    log_probs = np.column_stack([scores for scores, _, _ in moments]) + np.log(arrays["weights"])
    scores = logsumexp(log_probs, 1)
    responsibilities = np.exp(log_probs - scores[:, None])
    assert_allclose(distribution.evaluate_rows(chunk, params, "scores"), scores, atol=tolerance)
    expected = sum(responsibilities[:, [k]] * moments[k][1] for k in range(3))
    is_missing = np.isnan(chunk.X)
    actual = distribution.impute_missing(params, chunk.X, responsibilities)
    assert_allclose(actual[is_missing], expected[is_missing], atol=tolerance)

    stats, objective = make_runner(distribution, MemorySource(chunk)).run_e_step(params)
    assert objective == pytest.approx(np.average(scores, weights=chunk.weights), abs=tolerance)
    for k, (_, filled, conditional_covariances) in enumerate(moments):
        weights, vectors = responsibilities[:, k] * chunk.weights, stats[k, 1:].reshape(-1, d)
        covariance = np.cov(filled.T, aweights=weights, bias=True) + np.average(conditional_covariances, 0, weights)
        probes = arrays["loadings"][k] / arrays["covariances"][k]
        assert stats[k, 0] == pytest.approx(weights.sum() / chunk.total_weight, abs=tolerance)
        assert_allclose(vectors[0], np.average(filled, 0, weights), atol=tolerance)
        assert_allclose(vectors[1], covariance.diagonal(), atol=10 * tolerance)
        assert_allclose(probes @ vectors[2:-1].T @ vectors[2:-1], probes @ covariance, atol=100 * tolerance)


@pytest.mark.parametrize("noise_type", ["diag", "spherical"])
@pytest.mark.parametrize("missing_fraction", [0, 0.2])
@pytest.mark.parametrize(("d", "q"), [(2, 3), (4, 2), (6, 4), (40, 3)])
def test_steps_never_decrease_likelihood(d, q, missing_fraction, noise_type):
    distribution, params, chunk = make_problem(400, d, q, missing_fraction, noise_type=noise_type)
    fit = make_runner(distribution, MemorySource(chunk)).run_em(params[None], EMOptions(0.0, 40, False))[0]
    assert np.isfinite(fit.objective)
    assert fit.max_decrease < 1e-8


@pytest.mark.parametrize("noise_type", ["diag", "spherical"])
def test_m_step_inverts_convert_to_statistics(noise_type):
    distribution, params, chunk = make_problem(10, 8, 3, noise_type=noise_type)
    actual = make_runner(distribution, MemorySource(chunk)).run_m_step(
        distribution.convert_to_statistics(params), params
    )
    assert_allclose(actual[0], distribution.rotate_loadings(params), atol=1e-9)
