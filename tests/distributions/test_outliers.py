"""The noise component, the Student-t mixture and tail probabilities."""

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import kstest, multivariate_t, norm

import fastem

from ..oracles import (
    DATA_DIRECTORY,
    DTYPES,
    add_missing,
    compute_conditional,
    compute_gaussian_log_probs,
    compute_responsibilities,
    expand_covariances,
    make_blobs,
    make_counts,
    needs_data,
)

COVARIANCE_TYPES = ["full", "diag", "tied"]


def make_contaminated_data(n=600, d=4, seed=0):
    rng = np.random.default_rng(seed)
    return rng.permutation(np.vstack([make_blobs(n, d, 2, seed), rng.uniform(-15, 15, (n // 10, d))]))


def make_heavy_tailed_data(n=600, d=4, degrees=3, seed=0):
    rng = np.random.default_rng(seed)
    offsets = rng.normal(size=(n, d)) * np.sqrt(degrees / rng.chisquare(degrees, (n, 1)))
    return offsets + 6 * (np.arange(n) % 3 == 0)[:, None]


def compute_noise_log_probs(model, X, widths):
    covariances = expand_covariances(model.covariances_, model.covariance_type, *model.means_.shape)
    noise_log_prob = np.log(model.noise_weight_) - ~np.isnan(X) @ np.log(widths)
    return np.column_stack(
        [compute_gaussian_log_probs(X, model.weights_, model.means_.astype(float), covariances), noise_log_prob]
    )


def compute_student_log_probs(model, X):
    """Return the weighted log-densities and the latent scale weights u, both (n_rows, n_components)."""
    scales = expand_covariances(model.scales_, model.covariance_type, *model.means_.shape)
    log_probs, weights = np.tile(np.log(model.weights_, dtype=float), (len(X), 1)), np.ones((len(X), len(scales)))
    for pattern in np.unique(np.isnan(X), axis=0):
        rows, observed = (np.isnan(X) == pattern).all(1), ~pattern
        for k, degrees in enumerate(model.df_ if observed.any() else ()):
            offsets, scale = (X[rows] - model.means_[k].astype(float))[:, observed], scales[k][observed][:, observed]
            log_probs[rows, k] += multivariate_t(None, scale, degrees).logpdf(offsets)
            sq_distances = (offsets.T * np.linalg.solve(scale, offsets.T)).sum(0)
            weights[rows, k] = (degrees + observed.sum()) / (degrees + sq_distances)
    return log_probs, weights


@pytest.mark.parametrize(
    ("covariance_type", "missing_fraction", "dtype"),
    [
        *((covariance_type, 0, np.float64) for covariance_type in COVARIANCE_TYPES),
        ("full", 0.2, np.float64),
        ("full", 0, np.float32),
    ],
)
def test_noise_matches_oracle(covariance_type, missing_fraction, dtype):
    X = add_missing(make_contaminated_data(d=12 if covariance_type == "tied" else 4), missing_fraction).astype(dtype)
    tol = np.finfo(dtype).eps ** 0.5
    model = fastem.GaussianMixture(2, covariance_type=covariance_type, noise=True, random_state=0).fit(X)
    widths = np.nanmax(X, 0).astype(float) - np.nanmin(X, 0)
    log_probs = compute_noise_log_probs(model, X.astype(float), widths)
    np.testing.assert_allclose(model.score_samples(X), logsumexp(log_probs, 1), rtol=tol, atol=tol)
    np.testing.assert_allclose(model.predict_proba(X), compute_responsibilities(log_probs), atol=tol)
    np.testing.assert_allclose(model.predict_proba(X[:1]), compute_responsibilities(log_probs)[:1], atol=tol)
    np.testing.assert_array_equal(model.predict(X), np.array([0, 1, -1])[log_probs.argmax(1)])
    np.testing.assert_allclose(
        [*model.weights_, model.noise_weight_], compute_responsibilities(log_probs).mean(0), atol=1e-3
    )
    assert model.noise_volume_ == pytest.approx(widths.prod())
    assert np.diff(model.history_).min(initial=0) > -tol


def test_labeled_rows_are_not_noise():
    X = make_contaminated_data()
    labels = np.where(np.arange(len(X)) == abs(X).sum(1).argmax(), 0, -1)
    model = fastem.GaussianMixture(2, noise=True, random_state=0).fit(X, labels=labels)
    log_probs = compute_noise_log_probs(model, X, np.ptp(X, axis=0))
    assert model.lower_bound_ == pytest.approx(np.where(labels < 0, logsumexp(log_probs, 1), log_probs[:, 0]).mean())


def test_noise_sample_impute_and_condition():
    model = fastem.GaussianMixture.from_parameters([0.5, 0.3], [[0, 0], [9, 9]], [np.eye(2)] * 2, noise=400.0)
    X, labels = model.sample(20_000)
    np.testing.assert_allclose(np.bincount(labels + 1) / len(X), [0.2, 0.5, 0.3], atol=0.02)
    assert np.ptp(X[labels < 0], axis=0).prod() == pytest.approx(400, rel=0.01)
    np.testing.assert_allclose(model.impute([[1e3, np.nan]]), [[1e3, 4.5]])
    expected = model.score_samples([[3, 1.0]]) - model.score_samples([[3, np.nan]])
    np.testing.assert_allclose(model.condition(0, 3).score_samples([[1.0]]), expected)


@pytest.mark.slow
def test_select_finds_two_lines_in_noise():
    rng = np.random.default_rng(0)
    positions = rng.normal(0, 15, (2, 150))
    lines = [np.column_stack([x + sign * 25, sign * x]) for x, sign in zip(positions, (1, -1), strict=True)]
    X = np.vstack([np.vstack(lines) + rng.normal(0, 2, (300, 2)), rng.uniform(-70, 70, (600, 2))])
    assert fastem.select(fastem.GaussianMixture(noise=True, random_state=0), X).best_.n_components == 2


@pytest.mark.slow
@needs_data
@pytest.mark.parametrize("seed", range(3))
def test_select_completes_short_runs(seed):
    X = np.loadtxt(DATA_DIRECTORY / "chevron.csv", delimiter=",", skiprows=1, usecols=(0, 1))
    assert fastem.select(fastem.GaussianMixture(noise=True, random_state=seed), X).best_.n_components == 2


@pytest.mark.slow
@pytest.mark.parametrize("missing_fraction", [0, 0.2])
@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_student_fit_is_oracle_fixed_point(covariance_type, missing_fraction):
    X = add_missing(make_heavy_tailed_data(), missing_fraction)
    model = fastem.StudentMixture(2, "free", covariance_type, tol=1e-12, random_state=0).fit(X)
    log_probs, weights = compute_student_log_probs(model, X)
    np.testing.assert_allclose(model.score_samples(X), logsumexp(log_probs, 1), atol=1e-10)
    resp = compute_responsibilities(log_probs)
    scales = expand_covariances(model.scales_, covariance_type, 2, 4)
    expected = []
    for k, mean in enumerate(model.means_):
        filled, conditional_covariances = map(
            np.array, zip(*(compute_conditional(row, mean, scales[k]) for row in X), strict=True)
        )
        effective_weights = resp[:, k] * weights[:, k]
        np.testing.assert_allclose(effective_weights @ filled / effective_weights.sum(), mean, atol=1e-4)
        expected.append(
            (filled - mean).T * effective_weights @ (filled - mean)
            + np.tensordot(resp[:, k], conditional_covariances, 1)
        )
    expected = [sum(expected) / len(X)] * 2 if covariance_type == "tied" else expected / resp.sum(0)[:, None, None]
    np.testing.assert_allclose(scales, expected * np.eye(4) if covariance_type == "diag" else expected, atol=1e-4)
    best, degrees = model.score(X), model.df_
    for factors in ([1.01, 1], [0.99, 1], [1, 1.01], [1, 0.99]):
        model.df_ = degrees * factors
        assert model.score(X) < best


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("df", [4, "shared", "free"])
def test_student_objective_is_monotonic(df, dtype):
    X, tol = make_heavy_tailed_data().astype(dtype), 100 * np.finfo(dtype).eps
    model = fastem.StudentMixture(3, df, refine=False, accelerate=False, tol=0, max_iter=40, random_state=0).fit(X)
    assert np.diff(model.history_).min() > -tol
    np.testing.assert_allclose(model.score_samples(X), logsumexp(compute_student_log_probs(model, X)[0], 1), rtol=tol)
    assert model.n_parameters_ == 2 + 3 * 14 + {4: 0, "shared": 1, "free": 3}[df]


def test_degrees_of_freedom_are_clipped():
    assert fastem.StudentMixture().fit(np.random.default_rng(0).random((500, 2))).df_ == 200
    assert fastem.StudentMixture().fit(make_heavy_tailed_data(degrees=0.5)[1::3]).df_ == 1


@pytest.mark.slow
@pytest.mark.parametrize("batch_size", [7, 200])
@pytest.mark.parametrize("is_student", [False, True])
def test_partial_fit_and_files(is_student, batch_size, tmp_path):
    X = make_heavy_tailed_data(6000) if is_student else make_contaminated_data(6000)
    model = fastem.StudentMixture(2) if is_student else fastem.GaussianMixture(2, noise=True)
    model.set_params(random_state=0).partial_fit(X[:200])
    for start in range(200, len(X), batch_size):
        model.partial_fit(X[start : start + batch_size])
    fastem.save(model, tmp_path / "model")
    loaded, online_score = fastem.load(tmp_path / "model"), model.score(X)
    np.testing.assert_allclose(loaded.partial_fit(X).means_, model.partial_fit(X).means_, atol=0.02)
    np.save(tmp_path / "rows.npy", X)
    assert online_score > model.fit(X).score(X) - 0.05
    assert loaded.fit(fastem.scan(tmp_path / "rows.npy")).score(X) == pytest.approx(model.score(X), abs=1e-4)


@pytest.mark.parametrize("is_student", [False, True])
def test_partial_fit_separates_late_cluster_from_outliers(is_student):
    rng = np.random.default_rng(0)
    centers = np.array([[0, 0], [20, 0], [0, 20]])
    X = rng.normal(centers.repeat([900, 600, 300], 0))
    X[150::50] = rng.uniform(-500, 500, (33, 2))
    model = fastem.StudentMixture(3) if is_student else fastem.GaussianMixture(3, noise=True)
    for batch in np.split(X, 18):
        model.set_params(random_state=0).partial_fit(batch)
    np.testing.assert_allclose(model.means_[model.predict(centers)], centers, atol=0.5)


@pytest.mark.parametrize("name", ["GaussianMixture", "StudentMixture"])
def test_tail_probabilities_uniform_with_missing_values(name):
    model = getattr(fastem, name)(2, random_state=0).fit(make_heavy_tailed_data() / [1, 1, 3, 9])
    X = add_missing(model.sample(6000)[0], 0.3)
    probabilities, n_missing = model.tail_probability(X), np.isnan(X).sum(1)
    for count in range(3):
        assert kstest(probabilities[n_missing == count], "uniform").statistic < 0.05
    assert (probabilities[n_missing == 4] == 1).all()
    np.testing.assert_allclose(model.tail_probability(X[:5]), probabilities[:5])


def test_extreme_tail_probabilities_are_monotonic():
    model, values = fastem.GaussianMixture.from_parameters([1], [[0]], [[[1]]]), np.array([1, 2, 3, 4, 5, 8, 20.0])
    probabilities = model.tail_probability(values[:, None])
    assert (np.diff(probabilities) < 0).all()
    np.testing.assert_allclose(np.log(probabilities[:5]), np.log(2 * norm.sf(values[:5])), rtol=0.2)


def test_tail_probabilities_with_noise():
    rng = np.random.default_rng(0)
    X = np.r_[rng.normal(size=(300, 3)), rng.uniform(-90, 90, (60, 3))]
    model = fastem.GaussianMixture(1, noise=True, random_state=0).fit(X)
    probabilities = model.tail_probability(add_missing(model.sample(6000)[0], 0.1))
    assert [np.mean(probabilities < level) for level in (0.01, 0.1)] == pytest.approx([0.01, 0.1], rel=0.3)
    assert model.tail_probability([[500, 0, 0]]) < 1e-6


def test_count_tail_probabilities_are_calibrated():
    model = fastem.PoissonMixture(2, random_state=0).fit(make_counts(500, 3, 2, "poisson"))
    assert 0.03 < np.mean(model.tail_probability(model.sample(5000)[0]) <= 0.05) < 0.06
