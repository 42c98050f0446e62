"""Ahead-of-time compilation of every kernel that a fitted model's methods can call."""

import contextlib
import copy
import inspect
import itertools
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.utils import get_tags

from .engine.jit import load_pool_launcher
from .engine.threads import count_available_threads
from .estimators.access import check_fitted, get_columns_of_type, get_fitted_model, get_schema
from .estimators.base import Estimator
from .estimators.clusterer import BaseClusterer
from .estimators.gaussian import GaussianMixture
from .estimators.kmeans import KMeans, get_size_limits
from .estimators.mixture import BaseMixture
from .estimators.pipelines import get_final_estimator
from .grouped_fit.batches import needs_target
from .grouped_fit.fits import GroupFits

METHODS = (
    *("predict", "predict_proba", "transform", "nearest", "exemplars", "assign", "impute"),
    *("score", "score_samples", "tail_probability", "aic", "bic", "icl", "estimate_log_prob", "compute_statistics"),
)
OTHER_ARGUMENTS = {"n": 2, "return_std": True}  # values that may select other kernels than the defaults
N_BATCH_ROWS = 256  # reaches the kernels that are used only for several tiles of rows
N_FRAME_ELEMENTS = 1 << 15  # reaches the kernel that transposes a frame's columns into rows
N_SEARCH_ROWS = 40_000  # makes a fit search on a sample, and then run passes over all rows
MAX_SEARCH_ELEMENTS = 1 << 18  # bounds the time of that fit for wide rows
N_SEARCH_COMPONENTS = 4  # enough for a move to split one component and merge two others
N_NOVEL_ROWS = 4  # distinct rows, so that a new cluster can be split
NOVELTY_SCALE = 30  # `partial_fit` treats rows scaled by this factor as a new cluster


def _list_inner_mixtures(model: Any) -> list[BaseMixture]:
    """Return the mixtures of a `MixtureClassifier` or a `MixtureOutlierDetector`; [] for any other model."""
    return [model.estimator_] if hasattr(model, "estimator_") else list(getattr(model, "estimators_", ()))


def _make_typical_rows(model: Any) -> np.ndarray:
    """Return valid input for `model`, (n_rows, n_features): samples from it, or else random rows near any centers."""
    rng, n_rows = np.random.default_rng(0), max(N_BATCH_ROWS, N_FRAME_ELEMENTS // model.n_features_in_)
    if inner_mixtures := _list_inner_mixtures(model):
        return _make_typical_rows(inner_mixtures[0])
    if isinstance(model, BaseMixture):
        with contextlib.suppress(NotImplementedError):  # a user-defined family may not implement `sample`
            return model.sample(n_rows)[0][:, : model.n_features_in_]  # drop the y that `RegressionMixture` appends
    noise = rng.random((n_rows, model.n_features_in_))
    if not isinstance(model, BaseClusterer) or get_schema(model).is_pairwise:
        return noise
    centers = model.cluster_centers_
    rows = centers[rng.integers(len(centers), size=n_rows)]
    return rows if rows.dtype == object else np.nan_to_num(rows) + noise


def make_novel_rows(model: Any, rows: np.ndarray) -> np.ndarray:
    """Return an array shaped like `rows` that `model.partial_fit` treats as a new cluster."""
    schema = get_schema(model)
    if needs_target(model):  # scores need y, and categories can't be scaled
        return rows if get_columns_of_type(model, "categorical") else rows * NOVELTY_SCALE
    if not (schema.allows_strings or get_columns_of_type(model, "binomial")):
        return rows * NOVELTY_SCALE
    # Discrete columns can't be scaled, so draw rows independently of the model and keep the least likely.
    rng, drawn = np.random.default_rng(0), np.empty_like(rows)
    extremes = [[0, max_count] for max_count in np.broadcast_to(getattr(model, "n_trials", 1), rows.shape[1])]
    for j, categories in enumerate(schema.categories or extremes):
        drawn[:, j] = rows[:, j] * NOVELTY_SCALE if categories is None else rng.choice(categories, len(rows))
    least_likely = model.score_samples(drawn).argsort()[:N_NOVEL_ROWS]
    return drawn[np.resize(least_likely, len(rows))]


def _iterate_missing_patterns(model: Any, X: np.ndarray) -> Iterator[np.ndarray]:
    """Yield X and, if `model` allows NaN, copies with missing values.

    A `MixedMixture` has a separate kernel for each subset of column types with missing values.
    """
    yield X
    mixture = next(iter(_list_inner_mixtures(model)), model)
    columns_by_type = get_fitted_model(mixture).columns_by_type if isinstance(mixture, BaseMixture) else {}
    columns = [indices[0] for indices in columns_by_type.values() if indices] or [0]
    for count in range(len(columns)) if get_tags(model).input_tags.allow_nan else ():
        for selected_columns in itertools.combinations(columns, count + 1):
            incomplete = X.copy()
            incomplete[::2, selected_columns] = np.nan
            yield incomplete


def iterate_row_formats(model: Any, X: np.ndarray) -> Iterator[Any]:
    """Yield X, and copies with the missing values and in the sparse formats that the fitted `model` accepts."""
    for rows in _iterate_missing_patterns(model, X):
        yield rows
        if get_tags(model).input_tags.sparse:
            csr = sp.csr_array(rows)
            for dtype in (np.int32, np.int64):  # SciPy preserves the index dtype
                yield sp.csr_array((csr.data, csr.indices.astype(dtype), csr.indptr.astype(dtype)), csr.shape)


def _iterate_input_formats(model: Any, rows: np.ndarray) -> Iterator[Any]:
    """Yield `rows` in every dtype, memory layout, size and sparsity that has separate kernels."""
    if rows.dtype == object:  # strings are always encoded as float64
        yield from (*_iterate_missing_patterns(model, rows[:N_BATCH_ROWS]), rows[:1])
        return
    for dtype in (np.float32, np.float64):
        for X in iterate_row_formats(model, rows[:N_BATCH_ROWS].astype(dtype)):
            yield from (X, X[:1])
    for column_dtype in (np.float32, np.float64, np.int64):
        yield np.asfortranarray(rows, column_dtype)


def _make_row_inputs(model: Any, n_rows: int) -> dict[str, np.ndarray]:
    """Return valid values for the per-row arguments that `model` requires besides X."""
    inputs = {"y": np.arange(n_rows) % 2.0} if needs_target(model) else {}
    if hasattr(model, "covariate_names_"):
        inputs["covariates"] = np.random.default_rng(0).random((n_rows, len(model.covariate_names_)))
    return inputs


def call_methods(model: Any, X: Any, names: Iterable[str] = METHODS) -> None:
    """Call on X each method in `names` that `model` has, and `partial_fit` of a copy."""
    inputs = _make_row_inputs(model, X.shape[0])
    methods = [getattr(model, name) for name in names if hasattr(model, name)]
    if hasattr(model, "partial_fit"):
        methods.append(copy.deepcopy(model).partial_fit)
    for method in methods:
        parameters = inspect.signature(method).parameters
        accepted_inputs = {name: value for name, value in inputs.items() if name in parameters}
        for options in ({}, *({name: value} for name, value in OTHER_ARGUMENTS.items() if name in parameters)):
            # Some formats are invalid for a model, such as integers for fractional categories. A caller would get the
            # same error, so they need no kernel.
            with contextlib.suppress(ValueError, NotImplementedError):
                method(X, **accepted_inputs, **options)


def _make_template(model: BaseMixture) -> BaseMixture:
    """Return an unfitted mixture that has the kernels of `model`, and that can be fitted to generated rows."""
    template = clone(model)
    template.set_params(**{name: None for name in model.get_params() if name.endswith("_init") or name == "fixed"})
    if "columns" in model.get_params():  # it may hold names, which generated rows lack
        template.set_params(columns={name: list(j) for name, j in get_fitted_model(model).columns_by_type.items()})
    return template.set_params(n_init=1, random_state=0)


def _compile_refits(model: Estimator, rows: np.ndarray) -> None:
    """Compile the searches with which `partial_fit` refits the rows that it has kept.

    Which moves a search tries depends on the data. Rows without clusters make it try all of them.
    """
    rng = np.random.default_rng(0)
    noise = rng.random((N_SEARCH_ROWS, 2))  # reaches both K-means loops, between which the model's size decides
    for points in (noise.astype(np.float32), noise):
        KMeans(random_state=0).fit(points)
    if not isinstance(model, BaseMixture):
        return
    template = _make_template(model).set_params(n_components=N_SEARCH_COMPONENTS, refine="auto")
    for n_rows in (min(N_SEARCH_ROWS, MAX_SEARCH_ELEMENTS // rows.shape[1]), N_BATCH_ROWS):
        X = rng.permuted(rows[rng.integers(len(rows), size=n_rows)], axis=0)
        for dtype in (object,) if rows.dtype == object else (np.float32, np.float64):
            with contextlib.suppress(ValueError):  # such as too few rows for very wide data
                template.fit(X.astype(dtype), **_make_row_inputs(template, n_rows))


def _call_in_all_formats(model: Estimator, rows: np.ndarray) -> None:
    for X in _iterate_input_formats(model, rows):
        call_methods(model, X)


def _compile_estimator(fitted: Estimator) -> None:
    check_fitted(fitted)
    model = copy.deepcopy(fitted)  # `sample` advances the model's random state
    model.verbose = 0
    if get_size_limits(model):  # use limits that the generated rows can satisfy
        model.size_min, model.size_max = N_BATCH_ROWS // len(model.cluster_centers_), None
    rows = _make_typical_rows(model)
    _call_in_all_formats(model, rows)
    if isinstance(model, BaseMixture) and hasattr(model, "covariate_names_"):
        # Its covariates may be named or categorical, so use a model with as many numeric ones.
        template = _make_template(model).set_params(refine=False, max_iter=1)
        _call_in_all_formats(template.fit(rows, **_make_row_inputs(model, len(rows))), rows)
    elif isinstance(model, BaseMixture | BaseClusterer) and hasattr(model, "partial_fit"):
        _call_in_all_formats(model, make_novel_rows(model, rows))
        _compile_refits(model, rows)
    if isinstance(model, GaussianMixture) and model.n_features_in_ > 1:
        model.condition([0], rows[0, :1])


def _compile_group_fits(fits: GroupFits) -> None:
    """Compile for one group per distinct set of selected hyperparameters, which determine the kernels."""
    arguments = fits.estimator_.get_params()
    group_by_arguments = {}
    for row in fits.table_:
        if row["failure"] is None:
            group_by_arguments[repr([value for name, value in row.items() if name in arguments])] = row["group"]
    for key in group_by_arguments.values():
        _compile_estimator(fits[key])
        for X in _iterate_input_formats(fits[key], _make_typical_rows(fits[key])):
            with contextlib.suppress(ValueError):
                fits.predict(X, np.full(X.shape[0], key))


def warmup(model: Any) -> None:
    """Compile, or load from the cache, every kernel that a fitted model's methods can need, so that no call stalls.

    That covers float32 and float64, frames, single rows, and missing values and sparse rows if the model accepts them.
    It covers `partial_fit`, but not `fit`. The model is not changed.

    Parameters
    ----------
    model : estimator, Pipeline or GroupFits
        A fitted estimator, a pipeline that ends in one, or the result of `fit_groups`.

    Examples
    --------
    >>> model = fastem.KMeans(2, random_state=0).fit([[0.0, 1], [1, 0], [8, 9], [9, 9], [9, 8]])
    >>> fastem.warmup(model)
    >>> model.predict(np.zeros((1, 2), np.float32)).tolist()
    [1]
    """
    model = get_final_estimator(model)
    if not isinstance(model, Estimator | GroupFits):
        raise TypeError(f"warmup takes one of fastem's fitted models, not {model!r}")
    if count_available_threads() > 1:  # the generated rows are too few to load the parallel launcher
        load_pool_launcher()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # warnings would refer to generated rows, not the caller's
        if isinstance(model, GroupFits):
            _compile_group_fits(model)
        else:
            _compile_estimator(model)
