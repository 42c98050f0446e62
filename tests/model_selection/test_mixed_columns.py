"""`select` finds the clusters of one informative numeric column beside uninformative two-valued ones."""

from types import SimpleNamespace

import numpy as np
import pytest

import fastem
from fastem.kernels.search.candidate_selection import CandidateScores, select_best_candidate


def select_size(seed):
    rng = np.random.default_rng(seed)
    means = np.array([0, 60, 72, 160])[rng.integers(4, size=200)]
    X = np.column_stack([rng.normal(means), rng.integers(2, size=(200, 4))])
    return fastem.select(fastem.MixedMixture(random_state=seed), X, range(1, 9)).best_.n_components


@pytest.mark.slow
def test_best_size_is_planted_size():
    assert [select_size(seed) for seed in range(12)] == [4] * 12


def test_size_below_best_is_finished_if_its_short_run_is_poor():
    finished_criteria = [500.0, 300, 100, 120, 140]
    scorer = SimpleNamespace(finish_candidate=finished_criteria.__getitem__)
    short_run_criteria = np.array([500.0, 300, 320, 120, 140])
    scores = CandidateScores(short_run_criteria, np.full(5, 10.0), np.arange(1, 6), np.zeros(5, np.intp), False)
    assert select_best_candidate(scorer, scores) == 2
