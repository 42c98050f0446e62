"""`fit_groups`: fit a separate model to each group of rows."""

import contextlib
import inspect
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from sklearn.base import clone
lazy from tqdm.auto import tqdm

from ..data.weights import warn_if_ambiguous
from ..estimators.access import check_arguments, copy_with_arguments, get_schema, limit_estimator_threads
from ..estimators.base import Estimator
from ..estimators.validation import check_choice, make_generator
from ..model_selection import ClustererScorer, MixtureScorer, expand_grid
from ..model_selection.likelihood_ratio import check_lrt_arguments
from . import gaussians, kmeans
from .batches import GroupFitJob, PackedFits, concatenate_fits, get_size_parameter, ignore_group_warnings, needs_target
from .fits import GroupFits
from .gaussians import CandidateGrid
from .inputs import GroupedRows, get_dense_float_dtype, is_column_name, read_grouped_rows
from .scheduling import GroupProgressCallback, fit_batches


def _clone_with_fixed_seed(estimator: Any) -> Any:
    """Return an unfitted clone with an integer seed. A shared generator would make results depend on group order."""
    template, seed = clone(estimator), estimator.random_state
    rng = make_generator(seed)
    return template.set_params(random_state=seed if isinstance(seed, int | np.integer) else int(rng.integers(2**31)))


def _make_candidate_grid(
    template: Any, n: Any, criterion: str | None, grid: dict[str, Any]
) -> tuple[dict[str, Any] | None, CandidateGrid]:
    """Return the arguments for `select` (None if there is no model selection) and the candidate grid.

    Invalid arguments raise here, so that they are not reported as failures of individual groups.
    """
    if n is None and criterion is None and not grid:
        check_arguments(template)
        return None, CandidateGrid([{}], None)
    name = get_size_parameter(template)
    if name is None:
        raise TypeError(f"n, criterion and a grid require a mixture or a clusterer, not {type(template).__name__}")
    criteria = (ClustererScorer if name == "n_clusters" else MixtureScorer).get_criteria(template)
    check_choice("criterion", criterion or criteria[0], criteria)
    requested = {"n": getattr(template, name) if n is None else n, **grid}
    # Every group iterates over the values, so iterators are converted to lists.
    values = {key: list(v) if isinstance(v, Iterable) and not isinstance(v, str) else v for key, v in requested.items()}
    candidates = expand_grid(template, name, values["n"], {key: values[key] for key in grid})
    for arguments in candidates:
        check_arguments(copy_with_arguments(template, arguments))
    return values | {"criterion": criterion}, CandidateGrid(candidates, criterion or criteria[0])


def _warn_about_weights(template: Any, grouped: GroupedRows) -> None:
    """Warn once for all groups if `weight_type="auto"` may take survey weights for counts."""
    if grouped.weights is None or getattr(template, "weight_type", None) != "auto":
        return
    if not template.__sklearn_tags__().input_tags.categorical and np.isfinite(grouped.weights).all():
        warn_if_ambiguous(grouped.values, grouped.weights)


def _check_common_failure(template: Any, packed: PackedFits, grid: dict[str, Any]) -> None:
    """Raise ValueError if no group could be fitted and a failure names an argument that the caller set.

    Arguments such as `means_init` are validated against the columns and categories of the data, so only a fit does it.
    """
    if packed.n_steps.any() or packed.record_sizes.any():
        return
    parameters = inspect.signature(type(template)).parameters
    names = {name for name, value in template.get_params(deep=False).items() if value is not parameters[name].default}
    names = (names | grid.keys()) - {get_size_parameter(template)}  # too few rows are a failure of the group
    for reason in packed.reasons:
        if not names.isdisjoint(re.findall(r"\w+", reason)):
            raise ValueError(reason)


@contextlib.contextmanager
def _open_progress_bar(template: Estimator, n_groups: int) -> Iterator[GroupProgressCallback]:
    """Yield a callback that advances a progress bar by a number of groups; a no-op unless `template.verbose`."""
    if not template.verbose:
        yield lambda n_done: None
        return
    with tqdm(desc=type(template).__name__, total=n_groups, unit=" groups") as bar:
        yield bar.update


def fit_groups(
    estimator: Any,
    X: Any,
    groups: Any = None,
    *,
    n: Any = None,
    criterion: str | None = None,
    sample_weight: Any = None,
    y: Any = None,
    n_resamples: int = 199,
    significance: float = 0.05,
    **grid: Any,
) -> GroupFits:
    """Fit a copy of `estimator` to each group of rows.

    A group's fit depends only on its rows and the seed, not on other groups or the thread count. A group that cannot
    be fitted is listed in `failures_` and raises no error, unless a wrong argument makes every group fail.

    Parameters
    ----------
    estimator : one of fastem's estimators
        Its `n_threads` limits the thread count, and its `verbose` shows a progress bar over groups.
    X : array, frame, sparse matrix, `scan` or Dask collection
        Without `groups`, a 3-D array or a list of 2-D datasets, whose keys are 0, 1, ...
    groups : array-like of shape (n_samples,) or str, default=None
        A key for each row, or the name of the key column. Keys are numbers, strings or times, in any order.
        A series here, in `sample_weight` or in `y` must have the index of a frame X.
    n : int or iterable of int, default=None
        Candidate numbers of clusters. One is selected for each group, as in `select`.
    criterion : str, default=None
        The selection criterion, as in `select`.
    sample_weight : array-like of shape (n_samples,) or str, default=None
        A weight for each row, or the name of the weight column.
    y : array-like of shape (n_samples,) or str, default=None
        Regression targets, or the name of the target column.
    n_resamples : int, default=199
        For the criterion "lrt", the maximum number of simulated datasets per test, as in `select`.
    significance : float, default=0.05
        For the criterion "lrt", the largest p-value that rejects a model, as in `select`.
    **grid
        Lists of candidate values for the estimator's other arguments, also selected for each group.

    Returns
    -------
    GroupFits
        A mapping from key to fitted estimator, with `labels_`, `table_`, `failures_` and `predict`.

    Examples
    --------
    >>> prices = np.array([[1.0], [2], [9], [20], [40], [42]])
    >>> fits = fastem.fit_groups(fastem.KMeans(2, random_state=0), prices, ["a", "a", "a", "b", "b", "b"])
    >>> fits["b"].cluster_centers_.ravel()
    array([20., 41.])
    """
    estimator = estimator() if isinstance(estimator, type) else estimator
    if not isinstance(estimator, Estimator):
        raise TypeError(f"estimator must be one of fastem's estimators, not {estimator!r}")
    if needs_target(estimator) and y is None:
        raise ValueError(f"{type(estimator).__name__} needs y, a target for each row or a column name, but y=None")
    template = _clone_with_fixed_seed(estimator)
    check_lrt_arguments(n_resamples, significance)
    select_arguments, candidate_grid = _make_candidate_grid(template, n, criterion, grid)
    if select_arguments:
        select_arguments |= {"n_resamples": n_resamples, "significance": significance}
    with limit_estimator_threads(template):
        grouped = read_grouped_rows(get_schema(template), X, groups, sample_weight, y)
        _warn_about_weights(template, grouped)
        d, is_dense = grouped.values.shape[1], get_dense_float_dtype(grouped.values) is not None
        is_compiled = is_dense and (
            (select_arguments is None and kmeans.supports_compiled_fit(template, d))
            or gaussians.supports_compiled_fit(template, candidate_grid, d)
        )
        job = GroupFitJob(
            clone(template).set_params(verbose=0, n_threads=None),
            select_arguments,
            grouped.feature_names,
            is_compiled,
            candidate_grid,
        )
        # Dask's threads share the warning filters, so they are set here as well as in each batch.
        with ignore_group_warnings(), _open_progress_bar(template, len(grouped.keys)) as report_progress:
            packed = concatenate_fits(fit_batches(job, grouped, report_progress))
    _check_common_failure(template, packed, grid)
    by = groups if is_column_name(groups) else None
    return GroupFits(
        template,
        grouped.keys,
        grouped.order,
        grouped.offsets,
        packed,
        grouped.feature_names,
        grouped.column_labels,
        by,
        candidate_grid if packed.details.size else None,
    )
