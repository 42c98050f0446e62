"""Small fits that together run every kernel. A *task* is an entry of `TASKS`, for one dtype."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

import fastem

from ..algorithms.kmeans.two_level import MIN_TWO_LEVEL_CENTERS
from ..engine.threads import limit_threads
from ..precompile import METHODS, N_FRAME_ELEMENTS, N_SEARCH_ROWS, call_methods, iterate_row_formats, make_novel_rows
from .options import CLUSTERERS, ESTIMATOR_NAMES, ModelName, RegressionFamily

DISCRETE_MODELS = ModelName.bernoulli, ModelName.binomial, ModelName.poisson, ModelName.categorical
# `estimate_log_prob` would double the kernels of every distribution, so only the Gaussian one is compiled.
COMMON_METHODS = tuple(name for name in METHODS if name != "estimate_log_prob")
SMALL_ROWS = 300
N_COMPONENTS, N_COLUMNS = 4, 4
N_TIED_COMPONENTS = 8  # with `N_COLUMNS`, enough to select the kernel that whitens each row once
N_EXPANDED_CENTERS = 64  # with `N_COLUMNS`, enough to select the search by expanded distances
N_WIDE_COLUMNS = 128  # enough for the quantized search with as many centers, and for the kernels of single wide rows
N_RESAMPLES = 19  # the fewest with which a test can reach the default significance level


class Case(NamedTuple):
    """Estimator parameters and X. If `varies_format`, X is also fitted with missing values and as sparse rows."""

    parameters: dict[str, Any]
    X: np.ndarray
    varies_format: bool = False


def _make_estimator(name: str, **parameters: Any) -> Any:
    return getattr(fastem, name)(N_COMPONENTS, random_state=0, max_iter=5).set_params(**parameters)


def _generate_rows(n_rows: int, dtype: type, n_columns: int = N_COLUMNS, *, is_binary: bool = False) -> np.ndarray:
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(n_rows, n_columns))
    return (X if is_binary else X + rng.random(X.shape)).astype(dtype)


def _iterate_clusterer_cases(model: ModelName, X: np.ndarray) -> Iterator[Case]:
    small = X[:SMALL_ROWS]
    yield from (Case({}, X), Case({}, small, True), Case({"metric": "cosine"}, small, True))
    if model == ModelName.kmedoids:
        yield from (Case({"metric": "precomputed"}, small @ small.T), Case({"metric": "gower"}, small))
        return
    wide = _generate_rows(N_SEARCH_ROWS // 4, X.dtype.type, N_WIDE_COLUMNS)
    yield Case({"n_clusters": N_EXPANDED_CENTERS, "refine": False}, X, model == ModelName.kmeans)
    yield Case({"n_clusters": N_WIDE_COLUMNS, "refine": False}, wide)
    if model == ModelName.kmeans:
        yield Case({"n_clusters": 2, "refine": False}, wide)  # the direct search, in a parallel pass
        yield Case({}, small[:, :1])
        yield Case({"size_max": SMALL_ROWS // N_COMPONENTS}, small)
        yield Case({"n_clusters": N_EXPANDED_CENTERS, "algorithm": "hierarchical"}, small)
        yield from (Case({"n_clusters": MIN_TWO_LEVEL_CENTERS}, rows) for rows in (X, wide))  # floats, and codes


def _iterate_mixture_cases(model: ModelName, X: np.ndarray) -> Iterator[Case]:
    small = X[:SMALL_ROWS]
    yield Case({}, small, True)
    if model in (ModelName.gmm, ModelName.poisson):  # the other distributions use the same kernels on many rows
        yield Case({}, X)
    if model in (ModelName.gmm, ModelName.student):
        yield Case({"covariance_type": "diag"}, small, True)
        yield Case({"n_components": 1}, _generate_rows(SMALL_ROWS, X.dtype.type, N_WIDE_COLUMNS))
    if model == ModelName.gmm:
        yield Case({"covariance_type": "tied", "n_components": N_TIED_COMPONENTS}, small)
        yield from (Case({"covariance_type": "VEV"}, small), Case({"noise": True}, small))
    if model == ModelName.mixed:  # each combination of column types has its own kernel, so these are the common ones
        amounts = np.column_stack([small[:, :2], np.ceil(2 * small[:, 2:])])
        yield Case({"columns": {"categorical": [2]}}, amounts[:, :3], True)
        yield Case({"columns": {"categorical": [2], "poisson": [3]}}, amounts)
        for column_type in ("poisson", "lognormal", "negative_binomial"):
            yield Case({"columns": {column_type: [2]}}, amounts[:, :3])


def _run_case(estimator: Any, X: np.ndarray, varies_format: bool = False, **inputs: np.ndarray) -> None:
    """Fit `estimator` to X and the per-row `inputs`, and call its methods."""
    estimator.fit(X, **inputs)
    for rows in iterate_row_formats(estimator, X) if varies_format else [X]:
        fitted = estimator if rows is X else clone(estimator).fit(rows, **inputs)
        for batch in (rows[:SMALL_ROWS], rows[:1]):
            call_methods(fitted, batch, COMMON_METHODS)
    if varies_format and hasattr(estimator, "partial_fit"):
        for rows in iterate_row_formats(estimator, make_novel_rows(estimator, X[:SMALL_ROWS])):
            call_methods(estimator, rows, ())


def _run_model(model: ModelName, dtype: type) -> None:
    estimator = _make_estimator(ESTIMATOR_NAMES[model])
    X = _generate_rows(N_SEARCH_ROWS, dtype, is_binary=model in DISCRETE_MODELS)
    for case in (_iterate_clusterer_cases if model in CLUSTERERS else _iterate_mixture_cases)(model, X):
        _run_case(clone(estimator).set_params(**case.parameters), case.X, case.varies_format)
    small = X[:SMALL_ROWS]
    best = fastem.select(estimator, small, range(1, N_COMPONENTS)).best_
    for column_dtype in (np.float32, np.float64, np.int64):
        best.predict(np.asfortranarray(X[:N_FRAME_ELEMENTS], column_dtype))
    if model not in CLUSTERERS:
        best.sample()
    if model == ModelName.gmm:
        best.estimate_log_prob(small)
    if model in (ModelName.gmm, ModelName.bernoulli, ModelName.categorical):
        _run_case(estimator, small, covariates=_generate_rows(SMALL_ROWS, np.float64, 1))


def _run_regressions(dtype: type) -> None:
    X = _generate_rows(SMALL_ROWS, dtype)
    for family in RegressionFamily:
        y = X[:, 0] if family == RegressionFamily.gaussian else np.floor(X[:, 0])
        _run_case(_make_estimator("RegressionMixture", family=family.value), X[:, 1:], y=y)


def _run_quantizer(dtype: type) -> None:
    X = _generate_rows(N_SEARCH_ROWS // 16, dtype, N_WIDE_COLUMNS)
    for n_columns in (N_COLUMNS, N_WIDE_COLUMNS):
        _run_case(fastem.ProductQuantizer(1, max_iter=5, random_state=0), X[:, :n_columns].copy())


def _run_ridge(dtype: type) -> None:
    X = _generate_rows(SMALL_ROWS, dtype)
    _run_case(fastem.BayesianRidge(), X[:, 1:], y=X[:, 0])


class _Exponential(fastem.Family):
    """Runs the kernels that all user-defined families share."""

    def log_density(self, X: np.ndarray, params: Any) -> np.ndarray:
        return np.log(params[0]) - X * params[0]

    def summarize(self, X: np.ndarray, resp: np.ndarray, params: Any) -> tuple[np.ndarray]:
        return (resp.T @ X[:, 0],)

    def maximize(self, sums: Any, counts: np.ndarray) -> tuple[np.ndarray]:
        return (counts / sums[0],)


def _run_resampling(dtype: type) -> None:
    X = _generate_rows(SMALL_ROWS, dtype)
    for name in ("KMeans", "GaussianMixture"):
        fastem.bootstrap(_make_estimator(name, max_iter=100).fit(X), X, N_RESAMPLES, random_state=0)
    fastem.select(_make_estimator("GaussianMixture"), X, (1, 2), "lrt", n_resamples=N_RESAMPLES)


def _run_grouped_fit(name: str, dtype: type) -> None:
    X, keys = _generate_rows(SMALL_ROWS, dtype), np.arange(SMALL_ROWS) % 2
    fastem.fit_groups(getattr(fastem, name)(N_COMPONENTS), X, keys).predict(X, keys)


def _run_functions(dtype: type) -> None:
    X = _generate_rows(SMALL_ROWS, dtype)
    fastem.compiled.nearest(X, fastem.compiled.kmeans(X, X[:N_COMPONENTS])[0])
    fastem.compiled.log_density(X, np.ones(1), X[:1], np.eye(N_COLUMNS)[None])
    fastem.Mixture(_Exponential(), 2, random_state=0, max_iter=5).fit(X[:, :1], covariates=X[:, 1:2])
    fastem.em(lambda mean: (mean, -(mean**2)), lambda mean: mean / 2, 1.0)


# The two groups have few kernels in common.
CLUSTERER_TASKS: dict[str, Callable[[type], None]] = {
    **{model.value: partial(_run_model, model) for model in CLUSTERERS},
    "grouped kmeans": partial(_run_grouped_fit, "KMeans"),
    "product quantizer": _run_quantizer,
    "functions": _run_functions,
    "ridge": _run_ridge,
}
MIXTURE_TASKS: dict[str, Callable[[type], None]] = {
    **{model.value: partial(_run_model, model) for model in ModelName if model not in CLUSTERERS},
    ModelName.regression.value: _run_regressions,
    "resampling": _run_resampling,
    "grouped gmm": partial(_run_grouped_fit, "GaussianMixture"),
}
TASKS = CLUSTERER_TASKS | MIXTURE_TASKS


def run_task(name: str, dtype: type) -> None:
    """Run the task `name` on rows of `dtype`, on one thread."""
    with warnings.catch_warnings(), limit_threads(1):
        warnings.simplefilter("ignore")
        TASKS[name](dtype)
