"""Counts that differ by orders of magnitude do not merge the clusters of smaller counts."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import fastem


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("large_count", [10_000, 999_999_999])
@pytest.mark.parametrize("name", ["PoissonMixture", "MixedMixture"])
def test_rows_of_large_counts_take_one_component(name, large_count, seed):
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, 900, p=[0.8, 0.15, 0.05])
    X = rng.poisson(np.where(np.arange(9) % 3 == labels[:, None], 12, 1))
    options = {"columns": {"poisson": list(range(9))}} if name == "MixedMixture" else {}
    model = getattr(fastem, name)(4, random_state=seed, **options).fit(np.vstack([X, np.full((1, 9), large_count)]))
    assert adjusted_rand_score(labels, model.predict(X)) > 0.99
