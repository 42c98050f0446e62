"""mclust's 14 covariance models."""

import numpy as np
import pytest
from scipy.linalg import expm
from scipy.optimize import minimize

import fastem
from fastem.distributions.covariances import MCLUST_ALIASES, MCLUST_NAMES

from ..oracles import add_missing, compute_gaussian_log_probs, compute_responsibilities, expand_covariances, make_blobs

DECOMPOSED_TYPES = [name for name in MCLUST_NAMES if name not in MCLUST_ALIASES]


def make_anisotropic_data(n=400, d=3, k=3, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(k, size=n)
    transforms = np.eye(d) + 0.4 * rng.normal(size=(k, d, d))
    return np.einsum("nij,nj->ni", transforms[labels], rng.normal(size=(n, d))) + 2 * rng.normal(size=(k, d))[labels]


def get_covariance_matrices(model):
    covariance_type = "diag" if model.covariance_type.endswith("I") else "full"
    return expand_covariances(model.covariances_, covariance_type, *model.means_.shape)


def assert_constraint(name, covariances):
    values = np.linalg.eigvalsh(covariances) if name[2] != "I" else covariances.diagonal(0, 1, 2)
    volumes = np.exp(np.log(values).mean(1))
    if name[0] == "E":
        np.testing.assert_allclose(volumes, volumes[0], rtol=1e-7)
    if name[1] == "E":
        np.testing.assert_allclose(values / volumes[:, None], (values / volumes[:, None])[[0] * len(values)], rtol=1e-7)
    if name[2] == "E":
        products = covariances @ covariances[0]
        np.testing.assert_allclose(products, products.swapaxes(1, 2), atol=1e-8 * abs(products).max())


def build_covariances(name, free_params, k, d):
    """Return (k, d, d) covariances of the mclust model `name` from its unconstrained `free_params`."""
    free_params, (rows, columns) = iter(free_params), np.triu_indices(d, 1)

    def take_params(letter, size):
        values = [[next(free_params) for _ in range(size)] for _ in range({"E": 1, "V": k, "I": 0}[letter])]
        return np.broadcast_to(values or 0.0, (k, size))

    volumes, shapes, angles = take_params(name[0], 1), take_params(name[1], d - 1), take_params(name[2], len(rows))
    generators = np.zeros((k, d, d))
    generators[:, rows, columns] = angles
    rotations = expm(generators - generators.swapaxes(1, 2))
    return rotations * np.exp(volumes + np.column_stack([shapes, -shapes.sum(1)]))[:, None] @ rotations.swapaxes(1, 2)


@pytest.mark.slow
@pytest.mark.parametrize("name", DECOMPOSED_TYPES)
def test_fit_matches_numerical_optimum(name):
    X = make_anisotropic_data()
    model = fastem.GaussianMixture(3, covariance_type=name, tol=1e-11, random_state=0).fit(X)
    fitted = get_covariance_matrices(model)
    resp = compute_responsibilities(compute_gaussian_log_probs(X, model.weights_, model.means_, fitted))
    scatters = np.array([np.cov(X.T, aweights=component_resp, bias=True) for component_resp in resp.T])

    def compute_loss(covariances):
        traces = np.trace(np.linalg.solve(covariances, scatters), axis1=1, axis2=2)
        return resp.mean(0) @ (np.linalg.slogdet(covariances)[1] + traces)

    size, rng = model.n_parameters_ - 2 - 9, np.random.default_rng(0)
    best = min(
        minimize(lambda x: compute_loss(build_covariances(name, x, 3, 3)), rng.normal(0, 0.3, size)).fun
        for _ in range(2)
    )
    assert best - 0.05 < compute_loss(fitted) < best + 1e-6
    assert_constraint(name, fitted)


@pytest.mark.parametrize("name", DECOMPOSED_TYPES)
@pytest.mark.parametrize("accelerate", [False, True])
def test_steps_are_monotonic_and_constrained(name, accelerate):
    X = add_missing(make_anisotropic_data(d=4, seed=1), 0.1)
    options = {"accelerate": accelerate, "refine": False, "tol": 0}
    for max_iter in (2, 7, 30):
        model = fastem.GaussianMixture(4, covariance_type=name, max_iter=max_iter, random_state=0, **options).fit(X)
        assert_constraint(name, get_covariance_matrices(model))
    assert np.diff(model.history_).min() > -1e-12
    log_probs = compute_gaussian_log_probs(X, model.weights_, model.means_, get_covariance_matrices(model))
    np.testing.assert_allclose(model.predict_proba(X), compute_responsibilities(log_probs), atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("name", DECOMPOSED_TYPES)
def test_partial_fit_save_and_condition(name, tmp_path):
    X = make_blobs(3000, 3, 3)
    batch_model, online_model = (fastem.GaussianMixture(3, covariance_type=name, random_state=0) for _ in range(2))
    for batch in np.array_split(X, 30):
        online_model.partial_fit(batch)
    assert online_model.score(X) > batch_model.fit(X).score(X) - 0.02
    assert_constraint(name, get_covariance_matrices(online_model))
    fastem.save(online_model, tmp_path / "model")
    np.testing.assert_array_equal(fastem.load(tmp_path / "model").score_samples(X), online_model.score_samples(X))
    conditioned_rows = np.column_stack([np.full(5, X[0, 0]), X[:5, 1:]])
    expected = batch_model.score_samples(conditioned_rows) - batch_model.score_samples([[X[0, 0], np.nan, np.nan]])
    np.testing.assert_allclose(batch_model.condition(0, X[0, 0]).score_samples(X[:5, 1:]), expected)


@pytest.mark.parametrize(("name", "alias"), MCLUST_ALIASES.items())
def test_mclust_aliases(name, alias):
    X = make_anisotropic_data()
    a, b = (
        fastem.GaussianMixture(2, covariance_type=covariance_type, random_state=0).fit(X)
        for covariance_type in (name, alias)
    )
    np.testing.assert_array_equal(a.covariances_, b.covariances_)


@pytest.mark.slow
def test_select_finds_planted_covariance_type():
    rng = np.random.default_rng(0)
    labels, rotations = rng.integers(3, size=900), np.linalg.qr(rng.normal(size=(3, 3, 3)))[0]
    X = np.einsum("nij,nj->ni", rotations[labels], rng.normal(size=(900, 3)) * [4, 1, 0.3]) + 9 * np.eye(3)[labels]
    selection = fastem.select(fastem.GaussianMixture(random_state=0), X, range(1, 6), covariance_type="all")
    assert selection.best_params_ == {"n_components": 3, "covariance_type": "EEV"}
    assert len(selection.table_) == 70


def test_variational_mixture_rejects_decomposed_types():
    with pytest.raises(ValueError, match="'VEV' has no conjugate prior"):
        fastem.BayesianGaussianMixture(2, covariance_type="VEV").fit(make_anisotropic_data())
