"""Covariance matrices of components that have fewer complete rows than columns."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import adjusted_rand_score

import fastem
from fastem.distributions.compiled import NO_FIXED_PARAMS
from fastem.kernels.mixture.distribution import DISTRIBUTION, MixtureKernels, run_mixture_m_step


@pytest.mark.parametrize(("n_columns", "n_clusters"), [(6, 3), (10, 2)])
@pytest.mark.parametrize("seed", range(4))
def test_covariances_do_not_collapse(n_columns, n_clusters, seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(n_clusters, size=120)
    X = 5 * rng.normal(size=(n_clusters, n_columns))[labels] + rng.normal(size=(120, n_columns))
    model = fastem.GaussianMixture(n_clusters, random_state=seed).fit(np.where(rng.random(X.shape) < 0.3, np.nan, X))
    assert np.linalg.eigvalsh(model.covariances_).min() > 0.1
    assert adjusted_rand_score(labels, model.predict(X)) == 1


def test_prior_shrinks_only_correlations_with_few_complete_rows():
    X = np.random.default_rng(0).normal(size=(100, 2))
    X[:50, 0] = np.nan
    distribution = fastem.GaussianMixture(random_state=0).fit(X)._density.distribution
    stats = np.array([[weight, 0, 0, 2, 1, 1, 3] for weight in (0.77, 0.15, 0.08)])
    bound, params = DISTRIBUTION.bind_object(distribution.make_kernels(X.dtype)), np.empty_like(stats)
    run_mixture_m_step(MixtureKernels(bound.handle, NO_FIXED_PARAMS), stats, stats, params)
    assert_allclose(params[:, 3:], [[2, factor, factor, 3] for factor in (1, 15 / 16, 8 / 10)])
