"""scikit-learn's callback protocol, and the history of the winning run."""

import pickle

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.callback import FitCallback, ScoringMonitor
from sklearn.datasets import load_iris
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_callback_support

import fastem
from fastem.estimators.search_history import get_search_history

X = load_iris().data
MODELS = {
    "gaussian": fastem.GaussianMixture(4, refine=False, random_state=0),
    "variational": fastem.BayesianGaussianMixture(4, refine=False, random_state=0),
    "kmeans": fastem.KMeans(3, refine=False, random_state=2),
    "size_limits": fastem.KMeans(3, refine=False, random_state=2, size_max=51),
}


class Recorder(FitCallback):
    """Keeps the estimator after each iteration, and stops the fit after `max_iter` of them."""

    def __init__(self, max_iter=None):
        self.max_iter, self.models, self.n_teardowns = max_iter, [], 0

    def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
        if context.task_name == "iteration":
            self.models.append(fitted_estimator)
        return len(self.models) == self.max_iter

    def teardown(self, estimator, context):
        self.n_teardowns += 1


@pytest.mark.parametrize("name", MODELS)
def test_callback_receives_each_iteration(name):
    expected, recorder = clone(MODELS[name]).fit(X), Recorder()
    model = clone(MODELS[name]).set_callbacks(recorder).fit(X)
    assert_allclose(model.history_, expected.history_, rtol=1e-9)
    assert [snapshot.n_iter_ for snapshot in recorder.models] == list(range(1, model.n_iter_ + 1))
    assert_allclose([snapshot.history_[-1] for snapshot in recorder.models], model.history_)
    assert recorder.models[-1].score(X) == pytest.approx(model.score(X))
    if name in ("gaussian", "kmeans"):
        assert_allclose(np.abs([snapshot.score(X) for snapshot in recorder.models]), np.abs(model.history_))
    check_callback_support(name, MODELS[name])


@pytest.mark.parametrize("name", MODELS)
def test_callback_stops_fit_without_warning(name):
    recorder = Recorder(max_iter=2)
    model = clone(MODELS[name]).set_callbacks(recorder).fit(X)
    assert (model.n_iter_, model.converged_, len(recorder.models)) == (2, False, 2)
    assert model.score(X) == recorder.models[-1].score(X)
    if isinstance(model, fastem.KMeans):
        assert_array_equal(model.labels_, model.assign(X))


def test_callback_does_not_change_random_draws():
    model = fastem.GaussianMixture(3, n_init=2, random_state=0)
    assert_allclose(clone(model).set_callbacks(Recorder()).fit(X).sample(5)[0], model.fit(X).sample(5)[0])


def test_failing_callback_is_torn_down_and_leaves_estimator_unfitted():
    class FailingRecorder(Recorder):
        def on_fit_task_end(self, estimator, context):
            raise KeyError("callback")

    recorder = FailingRecorder()
    model = fastem.GaussianMixture(3).set_callbacks(recorder)
    with pytest.raises(KeyError, match="callback"):
        model.fit(X)
    assert recorder.n_teardowns == 1
    assert not [name for name in vars(model) if name.endswith("_")]
    assert model.set_callbacks(Recorder()).fit(X).converged_


@pytest.mark.parametrize("is_routing_enabled", [False, True])
def test_weighted_fit_with_callback(is_routing_enabled):
    recorder = Recorder()
    with sklearn.config_context(enable_metadata_routing=is_routing_enabled):
        model = clone(MODELS["gaussian"]).set_callbacks(recorder).fit(X, sample_weight=np.arange(150) % 3)
    assert len(recorder.models) == model.n_iter_


def test_scoring_monitor_receives_response():
    monitor = ScoringMonitor(scoring_train="r2")
    model = fastem.RegressionMixture(2, refine=False, random_state=0).set_callbacks(monitor).fit(X[:, :2], X[:, 3])
    assert len(monitor.get_logs().train_scores) == model.n_iter_ + 1


def test_callback_in_pipeline():
    recorder = Recorder()
    pipeline = make_pipeline(StandardScaler(), clone(MODELS["gaussian"]).set_callbacks(recorder)).fit(X)
    assert len(recorder.models) == pipeline[-1].n_iter_


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_kmeans_search_history_leads_to_inertia(metric):
    model = fastem.KMeans(3, metric=metric, random_state=0).fit(X)
    history = fastem.plot.convergence(model).lines[0].get_ydata()
    assert len(history) > model.n_iter_
    assert np.diff(history).max() < 1e-10
    assert history[-1] == model.inertia_


@pytest.mark.parametrize("seed", range(3))
def test_search_history_leads_to_final_run(seed):
    model = fastem.GaussianMixture(3, random_state=seed).fit(X)
    search_history, is_sampled = get_search_history(pickle.loads(pickle.dumps(model)))
    history = np.append(search_history, model.history_)
    assert not is_sampled
    assert len(history) > 5
    assert np.diff(history).min() > -1e-10
    assert_array_equal(fastem.plot.convergence(model).lines[0].get_ydata(), history)
    assert not len(get_search_history(model.partial_fit(X))[0])
