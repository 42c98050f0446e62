"""`KMeans(algorithm="hierarchical")`, `compute_labels`, and the inputs that 8-bit codes must survive."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

import fastem
from fastem.algorithms.kmeans import budget, region_index
from fastem.data import chunked

N_CENTERS = 150


def make_model(n_clusters=N_CENTERS, **options):
    return fastem.KMeans(n_clusters, algorithm="hierarchical", **{"random_state": 0} | options)


def make_planted_rows(seed=0, d=24, size=20):
    """Return float32 rows and their true labels."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(N_CENTERS).repeat(size))
    return (4 * rng.normal(size=(N_CENTERS, d))[labels] + rng.normal(size=(len(labels), d))).astype(np.float32), labels


def compute_label_inertia(X, labels):
    return sum(X[labels == k].astype(float).var(0).sum() * np.sum(labels == k) for k in np.unique(labels))


@pytest.mark.parametrize("seed", range(6))
def test_planted_clusters_are_found(seed):
    X, labels = make_planted_rows(seed, d=(5, 24, 140)[seed % 3])
    assert make_model().fit(X).inertia_ < 1.1 * compute_label_inertia(X, labels)
    assert make_model(refine=True).fit(X).inertia_ < 1.005 * compute_label_inertia(X, labels)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_labels_and_inertia_are_exact(metric):
    X = np.random.default_rng(0).standard_normal((3000, 20), np.float32)
    X[:5] = 0
    weights = np.random.default_rng(1).integers(4, size=len(X))
    model = make_model(metric=metric).fit(X, sample_weight=weights)
    assert_array_equal(model.labels_, model.predict(X))
    assert_allclose(model.inertia_, -model.score(X, sample_weight=weights), rtol=1e-5)
    assert len(set(model.labels_)) == N_CENTERS
    assert model.inertia_ < 1.1 * fastem.KMeans(N_CENTERS, metric=metric).fit(X, sample_weight=weights).inertia_
    assert model.history_.shape == (model.n_iter_,)
    assert_allclose(model.history_[-1], model.inertia_, rtol=0.1)


@pytest.mark.parametrize("algorithm", ["lloyd", "hierarchical"])
def test_compute_labels_changes_only_attributes(algorithm):
    X, _ = make_planted_rows()
    model = fastem.KMeans(N_CENTERS, algorithm=algorithm, random_state=0).fit(X)
    centers, labels = model.cluster_centers_, model.labels_
    assert_array_equal(model.set_params(compute_labels=False).fit_predict(X), labels)
    assert_array_equal(model.cluster_centers_, centers)
    assert not hasattr(model, "labels_")
    assert not hasattr(model, "inertia_")


def add_outliers(X, labels):
    X[[3, 500, 900]] *= [[1e4], [-1e7], [1e10]]
    labels[[3, 500, 900]] = N_CENTERS + np.arange(3)
    return X, labels


def add_dominant_column(X, labels):
    X[:, 2] += 1e4 * (labels % 3)
    return X, labels


def repeat_few_rows(X, labels):
    counts = np.where(np.arange(len(X)) < 3, 5000, 1)
    return X.repeat(counts, 0), labels.repeat(counts)


HARD_INPUTS = {
    "outliers": add_outliers,
    "offset": lambda X, labels: (X + np.float32(1e5), labels),
    "distant_half": lambda X, labels: (X + np.float32(3000) * (labels[:, None] % 2).astype(np.float32), labels),
    "dominant_column": add_dominant_column,
    "duplicates": repeat_few_rows,
    "tiny": lambda X, labels: (X.astype(float) * 1e-40, labels),
    "huge": lambda X, labels: (X.astype(float) * 1e40, labels),
}


@pytest.mark.parametrize("name", HARD_INPUTS)
def test_hard_input_keeps_planted_clusters(name):
    X, labels = HARD_INPUTS[name](*make_planted_rows())
    model = make_model(labels.max() + 1).fit(X)
    assert len(set(model.labels_)) == model.n_clusters
    assert model.inertia_ < 1.1 * compute_label_inertia(X, labels)


def test_fewer_distinct_rows_than_centers_warns():
    X = make_planted_rows()[0][:100].repeat(3, 0)
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(100\)"):
        assert make_model().fit(X).inertia_ == 0


def test_invariant_to_threads_and_repeats():
    X = np.random.default_rng(0).standard_normal((4000, 40), np.float32)
    counts = np.resize([1, 2, 0, 3], len(X))
    one, two = (make_model(n_threads=n).fit(X, sample_weight=counts).cluster_centers_ for n in (1, 2))
    assert_array_equal(one, two)
    assert_allclose(make_model().fit(X.repeat(counts, 0)).cluster_centers_, one, atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8])
def test_chunked_sources_match_memory(dtype, tmp_path, monkeypatch):
    X = (4 * make_planted_rows()[0]).astype(dtype)
    expected = make_model().fit(X)
    monkeypatch.setattr(chunked, "MAX_CONVERTED_BYTES", 0)
    monkeypatch.setattr(chunked, "NARROW_CHUNK_BYTES", 1 << 15)
    np.save(tmp_path / "rows.npy", X)
    for source in (X, fastem.scan(tmp_path / "rows.npy", chunk_rows=700)):
        model = make_model().fit(source)
        assert_array_equal(model.labels_, model.predict(X))
        assert_allclose(model.inertia_, expected.inertia_, rtol=0.1)


@pytest.mark.parametrize("name", ["outliers", "dominant_column"])
def test_dask_input_keeps_planted_clusters(name):
    X, labels = HARD_INPUTS[name](*make_planted_rows())
    model = make_model(labels.max() + 1).fit(pytest.importorskip("dask.array").from_array(X, chunks=(800, -1)))
    assert model.inertia_ < 1.1 * compute_label_inertia(X, labels)


def test_sample_keeps_outliers(monkeypatch):
    monkeypatch.setattr(budget, "MAX_UNSAMPLED_ROWS_PER_CENTER", 0)
    X, labels = add_outliers(*make_planted_rows(size=200))
    assert make_model(labels.max() + 1).fit(X).inertia_ < 1.1 * compute_label_inertia(X, labels)


def test_init_array_keeps_cluster_order():
    X, labels = make_planted_rows()
    init = X[np.unique(labels, return_index=True)[1]]
    for value in (init, lambda rows, n_clusters, random_state: init):
        assert_array_equal(make_model(init=value).fit(X).labels_, labels)


def test_options_trade_time_for_inertia():
    X = np.random.default_rng(0).standard_normal((3000, 10), np.float32)
    one_step, default, converged = (make_model(**options).fit(X) for options in ({"max_iter": 1}, {}, {"tol": 0}))
    assert (one_step.n_iter_, one_step.converged_, converged.converged_) == (1, False, True)
    assert one_step.inertia_ > default.inertia_ > converged.inertia_
    assert (np.diff(converged.history_) <= 0).all()
    assert make_model(n_init=3).fit(X).history_[-1] <= default.history_[-1]


@pytest.mark.parametrize("shape", [(1, 1, 1), (9, 1, 3), (9, 8, 1), (70, 9, 69), (200, 2, 64)])
def test_small_problems(shape):
    n_rows, d, n_clusters = shape
    X = np.random.default_rng(0).standard_normal((n_rows, d), np.float32)
    assert len(set(make_model(n_clusters).fit(X).labels_)) == n_clusters


def test_comparisons_grow_with_square_root_of_center_count(monkeypatch):
    X, counts, find_best_centers = make_planted_rows(size=100)[0], [], region_index.find_best_centers

    def count_comparisons(points, labels, probes, centers):
        if len(points.rows.data) == len(X):
            counts.append(np.diff(probes.offsets) @ np.diff(centers.offsets) / len(X))
        return find_best_centers(points, labels, probes, centers)

    monkeypatch.setattr(region_index, "find_best_centers", count_comparisons)
    for n_clusters in (256, 4096):
        make_model(n_clusters, compute_labels=False).fit(X)
        assert counts[-1] < 3 * n_clusters**0.5


def test_unsupported_input_is_rejected():
    X, _ = make_planted_rows()
    with pytest.raises(ValueError, match="requires dense rows"):
        make_model().fit(sp.csr_array(X))
    with pytest.raises(ValueError, match="size_max=30"):
        make_model(size_max=30).fit(X)
    with pytest.raises(ValueError, match="compute_labels"):
        make_model(compute_labels="no").fit(X)


@pytest.mark.parametrize("seed", range(3))
def test_rows_whose_probes_miss_their_cluster_leave_no_center_unused(seed):
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(500, 200)).repeat(20, 0) + rng.normal(size=(10_000, 200))).astype(np.float32)
    assert len(set(make_model(800, random_state=seed).fit(X).labels_)) == 800


def test_extreme_weights_keep_planted_clusters():
    X, labels = make_planted_rows()
    weights = np.where(np.arange(len(X)) == 77, 1e25, 1.0)
    assert make_model().fit(X, sample_weight=weights).inertia_ < 1.1 * compute_label_inertia(X, labels)
