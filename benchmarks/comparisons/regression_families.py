"""Mixtures of Poisson and binomial regressions, against flexmix."""

import numpy as np
from scipy.special import expit

from .calls import get_estimator_class
from .r import measure_in_r
from .registry import Comparison, Measurement, TimedCall

# (n_rows, n_predictors, n_components)
SHAPES = (200, 1, 2), (1000, 5, 2), (2000, 3, 3), (100_000, 4, 3)
FORMULAS = {"poisson": "V1 ~ . - V2", "binomial": "cbind(V1, V2 - V1) ~ ."}
MODELS = {"poisson": 'FLXMRglm(family = "poisson", offset = frame$V2)', "binomial": 'FLXMRglm(family = "binomial")'}


def make_rows(family: str, n_rows: int, n_predictors: int, n_components: int) -> tuple[np.ndarray, np.ndarray, dict]:
    """Return planted predictors and responses, and the offsets or trials by argument name."""
    rng = np.random.default_rng(0)
    X, labels = rng.normal(size=(n_rows, n_predictors)), rng.integers(n_components, size=n_rows)
    slopes = rng.normal(0, 0.5 / np.sqrt(n_predictors), (n_components, n_predictors))
    eta = (X * slopes[labels]).sum(1) + np.linspace(-1, 1, n_components)[labels]
    if family == "poisson":
        offset = rng.uniform(1.5, 2.5, n_rows)
        return X, rng.poisson(np.exp(eta + offset)), {"offset": offset}
    n_trials = rng.integers(20, 60, n_rows)
    return X, rng.binomial(n_trials, expit(eta)), {"n_trials": n_trials}


def prepare_fit(library: str, family: str, shape: tuple[int, int, int]) -> TimedCall | Measurement:
    X, y, inputs = make_rows(family, *shape)
    if library != "fastem":
        call = f"flexmix({FORMULAS[family]}, data = frame, k = {shape[2]}, model = {MODELS[family]})"
        rows = np.column_stack([y, *inputs.values(), X])
        return measure_in_r("flexmix", rows, call, "-result@logLik / nrow(X)", "frame <- as.data.frame(X)")
    model = get_estimator_class(library, "RegressionMixture")(shape[2], family=family, random_state=0)
    return TimedCall(lambda: model.fit(X, y, **inputs), lambda _: -model.score(X, y, **inputs))


COMPARISONS = [
    Comparison(
        "Poisson and binomial regressions",
        f"{family}, {shape[0]:,} x {shape[1]}, K {shape[2]}",
        ("fastem", "flexmix"),
        prepare_fit,
        (family, shape),
    )
    for family in FORMULAS
    for shape in SHAPES
]
