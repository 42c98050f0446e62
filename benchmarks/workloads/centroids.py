"""K-means and K-medoids from given initial centers."""

import numpy as np

import fastem
from fastem import baseline

from ..datasets import Shape, make_mixed_frame
from .common import N_ITERATIONS, Workload, encode_strings


def make_kmeans_workload(shape: Shape) -> Workload:
    X = shape.make_rows()
    model = fastem.KMeans(shape.k, init=X[: shape.k], tol=0, max_iter=N_ITERATIONS)
    return lambda: model.fit(X).inertia_, lambda: baseline.kmeans(X, X[: shape.k], N_ITERATIONS)[1]


def make_int8_workload(shape: Shape) -> Workload:
    X = (10 * shape.make_rows()).clip(-127, 127).astype(np.int8)
    initial_params = X[: shape.k].astype(float)
    model = fastem.KMeans(shape.k, init=initial_params, tol=0, max_iter=N_ITERATIONS)
    return lambda: model.fit(X).inertia_, lambda: baseline.kmeans(X.astype(float), initial_params, N_ITERATIONS)[1]


def make_minibatch_workload(shape: Shape) -> Workload:
    X, k = shape.make_rows(), shape.k
    model = fastem.MiniBatchKMeans(k, init=X[:k], shuffle=False, max_iter=1, batch_size=1024)
    return lambda: model.fit(X).inertia_, lambda: baseline.fit_minibatch_kmeans(X, X[:k], model.batch_size)[1]


def make_equal_sizes_workload(shape: Shape) -> Workload:
    X, size = shape.make_rows(), shape.n // shape.k
    model = fastem.KMeans(shape.k, init=X[: shape.k], tol=0, max_iter=N_ITERATIONS, size_min=size, size_max=size)
    return lambda: model.fit(X).inertia_, lambda: baseline.fit_equal_size_kmeans(X, X[: shape.k], N_ITERATIONS)[1]


def make_kmedoids_workload(shape: Shape) -> Workload:
    X, model = shape.make_rows(), fastem.KMedoids(shape.k, init=np.arange(shape.k))

    def run_baseline() -> float:
        return baseline.fit_kmedoids(np.sqrt(baseline.compute_squared_distances(X, X)), model.init)[1]

    return lambda: model.fit(X).inertia_, run_baseline


def make_gower_workload(shape: Shape) -> Workload:
    frame, model = make_mixed_frame(shape, 0.05), fastem.KMedoids(shape.k, metric="gower", init=np.arange(shape.k))

    def run_baseline() -> float:
        numbers, codes = frame.select_dtypes("number").to_numpy(), encode_strings(frame)
        X = np.hstack([numbers, np.where(codes < 0, np.nan, codes)])
        dissimilarities = baseline.compute_gower_matrix(X, np.arange(X.shape[1]) >= numbers.shape[1])
        observed_counts = np.isfinite(X).sum(1)
        is_eligible = observed_counts > np.sort(observed_counts)[-shape.k] / 2
        return baseline.fit_kmedoids(dissimilarities, model.init, is_eligible)[1]

    return lambda: model.fit(frame).inertia_, run_baseline
