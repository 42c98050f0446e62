"""Comparisons with single-purpose libraries."""

import subprocess
import sys
from typing import Any

import numpy as np
lazy import bkmeans
lazy import dask.array as da
lazy import kmedoids
lazy from PIL import Image
lazy from sklearn.datasets import load_sample_image
lazy from sklearn.metrics import pairwise_distances
lazy from stepmix import StepMix

lazy import fastem

from ..datasets import Shape, make_discrete_rows
from .calls import get_estimator_class
from .objectives import compute_inertia
from .registry import Comparison, TimedCall


def prepare_bkmeans(library: str, shape: Shape) -> TimedCall:
    X = shape.make_rows()
    model = (
        get_estimator_class(library, "KMeans")(shape.k, random_state=0)
        if library == "fastem"
        else bkmeans.BKMeans(n_clusters=shape.k)
    )
    return TimedCall(lambda: model.fit(X), lambda _: compute_inertia(X, model.cluster_centers_))


def prepare_dask(library: str, shape: Shape) -> TimedCall:
    X = shape.make_rows()
    estimator_class, rows = (
        get_estimator_class(library, "KMeans"),
        da.from_array(X, (shape.n // 8, shape.d), name=False),
    )
    model = estimator_class(shape.k, init=X[: shape.k], max_iter=10, tol=0)
    return TimedCall(lambda: model.fit(rows), lambda fitted: compute_inertia(X, fitted.cluster_centers_))


def prepare_kmedoids(library: str, shape: Shape, metric: str) -> TimedCall:
    X = pairwise_distances(shape.make_rows()) if metric == "precomputed" else shape.make_rows()
    if library == "fastem":
        model = get_estimator_class(library, "KMedoids")(shape.k, metric=metric, random_state=0)
        return TimedCall(lambda: model.fit(X), lambda fitted: fitted.inertia_)

    def run() -> Any:
        distances = X if metric == "precomputed" else pairwise_distances(X, metric=metric)
        return kmedoids.fasterpam(distances, shape.k, random_state=0)

    return TimedCall(run, lambda result: result.loss)


def make_latent_class_model(library: str, model_type: str, k: int) -> Any:
    if library == "fastem":
        return get_estimator_class(library, f"{model_type.capitalize()}Mixture")(k, random_state=0)
    return StepMix(n_components=k, measurement=model_type, random_state=0, verbose=0, progress_bar=0)


def prepare_latent_classes(library: str, shape: Shape, model_type: str) -> TimedCall:
    X, model = make_discrete_rows(shape, model_type), make_latent_class_model(library, model_type, shape.k)
    return TimedCall(lambda: model.fit(X), lambda _: -model.score(X))


def make_photograph(megapixels: int) -> Any:
    """Return scikit-learn's sample photograph, enlarged, with a sensor's noise."""
    size = round(1155 * megapixels**0.5), round(866 * megapixels**0.5)
    pixels = np.asarray(Image.fromarray(load_sample_image("china.jpg")).resize(size, Image.Resampling.BICUBIC))
    noise = np.random.default_rng(0).integers(-3, 4, pixels.shape, np.int16)
    return Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8))


def prepare_quantize(library: str, megapixels: int, n_colors: int) -> TimedCall:
    image = make_photograph(megapixels)

    def compute_error(pixels: Any) -> float:
        return np.square(np.asarray(pixels, np.float32) - np.asarray(image)).mean(dtype=float)

    if library == "fastem":
        return TimedCall(lambda: fastem.quantize(image, n_colors), lambda result: compute_error(result.image))
    return TimedCall(lambda: image.quantize(n_colors, dither=0), lambda result: compute_error(result.convert("RGB")))


def prepare_script(library: str, name: str) -> TimedCall:
    module = "fastem" if library == "fastem" else "sklearn.cluster" if name == "KMeans" else "sklearn.mixture"
    code = (
        f"import numpy as np; from {module} import {name}; rng = np.random.default_rng(0); "
        "X = rng.normal(size=(200_000, 8)) + 3 * rng.normal(size=(8, 8))[rng.integers(8, size=200_000)]; "
        f"print(-{name}(8, random_state=0).fit(X).score(X))"
    )
    return TimedCall(lambda: subprocess.check_output([sys.executable, "-c", code]), float)


_LARGE = Shape(4_000_000, 8, 16)
_MEDOIDS = [
    (Shape(1000, 2, 10), "euclidean"),
    (Shape(10_000, 16, 5), "euclidean"),
    (Shape(5000, 8, 200, center_scale=0), "manhattan"),
    (Shape(5000, 300, 20, "float32", 0.3), "cosine"),
    (Shape(1000, 4, 30, center_scale=0), "precomputed"),
    (Shape(8000, 8, 3), "precomputed"),
    (Shape(8000, 8, 100, center_scale=0), "precomputed"),
]
_CLASSES = [
    (Shape(2000, 10, 3), "bernoulli"),
    (Shape(100_000, 30, 8), "bernoulli"),
    (Shape(50_000, 12, 5), "categorical"),
]
COMPARISONS = [
    Comparison("10 Lloyd steps on a Dask array", str(_LARGE), ("fastem", "dask-ml"), prepare_dask, (_LARGE,)),
    *(
        Comparison("Small data, K-means", str(s), ("fastem", "bkmeans"), prepare_bkmeans, (s,))
        for s in (
            Shape(1000, 2, 50, center_scale=0),
            Shape(5000, 2, 100, center_scale=20),
            Shape(10_000, 16, 20, center_scale=0.7),
        )
    ),
    *(Comparison("KMedoids", f"{s}, {m}", ("fastem", "fasterpam"), prepare_kmedoids, (s, m)) for s, m in _MEDOIDS),
    *(
        Comparison("Discrete mixtures", f"{s}, {m}", ("fastem", "StepMix"), prepare_latent_classes, (s, m))
        for s, m in _CLASSES
    ),
    *(
        Comparison("quantize", f"{m} megapixels, {k} colors", ("fastem", "Pillow"), prepare_quantize, (m, k))
        for m, k in ((1, 16), (12, 64))
    ),
    *(
        Comparison("A whole script", f"{name}, 200k x 8", ("fastem", "scikit-learn"), prepare_script, (name,))
        for name in ("KMeans", "GaussianMixture")
    ),
]
