"""Fits of data that is large enough for the sample to miss a sentinel row."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import fastem

from ..distributions.test_robust_defaults import MODEL_FACTORIES, append_sentinel_row, make_clusters


@pytest.mark.slow
@pytest.mark.parametrize("name", MODEL_FACTORIES)
def test_sentinel_row_outside_sample_leaves_other_rows_clustered(name):
    X, expected = make_clusters(0, [40_000, 20_000], 3)
    model = MODEL_FACTORIES[name]().fit(append_sentinel_row(X, 9.97e36, np.float32, slice(None)))
    assert adjusted_rand_score(expected, model.predict(X)) > 0.99


def test_fill_value_outside_sample_is_masked_with_warning():
    X, _ = make_clusters(0, [60_000, 40_000], 3)
    expected = fastem.StudentMixture(2, random_state=0).fit(X)
    contaminated = append_sentinel_row(X, 1e20, float, 1)
    with pytest.warns(UserWarning, match=r"Column 1 of X has the value 1e\+20"):
        model = fastem.StudentMixture(2, random_state=0).fit(contaminated)
    assert model.df_ == pytest.approx(expected.df_, rel=0.2)


@pytest.mark.slow
def test_fill_value_outside_sample_adds_no_component():
    contaminated = append_sentinel_row(make_clusters(0, [30_000, 20_000], 3)[0], 1e20, float, slice(None))
    with pytest.warns(UserWarning, match="fill values") as records:
        assert fastem.select(fastem.StudentMixture(random_state=0), contaminated, range(1, 4)).best_.n_components == 2
    assert len(records) == 1
