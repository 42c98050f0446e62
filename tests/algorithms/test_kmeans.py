import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from fastem import KMeans, MiniBatchKMeans, PoissonMixture, RobbinsMonro
from fastem.kernels.kmeans.transposed import MAX_CENTERS

from ..oracles import DTYPES, compute_squared_distances, make_blobs, run_naive_lloyd


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(
    ("n", "d", "k"),
    [
        *[(3001, 2, 9), (2000, 3, 5), (1100, 13, 18), (333, 101, 5)],  # small enough to stay transposed
        *[(1500, 3, MAX_CENTERS + 1), (1500, 13, 18), (3000, 90, 130), (900, 101, 5), (9000, 17, 50)],
    ],
)
def test_bounds_give_exact_lloyd_steps(n, d, k, metric):
    X, weights = make_blobs(n, d, 4, center_scale=1), np.random.default_rng(0).random(n)
    model = KMeans(k, init=X[:k], tol=0, max_iter=12, metric=metric).fit(X, sample_weight=weights)
    centers, labels, inertia = run_naive_lloyd(X, X[:k], weights, 12, metric == "cosine")
    assert_array_equal(model.labels_, labels)
    assert_allclose(model.cluster_centers_, centers, atol=1e-11)
    assert model.inertia_ == pytest.approx(inertia / (1 + (metric == "cosine")), rel=1e-10)
    assert model.score(X, sample_weight=weights) == pytest.approx(-model.inertia_)
    assert (np.diff(model.history_) <= 0).all()


@pytest.mark.slow
def test_same_init_matches_sklearn():
    X = make_blobs(4000, 6, 3, center_scale=1)
    init = np.vstack([X[:6], np.full(6, 99)])  # the last cluster starts empty
    fastem_model, sklearn_model = (
        estimator_class(7, init=init, n_init=1).fit(X) for estimator_class in (KMeans, sklearn.cluster.KMeans)
    )
    assert_allclose(fastem_model.cluster_centers_, sklearn_model.cluster_centers_)
    assert_allclose(fastem_model.transform(X), sklearn_model.transform(X))
    assert fastem_model.n_iter_ == sklearn_model.n_iter_


def test_inertia_exact_with_distant_init():
    X = make_blobs(500, 2, 1)
    model = KMeans(1, init=[[1e9, 1e9]]).fit(X)
    assert model.inertia_ == pytest.approx(500 * X.var(0).sum(), rel=1e-10)
    assert_allclose(model.cluster_centers_[0], X.mean(0), atol=1e-12)


@pytest.mark.parametrize("estimator_class", [KMeans, MiniBatchKMeans])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sparse_equals_dense(estimator_class, metric):
    X = sp.random_array((600, 400), density=0.3, format="lil", rng=0)
    X[9] = 0
    options = {"init": X[:5].toarray(), "metric": metric, "random_state": 0, "max_iter": 3}
    sparse, dense = estimator_class(5, **options).fit(X.tocsc()), estimator_class(5, **options).fit(X.toarray())
    assert_allclose(sparse.cluster_centers_, dense.cluster_centers_, atol=1e-12)
    assert sparse.inertia_ == pytest.approx(dense.inertia_)
    assert sparse.inertia_ == pytest.approx((sparse.transform(X).min(1) ** (1 + (metric != "cosine"))).sum())
    assert estimator_class(5, metric=metric, random_state=0).fit(X).inertia_ < 1.02 * dense.inertia_


@pytest.mark.parametrize("estimator_class", [KMeans, MiniBatchKMeans])
def test_fewer_distinct_rows_than_clusters(estimator_class):
    with pytest.warns(ConvergenceWarning, match="distinct clusters"):
        model = estimator_class(5, random_state=0).fit(np.tile(np.eye(3), (10, 1)))
    assert model.inertia_ == pytest.approx(0, abs=1e-20)


@pytest.mark.slow
@pytest.mark.parametrize("estimator_class", [KMeans, MiniBatchKMeans])
@pytest.mark.parametrize("dtype", DTYPES)
def test_rare_cluster_found_despite_sampling(estimator_class, dtype):
    X = make_blobs(300_000, 3, 4, center_scale=10, dtype=dtype)
    X[1000:1005] += 3000
    labels = estimator_class(5, random_state=0).fit_predict(X)
    assert np.count_nonzero(labels == labels[1000]) == 5


@pytest.mark.parametrize("init", ["random", "k-means++", lambda X, k, random_state: X[random_state.permutation(k)]])
def test_restarts_keep_best_result(init):
    X = make_blobs(900, 2, 12, center_scale=9)
    one, many = (KMeans(12, init=init, n_init=n, refine=False, random_state=0).fit(X) for n in (1, 20))
    assert many.inertia_ <= one.inertia_ * (1 + 1e-9)
    assert_array_equal(many.labels_, many.predict(X))


RATES = {"count": lambda n: 1 / n, 0.05: lambda n: 0.05, RobbinsMonro(2, 3, 0.7): lambda n: 2 / (3 + n) ** 0.7}


@pytest.mark.parametrize("rate", RATES, ids=str)
@pytest.mark.parametrize("batch_size", [1, 7, 100])
def test_robbins_monro_updates(rate, batch_size):
    X, weights = make_blobs(430, 9, 4), np.random.default_rng(0).integers(4, size=430)
    centers, counts = X[:19].copy(), np.zeros(19)
    for start in range(0, 430, batch_size):
        for i, k in enumerate(compute_squared_distances(X[start : start + batch_size], centers).argmin(1), start):
            for _ in range(weights[i]):
                counts[k] += 1
                centers[k] += RATES[rate](counts[k]) * (X[i] - centers[k])
    options = {"init": X[:19], "batch_size": batch_size, "learning_rate": rate, "shuffle": False}
    batch_model = MiniBatchKMeans(19, max_iter=1, reassignment_ratio=0, **options).fit(X, sample_weight=weights)
    online_model = MiniBatchKMeans(19, **options)
    for rows in np.split(np.arange(430), [2 * batch_size]):
        online_model.partial_fit(X[rows], sample_weight=weights[rows])
    for model in (batch_model, online_model):
        assert_allclose(model.cluster_centers_, centers, atol=1e-10)
        assert_array_equal(model.counts_, counts)


@pytest.mark.parametrize("schedule_args", [(1, 0, 0.5), (1, 0, 1.1), (0, 0, 1), (1, -1, 1), (1, 0, np.nan)])
def test_invalid_schedule_raises(schedule_args):
    with pytest.raises(ValueError, match=r"power|scale|offset"):
        RobbinsMonro(*schedule_args)


def test_constant_learning_rate_tracks_drift():
    model, rng = MiniBatchKMeans(2, learning_rate=0.02, random_state=0), np.random.default_rng(0)
    for shift in np.linspace(0, 10, 60):
        model.partial_fit(rng.normal(size=(200, 1)) + shift + 30 * rng.integers(2, size=(200, 1)))
    assert_allclose(np.sort(model.cluster_centers_[:, 0]), [10, 40], atol=0.5)


@pytest.mark.slow
@pytest.mark.parametrize("estimator_class", [KMeans, PoissonMixture])
def test_sparse_topics(estimator_class):
    rng, topics = np.random.default_rng(0), np.arange(40_000) % 8
    token_ids = np.hstack(
        [rng.integers(300, size=(40_000, 15)) + 300 * topics[:, None], rng.integers(9000, size=(40_000, 15))]
    )
    X = sp.csr_array((np.ones(token_ids.size), token_ids.ravel(), np.arange(0, token_ids.size + 1, 30)))
    assert adjusted_rand_score(topics, estimator_class(8, random_state=0).fit_predict(X)) > 0.99


@pytest.mark.parametrize("estimator_class", [KMeans, MiniBatchKMeans])
@pytest.mark.parametrize(("n", "d", "k", "center_scale"), [(8000, 100, 60, 1), (40_000, 12, 150, 4)])
def test_planted_clusters_are_found(estimator_class, n, d, k, center_scale):
    rng = np.random.default_rng(0)
    labels = rng.choice(k, n, p=rng.dirichlet(np.full(k, 8)))
    X = rng.normal(size=(n, d)) + center_scale * rng.normal(size=(k, d))[labels]
    assert adjusted_rand_score(labels, estimator_class(k, random_state=0).fit(X).labels_) > 0.999
