"""`select`."""

import matplotlib
import pandas as pd
import pytest
from sklearn.metrics import silhouette_score

import fastem

from ..estimator_helpers import make_data, make_estimator
from ..oracles import COVARIANCE_TYPES, DATA_DIRECTORY, make_blobs, needs_data

matplotlib.use("Agg")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "criterion"),
    [
        *(("GaussianMixture", criterion) for criterion in ("bic", "icl")),
        *((name, criterion) for name in ("KMeans", "KMedoids") for criterion in (None, "inertia")),
        ("CategoricalMixture", "bic"),
    ],
)
def test_select_finds_three_clusters(name, criterion):
    X = pd.DataFrame(make_data(name, 1500)[0], columns=list("abcdef"))
    result = fastem.select(make_estimator(name), X, range(1, 7), criterion)
    assert list(result.best_params_.values()) == [3]
    assert len(set(result.best_.predict(X))) == 3
    if criterion is None:
        assert result.table_[2]["silhouette"] == pytest.approx(silhouette_score(X, result.best_.labels_))
    assert len(fastem.plot.selection(result).lines[0].get_xdata()) == 6


@pytest.mark.slow
def test_heldout_penalizes_excess_components():
    result = fastem.select(make_estimator("GaussianMixture"), make_blobs(300, 4, 2), [1, 2, 9], "heldout")
    assert result.best_params_ == {"n_components": 2}


@needs_data
def test_old_faithful_selects_three_tied_components():
    result = fastem.select(
        make_estimator("GaussianMixture"),
        pd.read_csv(DATA_DIRECTORY / "faithful.csv"),
        covariance_type=COVARIANCE_TYPES,
    )
    assert result.best_params_ == {"n_components": 3, "covariance_type": "tied"}
