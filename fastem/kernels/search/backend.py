"""The search backend interface: the operations that the search needs on a dataset.

A Python backend implements `SearchBackend`. A compiled backend is a NamedTuple with the same attributes, which
registers the generic function of the same name for each method. The search calls only those functions.

`params_batch` is (n_runs, n_components, n_params), and `results` is (n_runs, N_RESULT_COLUMNS).
"""

from typing import NamedTuple, Protocol

import numpy as np

from ...engine.jit import serial_kernel
from ...engine.jit_functions import generic, jit_allocating
from ..arrays import take_rows
from ..mixture.split_merge_scores import SplitMergeScores

# Column indices of `results`. MAX_DECREASE is the objective's largest decrease in one iteration.
OBJECTIVE, IMPROVEMENT, N_ITER, CONVERGED, PENALIZED_LOG_LIKELIHOOD, MAX_DECREASE = range(6)
N_RESULT_COLUMNS = 6
MIN_INITIAL_WEIGHT = 1e-6  # a weight of 0 is a fixed point of EM
MAX_MULTIPLICITY = 16  # rows that repeat more often lie on a grid, for which the rounding penalty accounts


class SearchProblem(NamedTuple):
    """The sample size, cost and flags that control a search."""

    n_observations: float
    is_thorough: bool  # try random moves even if no split exceeds the overfitting threshold
    has_compact_components: bool  # no noise component, heavy tails or regressions
    n_parameters: float  # per component
    pass_cost: float  # per component
    tol: float


class SearchState(NamedTuple):
    """A fit's parameters, hard labels and split/merge scores."""

    params: np.ndarray  # (n_components, n_params)
    labels: np.ndarray  # (n_rows,), or empty if `params` is invalid
    scores: SplitMergeScores
    overfitting_threshold: float  # split improvement per unit of weight that fitting noise can explain
    is_well_separated: bool  # all clusters are far apart, and no split exceeds the threshold


class SearchBackend(Protocol):
    """A dataset and a distribution, with the operations from which the search is built."""

    problem: SearchProblem
    weights: np.ndarray  # (n_rows,): row weights, which sum to 1
    pass_count: np.ndarray  # (1,): the E-step passes made so far

    @property
    def points(self) -> np.ndarray:
        """Coordinates, (n_rows, d), in which similar rows are close."""

    @property
    def split_merge_inputs(self) -> tuple[np.ndarray, np.ndarray]:
        """Points in any units, and each feature's variance below which two clusters are indistinguishable."""

    def run_em(self, params_batch: np.ndarray, max_iter: int) -> np.ndarray:
        """Run EM in place on `params_batch`. Return the results, with PENALIZED_LOG_LIKELIHOOD not yet filled."""

    def score_candidates(self, params_batch: np.ndarray, results: np.ndarray) -> None:
        """Fill the PENALIZED_LOG_LIKELIHOOD column of `results`, with -inf where the objective is not finite."""

    def initialize_from_labels(self, labels: np.ndarray, base_params: np.ndarray) -> np.ndarray:
        """Return a batch of initial parameters from `labels`, (n_runs, n_rows).

        Rows labeled -1 take their responsibilities from `base_params`, (n_runs, n_components, n_params).
        """

    def draw_initializations(self, n_runs: int) -> np.ndarray:
        """Return up to `n_runs` random initializations, independent of any existing fit."""

    def assign_labels(self, params: np.ndarray) -> np.ndarray:
        """Return each row's most probable component under `params`, (n_rows,)."""

    def compute_residuals(self, params: np.ndarray) -> np.ndarray:
        """Return each row's signed residual from each regression, (n_components, n_rows); empty without regressions."""

    def adjust_scores(
        self, params: np.ndarray, labels: np.ndarray, scores: SplitMergeScores, overfitting_threshold: float
    ) -> bool:
        """Adjust `scores` in place for non-compact components. Return whether the fit may count as well separated."""

    def propose_model_moves(self, state: SearchState) -> np.ndarray:
        """Return a batch of initial parameters from the moves that only some models have; it may be empty."""

    def draw_uniforms(self, size: int) -> np.ndarray:
        """Return `size` random numbers in [0, 1)."""


@generic
def run_em(backend: SearchBackend, params_batch: np.ndarray, max_iter: int) -> np.ndarray:
    return backend.run_em(params_batch, max_iter)


@generic
def score_candidates(backend: SearchBackend, params_batch: np.ndarray, results: np.ndarray) -> None:
    backend.score_candidates(params_batch, results)


@generic
def initialize_from_labels(backend: SearchBackend, labels: np.ndarray, base_params: np.ndarray) -> np.ndarray:
    return backend.initialize_from_labels(labels, base_params)


@generic
def draw_initializations(backend: SearchBackend, n_runs: int) -> np.ndarray:
    return backend.draw_initializations(n_runs)


@generic
def assign_labels(backend: SearchBackend, params: np.ndarray) -> np.ndarray:
    return backend.assign_labels(params)


@generic
def compute_residuals(backend: SearchBackend, params: np.ndarray) -> np.ndarray:
    return backend.compute_residuals(params)


@generic
def adjust_scores(
    backend: SearchBackend,
    params: np.ndarray,
    labels: np.ndarray,
    scores: SplitMergeScores,
    overfitting_threshold: float,
) -> bool:
    return backend.adjust_scores(params, labels, scores, overfitting_threshold)


@generic
def propose_model_moves(backend: SearchBackend, state: SearchState) -> np.ndarray:
    return backend.propose_model_moves(state)


@generic
def draw_uniforms(backend: SearchBackend, size: int) -> np.ndarray:
    return backend.draw_uniforms(size)


@serial_kernel
def compute_multiplicity(weights: np.ndarray, n_observations: float) -> int:
    """Return how many of `n_observations` share one distinct row, as the upper quartile over the rows' `weights`.

    Repeats of a row determine no variance, so a component needs this many times more observations. Unlike a mean,
    the quartile is unaffected by one very frequent row. `weights` sums to 1.
    """
    for multiplicity in range(1, MAX_MULTIPLICITY):
        count = 0
        for weight in weights:
            count += weight * n_observations > multiplicity + 0.5
        if 4 * count < len(weights):
            return multiplicity
    return MAX_MULTIPLICITY


@jit_allocating
def repeat_params(params: np.ndarray, n_runs: int) -> np.ndarray:
    """Return a batch of `n_runs` copies of `params`."""
    return take_rows(params.reshape((1, *params.shape)), np.zeros(n_runs, np.intp))
