"""A pattern of missing values scores all reference draws only if one of its rows is in the tail."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import chi2

import fastem
from fastem.algorithms.mixture import tails


def make_model():
    return fastem.GaussianMixture.from_parameters([1], np.zeros((1, 3)), np.eye(3)[None])


def make_rows(probabilities):
    """Return rows with one missing value and the given tail probabilities."""
    return np.sqrt(chi2.isf(probabilities, 2))[:, None] * [0.6, 0.8, np.nan]


def test_probabilities_are_monotonic_accurate_and_independent_of_the_batch():
    expected = np.linspace(0.005, 1, 400)
    X = make_rows(expected)
    probabilities = make_model().tail_probability(X)
    assert (np.diff(probabilities) >= 0).all()
    assert_allclose(probabilities, expected, atol=0.03)
    assert_allclose(probabilities[:40], expected[:40], atol=0.006)
    model = make_model()
    assert_array_equal(model.tail_probability(X[200:]), probabilities[200:])
    assert_array_equal(model.tail_probability(X), probabilities)


@pytest.mark.parametrize(
    ("probability", "expected"), [(0.5, [tails.MIN_DRAWS]), (0.01, [tails.MIN_DRAWS, tails.MAX_DRAWS])]
)
def test_only_a_tail_row_scores_all_draws(probability, expected, monkeypatch):
    model, draw_counts, score_sample = make_model(), [], tails._score_reference_sample
    model.tail_probability(np.zeros((1, 3)))

    def count_draws(sample, *arguments):
        draw_counts.append(len(sample.rows))
        return score_sample(sample, *arguments)

    monkeypatch.setattr(tails, "_score_reference_sample", count_draws)
    model.tail_probability(make_rows(np.array([probability])))
    assert draw_counts == expected
