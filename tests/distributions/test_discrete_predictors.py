"""Default fits beside two-valued columns: regressions, the noise component, and the test of independence."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import chi2_contingency
from scipy.stats.contingency import crosstab

import fastem
from fastem.distributions.dependence import compute_quantile_bins, find_dependent_columns


@pytest.mark.parametrize("seed", range(8))
def test_regressions_do_not_exchange_rows_at_binary_predictor(seed):
    rng = np.random.default_rng(seed)
    X, is_minor = np.column_stack([rng.normal(size=1500), rng.integers(2, size=(1500, 4))]), rng.random(1500) < 0.25
    y = np.where(is_minor, 3 * X[:, 0] + 14, 4 * X[:, 0] - 24) + rng.normal(size=1500)
    model = fastem.RegressionMixture(2, variance="tied", random_state=seed).fit(X, y)
    assert_allclose(model.coef_, [[4, 0, 0, 0, 0], [3, 0, 0, 0, 0]], atol=0.4)


@pytest.mark.parametrize("rare_fraction", [0.005, 0.02, 0.03, 0.05])
def test_rare_level_is_not_noise_and_does_not_hide_noise(rare_fraction):
    rng = np.random.default_rng(0)
    X = np.vstack([rng.normal(size=(1000, 2)) + 8 * rng.integers(2, size=(1000, 1)), rng.uniform(-10, 18, (100, 2))])
    X = np.column_stack([X, rng.random((1100, 3)) < rare_fraction])
    is_noise = fastem.GaussianMixture(2, noise=True, random_state=0).fit_predict(X) < 0
    assert is_noise[:1000].mean() < 0.01
    assert is_noise[1000:].mean() > 0.7


def test_dependent_columns_match_pearson_tests():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 1)) * np.linspace(0, 0.7, 8) + rng.normal(size=(400, 8))
    X[::9, 2], X[:, 3] = np.nan, X[:, 3] > 0
    bins, columns = compute_quantile_bins(X), np.arange(1, 8)
    p_values = [
        min(chi2_contingency(crosstab(bins[:, j], bins[:, other]).count).pvalue for other in range(8) if other != j)
        for j in columns
    ]
    for level in (0.5, 0.05, 1e-4):
        assert_array_equal(find_dependent_columns(bins, columns, level), np.array(p_values) < level / 8)
