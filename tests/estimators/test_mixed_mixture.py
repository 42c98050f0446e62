import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp
from sklearn.metrics import adjusted_rand_score

import fastem
from fastem import MixedMixture

from ..mixed_data import (
    CITIES,
    FRAME_FORMATS,
    INPUT_FORMATS,
    PLANS,
    convert_to_format,
    convert_to_objects,
    make_customers,
)
from ..oracles import DATA_DIRECTORY, compute_responsibilities

ROWS, TRUE_LABELS = make_customers()
POISSON_COLUMNS = {"poisson": ["visits"]}
REFERENCES = DATA_DIRECTORY / "models.json"


def fit_model(X=ROWS, k=3, columns=POISSON_COLUMNS, **options):
    return MixedMixture(k, columns, random_state=0, **options).fit(X)


@pytest.fixture(scope="module")
def model():
    return fit_model()


def convert_to_floats(rows, names):
    return rows[names].to_numpy(float, na_value=np.nan)


def compute_naive_log_probs(rows, weights, means, covariances, probs, rates):
    """Return weighted log-densities of shape (n_rows, n_components); `covariances` are full matrices."""
    log_probs = np.log(weights) + np.nansum(
        stats.poisson.logpmf(convert_to_floats(rows, ["visits"])[:, None], rates), 2
    )
    for one_hot, column_probs in zip(encode_one_hot(rows), probs, strict=True):
        log_probs += one_hot @ np.log(column_probs).T
    for i, x in enumerate(convert_to_floats(rows, ["spend", "age"])):
        observed = ~np.isnan(x)
        for k in range(len(weights)) if observed.any() else ():
            log_probs[i, k] += stats.multivariate_normal.logpdf(
                x[observed], means[k, observed], covariances[k][observed][:, observed]
            )
    return log_probs


def encode_one_hot(rows):
    categories = {"plan": PLANS, "member": [False, True], "city": CITIES}
    return [
        1.0 * (convert_to_objects(rows[[name]]) == np.array(column_categories, object))
        for name, column_categories in categories.items()
    ]


@pytest.mark.slow
@pytest.mark.parametrize("covariance_type", ["diag", "full"])
def test_textbook_steps(covariance_type):
    rng = np.random.default_rng(0)
    rows, row_weights = ROWS.dropna(subset=["spend", "age"])[:120], rng.random(120)
    X, counts = convert_to_floats(rows, ["spend", "age"]), convert_to_floats(rows, ["visits"])
    weights, means, covariances = np.full(3, 1 / 3), X[:3], np.tile(40 * np.eye(2), (3, 1, 1))
    probs, rates = [rng.dirichlet(np.full(n, 5), 3) for n in (3, 2, 4)], rng.uniform(2, 6, (3, 1))
    init = {"weights_init": weights, "means_init": means, "probs_init": probs, "rates_init": rates}
    init["covariances_init"] = covariances if covariance_type == "full" else covariances.diagonal(0, 1, 2)
    model = MixedMixture(3, POISSON_COLUMNS, covariance_type, smoothing=0, tol=0, max_iter=2, accelerate=False, **init)
    model.fit(rows, sample_weight=row_weights)
    for _ in range(2):
        resp = (
            compute_responsibilities(compute_naive_log_probs(rows, weights, means, covariances, probs, rates))
            * row_weights[:, None]
        )
        weights, means = resp.sum(0) / resp.sum(), resp.T @ X / resp.sum(0)[:, None]
        covariances = np.array([np.cov(X.T, aweights=component_resp, bias=True) for component_resp in resp.T])
        covariances *= 1 if covariance_type == "full" else np.eye(2)
        probs = [resp.T @ one_hot / (resp.T @ one_hot).sum(1, keepdims=True) for one_hot in encode_one_hot(rows)]
        rates = resp.T @ np.nan_to_num(counts) / (resp.T @ ~np.isnan(counts))
    assert_allclose(model.means_, means)
    assert_allclose(model.rates_, rates)
    assert_allclose(np.hstack(model.probs_), np.hstack(probs))
    log_probs = compute_naive_log_probs(ROWS, weights, means, covariances, probs, rates)
    assert_allclose(model.score_samples(ROWS), logsumexp(log_probs, 1))
    assert_allclose(model.predict_proba(ROWS), compute_responsibilities(log_probs), atol=1e-12)
    assert model.lower_bound_ == pytest.approx(model.score(rows, sample_weight=row_weights))
    assert model.n_parameters_ == 2 + 3 * (2 + (3 if covariance_type == "full" else 2) + 2 + 1 + 3 + 1)


@pytest.mark.slow
@pytest.mark.parametrize("input_format", INPUT_FORMATS)
def test_input_formats_give_same_fit(input_format, model, tmp_path):
    X = convert_to_format(input_format, ROWS, tmp_path)
    actual = fit_model(X, columns={"poisson": 2})
    expected = {"gaussian": ["spend", "age"], "categorical": ["plan", "member", "city"], "poisson": ["visits"]}
    assert actual.columns_ == expected or input_format == "objects"
    assert_allclose(actual.means_, model.means_, rtol=1e-4)
    assert_array_equal(np.asarray(actual.predict(X)), model.predict(ROWS))


def make_planted_frame(seed):
    """Return (frame, labels, columns) for clusters separated in a random subset of the three column types."""
    rng = np.random.default_rng(seed)
    k, n = rng.integers(2, 6), int(rng.choice([300, 800, 2500]))
    z, is_discriminative = (
        rng.choice(k, n, p=rng.dirichlet(np.full(k, 6))),
        rng.permutation([True, *(rng.random(2) < 0.5)]),
    )
    columns = {}
    for j in range(rng.integers(2, 5)):
        gaps = rng.permutation(k) * 5 * is_discriminative[0]
        columns[f"x{j}"] = (gaps[z] + rng.normal(size=n)) * 10.0 ** rng.integers(-2, 4)
    for j in range(rng.integers(5, 9)):
        typical = rng.permutation(k)[z] if is_discriminative[1] else rng.integers(k, size=n)
        columns[f"w{j}"] = np.array(list("abcde"))[np.where(rng.random(n) < 0.9, typical, rng.integers(k, size=n))]
    counts = [f"n{j}" for j in range(rng.integers(3, 6))]
    for name in counts:
        columns[name] = rng.poisson((1 + 2 * rng.permutation(k)[z] * is_discriminative[2]) ** 2)
    frame = pd.DataFrame(columns)
    return frame.mask(rng.random(frame.shape) < rng.choice([0, 0.1])), z, {"poisson": counts}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_planted_clusters(seed):
    rows, true_labels, columns = make_planted_frame(seed)
    assert adjusted_rand_score(true_labels, fit_model(rows, true_labels.max() + 1, columns).predict(rows)) > 0.95


def load_references():
    entries = json.loads(REFERENCES.read_text()) if REFERENCES.exists() else []
    return [entry for entry in entries if entry["estimator"] == "MixedMixture"]


@pytest.mark.slow
@pytest.mark.parametrize("entry", load_references(), ids=lambda entry: f"{entry['file']}-{entry['k']}")
def test_reference_fits(entry):
    rows = pd.read_csv(REFERENCES.parent / entry["file"])[entry["columns"]]
    model = MixedMixture(entry["k"], random_state=0, **entry["options"]).fit(rows)
    assert model.n_parameters_ == entry["n_parameters"]
    assert model.score(rows) * len(rows) > entry["log_likelihood"] - 0.05


@pytest.mark.slow
@pytest.mark.parametrize(
    ("column_type", "names", "equivalent"),
    [
        ("gaussian", ["spend", "age"], fastem.GaussianMixture(3, covariance_type="diag")),
        ("categorical", ["plan", "member", "visits"], fastem.CategoricalMixture(1)),
        ("poisson", ["visits"], fastem.PoissonMixture(2)),
    ],
)
def test_single_column_type_matches_dedicated_mixture(column_type, names, equivalent):
    model = fit_model(ROWS[names], equivalent.n_components, {column_type: names[::-1]})
    assert model.columns_[column_type] == names[::-1]
    assert model.bic(ROWS[names]) == pytest.approx(
        equivalent.set_params(random_state=0).fit(ROWS[names]).bic(ROWS[names])
    )


@pytest.mark.parametrize("input_format", [*FRAME_FORMATS, "dask"])
def test_impute_preserves_types(input_format, model, tmp_path):
    X = convert_to_format(input_format, ROWS, tmp_path)
    filled = model.impute(X)
    assert type(filled) is type(X)
    if input_format in ("polars", "arrow"):
        assert filled.schema == X.schema
    else:
        assert list(map(str, filled.dtypes)) == list(map(str, X.dtypes))
    filled = filled if input_format == "pandas" else filled.compute() if input_format == "dask" else filled.to_pandas()
    resp = model.predict_proba(ROWS)
    assert_allclose(filled.spend, ROWS.spend.fillna(pd.Series(resp @ model.means_[:, 0])))
    assert_array_equal(filled.visits, ROWS.visits.fillna(pd.Series((resp @ model.rates_[:, 0]).round())))
    assert_array_equal(filled.plan, ROWS.plan.fillna(pd.Series(PLANS[(resp @ model.probs_[0]).argmax(1)])))


@pytest.mark.slow
def test_sample_preserves_types(model):
    rows, components = model.sample(3000)
    assert [type(value) for value in rows[0]] == [float, str, int, bool, str, float]
    refitted = fit_model(pd.DataFrame(rows, columns=list(ROWS)))
    assert adjusted_rand_score(components, refitted.predict(pd.DataFrame(rows, columns=list(ROWS)))) > 0.95
    assert_allclose(refitted.rates_, model.rates_, rtol=0.1)


def test_unseen_category_is_missing(model):
    with pytest.warns(UserWarning, match="'Oulu' in column 'city'") as caught:
        scores = model.score_samples(ROWS.assign(city="Oulu", plan="gold").assign(plan=ROWS.plan))
    assert len(caught) == 1
    assert_allclose(scores, model.score_samples(ROWS.assign(city=None)))


@pytest.mark.slow
def test_partial_fit_learns_categories_across_saves(tmp_path):
    rows, true_labels = make_customers(3000)
    rows["city"] = np.where(np.arange(3000) < 1000, "Oslo", rows.city.astype(object))
    model = MixedMixture(3, POISSON_COLUMNS, random_state=0)
    for start in range(0, 3000, 200):
        fastem.save(model.partial_fit(rows[start : start + 200]), tmp_path / "model")
        model = fastem.load(tmp_path / "model")
    assert_array_equal(model.categories_[2], CITIES)
    assert adjusted_rand_score(true_labels, model.predict(rows)) > 0.9


def test_select_and_fit_groups(model):
    assert (
        fastem.select(MixedMixture(columns=POISSON_COLUMNS, random_state=0), ROWS, range(1, 6)).best_.n_components == 3
    )
    assert (
        fastem.select(MixedMixture(columns=POISSON_COLUMNS, random_state=0), ROWS, [1, 3], "heldout").best_.n_components
        == 3
    )
    both = pd.concat([ROWS.assign(shop="a"), make_customers(seed=1)[0].assign(shop="b")])
    fits = fastem.fit_groups(MixedMixture(3, POISSON_COLUMNS, random_state=0), both, "shop")
    assert_allclose(fits["a"].means_, model.means_)
    assert_array_equal(fits.predict(both), fits.labels_)


def test_vector_and_string_columns():
    rows = pd.DataFrame({"v": list(convert_to_floats(ROWS, ["spend", "age"])), "plan": ROWS.plan})
    model = fit_model(rows, columns=None)
    assert model.columns_["gaussian"] == ["v[0]", "v[1]"]
    assert np.isfinite(np.stack(model.impute(rows).v)).all()


@pytest.mark.slow
def test_numeric_categorical_dtype(tmp_path):
    rows = ROWS[["spend", "visits"]].dropna().astype({"visits": int}).astype({"visits": "category"})
    for X in (rows, convert_to_format("parquet", rows, tmp_path), convert_to_format("dask", rows, tmp_path)):
        assert fit_model(X, 1, None).columns_["categorical"] == ["visits"]


@pytest.mark.parametrize("input_format", ["pandas", "csv"])
@pytest.mark.parametrize("value", [-1, 2.5])
def test_invalid_count_raises(input_format, value, model, tmp_path):
    rows = ROWS.astype({"visits": float})
    rows.loc[117, "visits"] = value
    for call in (fit_model, model.predict):
        with pytest.raises(ValueError, match=f"{value} at row 117, column 'visits'. A Poisson column holds counts"):
            call(convert_to_format(input_format, rows, tmp_path))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"normal": ["age"]}, "each key of columns must be one of 'gaussian'"),
        ({"poisson": ["agee"]}, "'agee', which is not one"),
        ({"poisson": ["age"], "gaussian": [5]}, "twice"),
        ({"gaussian": ["plan"]}, r"the string '\w+' at row 0, column 'plan'"),
        (["age"], "must be a dict"),
    ],
)
def test_invalid_columns(columns, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit_model(columns=columns)


def test_non_categorical_string_columns():
    invalid_rows = ROWS.astype({"age": object})
    invalid_rows.loc[7, "age"] = "unknown"
    with pytest.raises(ValueError, match="'age' of X looks like measurements, but holds strings such as 'unknown'"):
        fit_model(invalid_rows)
    named_rows = ROWS.assign(name=[f"n{i}" for i in range(300)])
    with pytest.warns(UserWarning, match=r"'name' of X is left out \(identifier\)"):
        assert fit_model(named_rows, 1).n_features_in_ == 6
    with pytest.warns(UserWarning, match="Column 6 has 300 categories in 300 rows"):
        fit_model(convert_to_objects(named_rows), 1, None)


def test_only_means_init(model):
    assert_allclose(fit_model(means_init=model.means_[::-1]).means_, model.means_[::-1], atol=0.01)


@pytest.mark.parametrize("values", [[True, False, None], ["yes", "no", None]])
def test_categories_absent_from_first_batch(values):
    first, later = (pd.DataFrame({"x": [1.0, 2, 4], "b": column_values}) for column_values in ([None] * 3, values))
    model = MixedMixture(2).partial_fit(first).partial_fit(first)
    with pytest.raises(ValueError, match="Column 'b' holds categories"):
        model.partial_fit(later)
