"""K-medoids."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..algorithms.medoids.dissimilarities import METRIC_CODES, Dissimilarity, Gower, OrdinalFeature
from ..algorithms.medoids.fit import MedoidFit, MedoidOptions, fit_precomputed, fit_rows
from ..algorithms.medoids.labeling import renumber_and_label
from ..algorithms.medoids.ranges import compute_column_ranges
from ..data.base import Source
from ..data.categorical_input import CategoricalInput
from ..data.encoding import CategoryEncoder
from ..data.schema import InputSchema
from ..data.small_frames import encode_by_lookup
from ..data.validation import ChunkSchema
from ..docstrings import fill_docstrings
from ..io.categories import ColumnCategories, OrderedCategories, decode_rows, find_categories, get_category_codes
from .base import check_row_count
from .clusterer import BaseClusterer, SavedState
from .fitted_model import FittedMedoids
from .observed_categories import find_observed_categories
from .validation import InputData, Seed, check_choice, check_integer, check_number, make_generator, validate_array


def _validate_row_indices(name: str, values: ArrayLike, count: int, n_rows: float) -> np.ndarray:
    """Return `values` as `count` integer indices below `n_rows`, or raise ValueError."""
    indices = validate_array(name, values, (count,), 0, n_rows - 1)
    if not count or (indices % 1).any():
        raise ValueError(f"{name} must hold row indices, not {indices}")
    return indices.astype(np.intp)


def _rank_categories(ordered: np.ndarray, observed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the `ordered` categories sorted, and their ranks, scaled so that the `observed` ones span 0 to 1."""
    categories, ranks = np.unique(np.asarray(ordered) if len(ordered) else observed, return_index=True)
    observed_ranks = ranks[np.isin(categories, observed)]
    return find_categories(categories), (ranks - observed_ranks.min()) / max(int(np.ptp(observed_ranks)), 1)


@fill_docstrings()
class KMedoids(BaseClusterer):
    """Clustering around rows of the data, for any dissimilarity, by PAM's swaps.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of medoids.
    metric : str or callable, default="euclidean"
        "euclidean", "sqeuclidean", "manhattan", "cosine", "hamming", "gower" or "precomputed". A callable takes two
        rows; a Numba function runs compiled and in parallel. With "precomputed", X[i, j] is the dissimilarity of row i
        to training row j. For "gower", see the notes.
    init : "k-medoids++", "random" or array-like, default="k-medoids++"
        An array holds row indices, or rows of shape (n_clusters, n_features). It also numbers the clusters.
    max_iter : int, default=300
        The maximum number of rounds of swaps.
    refine : "auto" or bool, default="auto"
        Search for a better optimum. "auto" is on unless `init` is an array.
    max_memory : int, default=2000000000
        The maximum size in bytes of the pairwise dissimilarity matrix, at 4 bytes per pair. If it would be larger, the
        swaps run on a sample, and the medoids are then refined on all rows.
    {random_state, n_threads, verbose}

    Attributes
    ----------
    medoid_indices_ : ndarray of shape (n_clusters,)
        The medoids' row indices. Clusters are numbered by decreasing size or, with one numeric column, by its value.
    cluster_centers_ : ndarray of shape (n_clusters, n_features) or None
        The medoid rows, as objects if they contain strings; None for "precomputed".
    labels_ : ndarray of shape (n_samples,)
        Each row's nearest medoid.
    inertia_ : float
        The weighted sum of dissimilarities to the nearest medoid.
    levels_ : list of ndarray or None
        For "gower", each categorical column's categories, and None for a numeric column.
    ranges_ : ndarray of shape (n_features,)
        For "gower", each column's maximum minus its minimum, and NaN for a categorical column.
    ranks_ : list of ndarray or None
        For "gower", the rank of each of an ordered column's `levels_`, scaled so that the fitted rows span 0 to 1, and
        None for any other column.
    excluded_columns_ : dict
        For "gower", the reason for each column of a frame or file that is not a feature, such as an identifier.
    history_ : ndarray of shape (n_iter_,)
        The loss after each round of the final run. It comes from float32 dissimilarities or, for a large file,
        from a sample, so the last may differ a little from `inertia_`.
    {n_iter_, converged_, n_features_in_, feature_names_in_}

    Notes
    -----
    Gower's dissimilarity is a mean over the columns observed in both rows. A column of strings, booleans or unordered
    categories contributes 1 where the rows differ. Any other contributes their difference divided by its range in the
    fit, which a new row may exceed; ordered categories are compared by rank. A category not seen in the fit differs
    from every medoid's, or in an ordered column is missing. Rows with no common observed column are 1 apart. A row
    with mostly missing values is thus near to many rows, so a medoid must have over half as many observed values as
    the `n_clusters` most complete rows.

    Examples
    --------
    >>> rows = [[20, "tea"], [22, "tea"], [24, "tea"], [60, "coffee"], [None, "coffee"]]
    >>> model = fastem.KMedoids(2, metric="gower", random_state=0).fit(rows)
    >>> model.labels_.tolist(), model.cluster_centers_[0].tolist()
    ([0, 0, 0, 1, 1], [22.0, 'tea'])
    """

    metric: Dissimilarity
    init: str | ArrayLike
    max_memory: float
    medoid_indices_: np.ndarray
    levels_: ColumnCategories
    ranges_: np.ndarray
    ranks_: list[np.ndarray | None]
    _parameter_attributes = "cluster_centers_", "medoid_indices_", "levels_", "ranges_", "ranks_"
    # copies of `medoid_indices_` and `cluster_centers_`, for detecting edits
    _fitted_medoids: tuple[np.ndarray, np.ndarray] | None = None

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        metric: Dissimilarity = "euclidean",
        init: str | ArrayLike = "k-medoids++",
        max_iter: int = 300,
        refine: bool | str = "auto",
        max_memory: float = 2_000_000_000,
        random_state: Seed = None,
        n_threads: int | None = None,
        verbose: int = 0,
    ) -> None:
        self._store_arguments(locals())

    def _get_input_flags(self) -> dict[str, Any]:
        is_precomputed = self.metric == "precomputed"
        return {
            "allows_missing": self._is_gower,
            "allows_strings": self._is_gower,
            "allows_negatives": not is_precomputed,
            "is_pairwise": is_precomputed,
        }

    def _get_schema(self) -> InputSchema:
        return self._make_schema(categories=self._get_column_categories() if self._is_gower else None)

    @property
    def _is_gower(self) -> bool:
        return self.metric == "gower"

    def _get_column_categories(self) -> ColumnCategories:
        return self.__dict__.get("levels_") or [None] * self.n_features_in_

    def _open_categorical_input(self, raw_input: CategoricalInput, reset: bool) -> Source:
        source = None
        if reset:
            columns = list(filter(raw_input.is_categorical, range(raw_input.n_features)))
            categories, source = find_observed_categories(raw_input, columns)
            self.levels_ = list(map(dict(zip(columns, categories, strict=True)).get, range(raw_input.n_features)))
            self.ranks_ = [None] * raw_input.n_features
            for j, observed in zip(columns, categories, strict=True):
                if isinstance(ordered := raw_input.typed_categories[j], OrderedCategories) and len(observed):
                    self.levels_[j], self.ranks_[j] = _rank_categories(ordered, observed)
                    source = None
        encoder = CategoryEncoder(self._get_column_categories(), raw_input.schema.feature_names)
        return source or raw_input.open_source(encoder)

    def _encode_rows(self, name: str, rows: Any) -> np.ndarray:
        """Return `rows`, which may contain strings, as the numeric array that Gower's dissimilarity takes."""
        is_objects = isinstance(rows, np.ndarray) and rows.dtype == object and rows.shape[1:] == (self.n_features_in_,)
        if is_objects and (encoded := encode_by_lookup(rows.T.tolist(), self._get_column_categories())) is not None:
            return encoded
        schema = ChunkSchema(type(self).__name__, allows_missing=True)
        raw_input = CategoricalInput(rows, schema, None, None)
        if raw_input.n_features != self.n_features_in_:
            raise ValueError(f"{name} has {raw_input.n_features} columns, but n_features_in_={self.n_features_in_}")
        return next(raw_input.open_source(CategoryEncoder(self._get_column_categories())).iterate_chunks()).X

    def _get_dissimilarity(self) -> Dissimilarity:
        """Return `metric`, with "gower" resolved to the dissimilarity for the fitted `ranges_`."""
        if not self._is_gower:
            return self.metric
        if np.shape(self.__dict__.get("ranges_", ())) != (self.n_features_in_,):
            raise ValueError('With metric="gower", ranges_ must hold a number for each column, or NaN for categories')
        ordinals = []
        columns = zip(self._get_column_categories(), self.__dict__.get("ranks_", ()), strict=False)
        for j, (categories, ranks) in enumerate(columns):
            if ranks is not None and categories is not None:
                ranks = validate_array(f"ranks_[{j}]", ranks, (len(categories),))
                ordinals.append(OrdinalFeature(j, tuple(get_category_codes(categories)), tuple(ranks)))
        return Gower.from_ranges(np.asarray(self.ranges_, np.float64), tuple(ordinals))

    def _check_arguments(self) -> None:
        check_integer("n_clusters", self.n_clusters, 1)
        check_integer("max_iter", self.max_iter, 0)
        check_number("max_memory", self.max_memory, exclusive=True)
        check_choice("refine", self.refine, ("auto", True, False))
        if not callable(self.metric):
            check_choice("metric", self.metric, (*METRIC_CODES, "gower", "precomputed"))
        if isinstance(self.init, str):
            check_choice("init", self.init, ("k-medoids++", "random"))

    def _validate_init(self, source: Source) -> str | np.ndarray:
        """Return `init` as a method name, as rows (n_clusters, n_features), or as distinct row indices."""
        if isinstance(self.init, str):
            return self.init
        if np.ndim(self.init) == 2 and self._is_gower:
            if np.shape(self.init)[0] != self.n_clusters:
                raise ValueError(f"init must have {self.n_clusters} rows, not {np.shape(self.init)[0]}")
            return self._encode_rows("init", self.init)
        if np.ndim(self.init) == 2 and self.metric != "precomputed":
            return validate_array("init", self.init, (self.n_clusters, source.n_features))
        indices = _validate_row_indices("init", self.init, self.n_clusters, source.n_rows)
        if len(set(indices)) < len(indices):
            raise ValueError(f"init must hold distinct row indices, not {indices}")
        return indices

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
        is_precomputed = self.metric == "precomputed"
        uses_search = isinstance(self.init, str) if self.refine == "auto" else bool(self.refine)
        with self._guard_fit():
            source = self._open_source(X, sample_weight, reset=True)
            check_row_count(source, "n_clusters", self.n_clusters)
            if is_precomputed and source.n_rows != source.n_features:
                raise ValueError(f"A precomputed X must be square, not {source.n_rows} x {source.n_features}")
            self._set_column_ranges(source, is_opened=isinstance(X, Source))
            init = self._validate_init(source)
            options = MedoidOptions(
                self.n_clusters, self._get_dissimilarity(), init, self.max_iter, uses_search, self.max_memory
            )
            with self._report_progress("inertia", -1) as callback:
                result = (fit_precomputed if is_precomputed else fit_rows)(
                    source, options, make_generator(self.random_state), callback
                )
            self._store_medoids(result, source)
            self._warn_if_too_few_clusters(result.n_distinct)
        return self

    def _set_column_ranges(self, source: Source, is_opened: bool) -> None:
        """Set `levels_` and `ranges_` for metric="gower", and remove them for any other metric.

        `is_opened` means that the caller opened `source`. `select` does so once for all candidates, possibly with
        another metric.
        """
        if self._is_gower:
            is_categorical = [categories is not None for categories in self._get_column_categories()]
            self.levels_, self.ranges_ = (
                self._get_column_categories(),
                np.where(is_categorical, np.nan, compute_column_ranges(source)),
            )
            return
        if is_opened and "levels_" in self.__dict__:
            raise ValueError(f'Rows that were read for metric="gower" can\'t be fitted with {self.metric!r}')
        for name in ("levels_", "ranges_", "ranks_"):
            self.__dict__.pop(name, None)

    def _get_ordering_keys(self, result: MedoidFit) -> np.ndarray | None:
        """Return the array that `compute_cluster_order` takes as centers, or None if `init` defines the order."""
        if not isinstance(self.init, str):
            return None
        keys = result.indices[:, None] if result.points is None else np.nan_to_num(result.points)
        is_numeric = result.points is not None and self._get_column_categories()[0] is None
        return keys if is_numeric else keys.repeat(2, axis=1)  # a single column would be ordered by value, not by size

    def _store_medoids(self, result: MedoidFit, source: Source) -> None:
        medoids = result.indices if result.points is None else result.points
        order, self.inertia_, self.labels_ = renumber_and_label(
            source, medoids, self._get_dissimilarity(), self._get_ordering_keys(result)
        )
        self.medoid_indices_ = result.indices[order]
        self.cluster_centers_ = None if result.points is None else result.points[order]  # type: ignore[assignment]
        if self._is_gower:
            self.cluster_centers_ = decode_rows(self.cluster_centers_, self._get_column_categories())
        self._record_medoids()
        self.history_, self.n_iter_, self.converged_ = np.array(result.history), len(result.history), result.converged

    def _record_medoids(self) -> None:
        self._fitted_medoids = np.array(self.medoid_indices_), np.array(self.cluster_centers_)

    def __sklearn_is_fitted__(self) -> bool:
        return ("medoid_indices_" if self.metric == "precomputed" else "cluster_centers_") in self.__dict__

    def _get_centers(self) -> np.ndarray:
        """Return the medoids as `compute_medoid_distances` takes them: indices for "precomputed", else encoded rows.

        Raise ValueError if the user has edited only the attribute that the metric does not read.
        """
        self._check_fitted()
        if self.metric == "precomputed":
            if self.__dict__.get("cluster_centers_") is not None:
                raise ValueError('With metric="precomputed", cluster_centers_ must be None. Set medoid_indices_.')
            n_columns = self.__dict__.get("n_features_in_", np.inf)
            return _validate_row_indices(
                "medoid_indices_", self.medoid_indices_, np.size(self.medoid_indices_), n_columns
            )
        if self._fitted_medoids:
            indices, centers = self._fitted_medoids
            if not np.array_equal(indices, self.medoid_indices_) and np.array_equal(centers, self.cluster_centers_):
                raise ValueError("medoid_indices_ was edited, but the model stores no rows. Set cluster_centers_ too.")
        return (
            self._encode_rows("cluster_centers_", self.cluster_centers_) if self._is_gower else super()._get_centers()
        )

    def _get_center_values(self) -> np.ndarray | None:
        return self._get_centers() if self._is_gower else super()._get_center_values()

    def _check_categories(self) -> None:
        categories = self._get_column_categories()
        is_sorted = all(
            column_categories is None or np.array_equal(column_categories, find_categories(column_categories))
            for column_categories in categories
        )
        if len(categories) != self.n_features_in_ or not is_sorted:
            raise ValueError(f"levels_ must hold sorted categories or None for each of {self.n_features_in_} columns")

    def _import_state(self, state: SavedState) -> None:
        if self._is_gower:
            self._check_categories()
            self._get_dissimilarity()
        n_medoids = len(self._get_centers())
        if "medoid_indices_" in self.__dict__:
            count = n_medoids if self.metric == "precomputed" else np.size(self.medoid_indices_)
            self.medoid_indices_ = _validate_row_indices("medoid_indices_", self.medoid_indices_, count, np.inf)
            if self.metric != "precomputed":
                self._record_medoids()

    def _get_fitted_model(self) -> FittedMedoids:
        return FittedMedoids(self._get_centers(), self._get_dissimilarity(), self._get_schema())
