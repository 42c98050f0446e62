"""The traits of real data that a problem may have, and the models for which each is meaningful."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .problem import CALLS, DISCRETE_FAMILIES, OUTLIER, Design, ExtendedProblem

N_INCOMPLETE_COLUMNS = 2  # follow the core columns, in problems with any of MISSING_VALUE_TRAITS
MISSING_VALUE_TRAITS = {"missing_values", "missing_in_cluster", "missing_at_first"}
STREAM_TRAITS = {"sorted", "missing_at_first", "constant_in_batch"}  # these require "stream"
SENTINELS = 999_999_999, 1e20, 9.97e36  # the last is NetCDF's fill value
NOISE_MARGIN = 15  # standard deviations by which the box of nearby noise exceeds the clusters on each side
MAX_TRAITS = 3  # besides "stream" and STREAM_TRAITS
STREAM_PROBABILITY = 0.3  # for calls that have both `fit` and `partial_fit`
STREAM_TRAIT_PROBABILITY = 0.35


class Trait(NamedTuple):
    apply: Callable[[ExtendedProblem], None]
    is_meaningful: Callable[[Design], bool] = lambda design: True
    n_columns: int = 0  # that it appends
    split_gain: float = 0.0  # an upper estimate, in nats a row, of what splitting a Gaussian on these columns gains


def correlate_columns(problem: ExtendedProblem) -> None:
    d = problem.core.shape[1]
    rotation = np.linalg.qr(problem.rng.normal(size=(d, d)))[0]
    problem.X[:, :d] = problem.X[:, :d] @ (rotation * 10 ** problem.rng.uniform(-1, 0, (d, 1)))


def shift_columns(problem: ExtendedProblem) -> None:
    problem.X += 10 ** problem.rng.uniform(2, 4, problem.X.shape[1])


def scale_columns(problem: ExtendedProblem) -> None:
    problem.X *= 10 ** problem.rng.uniform(-3, 3, problem.X.shape[1])


def _compute_cluster_deviations(problem: ExtendedProblem) -> np.ndarray:
    """Return each column's standard deviation within a cluster, estimated robustly from the largest one."""
    rows = problem.X[problem.labels == problem.cluster_sizes.argmax()]
    return np.subtract(*np.percentile(rows, [84, 16], axis=0)) / 2


def add_near_duplicate_column(problem: ExtendedProblem) -> None:
    """Append the first column in another unit, as Fahrenheit beside Celsius, with a small measurement error."""
    error = _compute_cluster_deviations(problem)[0] * 10 ** problem.rng.uniform(-4, -2)
    problem.append_columns(1.8 * problem.X[:, 0] + 32 + error * problem.rng.normal(size=len(problem.X)))


def add_outliers(problem: ExtendedProblem) -> None:
    """Add uniform noise or a few distant rows for a robust model, and one distant row for any other."""
    rng, X, deviations = problem.rng, problem.X, _compute_cluster_deviations(problem)
    if not problem.design.is_robust:
        distance = 10 ** rng.uniform(5, 6)
        problem.append_outliers(X.mean(0) + distance * deviations * rng.choice([-1, 1], (1, X.shape[1])), distance)
        return
    low, high = X[problem.is_scored].min(0), X[problem.is_scored].max(0)
    half_widths = (high - low) / 2 + NOISE_MARGIN * deviations
    if problem.design.call == "noise" and rng.random() < 0.6:
        n_rows = int(len(X) * rng.choice([0.02, 0.1, 0.2]))
    else:
        n_rows, half_widths = rng.integers(1, 6), half_widths * 10 ** rng.uniform(0.5, 3)
    rows = (low + high) / 2 + half_widths * rng.uniform(-1, 1, (n_rows, X.shape[1]))
    problem.append_outliers(rows, float(np.max(half_widths / deviations)))


def add_two_valued_columns(problem: ExtendedProblem) -> None:
    """Append four uninformative indicators, coded 0/1 or, as in many surveys, 1/2."""
    offset = 0 if problem.design.family in DISCRETE_FAMILIES else problem.rng.choice([0, 0, 1])
    probabilities = problem.rng.choice([0.1, 0.3, 0.5], 4)
    problem.append_columns(offset + (problem.rng.random((len(problem.X), 4)) < probabilities))


def add_rating_columns(problem: ExtendedProblem) -> None:
    probabilities = problem.rng.dirichlet(np.full(5, 5))
    problem.append_columns(1 + problem.rng.choice(5, (len(problem.X), 2), p=probabilities))


def add_uniform_columns(problem: ExtendedProblem) -> None:
    width = np.sqrt(12) if problem.design.structure == "spherical" else problem.rng.choice([1, 100])
    problem.append_columns(problem.rng.uniform(0, width, (len(problem.X), 2)))


def add_one_hot_columns(problem: ExtendedProblem) -> None:
    """Append all three dummy columns of an uninformative category. They sum to 1."""
    problem.append_columns(np.eye(3)[problem.rng.integers(3, size=len(problem.X))])


def _get_incomplete_columns(problem: ExtendedProblem) -> np.ndarray:
    """Return a writable view of the columns that may have missing values."""
    return problem.X[:, problem.core.shape[1] :][:, :N_INCOMPLETE_COLUMNS]


def add_missing_values(problem: ExtendedProblem) -> None:
    columns = _get_incomplete_columns(problem)
    columns[problem.rng.random(columns.shape) < 0.2] = np.nan


def mask_columns_in_cluster(problem: ExtendedProblem) -> None:
    """Set columns to NaN throughout one cluster, like questions that do not apply to some respondents."""
    _get_incomplete_columns(problem)[problem.labels == problem.rng.integers(problem.k)] = np.nan


def add_sentinel_row(problem: ExtendedProblem) -> None:
    value = SENTINELS[0] if problem.design.family == "poisson" else problem.rng.choice(SENTINELS)
    problem.append_outliers(np.full((1, problem.X.shape[1]), value), value)


def add_frequency_weights(problem: ExtendedProblem) -> None:
    """Repeat some rows, and replace equal rows by one whose weight is their count, with a relative error of 1e-14."""
    repeats = problem.rng.choice([1, 2, 3], len(problem.X), p=[0.8, 0.15, 0.05])
    repeats[problem.labels == OUTLIER] = 1
    rows = np.column_stack([problem.labels, problem.X])
    _, indices, inverse = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    problem.select_rows(indices)
    problem.weights = np.bincount(inverse, repeats) * (1 + problem.rng.uniform(-1e-14, 1e-14, len(indices)))


def add_sampling_weights(problem: ExtendedProblem) -> None:
    """Add log-normal survey weights that are independent of the rows."""
    rng, n_rows = problem.rng, len(problem.X)
    problem.weights = rng.lognormal(0, rng.uniform(0.5, 1), n_rows)
    problem.weights[problem.labels == OUTLIER] = 1
    problem.weights *= rng.choice([1 / n_rows, 1, 1000])


def draw_batch_size(problem: ExtendedProblem) -> None:
    problem.batch_size = round(2 ** problem.rng.uniform(4, 8))


def sort_by_cluster(problem: ExtendedProblem) -> None:
    """Sort the rows by cluster, in a random order of clusters. Each outlier arrives with a random cluster."""
    labels, is_outlier = problem.labels.copy(), problem.labels == OUTLIER
    labels[is_outlier] = problem.rng.choice(labels[~is_outlier], is_outlier.sum())
    problem.select_rows(np.argsort(problem.rng.permutation(problem.k)[labels], kind="stable"))


def mask_first_batches(problem: ExtendedProblem) -> None:
    """Set one column to NaN in the first one to three batches, up to half of the rows."""
    column = _get_incomplete_columns(problem)[:, 0]
    if problem.design.family not in DISCRETE_FAMILIES:
        column += 1000  # so that 0 is no substitute for the missing values
    column[: min(problem.batch_size * problem.rng.integers(1, 4), len(column) // 2)] = np.nan


def add_batch_constant_column(problem: ExtendedProblem) -> None:
    """Append a month that changes only between batches, or its parity for a discrete model."""
    batches = np.arange(len(problem.X)) // problem.batch_size
    months = 1 + batches // (batches[-1] // 12 + 1)
    if problem.design.family in DISCRETE_FAMILIES:
        problem.append_columns(months % 2)
    else:
        problem.append_columns(months / np.sqrt(12) if problem.design.structure == "spherical" else months)


def _is_continuous(design: Design) -> bool:
    return design.family not in DISCRETE_FAMILIES


def _allows_correlation(design: Design) -> bool:
    return design.structure in ("full", "tied")


def _allows_non_gaussian(design: Design) -> bool:
    """A model that infers K is right to spend further components on a column that is not Gaussian."""
    return _is_continuous(design) and not design.infers_k


def _has_clustered_columns(design: Design) -> bool:
    return design.family in ("gaussian", "student")


# In the order in which they apply. The rows are shuffled before "stream".
TRAITS = {
    "correlated": Trait(correlate_columns, _allows_correlation),
    "offset": Trait(shift_columns, _is_continuous),
    "mixed_units": Trait(scale_columns, lambda design: _is_continuous(design) and design.structure != "spherical"),
    "near_duplicate": Trait(
        add_near_duplicate_column, lambda design: _allows_correlation(design) or not design.is_mixture, 1
    ),
    "outliers": Trait(add_outliers, _has_clustered_columns),
    "two_valued": Trait(
        add_two_valued_columns, lambda design: not design.infers_k or design.call == "mixed select", 4, 0.5
    ),
    "rating": Trait(
        add_rating_columns,
        lambda design: _allows_non_gaussian(design) or design.family in ("poisson", "categorical"),
        2,
        0.5,
    ),
    "uniform": Trait(add_uniform_columns, _allows_non_gaussian, 2, 0.5),
    "one_hot": Trait(add_one_hot_columns, _allows_non_gaussian, 3, 0.8),
    "missing_values": Trait(add_missing_values, lambda design: design.is_mixture),
    "missing_in_cluster": Trait(mask_columns_in_cluster, lambda design: design.is_mixture),
    "sentinel": Trait(add_sentinel_row, lambda design: _has_clustered_columns(design) or design.family == "poisson"),
    "frequency_weights": Trait(add_frequency_weights),
    "survey_weights": Trait(add_sampling_weights),
    "stream": Trait(draw_batch_size),
    "sorted": Trait(sort_by_cluster),
    "missing_at_first": Trait(mask_first_batches, lambda design: design.is_mixture),
    "constant_in_batch": Trait(add_batch_constant_column, lambda design: not design.infers_k, 1, 0.5),
}


def _has_conflict(design: Design, names: set[str]) -> bool:
    conflicts = [{"frequency_weights", "survey_weights"}]
    if design.is_robust:  # outliers would share the clusters' exact constraint, which a further component exploits
        conflicts.append({"outliers", "one_hot"})
    else:  # two distant rows could share one component, which would free the other
        conflicts.append({"outliers", "sentinel"})
    return any(conflict <= names for conflict in conflicts)


def draw_trait_names(design: Design, rng: np.random.Generator) -> tuple[str, ...]:
    """Return a combination of the traits that are meaningful for `design`, in the order of `TRAITS`."""
    meaningful = [name for name, trait in TRAITS.items() if trait.is_meaningful(design)]
    candidates = [name for name in meaningful if name not in {"stream", *STREAM_TRAITS}]
    names: set[str] = set()
    for name in rng.permutation(candidates)[: rng.integers(MAX_TRAITS + 1)].tolist():
        if not _has_conflict(design, names | {name}):
            names.add(name)
    methods = CALLS[design.call].methods
    if methods == ("partial_fit",) or ("partial_fit" in methods and rng.random() < STREAM_PROBABILITY):
        names.add("stream")
        names.update(name for name in meaningful if name in STREAM_TRAITS and rng.random() < STREAM_TRAIT_PROBABILITY)
    return tuple(name for name in TRAITS if name in names)


def apply_traits(problem: ExtendedProblem) -> None:
    """Apply the design's traits and shuffle the rows."""
    names = problem.design.traits
    n_before_stream = names.index("stream") if "stream" in names else len(names)
    for name in names[:n_before_stream]:
        TRAITS[name].apply(problem)
    problem.select_rows(problem.rng.permutation(len(problem.X)))
    for name in names[n_before_stream:]:
        TRAITS[name].apply(problem)
