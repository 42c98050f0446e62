"""Sequential and mini-batch K-means."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..algorithms.kmeans.budget import compute_search_budget
from ..algorithms.kmeans.minibatch import (
    N_MOMENTS,
    AssignmentStatistics,
    MiniBatchLearner,
    MiniBatchPassOptions,
    MiniBatchUpdateOptions,
    compute_assignment_statistics,
    fit_minibatch,
)
from ..algorithms.kmeans.online import NOVELTY_STATE_KEYS, NoveltyState, OnlineKMeansState
from ..algorithms.schedules import RobbinsMonro, parse_learning_rate
from ..data.base import Source
from ..data.chunk import Chunk
from ..data.schema import InputSchema
from ..docstrings import fill_docstrings
from .base import check_row_count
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
from .clusterer import BaseClusterer, SavedState
from .fitted_model import FittedCentroids
from .validation import InputData, Seed, check_choice, check_integer, check_number, make_generator, validate_array

DEFAULT_INIT_ROWS, INIT_ROWS_PER_CLUSTER, MIN_INIT_ROWS_PER_CLUSTER = 2048, 20, 3
INIT_ROWS_PER_FEATURE = 128  # with fewer, splitting a large cluster's noise gains more than finding a small cluster


def _are_centers_equal(centers: np.ndarray, exact: np.ndarray) -> bool:
    """Return whether `centers` equals `exact` rounded to the dtype of `centers`."""
    return centers.shape == exact.shape and not np.count_nonzero(centers != exact.astype(centers.dtype, copy=False))


@fill_docstrings(CENTROIDS)
class MiniBatchKMeans(BaseClusterer):
    """K-means by Robbins-Monro updates: each row moves its nearest center toward itself.

    Parameters
    ----------
    {n_clusters}
    batch_size : int, default=1024
        The number of rows that are labeled before any center moves. 1 with `shuffle=False` is sequential K-means.
    shuffle : bool, default=True
        Whether `fit` draws batches at random, or takes the rows in order.
    learning_rate : "count", float or RobbinsMonro, default="count"
        With "count" it is 1 / n, where n counts the rows assigned to the center so far. A constant follows drift.
    {init, n_init}
    max_iter : int, default=100
        The maximum number of passes over the data.
    max_no_improvement : int or None, default=10
        Stop after this many batches in a row (passes, without `shuffle`) with no new lowest smoothed inertia, but
        not before a pass or 600 rows for each cluster.
    tol : float, default=0.0
        Stop when the squared center shifts in a round of batches sum to at most this times the mean variance.
    init_size : int or None, default=None
        The sample size for the initialization. None is at least 2,048 rows and 20 for each cluster, and 128 for each
        column up to the sample size of `KMeans`.
    reassignment_ratio : float, default=0.01
        With 0, a center that has no rows at the end of `fit` is not moved. Small clusters are never reassigned.
    compute_labels : bool, default=True
        Whether to set `labels_`. Without them, `inertia_` and the cluster order are estimated from the batches.
    {metric, refine, random_state, n_threads, verbose}

    Attributes
    ----------
    {cluster_centers_, labels_, inertia_}
    counts_ : ndarray of shape (n_clusters,)
        The total weight of the rows assigned to each center so far.
    n_steps_ : int
        The number of batches so far.
    history_ : ndarray of shape (n_iter_,)
        The inertia in each pass, estimated from the batches before their updates. After `fit`, the last is `inertia_`.
    {n_iter_, converged_, n_features_in_, feature_names_in_}

    Examples
    --------
    >>> X = np.array([[0.0, 0], [0, 2], [9, 0], [9, 1], [9, 2]])
    >>> model = fastem.MiniBatchKMeans(2, random_state=0).partial_fit(X)
    >>> model.partial_fit([[0.0, 4]]).cluster_centers_.round(6).tolist()
    [[9.0, 1.0], [0.0, 2.0]]
    """

    init: CenterInit
    n_init: int | str
    tol: float
    batch_size: int
    shuffle: bool
    learning_rate: str | float | RobbinsMonro
    max_no_improvement: int | None
    init_size: int | None
    reassignment_ratio: float
    compute_labels: bool
    counts_: np.ndarray
    n_steps_: int
    _has_small_batch_path = True
    _means: np.ndarray | None = None  # the centers in float64, before scaling to length 1
    _novelty_state: NoveltyState | None = None
    _buffered_rows: Chunk | None = None  # the first rows of `partial_fit`, while fewer than `n_clusters`

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        batch_size: int = 1024,
        shuffle: bool = True,
        learning_rate: str | float | RobbinsMonro = "count",
        init: CenterInit = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 100,
        max_no_improvement: int | None = 10,
        tol: float = 0.0,
        init_size: int | None = None,
        reassignment_ratio: float = 0.01,
        compute_labels: bool = True,
        metric: str = "euclidean",
        refine: bool | str = "auto",
        random_state: Seed = None,
        n_threads: int | None = None,
        verbose: int = 0,
    ) -> None:
        self._store_arguments(locals())

    def _check_arguments(self) -> None:
        check_kmeans_arguments(self)
        check_integer("batch_size", self.batch_size, 1)
        check_choice("shuffle", self.shuffle, (True, False))
        check_number("reassignment_ratio", self.reassignment_ratio)
        for name in ("max_no_improvement", "init_size"):
            if (value := self.__dict__[name]) is not None:
                check_integer(name, value, 0)

    def _get_input_flags(self) -> dict[str, Any]:
        return {"allows_sparse": True}

    def _make_schema(self, **fields: Any) -> InputSchema:
        return super()._make_schema(state_rows=count_state_rows(self), **fields)

    def _get_fitted_model(self) -> FittedCentroids:
        return FittedCentroids(self._get_centers(), get_kmeans_metric(self), self._make_schema())

    def _make_update_options(self) -> MiniBatchUpdateOptions:
        return MiniBatchUpdateOptions(
            get_kmeans_metric(self), int(self.batch_size), parse_learning_rate(self.learning_rate)
        )

    def _get_init_size(self, source: Source) -> int:
        wide_rows = min(
            INIT_ROWS_PER_FEATURE * source.n_features, compute_search_budget(source, self.n_clusters).sample_size
        )
        requested = self.init_size or max(DEFAULT_INIT_ROWS, INIT_ROWS_PER_CLUSTER * self.n_clusters, wide_rows)
        return max(requested, MIN_INIT_ROWS_PER_CLUSTER * self.n_clusters)

    def _store_centers(
        self,
        learner: MiniBatchLearner,
        source: Source,
        statistics: AssignmentStatistics | None,
        order: np.ndarray | None = None,
    ) -> None:
        """Set the centers and counts from `learner`, permuted by `order`, and `labels_` if `statistics` is given."""
        state = learner.means, learner.counts, statistics.centers if statistics else learner.get_centers(source.dtype)
        self._means, self.counts_, self.cluster_centers_ = state if order is None else (a[order] for a in state)
        if statistics and self.compute_labels:
            self.labels_ = statistics.get_labels(source, get_kmeans_metric(self), order)
        else:
            self.__dict__.pop("labels_", None)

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
        max_no_improvement = np.inf if self.max_no_improvement is None else float(self.max_no_improvement)
        fills_empty = self.reassignment_ratio > 0
        options = MiniBatchPassOptions(
            self.shuffle,
            self.max_iter,
            max_no_improvement,
            self.tol,
            fills_empty,
            self.compute_labels,
            should_search_centers(self),
        )
        with self._guard_fit():
            source, rng = self._open_source(X, sample_weight, reset=True), make_generator(self.random_state)
            check_row_count(source, "n_clusters", self.n_clusters)
            with self._report_progress("inertia", -1) as callback:
                result = fit_minibatch(
                    source,
                    make_initializer(self),
                    self._get_init_size(source),
                    self._make_update_options(),
                    options,
                    rng,
                    callback,
                )
            sizes = result.statistics.weights if result.statistics else result.learner.counts
            self._store_centers(
                result.learner,
                source,
                result.statistics,
                compute_center_order(self, sizes, result.learner.get_centers(source.dtype)),
            )
            self._novelty_state, self._buffered_rows = NoveltyState.make_empty(source.n_features, result.moments), None
            self.history_ = get_kmeans_metric(self).compute_objective(source, np.array(result.history))
            self.inertia_ = float(self.history_[-1])
            self.n_steps_, self.n_iter_, self.converged_ = result.learner.n_steps, len(result.history), result.converged
            if result.statistics:
                self._warn_if_too_few_clusters(np.count_nonzero(result.statistics.weights))
        return self

    def _make_online_state(self) -> OnlineKMeansState:
        """Rebuild the state of `partial_fit` from the attributes, which users may have edited or assigned."""
        online_state = OnlineKMeansState(self._make_update_options(), should_search_centers(self), self._buffered_rows)
        if not self.__sklearn_is_fitted__():
            return online_state
        centers = self._get_centers()
        if len(centers) != self.n_clusters:
            raise ValueError(
                f"n_clusters={self.n_clusters} differs from the fitted value {len(centers)}. Call fit to reinitialize."
            )
        counts = self._validate_counts(len(centers))
        if self._means is not None and _are_centers_equal(
            centers, online_state.options.metric.project_centers(self._means)
        ):
            online_state.learner, online_state.novelty_state = (
                MiniBatchLearner(online_state.options, self._means, counts),
                self._novelty_state,
            )
        else:
            online_state.learner = MiniBatchLearner(online_state.options, centers, counts)
        return online_state

    def _validate_counts(self, n_clusters: int) -> np.ndarray:
        """Return the validated `counts_`, (n_clusters,), or zeros if it is not set."""
        counts = np.asarray(self.counts_, np.float64) if "counts_" in self.__dict__ else np.zeros(n_clusters)
        values = counts.tolist()  # a list is faster to check, and this runs for every batch
        if counts.shape != (n_clusters,) or not (min(values) >= 0 and sum(values) < np.inf):
            raise ValueError(f"counts_ must hold a finite, non-negative weight for each of {n_clusters} clusters")
        return counts

    def partial_fit(self, X: InputData, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Learn from the rows of X in order, `batch_size` at a time.

        Clusters are numbered once, at initialization. A cluster that appears later gets a center, for which the two
        closest clusters merge. With `refine=False`, or an array as `init`, centers only move. Rows are buffered only
        while there are fewer than `n_clusters`.

        Parameters
        ----------
        {X, y, sample_weight}

        Returns
        -------
        self
            The fitted estimator.
        """
        self._check_arguments()
        with self._guard_fit():
            source = self._open_source(X, sample_weight, reset="n_features_in_" not in self.__dict__, is_partial=True)
            online_state = self._make_online_state()
            if online_state.learner is None:
                sum_of_squares = online_state.initialize_centers(
                    source, make_initializer(self), self._get_init_size(source), make_generator(self.random_state)
                )
            else:
                sum_of_squares = online_state.update_centers(source)
            self._novelty_state, self._buffered_rows = online_state.novelty_state, online_state.buffered_rows
            if online_state.learner is None:
                return self
            metric = online_state.options.metric
            statistics = (
                compute_assignment_statistics(source, online_state.learner.get_centers(source.dtype), metric)
                if self.compute_labels
                else None
            )
            self._store_centers(online_state.learner, source, statistics)
            inertia_before, inertia_after = metric.compute_objective(
                source, np.array([sum_of_squares, statistics.inertia if statistics else sum_of_squares])
            )
            self.history_, self.inertia_, self.converged_ = np.array([inertia_before]), float(inertia_after), False
            self.n_steps_ = self.__dict__.get("n_steps_", 0) + online_state.learner.n_steps
            self.n_iter_ = self.__dict__.get("n_iter_", 0) + 1
        return self

    def _export_state(self) -> SavedState:
        shape = self._get_centers().shape
        self._validate_counts(shape[0])
        if self._means is None or self._means.shape != shape:  # the user assigned `cluster_centers_`
            return {"means": None, "lookout": None}
        return {
            "means": self._means,
            "lookout": self._novelty_state and dict(zip(NOVELTY_STATE_KEYS, self._novelty_state, strict=True)),
        }

    def _import_state(self, state: SavedState) -> None:
        """Validate and restore the saved state.

        Format 1's "opening" rows are ignored: the means already include them.
        """
        self._make_update_options()  # validates `learning_rate`
        n_clusters, d = self._get_centers().shape
        self._validate_counts(n_clusters)
        if state["means"] is not None:
            self._means = validate_array("means", state["means"], (n_clusters, d))
        if novelty_state := state.get("lookout"):
            n_candidates = len(novelty_state["spare_weights"])
            self._novelty_state = NoveltyState(
                validate_array("moments", novelty_state["moments"], (N_MOMENTS,), 0),
                validate_array("spares", novelty_state["spares"], (n_candidates, d)),
                validate_array("spare_weights", novelty_state["spare_weights"], (n_candidates,), 0),
            )
