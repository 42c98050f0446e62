"""The values that a `Family` may return from `summarize`."""

import numpy as np
import pytest

import fastem

RNG = np.random.default_rng(0)
X = RNG.exponential(RNG.choice([1, 10], (2000, 1)))


class Exponential(fastem.Family):
    def log_density(self, X, params):
        return -np.log(params[0]).sum(1) - X @ (1 / params[0]).T

    def summarize(self, X, resp, params):
        return resp.T @ X

    def maximize(self, stats, counts):
        return (stats[0] / counts[:, None],)


class WithoutReturn(Exponential):
    def summarize(self, X, resp, params):
        pass


def test_bare_array_is_one_sum():
    model = fastem.Mixture(Exponential(), 2, random_state=0).fit(X)
    assert np.sort(model.params_[0].ravel()) == pytest.approx([1, 10], rel=0.1)


def test_other_result_names_the_method():
    with pytest.raises(TypeError, match=r"WithoutReturn\.summarize must return a tuple of arrays, not NoneType"):
        fastem.Mixture(WithoutReturn(), 2).fit(X)
