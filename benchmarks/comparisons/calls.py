"""Default calls of the estimators that scikit-learn has too, through each interface."""

import importlib
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..datasets import RealDataset, Shape, make_gaussian_init
from .objectives import compute_objective
from .registry import Comparison, TimedCall

SKLEARN_MODULES = {"KMeans": "cluster", "MiniBatchKMeans": "cluster", "BayesianRidge": "linear_model"}


def get_estimator_class(library: str, name: str) -> Any:
    package = {"scikit-learn": "sklearn", "intelex": "sklearnex", "dask-ml": "dask_ml"}.get(library)
    return getattr(
        importlib.import_module(f"{package}.{SKLEARN_MODULES.get(name, 'mixture')}" if package else library), name
    )


def _convert_layout(X: np.ndarray, layout: str) -> Any:
    if layout in ("pandas", "polars"):
        return importlib.import_module(layout).DataFrame({f"c{j}": column for j, column in enumerate(X.T)})
    return np.asfortranarray(X) if layout == "column-major" else X


def prepare_fit(
    library: str, name: str, shape: Shape | RealDataset, layout: str = "", options: Any = None
) -> TimedCall:
    X = shape.make_rows()
    data, weights = (
        _convert_layout(X, layout),
        {"sample_weight": 1 + np.arange(len(X)) % 3} if layout == "weights" else {},
    )
    options = {"n_clusters" if "KMeans" in name else "n_components": shape.k, **(options or {})}
    if library == "fastem":
        options.pop("tol", None)
        options.pop("max_iter", None)
    model = get_estimator_class(library, name)(random_state=0, **options)
    return TimedCall(lambda: model.fit(data, **weights), lambda fitted: compute_objective(X, fitted))


def prepare_method(
    library: str, name: str, method: str, shape: Shape, layout: str = "", covariance_type: str = "full"
) -> TimedCall:
    """Time `method` of a model that each library fits with one iteration from the same initial parameters."""
    X = shape._replace(n=max(shape.n, 20 * shape.k, 1000)).make_rows()
    train, data = (
        _convert_layout(X[: max(20 * shape.k, 1000, 8 * shape.k * shape.d * (covariance_type == "full"))], layout),
        _convert_layout(X[: shape.n], layout),
    )
    options = (
        {"init": X[: shape.k], "n_init": 1}
        if name == "KMeans"
        else make_gaussian_init(X, shape.k, covariance_type) | {"tol": 0}
    )
    model = get_estimator_class(library, name)(shape.k, max_iter=1, **options).fit(train)
    if method == "sample":
        return TimedCall(lambda: model.sample(shape.n), lambda sample: sample[0].std())
    return TimedCall(
        lambda: getattr(model, method)(data),
        lambda out: np.asarray(out).max(axis=-1 if np.ndim(out) > 1 else ()).mean(),
    )


def prepare_stream(library: str, shape: Shape, batch_size: int) -> TimedCall:
    X = shape.make_rows()

    def run() -> Any:
        model = get_estimator_class(library, "MiniBatchKMeans")(shape.k, random_state=0)
        for offset in range(0, shape.n, batch_size):
            model.partial_fit(X[offset : offset + batch_size])
        return model

    return TimedCall(run, lambda model: compute_objective(X, model))


def prepare_seeding(library: str, shape: Shape) -> TimedCall:
    """Time k-means++ and the one iteration that a fit must run."""
    X, options = shape.make_rows(), {"refine": False} if library == "fastem" else {}
    model = get_estimator_class(library, "KMeans")(shape.k, max_iter=1, random_state=0, **options)
    return TimedCall(lambda: model.fit(X), lambda fitted: compute_objective(X, fitted))


def prepare_sparse_fit(library: str, name: str, k: int, has_init: bool) -> TimedCall:
    """Time a fit of documents that draw half of their tokens from one of 20 topics."""
    rng, n, d = np.random.default_rng(0), 100_000, 50_000
    tokens = np.where(
        rng.random((n, 50)) < 0.5,
        rng.integers(d, size=(n, 50)),
        rng.integers(500, size=(n, 50)) + 500 * rng.integers(20, size=(n, 1)),
    )
    X = sp.csr_matrix((rng.random(n * 50) / 4, tokens.ravel(), np.arange(0, n * 50 + 1, 50)), shape=(n, d))
    X.sum_duplicates()
    options = {"init": X[:k].toarray(), "n_init": 1, "max_iter": 10, "tol": 0} if has_init else {}
    model = get_estimator_class(library, name)(k, random_state=0, **options)
    return TimedCall(lambda: model.fit(X), lambda fitted: fitted.inertia_)


def prepare_ridge(library: str, shape: Shape) -> TimedCall:
    X = shape.make_rows()
    y = X[:, : min(shape.d, 10)].sum(1) + np.random.default_rng(0).standard_normal(shape.n, dtype=shape.dtype)
    model = get_estimator_class(library, "BayesianRidge")()
    return TimedCall(lambda: model.fit(X, y), lambda fitted: 1 / fitted.alpha_)


def make_comparisons(
    group: str, libraries: tuple[str, ...], prepare: Any, cases: list[tuple[Any, ...]]
) -> list[Comparison]:
    def format_label(case: tuple[Any, ...]) -> str:
        return ", ".join(str(next(iter(part.values())) if isinstance(part, dict) else part) for part in case if part)

    return [Comparison(group, format_label(case), ("fastem", *libraries), prepare, case) for case in cases]


F32, SKLEARN, SKLEARN_AND_INTELEX = "float32", ("scikit-learn",), ("scikit-learn", "intelex")
KMEANS, MINIBATCH, GAUSSIAN, VARIATIONAL = "KMeans", "MiniBatchKMeans", "GaussianMixture", "BayesianGaussianMixture"
DIAG, CONVERGED = {"covariance_type": "diag"}, {"tol": 1e-6, "max_iter": 10_000}
COMPARISONS = [
    *make_comparisons(
        "Default KMeans",
        SKLEARN_AND_INTELEX,
        prepare_fit,
        [
            (KMEANS, Shape(100, 2, 3)),
            (KMEANS, Shape(10_000, 10, 10, center_scale=0)),
            (KMEANS, Shape(100_000, 2, 8)),
            (KMEANS, Shape(100_000, 30, 5, F32)),
            (KMEANS, Shape(100_000, 20, 100, center_scale=0)),
            (KMEANS, Shape(100_000, 128, 256, F32, 0.5)),
            (KMEANS, Shape(1_000_000, 8, 16), "weights"),
            (KMEANS, Shape(1_000_000, 8, 16), "column-major"),
            (KMEANS, Shape(500_000, 16, 32), "pandas"),
            (KMEANS, Shape(10_000_000, 1, 4, F32)),
        ],
    ),
    *make_comparisons(
        "Real data, K-means",
        SKLEARN_AND_INTELEX,
        prepare_fit,
        [(KMEANS, RealDataset(*case)) for case in (("digits", 10), ("pixels", 16), ("pixels", 256), ("patches", 100))],
    ),
    *make_comparisons(
        "Real data, mixtures",
        SKLEARN,
        prepare_fit,
        [
            (GAUSSIAN, RealDataset("breast_cancer", 2)),
            (GAUSSIAN, RealDataset("digits", 10), "", DIAG | {"reg_covar": 0.1}),
            (GAUSSIAN, RealDataset("pixels", 8)),
            (GAUSSIAN, RealDataset("patches", 16), "", DIAG),
        ],
    ),
    *make_comparisons(
        "Seeding",
        SKLEARN_AND_INTELEX,
        prepare_seeding,
        [(Shape(200_000, 16, 1024),), (Shape(50_000, 256, 1024, F32, 0),)],
    ),
    *make_comparisons(
        "Default MiniBatchKMeans",
        SKLEARN,
        prepare_fit,
        [
            (MINIBATCH, Shape(1000, 4, 5)),
            (MINIBATCH, Shape(100_000, 8, 16)),
            (MINIBATCH, Shape(1_000_000, 8, 16)),
            (MINIBATCH, Shape(500_000, 64, 100, F32, 0)),
        ],
    ),
    *make_comparisons(
        "MiniBatchKMeans.partial_fit, by batch size",
        SKLEARN,
        prepare_stream,
        [(Shape(20_000, 8, 16), 100), (Shape(500_000, 32, 64, F32), 10_000)],
    ),
    *make_comparisons(
        "Default GaussianMixture",
        SKLEARN,
        prepare_fit,
        [
            (GAUSSIAN, Shape(100, 2, 2)),
            (GAUSSIAN, Shape(2000, 4, 3)),
            (GAUSSIAN, Shape(20_000, 10, 5), "", DIAG),
            (GAUSSIAN, Shape(200_000, 8, 16)),
            (GAUSSIAN, Shape(100_000, 5, 6, center_scale=0)),
            (GAUSSIAN, Shape(100_000, 32, 64, F32), "", DIAG),
            (GAUSSIAN, Shape(30_000, 64, 8, F32), "polars"),
        ],
    ),
    *make_comparisons(
        "Overlap, scikit-learn at tol",
        SKLEARN,
        prepare_fit,
        [
            (GAUSSIAN, Shape(100_000, 2, 4, center_scale=1.5), "", CONVERGED),
            (GAUSSIAN, Shape(50_000, 8, 6, center_scale=0.7), "", CONVERGED),
        ],
    ),
    *make_comparisons(
        "Default BayesianGaussianMixture",
        SKLEARN,
        prepare_fit,
        [(VARIATIONAL, Shape(5000, 2, 8)), (VARIATIONAL, Shape(100_000, 8, 10, center_scale=1))],
    ),
    *make_comparisons(
        "BayesianRidge",
        SKLEARN,
        prepare_ridge,
        [(Shape(400, 10, 1),), (Shape(1_000_000, 20, 1),), (Shape(50_000, 300, 1, F32),), (Shape(300, 3000, 1),)],
    ),
    *make_comparisons(
        "Sparse 100k x 50k: model, K, explicit init",
        SKLEARN,
        prepare_sparse_fit,
        [(KMEANS, 20, True), (KMEANS, 20, False), (MINIBATCH, 20, False)],
    ),
    *make_comparisons(
        "KMeans methods",
        SKLEARN_AND_INTELEX,
        prepare_method,
        [
            (KMEANS, "predict", Shape(1, 8, 16)),
            (KMEANS, "predict", Shape(2_000_000, 4, 8)),
            (KMEANS, "predict", Shape(500_000, 64, 10, F32)),
            (KMEANS, "predict", Shape(500_000, 16, 32), "pandas"),
            (KMEANS, "predict", Shape(50_000, 768, 1024, F32, 0)),
            (KMEANS, "score", Shape(500_000, 16, 32)),
            (KMEANS, "transform", Shape(500_000, 16, 32)),
            (KMEANS, "transform", Shape(50_000, 384, 256, F32)),
        ],
    ),
    *make_comparisons(
        "GaussianMixture methods",
        SKLEARN,
        prepare_method,
        [
            (GAUSSIAN, "predict", Shape(1, 8, 4)),
            (GAUSSIAN, "predict", Shape(500_000, 8, 16)),
            (GAUSSIAN, "predict_proba", Shape(500_000, 8, 16)),
            (GAUSSIAN, "predict_proba", Shape(500_000, 16, 32, F32), "", "diag"),
            (GAUSSIAN, "score_samples", Shape(100_000, 64, 8)),
            (GAUSSIAN, "sample", Shape(1_000_000, 8, 16)),
        ],
    ),
]
