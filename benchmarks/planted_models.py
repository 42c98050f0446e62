"""Planted problems for noise, Student-t and regression mixtures. Rows with an ambiguous cluster are not scored."""

import numpy as np
from sklearn.metrics import adjusted_rand_score

from . import planted
from .planted import MIN_RAND_INDEX, UNSCORED, PlantedProblem

CORE_RADIUS = 5  # standard deviations from its center within which a heavy-tailed row is scored
MIN_INLIER_FRACTION = 0.9  # of the scored rows, which must not be labeled as noise
MIN_RESIDUAL_GAP = 6  # standard deviations between two regressions, above which a row is scored


def _draw_clusters(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    k, d = int(rng.integers(2, 7)), int(rng.choice([1, 2, 2, 3, 4, 6, 10]))
    labels = np.repeat(np.arange(k), rng.integers(60, 400, k) * rng.choice([1, 1, 1, 10]))
    return planted.draw_centers(k, d, False, rng)[labels], labels


def _apply_random_traits(problem: PlantedProblem) -> PlantedProblem:
    traits = [
        planted.duplicate_rows,
        planted.correlate_columns,
        planted.add_constant_column,
        planted.shift_columns,
        planted.scale_columns,
        planted.cast_to_float32,
        planted.add_sampling_weights,
    ]
    return planted.apply_traits(problem, planted.draw_traits(traits, problem.rng))


def make_noise_problem(seed: int) -> PlantedProblem:
    """Return Gaussian clusters with uniform outliers: many nearby, or a few distant ones."""
    rng = np.random.default_rng([seed, 3])
    centers, labels = _draw_clusters(rng)
    X, is_far = centers + rng.normal(size=centers.shape), rng.random() < 0.4
    n_noise = int(rng.integers(1, 20) if is_far else len(X) * rng.choice([0.02, 0.1, 0.3]))
    half_width = (np.ptp(X, axis=0) + 30) * (10 ** rng.uniform(0.5, 3) if is_far else 1)
    noise = X.mean(0) + half_width * rng.uniform(-1, 1, (n_noise, X.shape[1]))
    return _apply_random_traits(
        PlantedProblem(np.vstack([X, noise]), np.append(labels, [UNSCORED] * n_noise), rng, options={"noise": True})
    )


def make_student_problem(seed: int) -> PlantedProblem:
    rng = np.random.default_rng([seed, 4])
    (centers, labels), degrees = _draw_clusters(rng), rng.choice([1, 2, 3, 5, 30])
    offsets = rng.normal(size=centers.shape) * np.sqrt(degrees / rng.chisquare(degrees, (len(labels), 1)))
    labels = np.where(np.linalg.norm(offsets, axis=1) < CORE_RADIUS, labels, UNSCORED)
    return _apply_random_traits(
        PlantedProblem(centers + offsets, labels, rng, options={"df": str(rng.choice(["shared", "free"]))})
    )


def make_regression_problem(seed: int) -> PlantedProblem:
    """Return Gaussian, uniform, binary or clustered predictors, with the response as the last column."""
    rng = np.random.default_rng([seed, 5])
    k, d = int(rng.integers(2, 5)), int(rng.choice([1, 1, 2, 3, 5, 8]))
    labels = np.repeat(np.arange(k), rng.integers(60, 400, k) * rng.choice([1, 1, 1, 10]))
    n, variance = len(labels), str(rng.choice(["free", "tied"]))
    predictor_choices = [
        rng.normal(size=(n, d)),
        rng.uniform(-2, 2, (n, d)),
        rng.normal(size=(n, d)) / 9 + rng.integers(3, size=(n, d)),
    ]
    X = np.choose(rng.integers(3, size=d), predictor_choices)
    X[:, 1:] = np.where(rng.random(d - 1) < 0.2, X[:, 1:] > 0.5, X[:, 1:])
    predictions = X @ rng.normal(size=(d, k)) + rng.normal(size=k) * rng.choice([0, 1])
    gaps = abs(predictions - predictions[np.arange(n), labels, None]) + np.where(
        labels[:, None] == np.arange(k), np.inf, 0
    )
    max_deviation = (
        min(np.median(gaps[labels == label].min(1)) for label in range(k)) / MIN_RESIDUAL_GAP * rng.uniform(0.2, 1)
    )
    deviations = max_deviation * (rng.uniform(0.3, 1, k) if variance == "free" else np.ones(k))
    y = predictions[np.arange(n), labels] + deviations[labels] * rng.normal(size=n)
    labels = np.where(gaps.min(1) > MIN_RESIDUAL_GAP * max_deviation, labels, UNSCORED)
    problem = PlantedProblem(np.column_stack([X, y]), labels, rng, options={"variance": variance})
    traits = [planted.duplicate_rows, planted.shift_columns, planted.scale_columns, planted.add_sampling_weights]
    return planted.apply_traits(problem, planted.draw_traits(traits, rng))


def is_recovered(problem: PlantedProblem, predicted: np.ndarray) -> bool:
    is_known = problem.labels != UNSCORED
    scored = is_known & (predicted != UNSCORED)
    return (
        scored.sum() > MIN_INLIER_FRACTION * is_known.sum()
        and adjusted_rand_score(problem.labels[scored], predicted[scored]) > MIN_RAND_INDEX
    )
