"""`select().table_`, which is completed on first access, and the warnings of `select`."""

import pickle
import warnings

import numpy as np
import pytest
from sklearn.datasets import load_iris

import fastem
from fastem.model_selection import deferred_fits
from fastem.model_selection.mixtures import MixtureScorer
from fastem.model_selection.result import SelectionWarning

from ..oracles import make_blobs


def make_binary_rows(seed):
    rng = np.random.default_rng(seed)
    labels, probabilities = rng.integers(3, size=800), rng.uniform(0.1, 0.9, (3, 8))
    return (rng.random((800, 8)) < probabilities[labels]).astype(int)


def select_gaussian(X, n=range(1, 5), **options):
    return fastem.select(fastem.GaussianMixture(random_state=0), X, n, **options)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [None, 5, 6], ids=["iris", "binary 5", "binary 6"])
def test_each_row_is_as_good_as_the_candidates_fit(seed):
    cls, X = (fastem.BernoulliMixture, make_binary_rows(seed)) if seed else (fastem.GaussianMixture, load_iris().data)
    result = fastem.select(cls(random_state=0), X, range(1, 7))
    for row in result.table_:
        assert row["converged"]
        assert row["bic"] <= cls(row["n_components"], random_state=0).fit(X).bic(X) + 2.01
    assert result.best_scores_ == min(result.table_, key=lambda row: row["merit"])
    assert result.best_.bic(X) == pytest.approx(result.best_scores_["bic"])


def test_only_the_table_fits_the_remaining_candidates(monkeypatch):
    X = make_blobs(200, 2, 2)
    monkeypatch.setattr(MixtureScorer, "fit_individually", None)
    result = select_gaussian(X)
    assert result.best_.n_components == result.best_scores_["n_components"] == 2
    assert "'n_components': 2" in repr(result)
    model = fastem.StudentMixture(random_state=0)
    assert fastem.fit_groups(model, X, np.zeros(len(X)), n=[1, 2, 3]).table_[0]["n_components"] == 2


@pytest.mark.parametrize("is_file", [False, True])
def test_table_ignores_later_edits(is_file, tmp_path):
    X, path = make_blobs(200, 2, 2), tmp_path / "X.npy"
    np.save(path, X)
    expected, result = (select_gaussian(fastem.scan(path) if is_file else X) for _ in range(2))
    expected.finish_candidates()
    X[:] = 0
    np.save(path, X)
    result.best_.means_[:] = 0
    result.best_.set_params(n_components=7, covariance_type="diag")
    result.best_params_["n_components"] = 7
    assert result.table_ == expected.table_


def test_table_does_not_depend_on_later_global_random_state():
    X, tables = load_iris().data, []
    for later_seed in range(2):
        np.random.seed(0)  # noqa: NPY002
        result = fastem.select(fastem.GaussianMixture(), X, [1, 2, 7])
        np.random.seed(later_seed)  # noqa: NPY002
        tables.append(result.table_)
    assert tables[0] == tables[1]


def test_edit_of_uncopied_rows_raises(monkeypatch):
    monkeypatch.setattr(deferred_fits, "MAX_COPIED_BYTES", 0)
    X = make_blobs(200, 2, 2)
    unedited, edited = select_gaussian(X), select_gaussian(X)
    assert len(unedited.table_) == 4
    X += 1
    with pytest.raises(ValueError, match="X was modified"):
        edited.finish_candidates()


def test_pickle_holds_the_complete_table_and_no_row():
    X = make_blobs(200, 2, 2)
    payload = pickle.dumps(select_gaussian(X))
    assert X[0].tobytes() not in payload
    assert pickle.loads(payload).table_ == select_gaussian(X).table_


def test_better_candidate_replaces_best_with_warning(monkeypatch):
    def select_first_candidate(scorer, scores):
        scorer.finish_candidate(0)

    monkeypatch.setattr("fastem.model_selection.mixtures.select_best_candidate", select_first_candidate)
    monkeypatch.setattr(MixtureScorer, "compute_ranking_scores", lambda self, scores: -np.arange(len(scores)))
    result = select_gaussian(make_blobs(200, 2, 2))
    assert result.best_.n_components == 1
    with pytest.warns(SelectionWarning, match="replaces best_"):
        result.finish_candidates()
    assert result.best_.n_components == result.best_params_["n_components"] == 2


@pytest.mark.parametrize(
    ("name", "criterion"), [("GaussianMixture", "bic"), ("GaussianMixture", "lrt"), ("KMeans", "silhouette")]
)
def test_upper_end_of_range_warns(name, criterion):
    X = np.random.default_rng(0).normal(size=(300, 2)) + 12 * np.array([[0, 0], [1, 0], [0, 1]]).repeat(100, 0)
    model = getattr(fastem, name)(random_state=0)
    with pytest.warns(SelectionWarning, match="=2 was selected, which is the largest"):
        fastem.select(model, X, [1, 2], criterion, n_resamples=19)
    with warnings.catch_warnings(action="error"):
        fastem.select(model, X, [2], criterion, n_resamples=19)
        fastem.select(model, X, [2, 3] if criterion == "lrt" else [2, 3, 4], criterion, n_resamples=19)
