"""Comparisons on embeddings: nearest centers, many centers, codebooks, narrow dtypes, size limits, one column."""

import time
from typing import Any

import numpy as np
lazy import ckwrap
lazy import faiss
lazy import lance.util
lazy import rabitqlib
lazy from k_means_constrained import KMeansConstrained
lazy from superkmeans import SuperKMeans

lazy from fastem import KMeans  # a reference library's process never imports fastem

from ..datasets import Shape, TokenMatrix
from .calls import get_estimator_class
from .objectives import compute_inertia
from .registry import Comparison, TimedCall

REFERENCE_ITERATIONS = 25  # faiss's default
WARMUP_ROWS, WARMUP_CENTERS = 2000, 500  # enough to load the kernels for many centers
QUANTIZED_COLUMNS = 128  # the time is proportional to the number of subspaces
MAX_SCORED_PAIRS, PAIRS_PER_BLOCK = 3 * 10**9, 2**24  # (row, center) pairs; these bound the time and memory of scoring


def _make_fitted_kmeans(centers: np.ndarray) -> KMeans:
    model = get_estimator_class("fastem", "KMeans")(len(centers))
    model.cluster_centers_ = centers
    return model


def prepare_nearest(library: str, shape: Shape, method: str, n: int) -> TimedCall:
    """The objective is the mean distance to the last of each list."""
    X = shape._replace(n=shape.n + shape.k).make_rows()
    centers, X = X[: shape.k].copy(), X[shape.k :]
    queries, candidates = (X, centers) if method == "nearest" else (centers, X)

    def compute_last_distance(indices: np.ndarray) -> float:
        return np.linalg.norm(queries - candidates[indices[:, -1]], axis=1).mean(dtype=float)

    if library == "faiss":
        return TimedCall(lambda: faiss.knn(queries, candidates, n)[1], compute_last_distance)
    model = _make_fitted_kmeans(centers)
    return TimedCall(
        (lambda: model.nearest(X, n)[1]) if method == "nearest" else (lambda: model.exemplars(X, n)),
        compute_last_distance,
    )


def prepare_one_row(library: str, shape: Shape) -> TimedCall:
    X = shape.make_rows()
    centers, row = X[: shape.k].copy(), X[-1:]
    if library == "faiss":
        index = faiss.IndexFlatL2(shape.d)
        index.add(centers)
        return TimedCall(lambda: index.search(row, 1)[1], np.sum)
    model = _make_fitted_kmeans(centers)
    return TimedCall(lambda: model.predict(row), np.sum)


def train_centers(library: str, X: np.ndarray, k: int) -> np.ndarray:
    """Return the centers of a fit with the library's defaults, except for the mode that follows its name.

    Reference libraries need floats, so their time includes the conversion.
    """
    name, _, mode = library.partition(" ")
    if name == "fastem":
        options = {"algorithm": mode, "compute_labels": False} if mode else {}
        return KMeans(k, random_state=0, **options).fit(X).cluster_centers_
    X = X.astype(np.float32, copy=False)
    if name == "superkmeans":
        return SuperKMeans(k, X.shape[1], hierarchical=mode == "hierarchical").train(X)
    if name == "pylance":
        model = lance.util.KMeans(k)
        model.fit(X)
        return model.centroids.to_numpy_ndarray()
    if name in ("faiss", "rabitqlib"):
        module = faiss if name == "faiss" else rabitqlib
        model = getattr(module, mode or "Kmeans")(X.shape[1], k, min_points_per_centroid=1)  # silences a warning
        model.train(X)
        return model.centroids
    options = {"init": "random", "n_init": 1, "max_iter": REFERENCE_ITERATIONS} if mode == "random" else {}
    return get_estimator_class(name, "KMeans")(k, random_state=0, **options).fit(X).cluster_centers_


def time_training(library: str, path: str, k: int) -> tuple[float, np.ndarray]:
    """Return the seconds and the result of `train_centers` on the rows in `path`, after a small warm-up fit."""
    X = np.load(path)
    train_centers(library, X[:WARMUP_ROWS], WARMUP_CENTERS)
    start_time = time.perf_counter()
    centers = train_centers(library, X, k)
    return time.perf_counter() - start_time, centers


def _estimate_inertia(X: np.ndarray, centers: np.ndarray) -> float:
    """Return the inertia, estimated from evenly spaced rows above `MAX_SCORED_PAIRS`."""
    rows, size = X[:: 1 + len(X) * len(centers) // MAX_SCORED_PAIRS], PAIRS_PER_BLOCK // len(centers)
    return (
        len(X)
        / len(rows)
        * sum(compute_inertia(rows[offset : offset + size], centers) for offset in range(0, len(rows), size))
    )


def prepare_many_centers(library: str, shape: Shape, is_quick: bool) -> TimedCall:
    X = shape.make_rows()
    trainer = f"{library} hierarchical" if is_quick else f"{library} random" if library == "scikit-learn" else library
    return TimedCall(lambda: train_centers(trainer, X, shape.k), lambda centers: _estimate_inertia(X, centers))


def prepare_quick_fit_with_labels(library: str, shape: Shape) -> TimedCall:
    """Time a hierarchical fit with labels. fastem's `fit` includes them; superkmeans needs a call of `assign`."""
    X = shape.make_rows()

    def train_and_assign() -> np.ndarray:
        if library == "fastem":
            return KMeans(shape.k, algorithm="hierarchical", random_state=0).fit(X).cluster_centers_
        model = SuperKMeans(shape.k, shape.d, hierarchical=True)
        centers = model.train(X)
        model.assign(X, centers)
        return centers

    return TimedCall(train_and_assign, lambda centers: _estimate_inertia(X, centers))


def prepare_product_quantizer(library: str, data: Shape | TokenMatrix, n_columns: int, is_encoding: bool) -> TimedCall:
    """Time training or encoding, with `n_columns` per subspace. The objective is the mean squared error of a row."""
    X = np.ascontiguousarray(data.make_rows()[:, :QUANTIZED_COLUMNS])
    d = X.shape[1]

    def train_quantizer() -> Any:
        if library == "fastem":
            return get_estimator_class(library, "ProductQuantizer")(d // n_columns, random_state=0).fit(X)
        quantizer = faiss.ProductQuantizer(d, d // n_columns, 8)
        quantizer.train(X)
        return quantizer

    def compute_error(quantizer: Any) -> float:
        return np.square(X - getattr(quantizer, decode)(getattr(quantizer, encode)(X))).sum(dtype=float) / len(X)

    encode, decode = ("transform", "inverse_transform") if library == "fastem" else ("compute_codes", "decode")
    if not is_encoding:
        return TimedCall(train_quantizer, compute_error)
    trained = train_quantizer()
    return TimedCall(lambda: getattr(trained, encode)(X), lambda _: compute_error(trained))


def prepare_narrow_dtype(library: str, shape: Shape, dtype: str) -> TimedCall:
    X = (10 * shape.make_rows()).clip(-127, 127)
    X = (X + 128 * (dtype == "uint8")).astype(dtype)
    return TimedCall(lambda: train_centers(library, X, shape.k), lambda centers: compute_inertia(X, centers))


def _compute_label_inertia(X: np.ndarray, labels: np.ndarray) -> float:
    return sum(X[labels == k].var(0, dtype=float).sum() * np.sum(labels == k) for k in np.unique(labels))


def prepare_size_limits(library: str, shape: Shape, tolerance: float) -> TimedCall:
    X, size = shape.make_rows(), shape.n / shape.k
    options = {
        "size_min": int(size * (1 - tolerance)),
        "size_max": int(np.ceil(size * (1 + tolerance))),
        "random_state": 0,
    }
    if library == "fastem":
        model = get_estimator_class(library, "KMeans")(shape.k, **options)
    else:
        model = KMeansConstrained(shape.k, n_init=1, **options)
    return TimedCall(lambda: model.fit(X).labels_, lambda labels: _compute_label_inertia(X, labels))


def prepare_large_size_limits(library: str, shape: Shape, tolerance: float, is_uneven: bool) -> TimedCall:
    """No reference library finishes. Uneven clusters differ 100-fold in size, so the limits reassign most rows."""
    rng, size = np.random.default_rng(0), shape.n / shape.k
    weights = np.geomspace(1, 100 if is_uneven else 1, shape.k)
    true_labels = rng.choice(shape.k, shape.n, p=weights / weights.sum())
    X = shape.center_scale * rng.normal(size=(shape.k, shape.d))[true_labels] + rng.normal(size=(shape.n, shape.d))
    limits = {"size_min": int(size * (1 - tolerance)), "size_max": int(np.ceil(size * (1 + tolerance)))}
    model = get_estimator_class(library, "KMeans")(shape.k, random_state=0, **limits)
    return TimedCall(lambda: model.fit(X).labels_, lambda labels: _compute_label_inertia(X, labels))


def prepare_one_column(library: str, shape: Shape) -> TimedCall:
    X = shape.make_rows()
    if library == "fastem":
        model = get_estimator_class(library, "KMeans")(shape.k, random_state=0)
        return TimedCall(lambda: model.fit(X).labels_, lambda labels: _compute_label_inertia(X, labels))
    return TimedCall(lambda: ckwrap.ckmeans(X[:, 0], shape.k).labels, lambda labels: _compute_label_inertia(X, labels))


_FAISS = ("fastem", "faiss")
_LISTS = [Shape(50_000, 128, 1024, "float32", 0), Shape(10_000, 384, 4096, "float32", 0.3)]
_MANY = [
    Shape(100_000, 64, 500, "float32", 0),
    Shape(30_000, 384, 1024, "float32", 0.5),
    Shape(50_000, 48, 3000, "float32", 0),
    Shape(40_000, 32, 4096, "float32"),
    Shape(100_000, 48, 6000, "float32", 0.7),
]
_HUGE = [Shape(160_000, 64, 16_384, "float32", 0.7), Shape(260_000, 32, 65_536, "float32", 0.7)]
_QUICK = [*_MANY, *_HUGE]
_MAX_CENTERS = Shape(131_072, 16, 65_536, "float32", 0)  # faiss would take minutes
_QUANTIZED = [
    *((TokenMatrix("sentence-transformers/all-MiniLM-L6-v2"), n_columns) for n_columns in (4, 8, 16)),
    (TokenMatrix("openai-community/gpt2"), 8),
    (Shape(100_000, 128, 256, "float32", 0), 32),
]
_MILLION = Shape(1_000_000, 16, 100)
_LIMITED = [(Shape(5000, 16, 20, center_scale=1), 0.0), (Shape(10_000, 16, 40, center_scale=1), 0.2)]
_COLUMNS = [Shape(200, 1, 3), Shape(10_000, 1, 8), Shape(400_000, 1, 16), Shape(100_000, 1, 256, center_scale=0)]
COMPARISONS = [
    *(
        Comparison("Embeddings, nearest lists", f"{method}, top {n}, {s}", _FAISS, prepare_nearest, (s, method, n))
        for s in _LISTS
        for method, n in (("nearest", 1), ("nearest", 8), ("nearest", 32), ("exemplars", 8))
    ),
    Comparison(
        "Embeddings, one row", "384 columns, K 512", _FAISS, prepare_one_row, (Shape(1000, 384, 512, "float32"),)
    ),
    *(
        Comparison("Embeddings, many centers", str(s), (*_FAISS, "scikit-learn"), prepare_many_centers, (s, False))
        for s in _MANY
    ),
    Comparison(
        "Embeddings, many centers",
        str(_MAX_CENTERS),
        ("fastem", "scikit-learn"),
        prepare_many_centers,
        (_MAX_CENTERS, False),
    ),
    *(
        Comparison("Embeddings, quick fit", str(s), ("fastem", "superkmeans"), prepare_many_centers, (s, True))
        for s in _QUICK
    ),
    *(
        Comparison(
            "Embeddings, quick fit and labels", str(s), ("fastem", "superkmeans"), prepare_quick_fit_with_labels, (s,)
        )
        for s in _HUGE
    ),
    *(
        Comparison(
            "Embeddings, product quantizer",
            f"{'encode' if is_encoding else 'train'} {data}, subspaces of {n_columns}",
            _FAISS,
            prepare_product_quantizer,
            (data, n_columns, is_encoding),
        )
        for is_encoding in (False, True)
        for data, n_columns in _QUANTIZED
    ),
    *(
        Comparison(
            "Embeddings, narrow dtypes", f"200k x 128, K 256, {dtype}", _FAISS, prepare_narrow_dtype, (shape, dtype)
        )
        for shape in [Shape(200_000, 128, 256, "float32", 1)]
        for dtype in ("float16", "int8", "uint8")
    ),
    *(
        Comparison(
            "Embeddings, size limits",
            f"{s}, ±{tolerance:.0%}",
            ("fastem", "k-means-constrained"),
            prepare_size_limits,
            (s, tolerance),
        )
        for s, tolerance in _LIMITED
    ),
    *(
        Comparison(
            "Embeddings, size limits",
            f"{_MILLION}, {balance}, ±{tolerance:.0%}",
            ("fastem",),
            prepare_large_size_limits,
            (_MILLION, tolerance, balance == "uneven"),
        )
        for balance, tolerance in (("even", 0.0), ("uneven", 0.2), ("uneven", 0.0))
    ),
    *(Comparison("Embeddings, one column", str(s), ("fastem", "ckwrap"), prepare_one_column, (s,)) for s in _COLUMNS),
]
