"""How often `FactorAnalysisMixture` finds planted subspace clusters, and BIC their number and rank.

    python -m benchmarks.subspaces [--problems N] [--first-seed N] [--max-features N] [--select]

A problem has 2 to 6 clusters of 60 to 500 rows, of rank 1 to 6, in 50 to 1,000 columns. It is found if every cluster
has 90% recall and precision. Problems in which the true parameters miss 95% are drawn again.
"""

import argparse
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

import fastem

MIN_FOUND_ACCURACY, MIN_FAIR_ACCURACY = 0.9, 0.95
MAX_COMPONENTS = MAX_FACTORS = 6
TRAITS = "equal means", "shared factor", "scaled columns", "missing values", "float32"
TRAIT_PROBABILITIES = 0.5, 0.3, 0.3, 0.15, 0.3


class SubspaceProblem(NamedTuple):
    X: np.ndarray
    labels: np.ndarray
    model: fastem.FactorAnalysisMixture  # with the true parameters
    traits: list[str]


def compute_min_accuracy(expected: np.ndarray, actual: np.ndarray) -> float:
    """Return the lowest recall or precision of any cluster, under the best matching of the labels."""
    size = max(expected.max(), actual.max()) + 1
    counts = np.bincount(expected * size + actual, minlength=size * size).reshape(size, size)
    rows, columns = linear_sum_assignment(counts, maximize=True)
    return (counts[rows, columns] / np.maximum(counts.sum(1)[rows], counts.sum(0)[columns]).clip(1)).min()


def make_true_model(
    sizes: np.ndarray, means: np.ndarray, loadings: np.ndarray, deviations: np.ndarray
) -> fastem.FactorAnalysisMixture:
    model = fastem.FactorAnalysisMixture(len(sizes), loadings.shape[2])
    model.weights_, model.means_ = sizes / sizes.sum(), means
    model.loadings_, model.noise_variances_ = loadings, np.square(deviations)
    return model


def _draw_problem(rng: np.random.Generator, max_features: int) -> SubspaceProblem:
    def draw_log_uniform(low: float, high: float, shape: tuple[int, ...] = ()) -> np.ndarray:
        return np.exp(rng.uniform(np.log(low), np.log(high), shape))

    k, q = int(rng.integers(2, MAX_COMPONENTS + 1)), int(rng.integers(1, MAX_FACTORS + 1))
    d, sizes = int(draw_log_uniform(50, max_features)), draw_log_uniform(60, 500, (k,)).astype(int)
    traits = [
        trait for trait, probability in zip(TRAITS, TRAIT_PROBABILITIES, strict=True) if rng.random() < probability
    ]
    # In a typical column, a factor has 0.1 to 4 times the variance of the noise.
    loadings = rng.normal(size=(k, d, q)) * draw_log_uniform(0.45, 1.4) * draw_log_uniform(0.7, 1.4, (k, 1, q))
    if "shared factor" in traits and q > 1:
        loadings[..., 0] = loadings[0, :, 0]
    means = rng.normal(size=(k, d)) * draw_log_uniform(0.05, 1) * ("equal means" not in traits)
    deviations = draw_log_uniform(0.6, 1.6, (d,)).repeat(k).reshape(d, k).T
    scales = draw_log_uniform(0.01, 100, (d,)) if "scaled columns" in traits else np.ones(d)
    model = make_true_model(sizes, means * scales, loadings * scales[:, None], deviations * scales)
    X = np.vstack(
        [
            means[c] + rng.normal(size=(n, q)) @ loadings[c].T + rng.normal(size=(n, d)) * deviations[c]
            for c, n in enumerate(sizes)
        ]
    )
    X *= scales
    if "missing values" in traits:
        X[rng.random(X.shape) < rng.uniform(0.02, 0.3)] = np.nan
    order = rng.permutation(len(X))
    X = X[order].astype(np.float32 if "float32" in traits else np.float64)
    return SubspaceProblem(X, np.arange(k).repeat(sizes)[order], model, traits)


def make_subspace_problem(seed: int, max_features: int = 1000) -> SubspaceProblem:
    """Return the first problem from `seed` whose true parameters separate the clusters."""
    rng = np.random.default_rng(seed)
    while True:
        problem = _draw_problem(rng, max_features)
        if compute_min_accuracy(problem.labels, problem.model.predict(problem.X)) >= MIN_FAIR_ACCURACY:
            return problem


def describe_fit_failure(problem: SubspaceProblem, seed: int) -> str | None:
    """Fit with the true number of clusters and rank, and return None if that finds the clusters."""
    model = fastem.FactorAnalysisMixture(problem.model.n_components, problem.model.n_factors, random_state=seed)
    accuracy = compute_min_accuracy(problem.labels, model.fit_predict(problem.X))
    return None if accuracy >= MIN_FOUND_ACCURACY else f"lowest recall or precision {accuracy:.2f}"


def describe_selection_failure(problem: SubspaceProblem, seed: int) -> str | None:
    """Return None if `select` chooses the true number of clusters and rank."""
    model, sizes = fastem.FactorAnalysisMixture(random_state=seed), range(1, MAX_COMPONENTS + 2)
    selection = fastem.select(model, problem.X, sizes, n_factors=range(1, MAX_FACTORS + 2))
    expected = {"n_components": problem.model.n_components, "n_factors": problem.model.n_factors}
    if selection.best_params_ == expected:
        return None
    excess = selection.best_.bic(problem.X) - problem.model.set_params(warm_start=True).fit(problem.X).bic(problem.X)
    return f"selected {selection.best_params_}, with a BIC {excess:+.0f} from that of the planted clusters"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--problems", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--max-features", type=int, default=1000)
    parser.add_argument("--select", action="store_true", help="choose the number of clusters and the rank by BIC")
    options = parser.parse_args()
    describe_failure, n_successes = describe_selection_failure if options.select else describe_fit_failure, 0
    for seed in range(options.first_seed, options.first_seed + options.problems):
        problem = make_subspace_problem(seed, options.max_features)
        if failure := describe_failure(problem, seed):
            shape = f"sizes {np.bincount(problem.labels)}, d={problem.X.shape[1]}, rank {problem.model.n_factors}"
            print(f"seed {seed}: {shape}, {problem.traits}: {failure}", flush=True)
        n_successes += not failure
    print(f"{n_successes} of {options.problems} problems succeeded")


if __name__ == "__main__":
    main()
