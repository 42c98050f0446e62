"""Log-normal and negative binomial columns in a `MixedMixture`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

import fastem

COLUMNS = {"lognormal": ["spend"], "negative_binomial": ["visits"]}
LOG_MEANS, ZERO_PROBS = np.array([1.0, 4, 7]), np.array([0.4, 0.1, 0.02])
COUNT_MEANS, DISPERSIONS = np.array([2.0, 30, 400]), np.array([0.5, 0.2, 0.1])


def make_segments(n_rows=1500, seed=0, missing_fraction=0.0):
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, n_rows, p=[0.5, 0.3, 0.2])
    spend = rng.lognormal(LOG_MEANS[labels], 0.8) * (rng.random(n_rows) > ZERO_PROBS[labels])
    visits = rng.negative_binomial(1 / DISPERSIONS[labels], 1 / (1 + (DISPERSIONS * COUNT_MEANS)[labels]))
    X = pd.DataFrame({"spend": spend, "visits": visits.astype(float)})
    return X.mask(rng.random(X.shape) < missing_fraction), labels


def fit_segments(X, n_components=3, **arguments):
    return fastem.MixedMixture(n_components, COLUMNS, random_state=0, **arguments).fit(X)


def compute_count_log_probs(counts, means, dispersions):
    return stats.nbinom.logpmf(counts, 1 / dispersions, 1 / (1 + dispersions * means))


def compute_joint_log_probs(model, X):
    spend, visits = X[["spend"]].to_numpy(), X[["visits"]].to_numpy()
    positive = stats.lognorm.logpdf(spend, np.sqrt(model.log_variances_.T), scale=np.exp(model.log_means_.T))
    amounts = np.where(spend == 0, np.log(model.zero_probs_.T), positive + np.log1p(-model.zero_probs_.T))
    counts = compute_count_log_probs(visits, model.count_means_.T, model.dispersions_.T)
    return np.log(model.weights_) + np.where(np.isnan(spend), 0, amounts) + np.where(np.isnan(visits), 0, counts)


@pytest.mark.parametrize("missing_fraction", [0, 0.2])
def test_densities_match_scipy(missing_fraction):
    X, _ = make_segments(missing_fraction=missing_fraction)
    model = fit_segments(X)
    log_probs = compute_joint_log_probs(model, X)
    assert_allclose(model.score_samples(X), special.logsumexp(log_probs, 1), atol=1e-9)
    assert_allclose(model.predict_proba(X), special.softmax(log_probs, 1), atol=1e-9)
    assert model.lower_bound_ == pytest.approx(model.score(X))
    assert model.n_parameters_ == 2 + 3 * 5


@pytest.mark.parametrize("seed", range(3))
def test_planted_segments_are_recovered(seed):
    X, labels = make_segments(3000, seed)
    model = fit_segments(X)
    assert np.mean(model.predict(X) == labels) > 0.97
    assert_allclose(model.log_means_[:, 0], LOG_MEANS, atol=0.12)
    assert_allclose(model.zero_probs_[:, 0], ZERO_PROBS, atol=0.04)
    assert_allclose(model.count_means_[:, 0], COUNT_MEANS, rtol=0.1)
    assert_allclose(model.dispersions_[:, 0], DISPERSIONS, rtol=0.3)


def test_select_finds_the_planted_count():
    X, _ = make_segments(600)
    result = fastem.select(fastem.MixedMixture(columns=COLUMNS, random_state=0), X, n_components=range(1, 6))
    assert result.best_.n_components == 3


@pytest.mark.parametrize("dispersion", [1e-3, 0.1, 1, 20])
@pytest.mark.parametrize("mean", [0.3, 5, 300, 1e6])
def test_dispersion_maximizes_the_likelihood(mean, dispersion):
    counts = np.random.default_rng(0).negative_binomial(1 / dispersion, 1 / (1 + dispersion * mean), 500)
    model = fastem.MixedMixture(1, {"negative_binomial": [0]}, tol=1e-10).fit(counts[:, None])
    best = optimize.minimize_scalar(
        lambda log: -compute_count_log_probs(counts, counts.mean(), np.exp(log)).mean(), bounds=(-12, 6)
    )
    assert model.lower_bound_ == pytest.approx(-best.fun, abs=1e-5)
    assert np.diff(model.history_).min(initial=0) > -1e-7


def test_underdispersed_counts_are_poisson():
    counts = np.random.default_rng(0).binomial(200, 0.5, (300, 1))
    model = fastem.MixedMixture(1, {"negative_binomial": [0]}).fit(counts)
    assert model.dispersions_ == 0
    assert_allclose(model.score_samples(counts), stats.poisson.logpmf(counts[:, 0], counts.mean()))


def test_column_without_zeros_is_gaussian_in_its_logarithm():
    amounts = np.random.default_rng(0).lognormal(3, 2, (200, 1))
    model = fastem.MixedMixture(1, {"lognormal": [0]}).fit(amounts)
    assert model.zero_probs_ == 0
    assert model.n_parameters_ == 2
    assert_allclose(
        [model.log_means_.item(), model.log_variances_.item()], [np.log(amounts).mean(), np.log(amounts).var()]
    )
    assert -15 < model.score_samples([[0.0]])[0] < -10


@pytest.mark.parametrize("spend", [0.0, 9.99])
def test_constant_columns_give_a_finite_fit(spend):
    X = make_segments(200)[0].assign(spend=spend)
    model = fit_segments(X, 2)
    assert np.isfinite(model.score_samples(X)).all()
    assert model.impute(X[:1].assign(spend=np.nan))["spend"].item() == pytest.approx(spend, abs=1e-3)


def test_samples_imputations_and_summaries_are_in_original_units():
    X, _ = make_segments()
    model = fit_segments(X)
    spend_means = ((1 - model.zero_probs_) * np.exp(model.log_means_ + model.log_variances_ / 2))[:, 0]
    rows, components = model.sample(30_000)
    drawn = pd.DataFrame(rows.astype(float)).groupby(components)
    assert_allclose(drawn.mean(), np.column_stack([spend_means, model.count_means_]), rtol=0.05)
    assert_allclose(
        drawn.var()[1], (model.count_means_ * (1 + model.dispersions_ * model.count_means_))[:, 0], rtol=0.1
    )
    incomplete = X[:20].assign(spend=np.nan)
    assert_allclose(model.impute(incomplete)["spend"], model.predict_proba(incomplete) @ spend_means)
    columns = {column["name"]: column for column in model.summary(X).to_dict()["columns"]}
    assert_allclose(columns["spend"]["centres"], spend_means)


def test_stream_is_close_to_fit_and_survives_reloading(tmp_path):
    X, _ = make_segments(3000)
    model = fastem.MixedMixture(3, COLUMNS, random_state=0)
    for start in range(0, len(X), 100):
        model.partial_fit(X[start : start + 100])
        if start == 1000:
            fastem.save(model, tmp_path / "model.fastem")
            loaded = fastem.load(tmp_path / "model.fastem")
            assert_array_equal(loaded.score_samples(X), model.score_samples(X))
            model = loaded
    assert model.score(X) > fit_segments(X).score(X) - 0.01


def test_bootstrap_gives_the_error_of_a_log_mean():
    X, labels = make_segments()
    errors = fastem.bootstrap(fit_segments(X), X, 60, random_state=0).standard_errors
    assert errors["log_means_"][2, 0] == pytest.approx(0.8 / np.sqrt(np.sum(labels == 2)), rel=0.3)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [("spend", -1, "log-normal column"), ("visits", 1.5, "negative binomial column"), ("visits", -1, "counts")],
)
def test_value_outside_the_support_is_rejected(column, value, message):
    X, _ = make_segments(50)
    X.loc[7, column] = value
    with pytest.raises(ValueError, match=f"{column}.*{message}"):
        fit_segments(X)


def test_summary_names_the_option_for_a_skewed_gaussian_column():
    X, _ = make_segments()
    (note,) = fastem.MixedMixture(3, {"poisson": ["visits"]}, random_state=0).fit(X).summary(X).fit["notes"]
    assert "MixedMixture(columns={'lognormal': ['spend']})" in note
    assert not fit_segments(X).summary(X).fit["notes"]


def test_summary_does_not_take_a_distant_cluster_or_an_indicator_for_skew():
    rng = np.random.default_rng(0)
    is_rare = rng.random(500) < 0.05
    X = np.column_stack([rng.normal(np.where(is_rare, 100, 10), 1), rng.random(500) < 0.05])
    assert not fastem.GaussianMixture(2, random_state=0).fit(X).summary(X).fit["notes"]


def test_probs_init_without_gaussian_columns_initializes_the_other_fields():
    X, labels = make_segments(300)
    X["plan"] = np.where(labels == 0, "basic", "pro")
    X = X[["spend", "plan"]]
    model = fastem.MixedMixture(2, {"lognormal": ["spend"]}, probs_init=[[[0.9, 0.1], [0.1, 0.9]]]).fit(X)
    assert np.isfinite(model.score(X))
