"""A fixed number of Lloyd or EM steps from the same initial parameters."""

import importlib
from typing import Any

import numpy as np
lazy import daal4py
lazy import faiss
lazy from superkmeans import SuperKMeans

from ..datasets import Embeddings, Shape, make_gaussian_init
from .objectives import compute_deviance, compute_inertia
from .registry import Comparison, TimedCall

LLOYD_STEPS, EM_STEPS = 20, 10
KMEANS_MODULES = {"fastem": "fastem", "scikit-learn": "sklearn.cluster", "intelex": "sklearnex.cluster"}


def prepare_lloyd(library: str, shape: Shape) -> TimedCall:
    X = shape.make_rows()
    initial_params = X[: shape.k].copy()
    if library == "superkmeans":  # inexact, and it takes no initial centers
        options = {"hierarchical": False, "sampling_fraction": 1.0, "early_termination": False, "iters": LLOYD_STEPS}
        return TimedCall(
            lambda: SuperKMeans(shape.k, shape.d, max_points_per_cluster=shape.n, **options).train(X),
            lambda c: compute_inertia(X, c),
        )
    if library == "faiss":

        def run() -> np.ndarray:
            model = faiss.Kmeans(
                shape.d, shape.k, niter=LLOYD_STEPS, min_points_per_centroid=1, max_points_per_centroid=shape.n
            )
            model.train(X, init_centroids=initial_params.astype(np.float32))
            return model.centroids

        return TimedCall(run, lambda centers: compute_inertia(X, centers))
    model = importlib.import_module(KMEANS_MODULES[library]).KMeans(
        shape.k, init=initial_params, n_init=1, tol=0, max_iter=LLOYD_STEPS
    )
    return TimedCall(lambda: model.fit(X), lambda fitted: compute_inertia(X, fitted.cluster_centers_))


def _prepare_daal_em(X: np.ndarray, initial_params: dict[str, Any]) -> TimedCall:
    is_full = initial_params["covariance_type"] == "full"
    covariances = [np.linalg.inv(p) if is_full else 1 / p[None] for p in initial_params["precisions_init"]]

    def run() -> Any:
        algorithm = daal4py.em_gmm(
            len(covariances),
            fptype="float" if X.dtype == np.float32 else "double",
            maxIterations=EM_STEPS,
            accuracyThreshold=0.0,
            regularizationFactor=1e-6,
            covarianceStorage="full" if is_full else "diagonal",
        )
        return algorithm.compute(
            X, initial_params["weights_init"][None].astype(X.dtype), initial_params["means_init"], covariances
        )

    return TimedCall(
        run, lambda r: compute_deviance(X, r.weights[0], r.means, [c if is_full else c[0] for c in r.covariances])
    )


def prepare_em(library: str, shape: Shape, covariance_type: str) -> TimedCall:
    X = shape.make_rows()
    initial_params = make_gaussian_init(X, shape.k, covariance_type)
    if library == "daal4py":
        return _prepare_daal_em(X, initial_params)
    module, options = (
        ("fastem", {"accelerate": False})
        if library == "fastem"
        else ("sklearn.mixture", {"init_params": "random_from_data"})
    )
    model = importlib.import_module(module).GaussianMixture(
        shape.k, tol=0, max_iter=EM_STEPS, **initial_params, **options
    )
    return TimedCall(lambda: model.fit(X), lambda m: compute_deviance(X, m.weights_, m.means_, m.covariances_))


NARROW = [
    Shape(1_000_000, 2, 8),
    Shape(1_000_000, 3, 64, "float32"),
    Shape(1_000_000, 4, 3, "float32", 0),
    Shape(20_000, 10, 10, "float64", 0),
    Shape(500_000, 16, 32),
    Shape(500_000, 8, 256, "float32", 0),
    Shape(300_000, 20, 50, "float64", 0),
    Shape(500_000, 32, 100, "float32"),
    Shape(200_000, 32, 64, "float32", 0),
    Shape(200_000, 64, 8, "float64", 0),
    Shape(200_000, 64, 40, "float32", 0),
    Shape(100_000, 64, 512, "float32", 0),
    Shape(100_000, 50, 200, "float64", 0),
]
WIDE = [
    Shape(40_000, 512, 3, "float64", 0),
    Shape(100_000, 256, 10, "float32", 0),
    Shape(200_000, 128, 256, "float32"),
    Shape(50_000, 384, 200, "float32", 0),
    Shape(30_000, 768, 1024, "float32", 0),
    Shape(20_000, 1536, 4096, "float32", 0.3),
]
MIXTURES = [
    Shape(500_000, 2, 8),
    Shape(500_000, 3, 3, "float32", 0),
    Shape(200_000, 8, 16),
    Shape(200_000, 16, 16, "float32"),
    Shape(100_000, 16, 8, "float64", 0),
    Shape(100_000, 32, 32, "float32", 0),
    Shape(25_000, 64, 16),
    Shape(50_000, 64, 4, "float64", 0),
]
LARGE_MIXTURES = [
    (Shape(20_000, 128, 8, "float32"), "full"),
    (Shape(20_000, 256, 4, "float64", 0), "full"),
    (Shape(100_000, 32, 2048, "float32", 0), "diag"),
]

_KMEANS, _EM = ("fastem", "scikit-learn", "intelex", "faiss"), ("fastem", "daal4py", "scikit-learn")
COMPARISONS = [
    *(Comparison("20 Lloyd steps, up to 64 columns", str(s), _KMEANS, prepare_lloyd, (s,)) for s in NARROW),
    *(
        Comparison("20 Lloyd steps, wide rows", str(s), (*_KMEANS, "superkmeans"), prepare_lloyd, (s,))
        for s in [*WIDE, *Embeddings.list_available()]
    ),
    *(
        Comparison(f"10 EM steps, {covariance_type}", str(s), _EM, prepare_em, (s, covariance_type))
        for covariance_type in ("full", "diag")
        for s in MIXTURES
    ),
    *(
        Comparison("10 EM steps, large", f"{s}, {covariance_type}", _EM, prepare_em, (s, covariance_type))
        for s, covariance_type in LARGE_MIXTURES
    ),
]
