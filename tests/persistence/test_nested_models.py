"""Estimators inside other estimators, and constructor arguments that a file lacks."""

import numpy as np
import pytest
from sklearn.cluster import KMeans as ForeignKMeans

import fastem
from fastem.persistence import archive, models

X = np.random.default_rng(0).normal(size=(40, 2))


def fit_model(n_clusters=2):
    return fastem.KMeans(n_clusters, init=X[:n_clusters]).fit(X)


def test_fitted_and_unfitted_estimators_in_containers(tmp_path):
    model = fit_model()
    model.template_ = fastem.GaussianMixture(3, covariance_type="diag")
    model.members_ = [fit_model(3), {"inner": (fit_model(4),)}]
    model.members_[0].template_ = fastem.PoissonMixture(5)
    fastem.save(model, tmp_path / "model.fastem")
    loaded = fastem.load(tmp_path / "model.fastem")
    assert loaded.template_.get_params() == model.template_.get_params()
    assert not hasattr(loaded.template_, "weights_")
    assert loaded.members_[0].template_.n_components == 5
    np.testing.assert_array_equal(loaded.members_[0].predict(X), model.members_[0].labels_)
    np.testing.assert_array_equal(loaded.members_[1]["inner"][0].predict(X), model.members_[1]["inner"][0].labels_)


def test_foreign_nested_estimator_is_rejected(tmp_path):
    model = fit_model()
    model.member_ = ForeignKMeans()
    with pytest.raises(TypeError, match="use pickle"):
        fastem.save(model, tmp_path / "model.fastem")


@pytest.mark.parametrize("changes", [{"class": "load"}, {"attributes": {"n_features_in_": 0}}])
def test_damaged_nested_model_is_rejected(changes, tmp_path):
    description = models.describe_model(fit_model())
    description["attributes"]["member_"] = archive.NestedModel(models.describe_model(fit_model()) | changes)
    archive.write_archive(description, tmp_path / "model.fastem")
    with pytest.raises(ValueError, match="damaged"):
        fastem.load(tmp_path / "model.fastem")


def test_missing_arguments_take_their_defaults(tmp_path):
    description = models.describe_model(fit_model().set_params(max_iter=7))
    del description["arguments"]["max_iter"]
    archive.write_archive(description, tmp_path / "model.fastem")
    assert fastem.load(tmp_path / "model.fastem").max_iter == fastem.KMeans().max_iter
