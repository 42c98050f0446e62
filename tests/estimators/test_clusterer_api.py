"""scikit-learn usage patterns for clusterers: assigned attributes, mini-batch options and saved state."""

import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.exceptions import NotFittedError

import fastem
from fastem import KMeans, KMedoids, MiniBatchKMeans
from fastem.algorithms.kmeans.minibatch import MiniBatchLearner

from ..oracles import compute_squared_distances, make_blobs

X = make_blobs(300, 3, 3)
CLUSTERER_CLASSES = [KMeans, MiniBatchKMeans, KMedoids]


@pytest.mark.parametrize("estimator_class", CLUSTERER_CLASSES)
def test_fit_transform_accepts_positional_weights(estimator_class):
    weights = np.arange(300) % 3
    expected = estimator_class(3, random_state=0).fit(X, sample_weight=weights).transform(X)
    assert_array_equal(estimator_class(3, random_state=0).fit_transform(X, None, weights), expected)
    assert isinstance(estimator_class(3).set_output(transform="pandas").fit_transform(X), pd.DataFrame)


@pytest.mark.parametrize("estimator_class", CLUSTERER_CLASSES)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("is_fitted", [False, True])
def test_assigned_centers_are_used(estimator_class, metric, is_fitted, tmp_path):
    model, centers = estimator_class(2, metric=metric), [[1, 2, 3], [-4, 0, 1]]
    with pytest.raises(NotFittedError):
        model.predict(X[:1])
    if is_fitted:
        model.fit(X)
    model.cluster_centers_ = centers
    distances = cdist(X, centers, metric)
    assert_array_equal(model.predict(X[:5]), distances[:5].argmin(1))
    assert_array_equal(model.predict(X), distances.argmin(1))
    assert_allclose(model.transform(X), distances)
    fastem.save(model, tmp_path / "model")
    assert_allclose(fastem.load(tmp_path / "model").transform(X), distances)


@pytest.mark.parametrize("estimator_class", CLUSTERER_CLASSES)
@pytest.mark.parametrize("centers", [np.full((2, 3), np.nan), np.ones(3), np.ones((2, 4))])
def test_invalid_centers_raise(estimator_class, centers):
    model = estimator_class(2).fit(X)
    model.cluster_centers_ = centers
    with pytest.raises(ValueError, match="cluster_centers_"):
        model.predict(X[:2])


def test_partial_fit_resumes_from_assigned_attributes():
    model = MiniBatchKMeans(1)
    model.cluster_centers_ = np.zeros((1, 3))
    assert_allclose(model.partial_fit(X).cluster_centers_[0], X.mean(0))
    model.cluster_centers_[:], model.counts_[:] = 5, 900
    assert_allclose(model.partial_fit(X).cluster_centers_[0], (X.mean(0) + 15) / 4)
    model.counts_ = [-1]
    with pytest.raises(ValueError, match="counts_"):
        model.partial_fit(X)


def test_edited_medoid_indices():
    model, precomputed = KMedoids(3).fit(X), KMedoids(2, metric="precomputed")
    model.medoid_indices_[:] = [0, 1, 2]
    with pytest.raises(ValueError, match="medoid_indices_"):
        model.predict(X)
    model.cluster_centers_ = X[:3]
    assert model.predict(X[:3]).tolist() == [0, 1, 2]
    precomputed.medoid_indices_ = [4, 7]
    assert_array_equal(precomputed.transform(cdist(X, X)), cdist(X, X[[4, 7]]))


def test_minibatch_without_labels():
    exact, model = (
        MiniBatchKMeans(3, compute_labels=compute_labels, random_state=0).fit(X) for compute_labels in (True, False)
    )
    assert_array_equal(model.cluster_centers_, exact.cluster_centers_)
    assert model.inertia_ == pytest.approx(exact.inertia_, rel=0.01)
    assert_array_equal(model.fit_predict(X), exact.labels_)
    before = exact.score(X[:50])
    exact.set_params(compute_labels=False).partial_fit(X[:50])
    assert not hasattr(exact, "labels_")
    assert exact.inertia_ == pytest.approx(-before)


def test_empty_cluster_reassigned_without_labels():
    model = MiniBatchKMeans(3, init=[X[0], X[1], [999, 999, 999]], compute_labels=False, random_state=0).fit(X)
    assert len(set(model.predict(X))) == 3


@pytest.mark.parametrize("batch_size", [7, 64, 1024])
def test_n_steps_counts_batches(batch_size):
    model = MiniBatchKMeans(3, batch_size=batch_size, max_iter=10, max_no_improvement=None, random_state=0).fit(X)
    assert (model.n_steps_, model.n_iter_, len(model.history_)) == (3000 // min(batch_size, 300), 10, 10)
    model.set_params(max_no_improvement=10).fit(X)
    assert model.n_iter_ == math.ceil(model.n_steps_ * min(batch_size, 300) / 300)


@pytest.mark.parametrize("max_no_improvement", [3, 10, 25])
def test_max_no_improvement_matches_sklearn_rule(max_no_improvement, monkeypatch):
    """Record the batches and replay scikit-learn's stopping rule on them."""
    batches, learn = [], MiniBatchLearner.learn_chunk
    monkeypatch.setattr(
        MiniBatchLearner,
        "learn_chunk",
        lambda self, chunk, monitor: (batches.append(chunk.X), learn(self, chunk, monitor)),
    )
    model = MiniBatchKMeans(3, init=X[:3], batch_size=20, max_no_improvement=max_no_improvement, random_state=0).fit(X)
    centers, counts, smoothed = X[:3].copy(), np.zeros(3), []
    for batch in np.concatenate(batches).reshape(-1, 20, 3):
        distances = compute_squared_distances(batch, centers)
        inertia = distances.min(1).sum()
        smoothed.append(inertia if len(smoothed) < 2 else smoothed[-1] + 40 / 301 * (inertia - smoothed[-1]))
        for row, k in zip(batch, distances.argmin(1), strict=True):
            counts[k] += 1
            centers[k] += (row - centers[k]) / counts[k]
        if len(smoothed) >= 15 and len(smoothed) - 2 - np.argmin(smoothed[1:]) >= max_no_improvement:
            break
    assert model.converged_
    assert model.n_steps_ == len(smoothed)
    assert_allclose(model.cluster_centers_, centers)


def test_format_1_online_state_drops_buffered_rows():
    model = MiniBatchKMeans(3, random_state=0).partial_fit(X[:12])
    old = MiniBatchKMeans(3, random_state=0)
    vars(old).update({name: value for name, value in vars(model).items() if name.endswith("_")})
    old._import_state(
        {"means": model.cluster_centers_, "opening": {"X": X[:12], "weights": np.ones(12), "labels": None}}
    )
    assert "opening" not in old._export_state()
    assert old.partial_fit(X[12:]).score(X) == pytest.approx(KMeans(3).fit(X).score(X), rel=0.02)
