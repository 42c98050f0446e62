"""The arguments that `KMeans` and `MiniBatchKMeans` share. Each function takes one of the two as `estimator`."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from ..algorithms.kmeans.metrics import METRICS, KMeansMetric
from ..algorithms.numbering import compute_cluster_order
from ..docstrings import parse_entries
from .base import Estimator
from .validation import InputData, check_choice, check_integer, check_number, validate_array
lazy from ..algorithms.kmeans.initialization import InitFunction, KMeansInitializer

CenterInit = str | ArrayLike | Callable[..., ArrayLike]

N_RANDOM_INITS = 10  # scikit-learn's `n_init` where neither k-means++ nor a search makes one run sufficient

CENTROIDS = parse_entries("""
n_clusters : int
    The number of clusters.
init : {"k-means++", "random"}, array-like of shape (n_clusters, n_features) or callable
    The initialization. A callable takes `(X, n_clusters, random_state)` and returns the centers. An array or a callable
    sets the cluster order. Otherwise clusters are numbered by decreasing weight or, with one column, increasing center.
n_init : int or "auto"
    The number of initializations. For a fixed seed, more never give a worse result. "auto" is 1 with a search or
    k-means++, else 10.
metric : {"euclidean", "cosine"}
    With "cosine" the centers have length 1, and the inertia is the sum of 1 - cosine. A row of zeros adds 1, moves no
    center, and has label 0.
refine : "auto" or bool
    Search for a better optimum. "auto" is on unless `init` is an array.
cluster_centers_ : ndarray of shape (n_clusters, n_features)
    The centers. They may be edited or assigned.
labels_ : ndarray of shape (n_samples,)
    The cluster of each fitted row.
inertia_ : float
    The weighted sum of squared distances from each row to its center in `labels_`.
""")


def get_kmeans_metric(estimator: Estimator) -> KMeansMetric:
    if estimator.metric not in METRICS:
        check_choice("metric", estimator.metric, METRICS)
    return METRICS[estimator.metric]


def should_search_centers(estimator: Estimator) -> bool:
    """Resolve `refine`: "auto" runs the local search unless `init` is an array."""
    if estimator.refine == "auto":
        return isinstance(estimator.init, str) or callable(estimator.init)
    return bool(estimator.refine)


def count_state_rows(estimator: Estimator) -> int | None:
    """Return the schema's `state_rows`: Lloyd's algorithm stores a reference point and a sum per chunk and center.

    Return None for a callable `init`, which needs all rows in one chunk.
    """
    return None if callable(estimator.init) else 2 * int(estimator.n_clusters)


def check_kmeans_arguments(estimator: Estimator) -> None:
    check_integer("n_clusters", estimator.n_clusters, 1)
    check_integer("max_iter", estimator.max_iter, 1)
    check_number("tol", estimator.tol)
    check_choice("metric", estimator.metric, METRICS)
    check_choice("refine", estimator.refine, ("auto", True, False))
    if estimator.n_init != "auto":
        check_integer("n_init", estimator.n_init, 1)
    if isinstance(estimator.init, str):
        check_choice("init", estimator.init, ("k-means++", "random"))


def compute_center_order(estimator: Estimator, sizes: np.ndarray, centers: np.ndarray) -> np.ndarray | None:
    """Return the permutation that numbers the clusters, or None if `init` defines the order."""
    return compute_cluster_order(sizes, centers) if isinstance(estimator.init, str) else None


def _validate_initial_centers(estimator: Estimator, centers: InputData) -> np.ndarray:
    """Return the user's `centers`, (n_clusters, n_features), validated and projected for the metric."""
    centers = centers.toarray() if sp.issparse(centers) else centers
    shape, expected_shape = np.shape(centers), (estimator.n_clusters, estimator.n_features_in_)
    if len(shape) == 2 and shape != expected_shape:  # scikit-learn's wording
        dimension_name = "clusters" if shape[0] != expected_shape[0] else "features of the data"
        raise ValueError(
            f"The shape of the initial centers {shape} does not match the number of {dimension_name}: "
            f"init must have shape {expected_shape}"
        )
    return get_kmeans_metric(estimator).project_centers(validate_array("init", centers, expected_shape))


def _validate_init(estimator: Estimator) -> str | np.ndarray | InitFunction:
    """Return `init` as a method name, as validated centers, or as a callable whose result is validated."""
    init = estimator.init
    if isinstance(init, str):
        return init
    if callable(init):
        return lambda rows, state: _validate_initial_centers(
            estimator, init(rows, estimator.n_clusters, random_state=state)
        )
    return _validate_initial_centers(estimator, init)


def make_initializer(estimator: Estimator) -> KMeansInitializer:
    init, uses_search = _validate_init(estimator), should_search_centers(estimator)
    if estimator.n_init != "auto":
        n_init = int(estimator.n_init)
    else:
        n_init = 1 if uses_search or (isinstance(init, str) and init == "k-means++") else N_RANDOM_INITS
    return KMeansInitializer(estimator.n_clusters, get_kmeans_metric(estimator), init, n_init, uses_search)
