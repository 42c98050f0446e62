"""Mixtures of factor analyzers, against vectorized NumPy steps and scikit-learn's single factor analyzer."""

import numpy as np
lazy from sklearn.decomposition import FactorAnalysis

lazy import fastem
lazy from fastem import baseline

from ..datasets import Shape
from .registry import Comparison, TimedCall

EM_STEPS = 10


def make_subspace_rows(shape: Shape, n_factors: int) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    """Return rows from clusters in different subspaces, and perturbed weights, means, loadings and noise variances."""
    rng = np.random.default_rng(0)
    labels, X = rng.integers(shape.k, size=shape.n), rng.normal(size=(shape.n, shape.d))
    means, loadings = (
        shape.center_scale * rng.normal(size=(shape.k, shape.d)),
        rng.normal(size=(shape.k, shape.d, n_factors)),
    )
    for k in range(shape.k):
        X[labels == k] += means[k] + rng.normal(size=(np.count_nonzero(labels == k), n_factors)) @ loadings[k].T
    means, loadings = (values + 0.3 * rng.normal(size=values.shape) for values in (means, loadings))
    return X.astype(shape.dtype), (np.full(shape.k, 1 / shape.k), means, loadings, np.full(means.shape, 2.0))


def prepare_steps(library: str, shape: Shape, n_factors: int) -> TimedCall:
    X, initial_params = make_subspace_rows(shape, n_factors)
    if library == "numpy":
        return TimedCall(lambda: baseline.factor_mixture(X, *initial_params, EM_STEPS), lambda result: -result[2])

    def run_steps() -> fastem.FactorAnalysisMixture:
        model = fastem.FactorAnalysisMixture(
            shape.k, n_factors, tol=0, reg_covar=1e-9, max_iter=EM_STEPS, accelerate=False, warm_start=True
        )
        model.weights_, model.means_, model.loadings_, model.noise_variances_ = initial_params
        return model.fit(X)

    return TimedCall(run_steps, lambda model: -model.lower_bound_)


def prepare_single(library: str, shape: Shape, n_factors: int) -> TimedCall:
    X = make_subspace_rows(shape, n_factors)[0]
    model = fastem.FactorAnalysisMixture(1, n_factors) if library == "fastem" else FactorAnalysis(n_factors)
    return TimedCall(lambda: model.fit(X), lambda _: -model.score(X))


STEP_CASES = [
    (Shape(300, 120, 3, "float64", 0.3), 3),
    (Shape(20_000, 50, 8, "float64", 0.3), 2),
    (Shape(20_000, 200, 5, "float32", 0), 5),
    (Shape(5000, 784, 10, "float64", 0.3), 10),
    (Shape(2000, 5000, 4, "float32", 0.3), 3),
]
SINGLE_CASES = [(Shape(300, 120, 1), 3), (Shape(20_000, 200, 1), 5), (Shape(2000, 2000, 1), 10)]
COMPARISONS = [
    Comparison(group, f"{shape}, {n_factors} factors", ("fastem", library), prepare, (shape, n_factors))
    for group, library, prepare, cases in (
        ("10 EM steps, factor analyzers", "numpy", prepare_steps, STEP_CASES),
        ("One factor analyzer", "scikit-learn", prepare_single, SINGLE_CASES),
    )
    for shape, n_factors in cases
]
