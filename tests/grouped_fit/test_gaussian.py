"""The compiled path of `fit_groups` for Gaussian mixtures."""

import numpy as np
import pytest
from scipy.special import logsumexp

import fastem
from fastem.grouped_fit import scheduling

from ..oracles import add_missing, compute_gaussian_log_probs, compute_responsibilities, expand_covariances, make_blobs

SIZES = range(1, 6)


def make_datasets(n_groups, d=3, k=3, center_scale=3.0):
    return [
        make_blobs(size, d, k, seed, center_scale)
        for seed, size in enumerate(np.geomspace(60, 1500, n_groups).astype(int))
    ]


@pytest.mark.slow
@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_matches_oracle(covariance_type, dtype, tmp_path):
    X, keys = np.concatenate(make_datasets(4)).astype(dtype), np.repeat(range(4), list(map(len, make_datasets(4))))
    weights, model = (
        np.random.default_rng(0).integers(1, 4, len(X)),
        fastem.GaussianMixture(covariance_type=covariance_type, random_state=0),
    )
    fits = fastem.fit_groups(model, X, keys, n=SIZES, sample_weight=weights)
    assert not fits._packed.records.size
    fastem.save(fits, tmp_path / "fits")
    loaded = fastem.load(tmp_path / "fits")
    assert loaded.table_ == fits.table_
    np.testing.assert_array_equal(loaded.predict(X, keys), fits.labels_)
    for row in fits.table_:
        group_mask, fit = keys == row["group"], loaded[row["group"]]
        log_probs = compute_gaussian_log_probs(
            X[group_mask],
            fit.weights_,
            fit.means_,
            expand_covariances(fit.covariances_, covariance_type, *fit.means_.shape),
        )
        resp = compute_responsibilities(log_probs) * weights[group_mask, None]
        np.testing.assert_array_equal(fits.labels_[group_mask], log_probs.argmax(1))
        np.testing.assert_allclose(fit.means_, resp.T @ X[group_mask] / resp.sum(0)[:, None], atol=2e-3)
        assert row["log_likelihood"] == pytest.approx(weights[group_mask] @ logsumexp(log_probs, 1))
        assert row["bic"] == pytest.approx(fit.bic(X[group_mask], weights[group_mask]))
        assert (np.diff(fit.weights_) <= 0).all()
        assert fit.means_.dtype == dtype
        assert vars(fit).keys() - {"_columns"} == vars(model.fit(X[group_mask])).keys()


@pytest.mark.slow
@pytest.mark.parametrize(("d", "k", "center_scale"), [(1, 3, 4), (2, 3, 3), (3, 5, 1.5), (8, 4, 3)])
def test_quality_matches_select(d, k, center_scale):
    rows, model, grid = (
        make_datasets(20, d, k, center_scale),
        fastem.GaussianMixture(random_state=0),
        ["full", "diag", "VEI"],
    )
    actual = [row["bic"] for row in fastem.fit_groups(model, rows, n=SIZES, covariance_type=grid).table_]
    gaps = actual - np.array([fastem.select(model, X, SIZES, covariance_type=grid).best_.bic(X) for X in rows])
    assert np.mean(gaps < 0.1) >= 0.9


@pytest.mark.slow
def test_degenerate_groups_use_individual_fits(monkeypatch):
    rows = [make_blobs(80, 3, 2, seed) for seed in range(40)]
    rows[1][:, 0], rows[2][:, 2], rows[3], rows[4][5, 1], rows[5] = (
        7,
        rows[2][:, 0],
        add_missing(rows[3]),
        np.inf,
        rows[5][:1],
    )
    fits = fastem.fit_groups(fastem.GaussianMixture(2, random_state=0), rows)
    assert list(fits.failures_) == [4, 5]
    for group in (1, 2, 3):
        np.testing.assert_array_equal(fits[group].means_, fits.estimator_.fit(rows[group]).means_)
    monkeypatch.setattr(scheduling, "MIN_FITS_FOR_PROCESSES", 1)
    options = {"random_state": 0, "n_init": 2}
    serial, parallel = (fastem.fit_groups(fastem.GaussianMixture(2, n_threads=n, **options), rows) for n in (1, 2))
    assert serial.table_ == parallel.table_


def test_float32_overflow_promotes_dtype():
    X = make_blobs(100, 2, 2).astype(np.float32) * np.array([1e30, 1, 1e-25], np.float32)[:, None, None]
    for rows, model in zip(X, fastem.fit_groups(fastem.GaussianMixture(1), X).values(), strict=True):
        individual = fastem.GaussianMixture(1).fit(rows)
        assert model.means_.dtype == individual.means_.dtype
        np.testing.assert_allclose(model.covariances_, individual.covariances_, rtol=1e-4)
