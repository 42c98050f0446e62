"""`weight_type`: the sample size that weights imply, in every path that uses it."""

import warnings

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastem
from fastem.data.weights import AmbiguousWeightsWarning, compute_weight_statistics

NOTICE_COUNTS = np.arange(10.0)[:, None]
DAY_COUNTS = np.array([162, 267, 271, 185, 111, 61, 27, 8, 3, 1])


def compute_effective_size(weights):
    return weights.sum() ** 2 / np.square(weights).sum()


def make_survey(seed=0, n_rows=500):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n_rows, 2)), np.exp(rng.normal(size=n_rows))


def infer_sample_size(model, *arguments):
    """Return the n in the penalty of BIC, which exceeds that of AIC by log(n) - 2 per parameter."""
    return np.exp((model.bic(*arguments) - model.aic(*arguments)) / model.n_parameters_ + 2)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_error_in_counts_changes_nothing(dtype):
    weights = np.nextafter(DAY_COUNTS.astype(dtype), np.inf)
    assert (weights != DAY_COUNTS).any()
    result = fastem.select(fastem.PoissonMixture(random_state=0), NOTICE_COUNTS, range(1, 4), sample_weight=weights)
    assert result.best_params_ == {"n_components": 2}
    assert result.best_.summary(NOTICE_COUNTS, weights).fit["n_rows"] == 1096
    model = fastem.PoissonMixture(1).fit(NOTICE_COUNTS, sample_weight=weights)
    errors = fastem.bootstrap(model, NOTICE_COUNTS, sample_weight=weights, random_state=0).standard_errors
    assert errors["rates_"].item() == pytest.approx(0.0487, rel=0.2)


@pytest.mark.parametrize("scale", [1e-200, 1e-9, 1, 1e9])
def test_sampling_weights_give_effective_size_at_any_scale(scale):
    _, weights = make_survey()
    statistics = compute_weight_statistics(weights * scale, len(weights))
    assert statistics.count_observations() == pytest.approx(compute_effective_size(weights))


@pytest.mark.parametrize("weight_type", ["auto", "frequency", "sampling"])
@pytest.mark.parametrize("are_integers", [False, True])
def test_weight_type_sets_sample_size(weight_type, are_integers):
    X, weights = make_survey()
    weights = np.ceil(weights) if are_integers else weights
    is_frequency = weight_type == "frequency" or (weight_type == "auto" and are_integers)
    expected = pytest.approx(weights.sum() if is_frequency else compute_effective_size(weights))
    model = fastem.GaussianMixture(weight_type=weight_type).fit(X, sample_weight=weights)
    assert infer_sample_size(model, X, weights) == expected
    assert infer_sample_size(model, da.from_array(X, (120, 2)), weights) == expected
    assert model.summary(X, weights).fit["bic"] == pytest.approx(model.bic(X, weights))
    assert model.summary(X, weights).fit["n_rows"] == pytest.approx(weights.sum() if is_frequency else len(X))

    variational = fastem.BayesianGaussianMixture(weight_type=weight_type).fit(X, sample_weight=weights)
    assert variational.mean_precision_.item() - variational.mean_precision_prior_ == expected

    regression = fastem.RegressionMixture(weight_type=weight_type).fit(X[:, :1], X[:, 1], weights)
    assert infer_sample_size(regression, X[:, :1], X[:, 1], weights) == expected

    fits = fastem.fit_groups(model, X, np.zeros(len(X)), n=[1], sample_weight=weights)
    assert fits.table_[0]["bic"] == pytest.approx(model.bic(X, weights))

    errors = fastem.bootstrap(model, X, sample_weight=weights, random_state=0).standard_errors
    assert_allclose(errors["means_"], expected.expected**-0.5, rtol=0.3)

    stream = fastem.BayesianGaussianMixture(weight_type=weight_type, random_state=0)
    for rows in np.split(np.arange(len(X)), [1, 2, 10, 200, 450]):
        stream.partial_fit(X[rows], sample_weight=weights[rows])
    assert stream.mean_precision_.item() - stream.mean_precision_prior_ == expected


def test_survey_weights_add_no_component():
    surveys, model = map(make_survey, range(10)), fastem.GaussianMixture(random_state=0)
    sizes = [fastem.select(model, X, range(1, 5), sample_weight=weights).best_.n_components for X, weights in surveys]
    assert sizes.count(1) >= 9


@pytest.mark.parametrize("seed", range(2))
def test_heldout_treats_frequency_weights_as_repeats(seed):
    rng = np.random.default_rng(seed)
    X = (rng.random((5000, 4)) < rng.choice([0.15, 0.85], (5000, 1))).astype(float)
    patterns, counts = np.unique(X, axis=0, return_counts=True)
    model = fastem.BernoulliMixture(random_state=0)
    weighted = fastem.select(model, patterns, [1, 2, 3], "heldout", sample_weight=counts).table_
    repeated = fastem.select(model, X, [1, 2, 3], "heldout").table_
    assert_allclose([row["heldout"] for row in weighted], [row["heldout"] for row in repeated], atol=0.004)


def test_large_integer_weights_on_continuous_rows_warn():
    X, weights = make_survey()
    weights = np.rint(1000 * weights)
    with pytest.warns(AmbiguousWeightsWarning, match="weight_type") as records:
        fastem.GaussianMixture().fit(X, sample_weight=weights)
    assert [record.filename for record in records] == [__file__]
    with pytest.warns(AmbiguousWeightsWarning) as records:
        fastem.fit_groups(fastem.StudentMixture(), X, np.arange(len(X)) % 2, sample_weight=weights)
    assert len(records) == 1


def test_unambiguous_weights_do_not_warn():
    X, weights = make_survey()
    counts, edges = np.histogram(np.random.default_rng(0).normal(size=100_000), 200)
    with warnings.catch_warnings(action="error"):
        fastem.GaussianMixture().fit(edges[:-1, None], sample_weight=counts)
        fastem.GaussianMixture().fit(X, sample_weight=np.ceil(weights))
        fastem.GaussianMixture().fit(X, sample_weight=1000 * weights)
        fastem.GaussianMixture(weight_type="sampling").fit(X, sample_weight=np.rint(1000 * weights))


def test_invalid_weight_type_raises():
    X, _ = make_survey()
    with pytest.raises(ValueError, match=r"weight_type.*'survey'"):
        fastem.GaussianMixture(weight_type="survey").fit(X)
    with pytest.raises(ValueError, match="weight_type cannot be in the grid"):
        fastem.select(fastem.GaussianMixture(), X, weight_type=["auto"])
