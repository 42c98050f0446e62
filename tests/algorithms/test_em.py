"""`fastem.em` and custom families, on problems with known solutions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import poisson

import fastem

from ..oracles import add_missing, make_counts


def run_linkage_e_step(theta):
    return 125 * theta / (2 + theta), 125 * np.log(2 + theta) + 38 * np.log(1 - theta) + 34 * np.log(theta)


def run_linkage_m_step(hidden):
    return (hidden + 34) / (hidden + 72)


@pytest.mark.parametrize("accelerate", [True, False])
def test_genetic_linkage(accelerate):
    result = fastem.em(run_linkage_e_step, run_linkage_m_step, 0.5, tol=1e-12, accelerate=accelerate)
    assert result.params == pytest.approx((15 + np.sqrt(53809)) / 394, abs=1e-7)
    assert result.converged
    assert len(result.history) == result.n_iter


def test_likelihood_decrease_warns():
    with pytest.warns(fastem.LikelihoodDecreaseWarning, match="Step 1"):
        result = fastem.em(run_linkage_e_step, lambda hidden: 0.1, 0.5)
    assert (result.params, result.converged) == (0.5, False)


def run_slow_e_step(params):
    if params[0][0] < 0:
        raise ValueError("params[0] must not be negative")
    return params, -sum(np.square(array - 1).sum() for array in params)


def run_slow_m_step(params):
    return tuple(1 + rate * (array - 1) for rate, array in zip((0.999, 0.6), params, strict=True))


@pytest.mark.parametrize("accelerate", [True, False])
def test_tol_bounds_distance_to_limit(accelerate):
    initial_params = np.array([9.0]), np.zeros((2, 2))
    result = fastem.em(
        run_slow_e_step, run_slow_m_step, initial_params, tol=1e-4, max_iter=10_000, accelerate=accelerate
    )
    assert -3e-4 < result.history[-1] <= 0
    assert (np.diff(result.history) >= 0).all()
    assert result.n_iter < (100 if accelerate else 10_000)


class Poisson(fastem.Family):
    allows_missing = True

    def log_density(self, X, params):
        return np.nansum(poisson.logpmf(X[:, None], params[0] + 1e-300), 2)

    def summarize(self, X, resp, params):
        return resp.T @ np.nan_to_num(X), resp.T @ ~np.isnan(X)

    def maximize(self, stats, counts):
        return (stats[0] / stats[1],)


@pytest.mark.slow
def test_custom_family_matches_builtin(tmp_path):
    X, weights = add_missing(make_counts(600, 4, 3, "poisson"), 0.1), np.arange(600) % 3
    custom = fastem.Mixture(Poisson(), 3, random_state=0).fit(X, sample_weight=weights)
    built_in = fastem.PoissonMixture(3, random_state=0).fit(X, sample_weight=weights)
    assert custom.bic(X, weights) == pytest.approx(built_in.bic(X, weights), abs=1e-2)
    np.save(tmp_path / "X.npy", X)
    options = {"params_init": custom.params_, "weights_init": custom.weights_, "tol": 0, "max_iter": 2}
    chunked = fastem.Mixture(Poisson(), 3, **options).fit(fastem.scan(tmp_path / "X.npy", chunk_rows=77))
    assert_allclose(chunked.params_, fastem.Mixture(Poisson(), 3, **options).fit(X).params_)
    assert custom.partial_fit(X[:50]).score(X) > built_in.score(X) - 0.05
    assert fastem.select(fastem.Mixture(Poisson(), random_state=0), X, range(2, 5)).best_.n_components == 3


def test_invalid_log_density_shape_raises():
    class Flat(Poisson):
        def log_density(self, X, params):
            return np.zeros(len(X))

    with pytest.raises(ValueError, match=r"Flat\.log_density must return shape"):
        fastem.Mixture(Flat(), 2).fit(make_counts(50, 2, 1, "poisson"))
