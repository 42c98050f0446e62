"""Measure what each stage and constant of the mixture search contributes: fits that succeed, and the work done.

    python -m benchmarks.ablation [DIRECTORY] [--seeds N] [--problems N] [--suites NAME ...] [--variants NAME ...]

DIRECTORY holds the reference fits of `benchmarks.quality`. A variant is the name of a stage, which disables it; the
name of a field of `SearchConfig`, which halves and doubles it; or FIELD=VALUE pairs joined by commas. By default
every stage and field is varied. Work is counted in passes: rows times components, summed over all EM iterations.
"""

import argparse
import ast
import contextlib
import functools
import json
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from fastem.algorithms.mixture.fit import MixtureFitter
from fastem.algorithms.mixture.runner import CompiledMixtureRunner
from fastem.kernels.search.config import DEFAULT_SEARCH_CONFIG, STAGES, SearchConfig

from . import quality, small_groups

type Trial = Callable[[], bool]

PLANTED_CALLS = "gmm", "bayes-gmm", "bernoulli", "poisson", "gmm shapes", "noise", "student", "regression"
SUITES = "references", "planted", "small clusters"
# Model selection reads these fields from the default configuration, so a variant cannot change them.
SELECTION_FIELDS = (
    "optimistic_nats",
    "optimistic_per_parameter",
    "optimistic_improvement_multiplier",
    "observed_improvement_factor",
)


def _is_reference_optimum_reached(problem: dict[str, Any], rows: tuple[Any, ...], seed: int) -> bool:
    return quality.fit_reference_problem("fastem", problem, rows, seed)[0]


def make_reference_trials(directory: Path, seeds: range) -> Iterator[Trial]:
    """Yield a trial for each seed and each reference mixture with a fixed number of components."""
    for problem in json.loads((directory / "references.json").read_text()):
        if problem["model"] not in ("kmeans", "kmedoids"):
            rows = quality.load_reference_problem(directory, problem)
            yield from (functools.partial(_is_reference_optimum_reached, problem, rows, seed) for seed in seeds)
    for fit in json.loads((directory / "models.json").read_text()):
        if fit["estimator"] != "select":
            yield from (functools.partial(quality.is_reference_fit_reached, directory, fit, seed) for seed in seeds)


def make_planted_trials(seeds: range) -> Iterator[Trial]:
    for call in PLANTED_CALLS:
        for seed in seeds:
            problem = quality.make_call_problem(call, seed)
            yield functools.partial(quality.is_recovered_by_call, "fastem", call, problem, seed)


def _is_objective_reached(model: Any, X: np.ndarray, objective: float) -> bool:
    return objective - model.fit(X).lower_bound_ < small_groups.SHORTFALLS[0]


def make_small_cluster_trials(seeds: range) -> Iterator[Trial]:
    """Yield the problems of `benchmarks.small_groups`, one model type for each seed."""
    for seed in seeds:
        type_index = seed % len(small_groups.MODEL_TYPES)
        rng = np.random.default_rng([seed, type_index])
        model, X, initial_params = small_groups.make_problem(small_groups.MODEL_TYPES[type_index], rng)
        objective = type(model)(**model.get_params() | initial_params).fit(X).lower_bound_
        yield functools.partial(_is_objective_reached, model.set_params(random_state=seed), X, objective)


def make_variants(name: str) -> Iterator[tuple[str, SearchConfig]]:
    """Yield the labeled configurations that `name` denotes; see the module's docstring."""
    if name in STAGES:
        yield f"without {name}", DEFAULT_SEARCH_CONFIG.disable_stages(STAGES[name])
    elif "=" in name:
        pairs = (pair.split("=") for pair in name.split(","))
        yield name, SearchConfig(**{field: ast.literal_eval(value) for field, value in pairs}).cast_fields()
    else:
        default = getattr(DEFAULT_SEARCH_CONFIG, name)
        values = [not default] if isinstance(default, bool) else [np.multiply(default, factor) for factor in (0.5, 2)]
        for value in values:
            config = DEFAULT_SEARCH_CONFIG._replace(**{name: value}).cast_fields()
            yield f"{name}={getattr(config, name)}", config


@contextlib.contextmanager
def apply_search_config(search_config: SearchConfig) -> Iterator[list[float]]:
    """Run all individual mixture fits with `search_config`. Yield a list that receives the work of each EM call."""
    initialize_fitter, run_em, work = MixtureFitter.__init__, CompiledMixtureRunner.run_em, []

    def initialize_with_config(fitter: MixtureFitter, distribution: Any, samples: Any, config: Any) -> None:
        config.search = search_config
        initialize_fitter(fitter, distribution, samples, config)

    def run_em_and_count(runner: CompiledMixtureRunner, *arguments: Any) -> Any:
        fits = run_em(runner, *arguments)
        work.append(runner.source.weight_and_count[1] * sum((len(fit.history) + 1) * len(fit.params) for fit in fits))
        return fits

    with (
        mock.patch.object(MixtureFitter, "__init__", initialize_with_config),
        mock.patch.object(CompiledMixtureRunner, "run_em", run_em_and_count),
    ):
        yield work


def run_trial(trial: Trial, search_config: SearchConfig) -> tuple[bool, float]:
    """Return whether `trial` succeeds with `search_config`, and its work."""
    with apply_search_config(search_config) as work:
        return trial(), sum(work)


def report_suite(name: str, trials: Iterator[Trial], variants: dict[str, SearchConfig]) -> None:
    """Print each variant's successes, and the geometric mean of its work relative to the first variant's."""
    results = np.array([[run_trial(trial, config) for config in variants.values()] for trial in trials])
    successes, work = results[..., 0], results[..., 1]
    changes, relative_work = successes - successes[:, :1], np.exp(np.log(work / work[:, :1]).mean(0))
    print(f"| {name}, {len(results)} fits | Successes | Lost | Gained | Passes |\n|---|--:|--:|--:|--:|")
    for index, label in enumerate(variants):
        counts = successes[:, index].sum(), (changes[:, index] < 0).sum(), (changes[:, index] > 0).sum()
        print(f"| {label} | {' | '.join(f'{count:.0f}' for count in counts)} | {relative_work[index]:.2f} |")
    print(flush=True)


def main() -> None:
    fields = [field for field in SearchConfig._fields if field not in ("stage_mask", *SELECTION_FIELDS)]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", nargs="?", type=Path)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=3, help="for each reference fit")
    parser.add_argument("--problems", type=int, default=12, help="for each planted call, and with small clusters")
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=SUITES)
    parser.add_argument("--variants", nargs="*", default=[*STAGES, *fields])
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    variants = {"default": DEFAULT_SEARCH_CONFIG}
    for name in options.variants:
        variants.update(make_variants(name))
    seeds, problem_seeds = (
        range(options.first_seed, options.first_seed + n) for n in (options.seeds, options.problems)
    )
    suites = {"planted": make_planted_trials(problem_seeds), "small clusters": make_small_cluster_trials(problem_seeds)}
    if options.directory:
        suites["references"] = make_reference_trials(options.directory, seeds)
    for name in options.suites:
        if name in suites:
            report_suite(name, suites[name], variants)


if __name__ == "__main__":
    main()
