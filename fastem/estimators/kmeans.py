"""K-means."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.callback import CallbackSupportMixin

from ..algorithms.kmeans.budget import SMALL_ROWS
from ..data.base import MemorySource, Source
from ..data.schema import InputSchema
from ..docstrings import fill_docstrings
from .base import Estimator, check_row_count
from .callbacks import monitor_fit
from .centroids import (
    CENTROIDS,
    CenterInit,
    check_kmeans_arguments,
    compute_center_order,
    count_state_rows,
    get_kmeans_metric,
    make_initializer,
    should_search_centers,
)
from .clusterer import BaseClusterer
from .fitted_model import FittedCentroids
from .search_history import set_search_history
from .validation import InputData, Seed, check_choice, check_size_limits, make_generator
lazy from ..algorithms.kmeans.lloyd import KMeansResult, ProgressCallback, run_lloyd
lazy from ..algorithms.kmeans.minibatch import compute_assignment_statistics
lazy from ..algorithms.kmeans.one_column import initialize_one_column
lazy from ..algorithms.kmeans.size_limits import SizeLimits, run_lloyd_within_limits, validate_size_limits
lazy from ..algorithms.kmeans.two_level import (
    FAST_FIT,
    MIN_TWO_LEVEL_CENTERS,
    THOROUGH_FIT,
    TwoLevelResult,
    has_many_centers,
)
lazy from ..kernels.kmeans.lloyd import COUNT, WEIGHT
lazy from .kmeans_callbacks import find_best_run

DEFAULT_TOL = 1e-4  # the tolerances of two-level iterations are scaled by `tol` over this
SEARCH_TOL_FACTOR = 1 / 3  # multiplies `tol` after a search: the last iterations are cheap, and complete it
# With many centers, or many rows under size limits, some center always moves. After a search, such a fit therefore also
# stops on a small improvement.
IMPROVEMENT_TOL_FACTOR = 2  # multiplies `tol`
TWO_LEVEL_TOL_FACTOR = 20  # the same after two-level iterations, since one exact step costs as much as many of them


@fill_docstrings(CENTROIDS)
class KMeans(CallbackSupportMixin, BaseClusterer):
    """K-means by Lloyd's algorithm, with exact assignments and a search for a better optimum.

    With one column and the Euclidean metric, the search gives the exact optimum, for up to 500,000 distinct values.

    Parameters
    ----------
    {n_clusters, init, n_init}
    max_iter : int, default=300
        The maximum number of iterations on all rows.
    tol : float, default=1e-4
        Stop when the squared center shifts sum to at most this times the columns' mean variance. With 0, stop when
        no label changes. After a search with 500 centers or more, also stop when an iteration lowers the inertia by at
        most 20 times this fraction; twice, for sparse rows and for size limits on more than 30,000 rows. With
        "hierarchical", only that test applies, with a factor of 1,500, or 20 if `refine=True`.
    {metric, refine}
    size_min, size_max : int or None, default=None
        Limits on each cluster's row count in `labels_`, which is then the best assignment within them. The rows must
        be dense, in memory and of equal weight. `predict` still gives the nearest center; `assign` applies the limits.
    {random_state, n_threads, verbose}
    copy_x : bool, default=True
        Accepted as in scikit-learn, and without effect: X is never changed.
    algorithm : {"lloyd", "elkan", "hierarchical"}, default="lloyd"
        The first two are the same: distance bounds are used where they are faster. "hierarchical" is the fastest for
        many centers and dense rows. Its iterations compare each row with only a few times √n_clusters centers, and
        give estimates for `history_` and the cluster order. `labels_`, `inertia_` and `predict` are exact. It searches
        longer only with `refine=True`.
    compute_labels : bool, default=True
        Whether to set `labels_` and `inertia_`. The centers are the same. With "hierarchical", False skips the only
        pass that compares every row with every center.

    Attributes
    ----------
    {cluster_centers_, labels_, inertia_}
    history_ : ndarray of shape (n_iter_,)
        The inertia after each iteration on all rows.
    {n_iter_, converged_, n_features_in_, feature_names_in_}

    Examples
    --------
    >>> X = np.array([[0.0, 0], [0, 2], [9, 0], [9, 1], [9, 2]])
    >>> model = fastem.KMeans(2, random_state=0).fit(X)
    >>> model.labels_.tolist()
    [1, 1, 0, 0, 0]
    >>> model.cluster_centers_.round(6).tolist()
    [[9.0, 1.0], [0.0, 1.0]]
    """

    init: CenterInit
    n_init: int | str
    tol: float
    algorithm: str
    compute_labels: bool
    size_min: int | None
    size_max: int | None
    _has_small_batch_path = True

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: CenterInit = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        metric: str = "euclidean",
        refine: bool | str = "auto",
        size_min: int | None = None,
        size_max: int | None = None,
        random_state: Seed = None,
        n_threads: int | None = None,
        verbose: int = 0,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        compute_labels: bool = True,
    ) -> None:
        self._store_arguments(locals())

    def _check_arguments(self) -> None:
        check_kmeans_arguments(self)
        check_size_limits(self.size_min, self.size_max)

    def _get_input_flags(self) -> dict[str, Any]:
        return {"allows_sparse": True}

    def _make_schema(self, **fields: Any) -> InputSchema:
        state_rows = None if get_size_limits(self) else count_state_rows(self)  # the limits need a single chunk
        if state_rows and self.algorithm == "hierarchical":  # it keeps no sums per chunk
            state_rows = 0
        return super()._make_schema(state_rows=state_rows, **fields)

    def _get_fitted_model(self) -> FittedCentroids:
        return FittedCentroids(self._get_centers(), get_kmeans_metric(self), self._make_schema(), get_size_limits(self))

    def _compute_initial_centers(self, source: Source, searches: list[tuple[np.ndarray, bool]]) -> list[np.ndarray]:
        """Return the initial centers of each run, (n_clusters, n_features).

        One column is solved by dynamic programming. A search appends the arguments of `record_search` to `searches`.
        """
        if (
            source.n_features == 1
            and self.metric == "euclidean"
            and should_search_centers(self)
            and isinstance(self.init, str)
        ):
            return [initialize_one_column(source, self.n_clusters, lambda: make_generator(self.random_state))]
        initializer = make_initializer(self)._replace(record_search=lambda *search: searches.append(search))
        return initializer.make_initializations(source, make_generator(self.random_state))[0]

    def _run_lloyd(
        self, source: Source, initial_centers: np.ndarray, limits: SizeLimits | None, callback: ProgressCallback
    ) -> KMeansResult:
        """Run Lloyd's algorithm on all rows from `initial_centers`, within the size `limits` if there are any."""
        metric, uses_search = get_kmeans_metric(self), should_search_centers(self)
        tol = SEARCH_TOL_FACTOR * self.tol if uses_search else self.tol
        converges_slowly = source.n_rows > SMALL_ROWS if limits else self.n_clusters >= MIN_TWO_LEVEL_CENTERS
        is_two_level = has_many_centers(source, self.n_clusters) and not limits
        tol_factor = TWO_LEVEL_TOL_FACTOR if is_two_level else IMPROVEMENT_TOL_FACTOR
        improvement_tol = tol_factor * self.tol if uses_search and converges_slowly else 0.0
        if limits:
            assert isinstance(source, MemorySource)
            return run_lloyd_within_limits(
                source, initial_centers, metric, limits, tol, self.max_iter, callback, uses_search, improvement_tol
            )
        return run_lloyd(source, initial_centers, metric, tol, self.max_iter, callback, uses_search, improvement_tol)

    def _set_centers(
        self, source: Source, result: KMeansResult | TwoLevelResult, sizes: np.ndarray
    ) -> np.ndarray | None:
        """Set the attributes that need no labels. Return the permutation that numbers the clusters, or None."""
        order = compute_center_order(self, sizes, result.centers)
        self.cluster_centers_ = result.centers if order is None else result.centers[order]
        self.history_ = get_kmeans_metric(self).compute_objective(source, result.history)
        self.n_iter_, self.converged_ = len(result.history), result.converged
        return order

    def _fit_exact(self, source: Source) -> int:
        """Initialize, run Lloyd's algorithm, and set the attributes. Return the number of nonempty clusters."""
        has_limits = get_size_limits(self) is not None
        limits = validate_size_limits(source, self.n_clusters, self.size_min, self.size_max) if has_limits else None
        searches: list[tuple[np.ndarray, bool]] = []
        best = find_best_run(
            self,
            source,
            limits,
            lambda initial_centers, callback: self._run_lloyd(source, initial_centers, limits, callback),
            self._compute_initial_centers(source, searches),
        )
        order = self._set_centers(source, best, best.summary[:, COUNT if limits else WEIGHT])
        if searches and not limits:  # the search ignores the limits, so its inertias are not comparable
            inertias, is_sampled = searches[0]
            set_search_history(self, get_kmeans_metric(self).compute_objective(source, inertias.copy()), is_sampled)
        if self.compute_labels:
            self.labels_ = best.get_labels(source, get_kmeans_metric(self), order)
            self.inertia_ = float(self.history_[-1])
        return int(np.count_nonzero(best.summary[:, COUNT]))

    def _fit_hierarchical(self, source: Source) -> int:
        """Like `_fit_exact`, with two-level iterations only."""
        if source.is_sparse:
            raise ValueError("algorithm='hierarchical' requires dense rows, but X is sparse. Use algorithm='lloyd'.")
        if get_size_limits(self):
            raise ValueError(
                f"algorithm='hierarchical' does not support size_min={self.size_min} and size_max={self.size_max}. "
                "Use algorithm='lloyd'."
            )
        metric, is_thorough = get_kmeans_metric(self), self.refine != "auto" and bool(self.refine)
        options = THOROUGH_FIT if is_thorough else FAST_FIT
        options = options._replace(
            tol=options.tol * self.tol / DEFAULT_TOL,
            max_steps=self.max_iter,
            has_exchanges=isinstance(self.init, str) or should_search_centers(self),
        )
        initializer = make_initializer(self)._replace(should_search=is_thorough)
        with self._report_progress("inertia", -1) as progress:
            results = initializer.run_two_level_fits(source, options, make_generator(self.random_state), progress)
        best = min(results, key=lambda result: result.history[-1])
        self._set_centers(source, best, best.weights)
        if self.compute_labels:
            statistics = compute_assignment_statistics(source, self.cluster_centers_, metric)
            self.labels_ = statistics.get_labels(source, metric, None)
            self.inertia_ = float(metric.compute_objective(source, np.array(statistics.inertia)))
        return int(np.count_nonzero(best.weights))

    def fit(self, X: InputData, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Cluster the rows of X.

        Parameters
        ----------
        {X, y, sample_weight}

        Returns
        -------
        self
            The fitted estimator.
        """
        self._check_arguments()
        check_choice("algorithm", self.algorithm, ("lloyd", "elkan", "hierarchical"))
        check_choice("compute_labels", self.compute_labels, (True, False))
        with monitor_fit(self, X, y, sample_weight), self._guard_fit():
            source = self._open_source(X, sample_weight, reset=True)
            check_row_count(source, "n_clusters", self.n_clusters)
            for name in ("labels_", "inertia_"):
                self.__dict__.pop(name, None)
            fit_centers = self._fit_hierarchical if self.algorithm == "hierarchical" else self._fit_exact
            self._warn_if_too_few_clusters(fit_centers(source))
        return self

    def assign(self, X: InputData) -> np.ndarray:
        """Label the rows of X so that each cluster's row count is between `size_min` and `size_max`.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (n_samples,)
            The labels with the least inertia within the limits. Without limits, those of `predict`.
        """
        if not get_size_limits(self):
            return self.predict(X)
        self._check_arguments()
        model = self._get_fitted_model()
        with self._limit_threads():
            return model.assign_within_limits(model.schema.open_source(X))


def get_size_limits(estimator: Estimator) -> tuple[int | None, int | None] | None:
    """Return (size_min, size_max) if `estimator` is a `KMeans` with either of them, else None."""
    if not isinstance(estimator, KMeans) or (estimator.size_min is None and estimator.size_max is None):
        return None
    return estimator.size_min, estimator.size_max


def get_inertia(estimator: BaseClusterer) -> float:
    """Return `inertia_` or, after a fit with `compute_labels=False`, the inertia of the last iteration."""
    return float(estimator.inertia_ if hasattr(estimator, "inertia_") else estimator.history_[-1])
