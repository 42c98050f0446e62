"""Run default calls on extended problems, and report each failure and the success rates by trait."""

import itertools
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

import fastem

from .generator import draw_design, make_problem
from .problem import CALLS, OUTLIER, ExtendedProblem
from .traits import TRAITS

MAX_COMPONENTS = 8  # among which `select` chooses
MIN_AGREEMENT = 0.9  # the recall and precision of every cluster; the Rand index would overlook a small one
MAX_WEIGHT_ERROR = 0.05  # between a stream's mixture weight and its cluster's fraction of the rows
MAX_SEEDS_PER_PROBLEM = 1000  # bounds the search for a combination of traits that a call never has
COLUMN_BINS = {"1-4 columns": 4, "5-19 columns": 19, "20-49 columns": 49, "50-200 columns": np.inf}
SIZE_RATIO_BINS = {"size ratio up to 5": 5, "size ratio 5-25": 25, "size ratio over 25": np.inf}


def _get_arguments(problem: ExtendedProblem) -> tuple[Any, ...]:
    """Return (X,) or (X, y). `MixedMixture` gets a frame, whose integer columns have an integer dtype."""
    if CALLS[problem.design.call].estimator_name == "MixedMixture":
        is_integer = ((problem.X.round() == problem.X) & (abs(problem.X) < 2**53)).all(0)
        columns = {
            f"x{index}": column.astype(int) if is_integer[index] else column for index, column in enumerate(problem.X.T)
        }
        return (pd.DataFrame(columns),)
    return (problem.X,) if problem.y is None else (problem.X, problem.y)


def fit_model(problem: ExtendedProblem) -> Any:
    """Return the model that the problem's call fits with its defaults.

    It is given the true K, plus one for a distant row unless it is robust. `select` chooses among 1 to 8, and the
    variational mixture has up to four redundant components.
    """
    design, options = problem.design, problem.options | {"random_state": problem.design.seed}
    estimator_class = getattr(fastem, CALLS[design.call].estimator_name)
    if design.uses_select:
        model, sizes = estimator_class(**options), range(1, MAX_COMPONENTS + 1)
        return fastem.select(model, *_get_arguments(problem), sizes, sample_weight=problem.weights).best_
    k = problem.k + (0 if design.is_robust else len(problem.outlier_distances))
    k += design.seed % 5 if design.call == "bayes-gmm" else 0
    if problem.batch_size is None:
        return estimator_class(k, **options).fit(*_get_arguments(problem), sample_weight=problem.weights)
    if design.call == "categorical":  # a stream must declare the categories that its first batch may lack
        options["categories"] = [np.unique(column[~np.isnan(column)]) for column in problem.X.T]
    model, arguments = estimator_class(k, **options), _get_arguments(problem)
    for offset in range(0, len(problem.X), problem.batch_size):
        rows = slice(offset, offset + problem.batch_size)
        weights = None if problem.weights is None else problem.weights[rows]
        model.partial_fit(*(argument[rows] for argument in arguments), sample_weight=weights)
    return model


def describe_failure(problem: ExtendedProblem, model: Any) -> str | None:
    """Return how `model` differs from the planted clusters, or None if it recovers them."""
    predicted = (model.predict if problem.y is None else model.assign)(*_get_arguments(problem))
    weights = np.ones(len(predicted)) if "frequency_weights" not in problem.design.traits else problem.weights
    scored = problem.is_scored
    counts = np.zeros((problem.k, max(predicted.max() + 1, problem.k) + 1))  # the last column is noise, label -1
    np.add.at(counts, (problem.labels[scored], predicted[scored]), weights[scored])
    clusters, components = linear_sum_assignment(counts[:, :-1] / counts.sum(1, keepdims=True), maximize=True)
    matched = counts[clusters, components]
    agreements = matched / np.maximum(counts.sum(1), counts.sum(0)[components])
    if agreements.min() < MIN_AGREEMENT:
        return (
            f"the cluster of {problem.cluster_sizes[agreements.argmin()]} rows has agreement {agreements.min():.2f}; "
            f"{np.count_nonzero(counts[:, :-1].sum(0))} clusters found, {counts[:, -1].sum() / counts.sum():.0%} noise"
        )
    if problem.design.uses_select and model.n_components > problem.k + len(problem.outlier_distances):
        return f"n_components={model.n_components}"
    if problem.batch_size is not None and problem.design.is_mixture:
        is_inlier = problem.labels != OUTLIER
        sizes = np.bincount(problem.labels[is_inlier], None if problem.weights is None else problem.weights[is_inlier])
        expected, actual = sizes / sizes.sum(), model.weights_[components] / model.weights_[components].sum()
        if abs(actual - expected).max() > MAX_WEIGHT_ERROR:
            return f"weights_ {actual.round(2).tolist()}, expected {expected.round(2).tolist()}"
    return None


def _iterate_seeds(
    call: str, first_seed: int, n_problems: int, required: Collection[str], excluded: Collection[str]
) -> Iterator[int]:
    """Yield the first `n_problems` seeds whose problems have all `required` traits and no `excluded` one."""

    def is_match(seed: int) -> bool:
        traits = set(draw_design(call, seed).traits)
        return traits.issuperset(required) and traits.isdisjoint(excluded)

    seeds = range(first_seed, first_seed + MAX_SEEDS_PER_PROBLEM * n_problems)
    return itertools.islice(filter(is_match, seeds), n_problems)


def _list_categories(problem: ExtendedProblem) -> list[str]:
    """Return the rows of the report that count this problem."""
    sizes = problem.cluster_sizes
    width = next(name for name, limit in COLUMN_BINS.items() if problem.X.shape[1] <= limit)
    ratio = next(name for name, limit in SIZE_RATIO_BINS.items() if sizes.max() / sizes.min() <= limit)
    return ["all", width, ratio, *(problem.design.traits or ["no trait"])]


def _describe_problem(problem: ExtendedProblem) -> str:
    design, (n_rows, n_columns) = problem.design, problem.X.shape
    options = problem.options | ({"batch_size": problem.batch_size} if problem.batch_size else {})
    return (
        f"{design.call!r} seed {design.seed}: {n_rows} x {n_columns} {design.family}, "
        f"sizes {problem.cluster_sizes.tolist()}, {options}, traits [{' '.join(design.traits)}]"
    )


def report_extended(
    calls: Collection[str],
    first_seed: int,
    n_problems: int,
    required: Collection[str] = (),
    excluded: Collection[str] = (),
) -> None:
    """Print each failure, and then a Markdown table of success rates by trait and call. An exception is a failure."""
    successes = defaultdict[tuple[str, str], list[bool]](list)
    for call in calls:
        start_time = time.perf_counter()
        for seed in _iterate_seeds(call, first_seed, n_problems, required, excluded):
            problem = make_problem(call, seed)
            try:
                failure = describe_failure(problem, fit_model(problem))
            except Exception as error:
                failure = f"{type(error).__name__}: {error}"
            if failure:
                print(f"FAILED {_describe_problem(problem)}: {failure}", flush=True)
            for category in _list_categories(problem):
                successes[category, call].append(failure is None)
        results, seconds = successes["all", call], time.perf_counter() - start_time
        print(f"{call}: {sum(results)} of {len(results)} recovered, in {seconds:.0f} s", flush=True)
    print(f"\n| Problems | {' | '.join(calls)} |\n|---|{'--:|' * len(calls)}")
    for category in ("all", *COLUMN_BINS, *SIZE_RATIO_BINS, "no trait", *TRAITS):
        row = [successes[category, call] for call in calls]
        if any(row):
            fields = [f"{np.mean(results):.0%} of {len(results)}" if results else "" for results in row]
            print(f"| {category} | {' | '.join(fields)} |")
