"""`select` by likelihood-ratio tests, and its generation and filtering of candidates."""

import dask.array as da
import numpy as np
import pytest

import fastem
from benchmarks import uncertainty
from fastem.data.chunk import Chunk
from fastem.distributions.covariances import MCLUST_NAMES
from fastem.resampling import dataset_runners, likelihood_ratio, populations, simulation


def make_clusters(n_clusters, missing=0.0):
    return uncertainty.Problem(
        uncertainty.make_gaussian_mixture([1 / n_clusters] * n_clusters, 6, 2), 240, missing
    ).draw_rows(0)[0]


def select_by_lrt(X, n=range(1, 6), model=None, **options):
    return fastem.select(model or fastem.GaussianMixture(random_state=0), X, n, "lrt", **{"n_resamples": 39} | options)


@pytest.mark.parametrize("n_clusters", [1, 3])
def test_components_added_until_null_not_rejected(n_clusters):
    X = make_clusters(n_clusters)
    result = select_by_lrt(X)
    assert [row["n_components"] for row in result.table_] == list(range(1, n_clusters + 1))
    assert [row["p_value"] for row in result.table_[:-1]] == [1 / 40] * (n_clusters - 1)
    assert result.table_[-1]["p_value"] > 0.05 and result.best_params_ == {"n_components": n_clusters}
    assert result.best_.bic(X) == pytest.approx(result.table_[-1]["bic"]) and result.criterion == "lrt"


def test_statistic_is_twice_log_likelihood_difference():
    first, second = select_by_lrt(make_clusters(2)).table_
    assert first["lrt"] == pytest.approx(2 * (second["log_likelihood"] - first["log_likelihood"]), rel=0.01)


def test_all_rejected_and_grid_selection():
    assert select_by_lrt(make_clusters(3), [2, 1]).best_params_ == {"n_components": 2}
    result = select_by_lrt(make_clusters(2), covariance_type=["full", "tied-spherical"])
    assert result.best_params_ == {"n_components": 2, "covariance_type": "tied-spherical"} and len(result.table_) == 4


@pytest.mark.parametrize("missing", [0, 0.15])
def test_result_independent_of_threads_and_batching(missing, monkeypatch):
    X = make_clusters(2, missing)
    records = select_by_lrt(X).table_
    assert select_by_lrt(X, model=fastem.GaussianMixture(random_state=0, n_threads=1)).table_ == records
    monkeypatch.setattr(dataset_runners, "MAX_COMPILED_ELEMENTS", 0)
    monkeypatch.setattr(likelihood_ratio, "PROJECTION_WIDTH", 0)
    assert select_by_lrt(X).table_ == [pytest.approx(row, rel=1e-3) for row in records]


def test_integer_weights_and_dask_input():
    X, weights = make_clusters(2), np.random.default_rng(0).integers(3, size=240)
    repeated = X.repeat(weights, 0)
    expected = [pytest.approx(row, rel=1e-6) for row in select_by_lrt(repeated).table_]
    assert select_by_lrt(X, sample_weight=weights).table_ == expected
    assert select_by_lrt(da.from_array(repeated, (100, 2))).table_ == expected


def test_simulation_matches_observed_and_stops_early(monkeypatch):
    simulated, draw = [], likelihood_ratio.LikelihoodRatioTest._generate_datasets
    monkeypatch.setattr(
        likelihood_ratio.LikelihoodRatioTest,
        "_generate_datasets",
        lambda *arguments: simulated.append(draw(*arguments)) or simulated[-1],
    )
    X, weights = make_clusters(1, 0.1), np.random.default_rng(0).uniform(0.5, 2, 240)
    select_by_lrt(X, 1, sample_weight=weights, n_resamples=999)
    assert sum(batch.n_datasets for batch in simulated) < 500
    chunk = simulated[0].get_dataset(3)
    np.testing.assert_array_equal(np.isnan(chunk.X), np.isnan(X))
    np.testing.assert_array_equal(chunk.weights, weights)


def test_latent_classes():
    X = np.random.default_rng(0).binomial(2, np.repeat([0.2, 0.8], 150)[:, None], (300, 5))
    for model in fastem.CategoricalMixture(random_state=0), fastem.BinomialMixture(n_trials=2, random_state=0):
        assert select_by_lrt(X, model=model).best_.n_components == 2


@pytest.mark.slow
def test_level_and_power():
    p_values = uncertainty.compute_p_values(uncertainty.LEVEL["1 Gaussian, 200 x 2"](), 1, 100, 39)
    assert np.mean(p_values <= 0.05) < 0.11 and 0.35 < np.mean(p_values <= 0.5) < 0.65
    p_values = uncertainty.compute_p_values(uncertainty.POWER["2 Gaussians 3 apart, 200 x 2"](), 1, 20, 39)
    assert np.mean(p_values <= 0.05) > 0.5


def test_invalid_input(monkeypatch):
    X = make_clusters(2)
    for arguments, message in [
        ({"n_resamples": 10}, "no p-value can reach"),
        ({"significance": 5}, "significance must be a probability"),
        ({"y": X[:, 0]}, "GaussianMixture has none"),
        ({"model": fastem.BayesianGaussianMixture()}, "criterion must be"),
        ({"model": fastem.KMeans()}, "criterion must be"),
        ({"model": fastem.GaussianMixture(weights_init=[1], fixed="weights")}, "combined with fixed"),
    ]:
        with pytest.raises(ValueError, match=message):
            select_by_lrt(X, **arguments)
    monkeypatch.setattr(populations, "MAX_ELEMENTS", 1000)
    with pytest.raises(ValueError, match="4,800 values, and the limit is 1,000"):
        select_by_lrt(X, sample_weight=np.full(len(X), 10))


def test_infeasible_sizes_are_skipped():
    model = fastem.KMeans(size_min=50, size_max=130, random_state=0)
    assert [row["n_clusters"] for row in fastem.select(model, make_clusters(3)).table_] == [2, 3, 4]
    with pytest.raises(ValueError, match="need 300 rows"):
        fastem.select(model, make_clusters(3), [6, 7])


def test_all_covariance_types():
    def get_covariance_types(model, X):
        return [row["covariance_type"] for row in fastem.select(model, X, 1, covariance_type="all").table_]

    X = make_clusters(1)
    assert get_covariance_types(fastem.GaussianMixture(), X) == list(MCLUST_NAMES)
    assert len(get_covariance_types(fastem.GaussianMixture(), X[:, :1])) == 2
    assert len(get_covariance_types(fastem.BayesianGaussianMixture(), X)) == 6


def test_outliers_add_no_component():
    X = make_clusters(2)
    X[:30] = np.random.default_rng(0).uniform(-15, 20, (30, 2))
    assert select_by_lrt(X, model=fastem.GaussianMixture(noise=True, random_state=0)).best_.n_components == 2
    X = np.random.default_rng(0).standard_t(3, (300, 1)) + np.repeat([0, 12], 150)[:, None]
    assert select_by_lrt(X, model=fastem.StudentMixture(random_state=0)).best_.n_components == 2


def test_cluster_absorbed_by_noise_gets_component():
    rng = np.random.default_rng(2)
    X = rng.normal(size=(400, 3)) + np.repeat([[0, 0, 0], [9, 0, 3], [0, 9, -3]], [200, 130, 70], 0)
    X[::4] = rng.uniform(-4, 13, (100, 3))
    two = select_by_lrt(X, [2], model=fastem.GaussianMixture(noise=True, random_state=0))
    assert (two.best_.predict(X[330:]) == -1).mean() > 0.9
    assert two.table_[0]["lrt"] > 200 and two.table_[0]["p_value"] == 1 / 40


@pytest.mark.parametrize(
    ("model", "grid"),
    [
        (fastem.MixedMixture(), {"columns": [None, {"poisson": [0]}]}),
        (fastem.CategoricalMixture(), {"categories": [[[0, 1, 2, 3]]]}),
    ],
)
def test_grid_cannot_change_input_schema(model, grid):
    X = np.arange(30)[:, None] % 3
    with pytest.raises(ValueError, match="Set it on the estimator"):
        fastem.select(model, X, [1], **grid)
    with pytest.raises(ValueError, match="Set it on the estimator"):
        fastem.fit_groups(model, X[None], **grid)


@pytest.mark.parametrize("criterion", ["bic", "heldout", "lrt"])
def test_regression_mixture(criterion):
    rng = np.random.default_rng(0)
    X = rng.exponential(size=(300, 1))
    y = np.repeat([2, -1], 150) * X[:, 0] + rng.normal(0, 0.3, 300)
    result = fastem.select(fastem.RegressionMixture(random_state=0), X, range(1, 3), criterion, y=y, n_resamples=39)
    np.testing.assert_allclose(np.sort(result.best_.coef_[:, 0]), [-1, 2], atol=0.1)


def test_simulated_targets_use_observed_predictors():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 1)) + rng.normal(0, 0.3, (400, 2))
    y = X @ [1, 2] + rng.normal(0, 0.1, 400)
    X[:200, 1] = np.nan
    model, observed = fastem.RegressionMixture().fit(X, y), Chunk(np.column_stack([X, y]), has_missing=True)
    simulated = simulation.generate_datasets(observed, 10, *model._get_density(), rng).X
    np.testing.assert_array_equal(simulated[-400:, :-1], X)
    assert model.score(simulated[:, :-1], simulated[:, -1]) == pytest.approx(model.score(X, y), abs=0.06)
