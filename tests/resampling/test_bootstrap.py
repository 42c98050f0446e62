"""Standard errors, intervals and stability."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from sklearn.base import clone

import fastem
from benchmarks import uncertainty
from fastem.resampling import attributes, clusterers, dataset_runners, matching, populations

N_ROWS, SIZES = 300, np.array([200, 100])


def make_two_clusters(gap=12.0, seed=0):
    X = np.random.default_rng(seed).normal(size=(N_ROWS, 2))
    X[SIZES[0] :] += gap / np.sqrt(2)
    return X


def make_two_classes(n_categories=2):
    probabilities = np.where(np.arange(N_ROWS) < SIZES[0], 0.15, 0.85)[:, None]
    return np.random.default_rng(0).binomial(n_categories - 1, probabilities, (N_ROWS, 6)).astype(float)


def run_bootstrap(model, X, n_resamples=200, **options):
    return fastem.bootstrap(model, X, n_resamples, random_state=0, **options)


def assert_results_close(first, second, rtol=0.0):
    def compare_arrays(a, b):
        np.testing.assert_allclose(a, b, rtol=rtol, atol=rtol / 100)

    fields = ({name: value for name, value in vars(result).items() if name != "_model"} for result in (first, second))
    attributes.map_arrays(compare_arrays, *fields)


class Exponential(fastem.Family):
    def log_density(self, X, params):
        return np.log(params[0]) - X * params[0]

    def summarize(self, X, resp, params):
        return (resp.T @ X[:, 0],)

    def maximize(self, sums, counts):
        return (counts / sums[0],)

    def n_parameters(self, params):
        return len(params[0])

    def sample(self, params, components, rng):
        return rng.exponential(1 / params[0][components])[:, None]


@pytest.mark.parametrize("covariance_type", ["full", "diag", "tied", "tied-spherical"])
def test_standard_errors_of_separated_clusters(covariance_type):
    X = make_two_clusters()
    model = fastem.GaussianMixture(2, covariance_type=covariance_type, random_state=0).fit(X)
    before, result = pickle.dumps(model), run_bootstrap(model, X, 1000)
    clusters = [X[model.predict(X) == k] for k in range(2)]
    expected = [cluster.std(0) / np.sqrt(len(cluster)) for cluster in clusters]
    np.testing.assert_allclose(result.standard_errors["means_"], expected, rtol=0.1)
    np.testing.assert_allclose(result.standard_errors["weights_"], np.sqrt(2 / 9 / N_ROWS), rtol=0.1)
    assert list(result.intervals) == ["weights_", "means_", "covariances_"]
    for name, (low, high) in result.intervals.items():
        assert low.shape == high.shape == result.standard_errors[name].shape == getattr(model, name).shape
        assert (low < getattr(model, name)).all() and (getattr(model, name) < high).all()
    assert (result.stability == 1).all() and pickle.dumps(model) == before


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        fastem.KMeans(2),
        fastem.KMeans(2, size_min=60),
        fastem.MiniBatchKMeans(2),
        fastem.BayesianGaussianMixture(2),
    ],
    ids=repr,
)
def test_standard_errors_of_centers(model):
    X = make_two_clusters()
    errors = run_bootstrap(model.set_params(random_state=0).fit(X), X, 100).standard_errors
    expected = 1 / np.sqrt(np.bincount(model.predict(X)))[:, None].repeat(2, 1)
    np.testing.assert_allclose(errors.get("cluster_centers_", errors.get("means_")), expected, rtol=0.3)


def test_kmedoids_and_precomputed_distances():
    X = make_two_clusters()
    result = run_bootstrap(fastem.KMedoids(2, random_state=0).fit(X), X, 10)
    assert (result.stability == 1).all() and result.standard_errors["cluster_centers_"].max() < 0.5
    distances = cdist(X, X)
    model = fastem.KMedoids(2, metric="precomputed", random_state=0).fit(distances)
    result = run_bootstrap(model, distances, 10)
    assert (result.stability == 1).all() and not result.standard_errors
    with pytest.raises(ValueError, match="must be square"):
        run_bootstrap(model, distances[:50])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_compiled_kmeans_matches_individual_fits(metric, monkeypatch):
    X = make_two_clusters(4) + np.array([3, -5])
    X[:3] = 0
    model = fastem.KMeans(2, metric=metric, random_state=0).fit(X)
    compiled = run_bootstrap(model, X, 20)
    monkeypatch.setattr(clusterers, "MAX_COMPILED_ELEMENTS", 0)
    individual = run_bootstrap(model, X, 20)
    np.testing.assert_allclose(
        compiled.intervals["cluster_centers_"], individual.intervals["cluster_centers_"], atol=1e-9
    )


@pytest.mark.slow
@pytest.mark.parametrize("missing", [0, 0.1])
def test_batched_runs_match_individual_runs(missing, monkeypatch):
    X = make_two_clusters(3)
    X[np.random.default_rng(1).random(X.shape) < missing] = np.nan
    model = fastem.GaussianMixture(2, random_state=0).fit(X)
    batched = run_bootstrap(model, X, 12)
    assert_results_close(batched, run_bootstrap(model.set_params(n_threads=1), X, 12))
    monkeypatch.setattr(dataset_runners, "MAX_COMPILED_ELEMENTS", 0)
    assert_results_close(batched, run_bootstrap(model, X, 12), rtol=1e-3)


@pytest.mark.parametrize("estimator_class", [fastem.GaussianMixture, fastem.KMeans])
@pytest.mark.parametrize("max_weight", [4, 100])
def test_integer_weights_equal_repeats(estimator_class, max_weight):
    X, weights = make_two_clusters(4), np.random.default_rng(0).integers(max_weight, size=N_ROWS)
    model = estimator_class(2, random_state=0).fit(X, sample_weight=weights)
    assert_results_close(
        run_bootstrap(model, X, 20, sample_weight=weights), run_bootstrap(model, X.repeat(weights, 0), 20)
    )


def test_fractional_weights_are_scale_invariant():
    X, weights = make_two_clusters(), np.random.default_rng(0).uniform(0.5, 2, N_ROWS)
    model = fastem.GaussianMixture(2, random_state=0).fit(X, sample_weight=weights)
    first, second = (run_bootstrap(model, X, 20, sample_weight=scale * weights) for scale in (1e-3, 1e3))
    assert_results_close(first, second, rtol=1e-6)


def compute_stability_by_refitting(model, X, n_resamples):
    """Return Hennig's stability (mean Jaccard index), computed with a full fit per resample."""
    members, rng, stabilities = model.predict(X) == [[0], [1]], np.random.default_rng(0), []
    for seed in range(n_resamples):
        refit = clone(model).set_params(random_state=seed).fit(rng.choice(X, len(X)))
        others = (refit.predict(X) == [[0], [1]])[:, None]
        jaccards = (members & others).sum(2) / (members | others).sum(2)
        stabilities.append(max(jaccards.trace(), jaccards[::-1].trace()) / 2)
    return np.mean(stabilities)


@pytest.mark.slow
@pytest.mark.parametrize("estimator_class", [fastem.KMeans, fastem.KMedoids, fastem.GaussianMixture])
def test_stability_matches_refitting(estimator_class):
    blobs = [make_two_clusters(0, seed) for seed in range(3)]
    fits = [(estimator_class(2, random_state=0).fit(X), X) for X in blobs]
    actual = np.mean([run_bootstrap(model, X, 30).stability for model, X in fits])
    assert actual == pytest.approx(np.mean([compute_stability_by_refitting(*fit, 20) for fit in fits]), abs=0.08)
    X = make_two_clusters(5)
    assert run_bootstrap(estimator_class(2, random_state=0).fit(X), X, 30).stability.min() > 0.95


@pytest.mark.parametrize("estimator_class", [fastem.KMeans, fastem.GaussianMixture])
def test_singleton_cluster_stability(estimator_class):
    X = make_two_clusters(0)
    X[0] = 1000
    assert run_bootstrap(estimator_class(2, random_state=0).fit(X), X, 40).stability[1] == pytest.approx(
        1 - np.exp(-1), abs=0.2
    )


def test_discrete_mixtures():
    X = make_two_classes()
    model = fastem.BernoulliMixture(2, random_state=0).fit(X)
    result = run_bootstrap(model, X)
    expected = np.sqrt(model.probs_ * (1 - model.probs_) / (N_ROWS * model.weights_[:, None]))
    np.testing.assert_allclose(result.standard_errors["probs_"], expected, rtol=0.35)
    np.testing.assert_allclose(run_bootstrap(model, sp.csr_array(X)).standard_errors["probs_"], expected, rtol=0.35)

    frame = pd.DataFrame(np.array(["a", "b", "c"])[make_two_classes(3).astype(int)], columns=list("uvwxyz"))
    model = fastem.CategoricalMixture(2, random_state=0).fit(frame)
    low, high = run_bootstrap(model, frame).intervals["probs_"]
    assert all((a <= b).all() and (b <= c).all() for a, b, c in zip(low, model.probs_, high, strict=True))


def test_noise_student_and_decomposed_covariances():
    X = make_two_clusters()
    for model in fastem.StudentMixture(2, "free"), fastem.GaussianMixture(2, covariance_type="VEV"):
        errors = run_bootstrap(model.set_params(random_state=0).fit(X), X, 60).standard_errors
        np.testing.assert_allclose(errors["means_"], 1 / np.sqrt(SIZES)[:, None].repeat(2, 1), rtol=0.3)
    X[:40] = np.random.default_rng(0).uniform(-20, 30, (40, 2))
    model = fastem.GaussianMixture(2, noise=True, random_state=0).fit(X)
    before, result = pickle.dumps(model), run_bootstrap(model, X, 60)
    assert result.standard_errors["noise_weight_"] == pytest.approx(np.sqrt(40 * 260 / N_ROWS**3), rel=0.3)
    assert result.stability.shape == (2,) and result.stability.min() > 0.95 and pickle.dumps(model) == before


def test_single_regression_matches_ols_errors():
    rng = np.random.default_rng(0)
    X, y = rng.normal(0, [1, 4], (N_ROWS, 2)), rng.normal(size=N_ROWS)
    model = fastem.RegressionMixture().fit(X, y)
    errors = run_bootstrap(model, X, y=y).standard_errors
    np.testing.assert_allclose(errors["coef_"][0], 1 / X.std(0) / np.sqrt(N_ROWS), rtol=0.2)
    y += np.repeat([3, -3], SIZES) * X[:, 1]
    assert run_bootstrap(fastem.RegressionMixture(2, random_state=0).fit(X, y), X, 20, y=y).stability.min() > 0.9
    with pytest.raises(ValueError, match="y"):
        run_bootstrap(model, X)


def test_mixed_type_frames():
    frame = pd.DataFrame(make_two_clusters(), columns=["u", "v"]).assign(
        kind=np.where(make_two_classes()[:, 0], "a", "b")
    )
    frame.loc[:9, "u"] = np.nan
    model = fastem.MixedMixture(2, random_state=0).fit(frame)
    errors = run_bootstrap(model, frame).standard_errors
    np.testing.assert_allclose(errors["means_"], 1 / np.sqrt(SIZES)[:, None].repeat(2, 1), rtol=0.3)
    np.testing.assert_allclose(errors["probs_"][0][:, 0], np.sqrt(model.probs_[0].prod(1) / SIZES), rtol=0.2)
    assert fastem.select(model, frame, range(1, 4), "lrt", n_resamples=39).best_.n_components == 2
    result = run_bootstrap(fastem.KMedoids(2, metric="gower", random_state=0).fit(frame), frame, 5)
    assert np.isnan(result.standard_errors["cluster_centers_"][:, 1:]).tolist() == [[False, True]] * 2


@pytest.mark.slow
def test_custom_family():
    X = np.random.default_rng(0).exponential(np.repeat([1, 1000], SIZES))[:, None]
    model = fastem.Mixture(Exponential(), 2, random_state=0).fit(X)
    (errors,) = run_bootstrap(model, X, 40).standard_errors["params_"]
    np.testing.assert_allclose(errors, model.params_[0] / np.sqrt(N_ROWS * model.weights_), rtol=0.35)
    assert fastem.select(model, X, range(1, 4), "lrt", n_resamples=19).best_.n_components == 2


def test_fixed_parameters_and_from_parameters():
    X = make_two_clusters(3)
    model = fastem.GaussianMixture(2, means_init=[[0, 0], [2.1, 2.1]], fixed="means", reg_covar=1e-6).fit(X)
    errors = run_bootstrap(model, X, 20).standard_errors
    assert not errors["means_"].any() and errors["weights_"].all()
    from_params = fastem.GaussianMixture.from_parameters(model.weights_, model.means_, model.covariances_)
    assert run_bootstrap(from_params, X, 20).standard_errors["means_"].all()


def test_empty_component_stability_is_nan():
    X = make_two_clusters()
    model = fastem.BayesianGaussianMixture(4, random_state=0).fit(X)
    stability = run_bootstrap(model, X, 10).stability
    np.testing.assert_array_equal(np.isnan(stability), np.bincount(model.predict(X), minlength=4) == 0)


def test_cluster_matching_by_overlap():
    swapped, contested = [[1, 9, 0], [8, 0, 0], [0, 0, 0]], [[9, 1, 0], [5, 0, 0], [0, 0, 5]]
    matched_indices, jaccards = matching.match_clusters(np.array([swapped, contested], float))
    assert matched_indices.tolist() == [[1, 0], [0, 1]]
    np.testing.assert_allclose(jaccards, [[9 / 10, 8 / 9], [9 / 15, 0]])


@pytest.mark.parametrize("function", [np.copy, np.square])
def test_batched_attributes_match_individual(function):
    params = np.random.default_rng(0).random((5, 2, 3))
    params[:4, :, 1] = 1  # a parameter at its bound in all runs but one

    def export_attributes(run_params):
        return {"a": run_params[:, 1], "b": [function(run_params[0, 2]), run_params.T]}

    actual = attributes.compute_batch_attributes(export_attributes, params)
    np.testing.assert_array_equal(actual["a"], params[:, :, 1])
    np.testing.assert_array_equal(actual["b"][0], function(params[:, 0, 2]))
    np.testing.assert_array_equal(actual["b"][1], params.swapaxes(1, 2))


def test_file_and_dask_size_limit(tmp_path, monkeypatch):
    X = make_two_clusters(4)
    np.save(tmp_path / "X.npy", X)
    model = fastem.GaussianMixture(2, random_state=0).fit(X)
    sources = da.from_array(X, (70, 2)), fastem.scan(tmp_path / "X.npy")
    for source in sources:
        assert_results_close(run_bootstrap(model, source, 10), run_bootstrap(model, X, 10))
    monkeypatch.setattr(populations, "MAX_ELEMENTS", 100)
    for source in sources:
        with pytest.raises(ValueError, match="600 values, and the limit is 100"):
            run_bootstrap(model, source)


def test_invalid_input():
    X = make_two_clusters()
    model = fastem.KMeans(2, random_state=0).fit(X)
    for arguments, message in [
        ({"n_resamples": 1}, "n_resamples must be at least 2"),
        ({"level": 95}, "level must be a probability"),
        ({"y": X[:, 0]}, "KMeans has none"),
        ({"sample_weight": np.full(N_ROWS, 1e20)}, "too many to draw"),
        ({"X": X[:, :1]}, "expecting 2 features"),
        ({"X": X[:1]}, "n_samples=1"),
        ({"model": fastem.KMeans()}, "not fitted"),
        ({"model": fastem.GaussianMixture()}, "not fitted"),
    ]:
        with pytest.raises(ValueError, match=message):
            fastem.bootstrap(**{"model": model, "X": X} | arguments)
    with pytest.raises(TypeError, match="mixtures or clusterers"):
        fastem.bootstrap(fastem.BayesianRidge(), X)


@pytest.mark.slow
@pytest.mark.parametrize("label", ["2 Gaussians 4 deviations apart, 500 x 2", "2 Poisson components, 300 x 2"])
def test_interval_coverage(label):
    coverages = uncertainty.measure_coverage(uncertainty.COVERED[label](), 40)
    assert 0.89 < np.mean(list(coverages.values())) < 0.99
