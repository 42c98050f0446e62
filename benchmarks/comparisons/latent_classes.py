"""Latent class models whose weights depend on covariates. The objective is the mean negative log-likelihood."""

import numpy as np
lazy from stepmix import StepMix

from ..covariates import CovariateProblem
from .r import measure_in_r
from .registry import Comparison, Measurement, TimedCall

# Each peer makes one run with its default settings, which is its fastest way to the optimum of these problems.
POLCA_SETUP = """
rows <- as.data.frame(X)
names(rows) <- c(paste0("y", 1:{d}), paste0("z", 1:{p}))
formula <- as.formula(paste0("cbind(", toString(names(rows)[1:{d}]), ") ~ ", paste0("z", 1:{p}, collapse = "+")))
"""


def prepare_fit(library: str, problem: CovariateProblem) -> TimedCall | Measurement:
    X, Z, _ = problem.draw_rows(0)
    k = problem.n_components
    if library == "fastem":
        model = problem.make_model(0)
        return TimedCall(lambda: model.fit(X, covariates=Z), lambda _: -model.score(X, covariates=Z))
    if library == "poLCA":
        setup = POLCA_SETUP.format(d=problem.n_features, p=problem.n_covariates)
        call = f"poLCA(formula, rows, nclass = {k}, verbose = FALSE, calc.se = FALSE)"
        return measure_in_r("poLCA", np.hstack([X + 1, Z]), call, "-result$llik / nrow(X)", setup)
    peer = StepMix(
        k,
        measurement="categorical" if problem.n_categories else "gaussian_diag",
        structural="covariate",
        structural_params={"method": "newton-raphson", "intercept": True, "max_iter": 1, "lr": 1.0},
        random_state=0,
        verbose=0,
        progress_bar=0,
    )
    return TimedCall(lambda: peer.fit(X, Z), lambda _: -peer.score(X, Z))


_PROBLEMS = [
    CovariateProblem(300, 4, 2, 1, n_categories=2, separation=3.0),
    CovariateProblem(2000, 12, 3, 2, n_categories=4, separation=2.5),
    CovariateProblem(100_000, 10, 3, 3, n_categories=3, separation=3.0),
    CovariateProblem(1000, 4, 3, 2, separation=3.0),
    CovariateProblem(100_000, 8, 4, 3, separation=3.0),
]
COMPARISONS = [
    Comparison(
        "Covariates on the weights",
        str(problem),
        ("fastem", "StepMix", "poLCA")[: 3 if problem.n_categories else 2],
        prepare_fit,
        (problem,),
    )
    for problem in _PROBLEMS
]
