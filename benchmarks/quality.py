"""Measure how often default calls recover planted clusters, and reach the best known objectives.

    python -m benchmarks.quality [DIRECTORY] [--calls CALL ...] [--first-seed N] [--problems N] [--streams]
    python -m benchmarks.quality --extended [--calls CALL ...] [--first-seed N] [--problems N]
                                 [--with TRAIT ...] [--without TRAIT ...]

DIRECTORY holds CSV files and a references.json that lists, for each problem, its file, columns, weight_column, model,
k, options and objective; and a models.json of fits by other programs.
"""

import argparse
import json
import time
import warnings
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import shortest_path

import fastem
from fastem.cli.options import ESTIMATOR_NAMES

from . import planted, planted_models
from .comparisons.calls import get_estimator_class
from .extended.evaluation import MAX_COMPONENTS, report_extended
from .extended.problem import CALLS
from .extended.traits import TRAITS

N_SEEDS = 20
PLANTED_CALLS = (
    *("kmeans", "minibatch", "kmedoids", "gmm", "select", "bayes-gmm", "gmm stream"),
    *("bernoulli", "binomial", "poisson", "categorical"),
    *("gmm shapes", "noise", "student", "regression"),
)
MODELS = {
    "noise": (planted_models.make_noise_problem, "GaussianMixture"),
    "student": (planted_models.make_student_problem, "StudentMixture"),
    "regression": (planted_models.make_regression_problem, "RegressionMixture"),
}
SKLEARN_CALLS = "kmeans", "minibatch", "gmm", "select", "bayes-gmm"
STREAM_BATCH = 100
STREAMS = (7, False), (100, False), (500, False), (100, True)  # (batch size, whether sorted by cluster)


def load_reference_problem(directory: Path, problem: dict[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
    """Return the rows, their weights and the estimator's arguments."""
    frame, options = pd.read_csv(directory / problem["file"]), dict(problem["options"])
    X = frame[problem["columns"]].to_numpy(object if problem["model"] == "categorical" else float)
    if options.get("metric") == "graph":
        edges = np.zeros((int(X[:, :2].max()) + 1,) * 2)
        for a, b, cost in X:
            edges[int(a), int(b)] = edges[int(b), int(a)] = cost
        X, options["metric"] = shortest_path(edges), "precomputed"
    return np.ascontiguousarray(X), problem["weight_column"] and frame[problem["weight_column"]].to_numpy(), options


def fit_reference_problem(
    library: str, problem: dict[str, Any], rows: tuple[Any, ...], seed: int
) -> tuple[bool, float]:
    """Return whether a default fit reaches the best known objective, and its time in seconds.

    The tolerance is 0.5% of the inertia, or the larger of 0.05 and 1e-5 of the log-likelihood.
    """
    (X, weights, options), best = rows, problem["objective"]
    model, fit_params = (
        get_estimator_class(library, ESTIMATOR_NAMES[problem["model"]]),
        {} if weights is None else {"sample_weight": weights},
    )
    start_time = time.perf_counter()
    model = model(problem["k"], random_state=seed, **options).fit(X, **fit_params)
    seconds = time.perf_counter() - start_time
    if hasattr(model, "inertia_"):
        return model.inertia_ <= 1.005 * best, seconds
    likelihood = model.score(X, **fit_params) * (len(X) if weights is None else weights.sum())
    return likelihood >= best - max(0.05, 1e-5 * abs(best)), seconds


def make_call_problem(call: str, seed: int) -> planted.PlantedProblem:
    if call in MODELS:
        return MODELS[call][0](seed)
    if call == "gmm shapes":
        covariance_type = planted.DECOMPOSED_TYPES[seed % len(planted.DECOMPOSED_TYPES)]
        problem = planted.make_gaussian_problem(seed, "diag" if covariance_type.endswith("I") else "full")
        problem.options["covariance_type"] = covariance_type
        return problem
    if call in ("kmeans", "minibatch", "kmedoids"):
        return planted.make_gaussian_problem(seed, "spherical", allows_missing=False)
    if call in ("bernoulli", "binomial", "poisson", "categorical"):
        return planted.make_discrete_problem(seed, call)
    covariance_type = (
        planted.COVARIANCE_TYPES[seed % len(planted.COVARIANCE_TYPES)]
        if call == "gmm"
        else "diag"
        if seed % 4 == 3
        else "full"
    )
    problem = planted.make_gaussian_problem(seed, covariance_type)
    problem.options["covariance_type"] = covariance_type
    return problem


def is_supported_by_sklearn(call: str, problem: planted.PlantedProblem) -> bool:
    """scikit-learn's mixtures support four covariance types, and no missing values or weights."""
    has_sklearn_options = problem.weights is None and "-" not in problem.options.get("covariance_type", "")
    return (
        call in SKLEARN_CALLS
        and not np.isnan(problem.X).any()
        and (has_sklearn_options or call in ("kmeans", "minibatch"))
    )


def _sort_by_cluster(problem: planted.PlantedProblem) -> np.ndarray:
    """Return row indices sorted by cluster, with the unscored rows assigned to random clusters."""
    is_known = problem.labels != planted.UNSCORED
    random_labels = np.random.default_rng(0).choice(problem.labels[is_known], len(is_known))
    return np.argsort(np.where(is_known, problem.labels, random_labels), kind="stable")


def is_recovered_by_model(
    call: str, problem: planted.PlantedProblem, seed: int, batch_size: int | None = None, is_sorted: bool = False
) -> bool:
    """Return whether one of `MODELS` recovers the clusters, by `fit` or, with `batch_size`, one `partial_fit` pass."""
    X = problem.X
    model = getattr(fastem, MODELS[call][1])(problem.labels.max() + 1, **problem.options, random_state=seed)
    arrays = (X[:, :-1], X[:, -1]) if call == "regression" else (X,)
    if batch_size is None:
        model.fit(*arrays, sample_weight=problem.weights)
    else:
        order = _sort_by_cluster(problem) if is_sorted else np.arange(len(X))
        for rows in np.split(order, range(batch_size, len(order), batch_size)):
            weights = None if problem.weights is None else problem.weights[rows]
            model.partial_fit(*(array[rows] for array in arrays), sample_weight=weights)
    label = model.assign if call == "regression" else model.predict
    return planted_models.is_recovered(problem, label(*arrays))


def is_recovered_by_call(library: str, call: str, problem: planted.PlantedProblem, seed: int) -> bool:
    """Return whether `call` recovers the clusters.

    It is given the true K, except that `select` chooses among 1 to 8, and the variational mixture has up to four
    redundant components.
    """
    if call in MODELS:
        return is_recovered_by_model(call, problem, seed)
    X = problem.X
    fit_params = {} if problem.weights is None else {"sample_weight": problem.weights}
    estimator_class = get_estimator_class(
        library, ESTIMATOR_NAMES["gmm" if call in ("select", "gmm stream", "gmm shapes") else call]
    )
    sizes, options = range(1, MAX_COMPONENTS + 1), problem.options | {"random_state": seed}
    if call == "select" and library == "fastem":
        model = fastem.select(estimator_class(**options), X, sizes, **fit_params).best_
    elif call == "select":
        model = min((estimator_class(k, **options).fit(X) for k in sizes), key=lambda model: model.bic(X))
    elif call == "gmm stream":  # sorted by cluster
        model, order = estimator_class(problem.k, **options), np.argsort(problem.labels, kind="stable")[::-1]
        for rows in np.split(order, range(STREAM_BATCH, len(order), STREAM_BATCH)):
            model.partial_fit(X[rows], **{name: values[rows] for name, values in fit_params.items()})
    elif call == "bayes-gmm":
        model = estimator_class(n_components=problem.k + seed % 5, **options).fit(X, **fit_params)
    else:
        model = estimator_class(problem.k, **options).fit(X, **fit_params)
    return problem.is_recovered_by(model.predict(X))


def _is_recovered_by_sklearn(call: str, problem: planted.PlantedProblem, seed: int) -> bool:
    try:
        return is_recovered_by_call("scikit-learn", call, problem, seed)
    except ValueError:  # scikit-learn raises on a singular covariance
        return False


def report_planted(calls: list[str], seeds: range) -> None:
    print("| Call | Problems | fastem finds the clusters | Those that scikit-learn takes | fastem | scikit-learn |")
    print("|---|--:|--:|--:|--:|--:|")
    for call in calls:
        problems = {seed: make_call_problem(call, seed) for seed in seeds}
        fastem_results = {
            seed: is_recovered_by_call("fastem", call, problem, seed) for seed, problem in problems.items()
        }
        shared = [seed for seed, problem in problems.items() if is_supported_by_sklearn(call, problem)]
        sklearn_results = [_is_recovered_by_sklearn(call, problems[seed], seed) for seed in shared]
        shared_columns = (
            f"{len(shared)} | {np.mean([fastem_results[s] for s in shared]):.1%} | {np.mean(sklearn_results):.1%}"
            if shared
            else " | |"
        )
        print(
            f"| {call} | {len(problems)} | {np.mean(list(fastem_results.values())):.1%} | {shared_columns} |",
            flush=True,
        )


def report_streams(calls: list[str], seeds: range) -> None:
    names = [f"{'Sorted' if is_sorted else 'Shuffled'}, {size} rows" for size, is_sorted in STREAMS]
    print(f"| Stream | {' | '.join(names)} |\n|---|{'--:|' * len(STREAMS)}")
    for call in calls:
        problems = {seed: make_call_problem(call, seed) for seed in seeds}
        rates = [
            np.mean([is_recovered_by_model(call, problem, seed, *stream) for seed, problem in problems.items()])
            for stream in STREAMS
        ]
        print(f"| {call} | {' | '.join(f'{rate:.1%}' for rate in rates)} |", flush=True)


def report_references(directory: Path) -> None:
    results = defaultdict[tuple[str, str], list[Any]](list)
    problems = json.loads((directory / "references.json").read_text())
    for library in ("fastem", "scikit-learn"):
        for problem in problems:
            rows = load_reference_problem(directory, problem)
            if library == "fastem" or (problem["model"] in ("kmeans", "gmm") and not np.isnan(rows[0]).any()):
                reached, seconds = np.array(
                    [fit_reference_problem(library, problem, rows, seed) for seed in range(N_SEEDS)]
                ).T
                results[problem["model"], library].append((reached.mean(), np.median(seconds), problem))
    print("| Model | Library | Problems | Runs that reach it | Hardest problem | Median time, ms |")
    print("|---|---|--:|--:|---|--:|")
    for (model, library), model_results in sorted(results.items()):
        (rates, seconds, _), (min_rate, _, hardest) = (
            zip(*model_results, strict=True),
            min(model_results, key=lambda result: result[0]),
        )
        worst = f"{Path(hardest['file']).stem}, K {hardest['k']}: {min_rate:.0%}" if min_rate < 1 else ""
        time_taken = f"{1000 * np.median(seconds):.1f}"
        print(f"| {model} | {library} | {len(model_results)} | {np.mean(rates):.0%} | {worst} | {time_taken} |")


def is_reference_fit_reached(directory: Path, fit: dict[str, Any], seed: int) -> bool:
    """Return whether a default fit has the parameter count of `fit`, and its log-likelihood to within 0.05."""
    frame = pd.read_csv(directory / fit["file"])
    rows = [frame[fit["columns"]], *([frame[fit["target"]]] if "target" in fit else [])]
    if fit["estimator"] == "select":
        X = rows[0].dropna()
        best = fastem.select(fastem.GaussianMixture(random_state=seed), X, covariance_type="all").best_
        return best.bic(X) <= fit["bic"] + 0.1
    model = getattr(fastem, fit["estimator"])(fit["k"], **fit["options"], random_state=seed).fit(*rows)
    has_parameters = model.n_parameters_ == fit.get("n_parameters", model.n_parameters_)
    return has_parameters and model.score(*rows) * len(frame) >= fit["log_likelihood"] - 0.05


def report_models(directory: Path) -> None:
    results = defaultdict[str, list[bool]](list)
    for fit in json.loads((directory / "models.json").read_text()):
        name = fit["estimator"] + ", noise" * ("noise" in fit["options"])
        results[name] += [is_reference_fit_reached(directory, fit, seed) for seed in range(N_SEEDS)]
    print("| Model | Fits | Runs that reach it |\n|---|--:|--:|")
    for name, reached in (*results.items(), ("All", [run for runs in results.values() for run in runs])):
        print(f"| {name} | {len(reached) // N_SEEDS} | {np.mean(reached):.1%} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", nargs="?", type=Path)
    parser.add_argument("--first-seed", type=int, default=100_000)
    parser.add_argument("--problems", type=int, default=500)
    parser.add_argument("--calls", nargs="+", choices=CALLS, metavar="CALL", help=f"among {list(CALLS)}")
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument(
        "--streams", action="store_true", help="only streams of noise, Student-t and regression mixtures"
    )
    modes.add_argument("--extended", action="store_true", help="1 to 200 columns, unequal sizes and combined traits")
    trait_options = {"nargs": "+", "choices": TRAITS, "default": [], "metavar": "TRAIT"}
    parser.add_argument(
        "--with", dest="required", help=f"only seeds with all of these: {list(TRAITS)}", **trait_options
    )
    parser.add_argument("--without", dest="excluded", help="only seeds with none of these", **trait_options)
    options = parser.parse_args()
    available_calls = CALLS if options.extended else MODELS if options.streams else PLANTED_CALLS
    calls = list(dict.fromkeys(options.calls or available_calls))
    if unavailable := [call for call in calls if call not in available_calls]:
        parser.error(f"--calls {unavailable} requires --extended")
    if (options.required or options.excluded) and not options.extended:
        parser.error("--with and --without require --extended")
    warnings.simplefilter("ignore")
    seeds = range(options.first_seed, options.first_seed + options.problems)
    if options.streams:
        report_streams(calls, seeds)
        return
    if options.extended:
        report_extended(calls, options.first_seed, options.problems, options.required, options.excluded)
    else:
        report_planted(calls, seeds)
    if options.directory:
        print()
        report_references(options.directory)
        print()
        report_models(options.directory)


if __name__ == "__main__":
    main()
