"""The work of small searches and of long streams, counted in calls."""

from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastem
from fastem.algorithms.mixture.reservoir import Reservoir
from fastem.estimators import mixture_online
from fastem.kernels.search import stages


@pytest.mark.parametrize(("distance", "n_expected_searches"), [(4.2, 0), (1.5, 1)])
def test_random_search_runs_only_if_clusters_overlap(distance, n_expected_searches):
    X = np.random.default_rng(0).normal(size=(700, 3)) + distance / 2**0.5 * np.eye(3)[np.arange(700) % 3]
    with mock.patch.object(stages, "run_random_search", wraps=stages.run_random_search) as search:
        fastem.GaussianMixture(3, covariance_type="diag", random_state=0).fit(X)
    assert search.call_count == n_expected_searches


def test_stationary_stream_is_seldom_refitted_or_subsampled():
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 200_000, p=[0.7, 0.295, 0.005])
    X, model = rng.normal(size=(len(labels), 3)) + 10 * np.eye(3)[labels], fastem.GaussianMixture(3, random_state=0)
    with (
        mock.patch.object(mixture_online, "run_refit", wraps=mixture_online.run_refit) as refit,
        mock.patch.object(
            Reservoir, "subsample_rows", autospec=True, side_effect=Reservoir.subsample_rows
        ) as subsample,
    ):
        for batch in np.split(X, 200):
            model.partial_fit(batch)
    assert refit.call_count <= 5
    assert subsample.call_count <= 8
    rows, expected = model._online_state.reservoir.collect_rows(), np.bincount(labels)
    assert_allclose(np.bincount(rows.X.argmax(1), rows.weights), expected, rtol=0.1)
    assert_allclose(model.weights_ * len(X), expected, rtol=0.01)
