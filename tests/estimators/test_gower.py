import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import check_estimator

import fastem
from fastem import KMedoids

from ..algorithms.test_kmedoids import compute_best_swap_loss
from ..mixed_data import INPUT_FORMATS, convert_to_format, convert_to_objects, make_customers

ROWS, TRUE_LABELS = make_customers(150)
RANGES = {name: float(ROWS[name].max() - ROWS[name].min()) for name in ("spend", "visits", "age")}


def compute_naive_gower(A, B, ranges=RANGES):
    def compute_pair_distance(a, b):
        observed_pairs = [(x, y, name) for x, y, name in zip(a, b, A, strict=True) if x is not None and y is not None]
        return np.mean([abs(x - y) / ranges[name] if name in ranges else x != y for x, y, name in observed_pairs] or 1)

    others = convert_to_objects(B)
    return np.array([[compute_pair_distance(a, b) for b in others] for a in convert_to_objects(A)])


def make_gower_model(k=3, **options):
    return KMedoids(k, metric="gower", random_state=0, **options)


@pytest.fixture(scope="module")
def gower_distances():
    return compute_naive_gower(ROWS, ROWS)


@pytest.mark.slow
@pytest.mark.parametrize("input_format", INPUT_FORMATS)
def test_no_swap_improves_loss(input_format, gower_distances, tmp_path):
    X = convert_to_format(input_format, ROWS, tmp_path)
    model = make_gower_model(5).fit(X)
    D = gower_distances[:, model.medoid_indices_]
    assert_allclose(np.asarray(model.transform(X)), D, atol=1e-12)
    allowed = ROWS.count(axis=1) > 3
    assert model.inertia_ == pytest.approx(
        compute_best_swap_loss(gower_distances, model.medoid_indices_, np.ones(150), allowed)
    )
    assert_array_equal(model.cluster_centers_, convert_to_objects(ROWS)[model.medoid_indices_])
    assert_array_equal(np.asarray(model.predict(X)), np.asarray(model.labels_))
    assert (np.diff(np.bincount(np.asarray(model.labels_))) <= 0).all()


def test_new_rows(tmp_path):
    fastem.save(make_gower_model().fit(ROWS), tmp_path / "model")
    model, new = fastem.load(tmp_path / "model"), make_customers(40, 0.4, seed=1)[0]
    new.loc[0], new.loc[1, "plan"], new.loc[2, "spend"] = None, "gold", 500.0
    new = new.astype(ROWS.dtypes)
    D = compute_naive_gower(new, ROWS.iloc[model.medoid_indices_])
    assert_allclose(model.transform(new), D)
    assert_allclose(model.nearest(new, 2)[0], np.sort(D)[:, :2])
    assert_array_equal(model.exemplars(new, 2), D.argsort(0, kind="stable")[:2].T)
    assert model.score(new) == pytest.approx(-D.min(1).sum())


def test_float32_and_constant_columns():
    X = np.c_[ROWS[["spend", "age"]], np.ones(150), np.full(150, np.nan)].astype(np.float32)
    model, frame = make_gower_model().fit(X), pd.DataFrame(X)
    ranges = {0: RANGES["spend"], 1: RANGES["age"], 2: 1, 3: 1}
    assert_allclose(
        model.transform(X), compute_naive_gower(frame, frame.iloc[model.medoid_indices_], ranges), atol=1e-6
    )


def test_weights_equal_repeats_and_init_accepts_rows():
    weights = np.random.default_rng(0).integers(3, size=150)
    weighted, repeated = (
        make_gower_model().fit(ROWS, sample_weight=weights),
        make_gower_model().fit(ROWS.loc[ROWS.index.repeat(weights)]),
    )
    assert_array_equal(weighted.cluster_centers_, repeated.cluster_centers_)
    complete = ROWS.dropna()
    assert make_gower_model(init=complete[:3][::-1], max_iter=0).fit(complete).medoid_indices_.tolist() == [2, 1, 0]


def test_above_max_memory():
    rows, true_labels = make_customers(5000)
    rows = rows.drop(columns=["city", "member"])
    full = make_gower_model().fit(rows)
    tracemalloc.start()
    low_memory = make_gower_model(max_memory=4e6).fit(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e7
    assert low_memory.inertia_ < 1.01 * full.inertia_
    assert adjusted_rand_score(true_labels, low_memory.labels_) > 0.7


@pytest.mark.parametrize("options", [{}, {"init": "random"}, {"max_memory": 4e4}])
def test_mostly_missing_row_is_not_medoid(options):
    rows, true_labels = make_customers(600, 0)
    rows.loc[:29, rows.columns != "plan"] = None
    model = make_gower_model(**options).fit(rows)
    assert model.medoid_indices_.min() >= 30
    assert sorted(true_labels[model.medoid_indices_]) == [0, 1, 2]


def test_mostly_missing_rows_are_fallback_medoids():
    X = [[0, 0, 0], [5, None, None], [9, None, None], [None, None, None]]
    assert sorted(make_gower_model().fit(X).medoid_indices_) == [0, 1, 2]


def test_init_indices_preserved_under_ties():
    X = np.array([[1, 2, np.nan], [1, 2, 3], [np.nan, 2, 3], [7, 8, 9], [7, np.nan, 9], [np.nan, 8, 9]])
    for init in ([1, 3], [2, 4], [0, 5]):
        assert make_gower_model(2, init=init, max_iter=0).fit(X).medoid_indices_.tolist() == init


@pytest.mark.filterwarnings("error")
def test_bootstrap_with_missing_medoid_values():
    rows = make_customers(150, 0.2)[0]
    result = fastem.bootstrap(make_gower_model().fit(rows), rows, 30, random_state=0)
    for values in result.standard_errors["cluster_centers_"], *result.intervals["cluster_centers_"]:
        assert_array_equal(np.isfinite(values), [rows.columns.isin(RANGES)] * 3)


def test_select():
    rows = make_customers(200, 0)[0].drop(columns=["city", "member"])
    assert fastem.select(make_gower_model(), rows, range(1, 4)).best_.n_clusters == 3


def test_invalid_columns():
    with pytest.warns(UserWarning, match=r"'day' of X is left out \(date\)"):
        model = make_gower_model().fit(ROWS.assign(day=pd.date_range("2020-01-01", periods=len(ROWS))))
    assert model.inertia_ == make_gower_model().fit(ROWS).inertia_
    with pytest.raises(ValueError, match="the string 'old' at row 0, column 'age'"):
        make_gower_model().fit(ROWS).predict(ROWS.assign(age="old"))


@pytest.mark.filterwarnings("ignore")
def test_sklearn_checks():
    results = check_estimator(make_gower_model(2), on_fail=None)
    assert not {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"}


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["euclidean", "hamming", "precomputed"])
def test_other_metrics_number_clusters_by_size(metric, gower_distances):
    X = gower_distances if metric == "precomputed" else np.random.default_rng(0).integers(4, size=(200, 3))
    model = KMedoids(6, metric=metric, random_state=0).fit(X)
    assert (np.diff(np.bincount(model.labels_)) <= 0).all()
    assert_array_equal(model.labels_, model.transform(X).argmin(1))
    assert (np.diff(KMedoids(4, random_state=0).fit(gower_distances[:, :1]).cluster_centers_[:, 0]) > 0).all()
