"""Draw the problem of a call and a seed. Cluster sizes and separation are redrawn until the problem is fair."""

import zlib

import numpy as np
from scipy.special import softmax

from ..planted import SEPARATION, draw_centers
from .fairness import is_fair
from .problem import CALLS, DISCRETE_FAMILIES, Design, ExtendedProblem
from .traits import MISSING_VALUE_TRAITS, N_INCOMPLETE_COLUMNS, TRAITS, apply_traits, draw_trait_names

# By structure or family. Below 200, the limit keeps the rows that determine the parameters to a few thousand.
MAX_COLUMNS = {"spherical": 200, "diag": 200, "tied": 60, "full": 40, "regression": 20}
MIN_CORE_COLUMNS = {"bernoulli": 12, "categorical": 8}  # fewer cannot separate the classes
MIN_CLUSTER_ROWS = 30
MIN_ROWS_PER_COLUMN = 5  # in each cluster, for a covariance matrix or a regression
MAX_DESIGN_EFFECT = 3  # rows per effective row, under the trait "survey_weights"
MAX_CLUSTER_ROWS = 3500  # unless the smallest cluster needs over half as many
MAX_SIZE_RATIO = 100
MAX_ATTEMPTS = 400
ATTEMPTS_PER_WIDTH = 10  # before the number of columns is redrawn too
MIN_POSTERIOR = 0.999  # under the true parameters, for a discrete row to be scored
MIN_HEAVY_TAILED_POSTERIOR = 0.95  # the same for a Student-t row, whose posterior approaches 1 only slowly
MIN_RESIDUAL_GAP = 8  # standard deviations to the nearest other regression, for a row to be scored
N_CATEGORIES = 4


def _draw_log_uniform(rng: np.random.Generator, low: float, high: float, size: int | None = None) -> np.ndarray:
    return np.exp(rng.uniform(np.log(low), np.log(max(low, high)), size))


def _draw_labels(design: Design, n_columns: int, rng: np.random.Generator) -> np.ndarray:
    """Return sorted labels of 2 to 5 clusters, each large enough to determine its parameters."""
    min_rows = MIN_CLUSTER_ROWS
    if design.structure in ("full", "tied"):
        min_rows = max(min_rows, MIN_ROWS_PER_COLUMN * (n_columns + 2))
    if "survey_weights" in design.traits:
        min_rows *= MAX_DESIGN_EFFECT
    ratio = min(_draw_log_uniform(rng, 1, 2 * MAX_SIZE_RATIO), MAX_SIZE_RATIO)
    smallest = _draw_log_uniform(rng, min_rows, MAX_CLUSTER_ROWS / max(ratio, 6))
    largest = min(smallest * ratio, max(MAX_CLUSTER_ROWS, 2 * smallest))
    sizes = np.array([smallest, largest, *_draw_log_uniform(rng, smallest, largest, rng.integers(4))])
    return np.repeat(np.arange(len(sizes)), rng.permutation(sizes).round().astype(int))


def _draw_centers(k: int, d: int, n_extra: int, separation: float, rng: np.random.Generator) -> np.ndarray:
    """Return centers, (k, d + n_extra), that are at least `separation` apart in their first `d` columns."""
    core_centers = draw_centers(k, d, False, rng) * separation / SEPARATION
    return np.column_stack([core_centers, rng.normal(size=(k, n_extra))])


def _make_elliptical_problem(
    design: Design, labels: np.ndarray, d: int, n_extra: int, separation: float, rng: np.random.Generator
) -> ExtendedProblem:
    centers = _draw_centers(labels.max() + 1, d, n_extra, separation, rng)
    offsets = rng.normal(size=(len(labels), d + n_extra))
    X = centers[labels] + offsets
    problem = ExtendedProblem(design, rng, X, X[:, :d].copy(), labels, np.ones(len(X), bool))
    if design.is_mixture:
        problem.options["covariance_type"] = design.covariance_type
    if design.call == "noise":
        problem.options["noise"] = True
    if design.family == "student":
        problem.degrees = float(rng.choice([2, 3, 5, 10]))
        problem.options["df"] = str(rng.choice(["shared", "free"]))
        offsets *= np.sqrt(problem.degrees / rng.chisquare(problem.degrees, (len(X), 1)))
        problem.X = centers[labels] + offsets
        log_probs = np.log(problem.cluster_sizes) - (problem.degrees + d) / 2 * np.log(
            problem.degrees + np.square(problem.X[:, None, :d] - centers[:, :d]).sum(2)
        )
        problem.is_scored = _compute_posteriors(log_probs, labels) > MIN_HEAVY_TAILED_POSTERIOR
    return problem


def _compute_posteriors(log_probs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return each row's posterior probability of its label, from joint log-probabilities, (n_rows, k)."""
    return softmax(log_probs, axis=1)[np.arange(len(labels)), labels]


def _make_discrete_problem(
    design: Design, labels: np.ndarray, d: int, n_extra: int, separation: float, rng: np.random.Generator
) -> ExtendedProblem:
    k, options = labels.max() + 1, {}
    if design.family in ("bernoulli", "categorical"):
        # Each class has a modal category in each column. In wide rows, most columns have the same one in all classes.
        n_categories = 2 if design.family == "bernoulli" else N_CATEGORIES
        modes = rng.integers(n_categories, size=(k, d + n_extra))
        modes[:, round(4 * separation) : d] = modes[0, round(4 * separation) : d]
        error_rate = min(0.15, d / 100) * SEPARATION / separation
        probs = np.eye(n_categories)[modes] * (1 - error_rate) + error_rate / n_categories
        is_error = rng.random((len(labels), d + n_extra)) < error_rate
        X = np.where(is_error, rng.integers(n_categories, size=is_error.shape), modes[labels])
        log_probs = np.column_stack([np.log(class_probs[np.arange(d), X[:, :d]]).sum(1) for class_probs in probs])
    else:
        # The centers are in the units of the variance-stabilizing transform: the square root, or its arcsine.
        centers = _draw_centers(k, d, n_extra, separation, rng)
        centers -= centers.min(0)
        if design.family == "poisson":
            rates = np.square(1 + centers / 2)
            X = rng.poisson(rates[labels])
            log_probs = X[:, :d] @ np.log(rates[:, :d]).T - rates[:, :d].sum(1)
        else:
            n_trials = options["n_trials"] = max(5, int(np.ceil(centers.max() ** 2 / 4)))
            probs = np.sin(0.3 + centers / (2 * np.sqrt(n_trials))) ** 2
            X = rng.binomial(n_trials, probs[labels])
            log_probs = X[:, :d] @ np.log(probs[:, :d]).T + (n_trials - X[:, :d]) @ np.log1p(-probs[:, :d]).T
    is_scored = _compute_posteriors(log_probs + np.log(np.bincount(labels)), labels) > MIN_POSTERIOR
    return ExtendedProblem(design, rng, X.astype(float), X[:, :d].astype(float), labels, is_scored, options=options)


def _make_regression_problem(
    design: Design, labels: np.ndarray, d: int, n_extra: int, separation: float, rng: np.random.Generator
) -> ExtendedProblem:
    """The response depends only on the `d` core columns. Its noise has unit variance."""
    X, indices = rng.normal(size=(len(labels), d + n_extra)), np.arange(len(labels))
    coefficients = _draw_centers(labels.max() + 1, d + 1, 0, 3 * separation, rng)
    predictions = X[:, :d] @ coefficients[:, 1:].T + coefficients[:, 0]
    gaps = abs(predictions - predictions[indices, labels, None])
    gaps[indices, labels] = np.inf
    y = predictions[indices, labels] + rng.normal(size=len(X))
    options = {"variance": str(rng.choice(["free", "tied"]))}
    return ExtendedProblem(design, rng, X, X[:, :d].copy(), labels, gaps.min(1) > MIN_RESIDUAL_GAP, y, options=options)


def _make_rng(call: str, seed: int, stream_index: int) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(call.encode()), stream_index])


def draw_design(call: str, seed: int) -> Design:
    """Return the family, covariance type and traits of a problem, without drawing its rows."""
    rng = _make_rng(call, seed, 0)
    design = Design(call, seed, str(rng.choice(CALLS[call].families)), str(rng.choice(CALLS[call].covariance_types)))
    return design._replace(traits=draw_trait_names(design, rng))


def make_problem(call: str, seed: int) -> ExtendedProblem:
    """Return the fair problem that `call`, a key of `CALLS`, and `seed` determine. It does not depend on fastem."""
    design, rng = draw_design(call, seed), _make_rng(call, seed, 1)
    if design.family in DISCRETE_FAMILIES:
        make_clusters = _make_discrete_problem
    else:
        make_clusters = _make_regression_problem if design.family == "regression" else _make_elliptical_problem
    n_extra = N_INCOMPLETE_COLUMNS if MISSING_VALUE_TRAITS.intersection(design.traits) else 0
    n_added = n_extra + sum(TRAITS[name].n_columns for name in design.traits)
    min_core = MIN_CORE_COLUMNS.get(design.family, 1)
    max_columns = MAX_COLUMNS.get(design.family, MAX_COLUMNS[design.structure])
    for attempt in range(MAX_ATTEMPTS):
        if attempt % ATTEMPTS_PER_WIDTH == 0:
            n_columns = min(int(_draw_log_uniform(rng, min_core, 1.5 * max_columns)), max_columns)
            d = max(min_core, n_columns - n_added)
        separation = rng.uniform(10, 16) * min(1 + attempt / ATTEMPTS_PER_WIDTH, 4)
        problem = make_clusters(design, _draw_labels(design, d + n_added, rng), d, n_extra, separation, rng)
        apply_traits(problem)
        if is_fair(problem):
            return problem
    raise RuntimeError(f"No fair problem for {design} in MAX_ATTEMPTS={MAX_ATTEMPTS} attempts.")
