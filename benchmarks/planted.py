"""Problems with planted clusters, each with up to three traits that make fitting harder."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist
from sklearn.metrics import adjusted_rand_score

SEPARATION = 13  # standard deviations between the two closest centers
MIN_RAND_INDEX = 0.98  # the adjusted Rand index above which the clusters count as recovered
UNSCORED = -1  # the label of outliers and ambiguous rows; it counts toward `PlantedProblem.k`
COVARIANCE_TYPES = "full", "tied", "diag", "spherical", "tied-diag", "tied-spherical"
DECOMPOSED_TYPES = "VEI", "EVI", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV"


@dataclass
class PlantedProblem:
    X: np.ndarray
    labels: np.ndarray
    rng: np.random.Generator
    traits: list[str] = field(default_factory=list)
    weights: np.ndarray | None = None
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def k(self) -> int:
        return len(np.unique(self.labels))

    def select_rows(self, rows: np.ndarray) -> None:
        self.X, self.labels = self.X[rows], self.labels[rows]

    def draw_cluster_mask(self) -> np.ndarray:
        return self.labels == self.rng.integers(self.labels.max() + 1)

    def is_recovered_by(self, predicted: np.ndarray) -> bool:
        scored = self.labels != UNSCORED
        return adjusted_rand_score(self.labels[scored], predicted[scored]) > MIN_RAND_INDEX


def shrink_cluster(problem: PlantedProblem) -> None:
    rows = problem.draw_cluster_mask()
    problem.select_rows(~rows | (rows.cumsum() <= 25))


def correlate_columns(problem: PlantedProblem) -> None:
    d = problem.X.shape[1]
    problem.X = problem.X @ (
        np.linalg.qr(problem.rng.normal(size=(d, d)))[0] * 10 ** problem.rng.uniform(-1, 0, (d, 1))
    )


def tighten_cluster(problem: PlantedProblem) -> None:
    rows = problem.draw_cluster_mask()
    problem.X[rows] = problem.X[rows].mean(0) + (problem.X[rows] - problem.X[rows].mean(0)) * 10 ** problem.rng.uniform(
        -3, -0.7
    )


def flatten_cluster_column(problem: PlantedProblem) -> None:
    rows, column = problem.draw_cluster_mask(), problem.rng.integers(problem.X.shape[1])
    problem.X[rows, column] = problem.X[rows, column].mean()


def collapse_cluster(problem: PlantedProblem) -> None:
    rows = problem.draw_cluster_mask()
    problem.X[rows] = problem.X[rows].mean(0)


def duplicate_rows(problem: PlantedProblem) -> None:
    problem.select_rows(np.repeat(np.arange(len(problem.X)), problem.rng.integers(1, 3, len(problem.X))))


def round_columns(problem: PlantedProblem) -> None:
    step = problem.rng.choice([0.1, 0.5, 1, 2])
    columns = problem.rng.random(problem.X.shape[1]) < problem.rng.choice([0.5, 1])
    problem.X[:, columns] = step * np.round(problem.X[:, columns] / step)


def add_outlier(problem: PlantedProblem) -> None:
    row = problem.rng.choice([-1, 1], problem.X.shape[1]) * 10 ** problem.rng.uniform(3, 5)
    problem.X, problem.labels = np.vstack([problem.X, row]), np.append(problem.labels, UNSCORED)


def add_sum_column(problem: PlantedProblem) -> None:
    problem.X = np.column_stack([problem.X, problem.X.sum(1)])


def add_constant_column(problem: PlantedProblem) -> None:
    problem.X = np.insert(
        problem.X, problem.rng.integers(problem.X.shape[1] + 1), problem.rng.choice([0, 1, 2024]), axis=1
    )


def shift_columns(problem: PlantedProblem) -> None:
    problem.X = problem.X + 10 ** problem.rng.uniform(2, 4, problem.X.shape[1])


def scale_columns(problem: PlantedProblem) -> None:
    problem.X = problem.X * 10 ** problem.rng.uniform(-3, 3, problem.X.shape[1])


def cast_to_float32(problem: PlantedProblem) -> None:
    problem.X = problem.X.astype(np.float32)


def add_missing_values(problem: PlantedProblem) -> None:
    """Set at most one value a row to NaN. `draw_centers` keeps the clusters separated without any one column."""
    rows = np.flatnonzero(problem.rng.random(len(problem.X)) < 0.3)
    problem.X[rows, problem.rng.integers(problem.X.shape[1], size=len(rows))] = np.nan


def add_sampling_weights(problem: PlantedProblem) -> None:
    problem.weights = problem.rng.uniform(0.5, 1.5, len(problem.X)) * problem.rng.choice([1 / len(problem.X), 1, 1000])


# In the order in which they apply.
TRAITS: tuple[Callable[[PlantedProblem], None], ...] = (
    *(
        shrink_cluster,
        tighten_cluster,
        flatten_cluster_column,
        collapse_cluster,
        duplicate_rows,
        round_columns,
        correlate_columns,
        add_outlier,
        add_sum_column,
    ),
    *(add_constant_column, shift_columns, scale_columns, cast_to_float32, add_missing_values, add_sampling_weights),
)


def draw_centers(k: int, d: int, allows_missing: bool, rng: np.random.Generator) -> np.ndarray:
    column_subsets = [np.arange(d) != j for j in range(d)] if allows_missing else [np.ones(d, bool)]
    while True:
        centers = rng.normal(size=(k, d))
        min_distance = min(pdist(centers[:, columns]).min() for columns in column_subsets)
        if min_distance > 0.2:
            return centers * SEPARATION / min_distance


def apply_traits(problem: PlantedProblem, traits: list[Callable[[PlantedProblem], None]]) -> PlantedProblem:
    for trait in traits:
        trait(problem)
        problem.traits.append(trait.__name__)
    order = problem.rng.permutation(len(problem.X))
    problem.select_rows(order)
    return problem


def draw_traits(
    traits: list[Callable[[PlantedProblem], None]], rng: np.random.Generator
) -> list[Callable[[PlantedProblem], None]]:
    return [traits[index] for index in np.sort(rng.choice(len(traits), rng.integers(4), replace=False))]


def make_gaussian_problem(seed: int, covariance_type: str = "full", allows_missing: bool = True) -> PlantedProblem:
    """Return Gaussian clusters, with only those traits under which `covariance_type` still describes them."""
    rng, excluded = np.random.default_rng([seed, 1]), set() if allows_missing else {add_missing_values}
    if covariance_type not in ("full", "tied"):
        excluded |= {correlate_columns, add_sum_column}
    if covariance_type.endswith("spherical"):
        excluded |= {scale_columns}
    traits = draw_traits([trait for trait in TRAITS if trait not in excluded], rng)
    if (
        round_columns in traits and correlate_columns in traits
    ):  # after a rotation, the columns would no longer be rounded
        traits.remove(correlate_columns)
    has_missing = add_missing_values in traits
    k, d = int(rng.integers(2, 6)), int(rng.choice([1, 2, 2, 3, 4, 6, 10])) + 2 * has_missing
    labels = np.repeat(np.arange(k), rng.integers(60, 400, k))
    X = draw_centers(k, d, has_missing, rng)[labels] + rng.normal(size=(len(labels), d))
    return apply_traits(PlantedProblem(X, labels, rng), traits)


def make_discrete_problem(seed: int, family: str) -> PlantedProblem:
    """Return classes that each have frequent events in ten columns where the other classes have rare ones."""
    rng = np.random.default_rng([seed, 2])
    k = int(rng.integers(2, 6))
    labels = np.repeat(np.arange(k), rng.integers(60, 400, k))
    is_typical = (np.arange(10 * k + rng.integers(20)) // 10 == np.arange(k)[:, None])[labels]
    probabilities = np.where(is_typical, 0.9, rng.choice([0.002, 0.01, 0.03]))
    X = {
        "bernoulli": lambda: rng.binomial(1, probabilities),
        "binomial": lambda: rng.binomial(5, probabilities),
        "poisson": lambda: rng.poisson(4 * probabilities),
        "categorical": lambda: rng.binomial(1, probabilities) * rng.integers(1, 3, probabilities.shape),
    }[family]()
    problem = PlantedProblem(X.astype(float), labels, rng, options={"n_trials": 5} if family == "binomial" else {})
    return apply_traits(
        problem,
        draw_traits([shrink_cluster, duplicate_rows, cast_to_float32, add_missing_values, add_sampling_weights], rng),
    )
