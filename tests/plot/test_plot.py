"""Plots match the fitted model and the data."""

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from matplotlib.cbook import is_math_text
from matplotlib.text import Text
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import fastem
from fastem.plot.style import make_cluster_colors

from ..estimator_helpers import UNSUPERVISED, make_data, make_estimator
from ..mixed_data import make_customers
from ..oracles import make_blobs

matplotlib.use("Agg")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def get_legend_texts(ax):
    return [text.get_text() for text in (ax.get_legend().get_title(), *ax.get_legend().get_texts())]


def test_plots_match_model():
    X = make_blobs(50_000, 3, 3)
    model = make_estimator("GaussianMixture").fit(X)
    ax = fastem.plot.clusters(model, X, (2, 0))
    assert len(ax.collections[0].get_offsets()) == 20_000
    assert ax.patches[0].width * ax.patches[0].height == pytest.approx(4, rel=0.05)
    assert np.trapezoid(*fastem.plot.density(model, X).lines[0].get_data()[::-1]) == pytest.approx(1, abs=1e-3)
    assert_array_equal(fastem.plot.convergence(model).lines[0].get_ydata(), model.history_)
    classes = make_estimator("BernoulliMixture").fit(make_data("BernoulliMixture")[0])
    assert_array_equal(fastem.plot.profiles(classes).lines[1].get_ydata(), classes.probs_[1])


@pytest.mark.slow
@pytest.mark.parametrize("name", UNSUPERVISED)
def test_every_model(name):
    X = make_data(name, 300)[0]
    model = make_estimator(name).fit(X)
    fractions = np.bincount(model.predict(X)) / len(X)
    legend = ["fraction of rows", *(f"cluster {k} ({fraction:.1%})" for k, fraction in enumerate(fractions))]
    for draw in (fastem.plot.clusters, fastem.plot.density, fastem.plot.profiles):
        assert get_legend_texts(draw(model, X))[:4] == legend
    assert get_legend_texts(fastem.plot.profiles(model))[0] == ("mixture weight" if "Mixture" in name else "")
    assert fastem.plot.pairs(model, X, 2).shape == (2, 2)


def test_point_colors_match_legend(tmp_path):
    X, weights = make_blobs(300, 2, 3), np.arange(300) % 3
    model = make_estimator("KMeans").fit(X)
    np.save(tmp_path / "X.npy", X)
    ax = fastem.plot.clusters(model, fastem.scan(tmp_path / "X.npy", chunk_rows=70), sample_weight=weights)
    points, colors = (
        np.array(ax.collections[0].get_offsets()),
        np.array([handle.get_color() for handle in ax.get_legend().legend_handles]),
    )
    assert sorted(points[:, 0]) == sorted(X[weights > 0, 0])
    assert_allclose(ax.collections[0].get_facecolors()[:, :3], colors[model.predict(points), :3])
    assert f"{weights @ (model.labels_ == 0) / 300:.1%}" in get_legend_texts(ax)[1]


def test_default_columns_are_not_redundant():
    X, labels = np.random.default_rng(0).normal(size=(300, 80)), np.arange(300) % 3
    X[:, 50] += 40 * (labels == 0)
    X[:, 51] = 2 * X[:, 50] + X[:, 51] / 10
    X[:, 7] += 15 * (labels == 1)
    model = make_estimator("KMeans").fit(X)
    for rows in (X, sp.csr_array(X)):
        ax = fastem.plot.clusters(model, rows)
        assert (ax.get_xlabel(), ax.get_ylabel()) in (("column 50", "column 7"), ("column 51", "column 7"))
    axes = fastem.plot.pairs(model, X, [7, 50, 0])
    assert_array_equal(np.sort(axes[2, 1].collections[0].get_offsets(), 0), np.sort(X[:, [50, 0]], 0))


def test_profiles_use_common_scale():
    X = make_blobs(300, 3, 3) * [1, 100, 0.01]
    model = make_estimator("GaussianMixture").fit(X)
    expected = (model.means_ - X.mean(0)) / X.std(0)
    for ax in (fastem.plot.profiles(model), fastem.plot.profiles(model, X)):
        assert_allclose([line.get_ydata() for line in ax.lines[:3]], expected, atol=1e-3)


def test_many_clusters_and_columns():
    X = make_blobs(600, 100, 25)
    model = make_estimator("KMeans", 25).fit(X)
    assert fastem.plot.profiles(model, X).images[0].get_array().shape == (25, 48)
    assert [text.get_text() for text in fastem.plot.clusters(model, X).texts] == list(map(str, range(25)))


def test_labels_are_not_parsed_as_mathtext():
    X = pd.DataFrame({r"$\nonsense$": [r"$\a$", r"$\b$"] * 10, "_b": ["x", "y"] * 10})
    model = make_estimator("CategoricalMixture", 2).fit(X)
    for ax in (fastem.plot.profiles(model), fastem.plot.density(model, X), fastem.plot.pairs(model, X)[0, 0]):
        ax.figure.canvas.draw()
        labels = [text.get_text() for text in ax.figure.findobj(Text) if "nonsense" in text.get_text()]
        assert labels
        assert not any(map(is_math_text, labels))


def test_invalid_arguments():
    X = make_blobs(60, 3, 3)
    model = make_estimator("KMeans").fit(X)
    with pytest.raises(ValueError, match="columns must name 2"):
        fastem.plot.clusters(model, X, [0])
    with pytest.raises(ValueError, match="'height', which is not one"):
        fastem.plot.pairs(model, X, ["height"])
    with pytest.raises(TypeError, match="Gaussian or Student"):
        fastem.plot.ellipses(model)
    with pytest.raises(ValueError, match="precomputed"):
        fastem.plot.profiles(make_estimator("KMedoids", metric="precomputed").fit(cdist(X, X)))


def test_only_noise_is_gray():
    X = np.vstack([make_blobs(300, 2, 3), np.random.default_rng(0).uniform(-60, 60, (40, 2))])
    model = make_estimator("GaussianMixture", noise=True).fit(X)
    ax = fastem.plot.clusters(model, X)
    points, colors = np.array(ax.collections[0].get_offsets()), ax.collections[0].get_facecolors()
    assert_array_equal(np.ptp(colors[:, :3], axis=1) == 0, model.predict(points) == -1)
    assert get_legend_texts(ax)[-1].startswith("noise")
    assert np.ptp(make_cluster_colors(range(18))[:, :3], axis=1).min() > 0.1


def test_student_density_matches_score_samples():
    X = np.random.default_rng(0).standard_t(3, (300, 1))
    model = fastem.StudentMixture(1).fit(X)
    grid, heights = fastem.plot.density(model, X).lines[0].get_data()
    assert_allclose(np.log(heights), model.score_samples(grid[:, None]))


def test_regression_lines():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2))
    y = np.where(np.arange(200) < 120, 2, -3) * X[:, 1] + rng.normal(0, 0.1, 200)
    model = fastem.RegressionMixture(2, random_state=0).fit(X, y)
    ax = fastem.plot.clusters(model, X, y=y)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("column 1", "y")
    assert_allclose([np.polyfit(*line.get_data(), 1) for line in ax.lines], [[2, 0], [-3, 0]], atol=0.05)
    assert_array_equal(fastem.plot.profiles(model).lines[1].get_ydata(), model.coef_[1])


def test_mixed_model_column_mapping():
    frame = make_customers(missing=0)[0]
    model = make_estimator(
        "MixedMixture", columns={"gaussian": ["age"], "categorical": ["city"], "poisson": ["visits"]}
    )
    model.fit(frame)
    ellipse = fastem.plot.clusters(model, frame, ["spend", "age"]).patches[0]
    assert_allclose(ellipse.center, model.means_[0, ::-1])
    assert not fastem.plot.clusters(model, frame, ["spend", "plan"]).patches
    from_model, from_data = (fastem.plot.profiles(model, X).lines[0].get_ydata() for X in (None, frame))
    assert_allclose(from_model, from_data, atol=0.05)
