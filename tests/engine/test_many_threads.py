"""Results do not depend on the thread count, also with more threads than a small machine has cores."""

import pytest

from .scripts import run_script

pytestmark = pytest.mark.slow


def test_sixteen_threads_match_one():
    code = """
        from sklearn.base import clone
        rng = np.random.default_rng(0)
        wide = rng.normal(size=(6000, 80))
        cases = [
            (fastem.KMeans(130, init=wide[:130], max_iter=5), wide, "cluster_centers_"),
            (fastem.KMeans(70, init=X[:70], max_iter=5), X, "cluster_centers_"),
            (fastem.KMeans(12), X, "cluster_centers_"),
            (fastem.KMedoids(20), X[:2500], "cluster_centers_"),
            (fastem.GaussianMixture(3), X, "covariances_"),
        ]
        for model, rows, attribute in cases:
            fits = [clone(model).set_params(n_threads=n, random_state=0).fit(rows) for n in (1, 16)]
            print(np.array_equal(*(getattr(fit, attribute) for fit in fits)))
    """
    assert run_script(code, NUMBA_NUM_THREADS="16", OMP_WAIT_POLICY="passive").split() == ["True"] * 5
