"""Seeded synthetic data for the benchmarks."""

import functools
import os
from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd
lazy from huggingface_hub import hf_hub_download
lazy from safetensors import safe_open
lazy from sklearn import datasets as sklearn_datasets
lazy from sklearn.feature_extraction.image import extract_patches_2d


def format_count(n: int) -> str:
    return f"{n // 10**6}M" if n % 10**6 == 0 else f"{n // 1000}k" if n % 1000 == 0 else str(n)


class Shape(NamedTuple):
    """A dataset of `n` rows and `d` columns in `k` clusters of unit variance.

    `center_scale` is the standard deviation of the centers; 0 gives no clusters.
    """

    n: int
    d: int
    k: int
    dtype: Any = "float64"
    center_scale: float = 3.0

    def __str__(self) -> str:
        suffix = {0: ", no clusters", 3: ""}.get(self.center_scale, ", overlap")
        return f"{format_count(self.n)} x {self.d}, K {self.k}, {self.dtype}{suffix}"

    def make_rows(self) -> np.ndarray:
        rng = np.random.default_rng([self.n, self.d, self.k])
        X = rng.standard_normal((self.n, self.d), dtype=self.dtype)
        if self.center_scale:
            X += (self.center_scale * rng.standard_normal((self.k, self.d))).astype(self.dtype)[
                rng.integers(self.k, size=self.n)
            ]
        return X


class Embeddings(Shape):
    """Real rows, from the .npy file that FASTEM_EMBEDDINGS names."""

    @classmethod
    def list_available(cls) -> list[Embeddings]:
        path = os.environ.get("FASTEM_EMBEDDINGS")
        return [cls(*np.load(path, "r").shape, k, "float32") for k in (256, 1024, 4096)] if path else []

    def __str__(self) -> str:
        return f"{super().__str__()}, embeddings"

    def make_rows(self) -> np.ndarray:
        return np.load(os.environ["FASTEM_EMBEDDINGS"]).astype(self.dtype)


@functools.cache
def _download_weights(model_name: str) -> str:
    return hf_hub_download(model_name, "model.safetensors")


class TokenMatrix(NamedTuple):
    """The token embeddings of a public model, which is downloaded from Hugging Face on first use."""

    model_name: str

    def __str__(self) -> str:
        return f"{self.model_name.rpartition('/')[2]} tokens"

    def make_rows(self) -> np.ndarray:
        with safe_open(_download_weights(self.model_name), "numpy") as file:
            shapes = {name: file.get_slice(name).get_shape() for name in file.offset_keys()}
            return file.get_tensor(max(shapes, key=lambda name: (len(shapes[name]) == 2, shapes[name]))).astype("f4")


class RealDataset(NamedTuple):
    """Data that ships with scikit-learn: "digits", "breast_cancer", or the "pixels" or "patches" of a photograph."""

    name: str
    k: int

    def __str__(self) -> str:
        return f"{self.name}, K {self.k}"

    def make_rows(self) -> np.ndarray:
        if self.name not in ("pixels", "patches"):
            return getattr(sklearn_datasets, f"load_{self.name}")().data
        image = sklearn_datasets.load_sample_image("china.jpg") / 255
        if self.name == "pixels":
            return image.reshape(-1, 3)
        return extract_patches_2d(image, (6, 6), max_patches=50_000, random_state=0).reshape(50_000, -1).astype("f4")


def make_gaussian_init(X: np.ndarray, k: int, covariance_type: str) -> dict[str, Any]:
    """Return arguments that initialize a Gaussian mixture at the first `k` rows, with the variances of `X`."""
    precisions = np.tile(1 / X[:10_000].var(0), (k, 1))
    if covariance_type == "full":
        precisions = precisions[:, None] * np.eye(X.shape[1], dtype=X.dtype)
    return {
        "covariance_type": covariance_type,
        "weights_init": np.full(k, 1 / k),
        "means_init": X[:k].copy(),
        "precisions_init": precisions,
        "reg_covar": 1e-6,
    }


def make_discrete_rows(shape: Shape, family: str) -> np.ndarray:
    """Return rows from K classes: "bernoulli", "binomial" (5 trials), "categorical" (4 categories) or "poisson"."""
    rng = np.random.default_rng([shape.n, shape.d, shape.k])
    means = rng.uniform(0.15, 0.85, (shape.k, shape.d))[rng.integers(shape.k, size=shape.n)]
    trials = {"bernoulli": 1, "binomial": 5, "categorical": 3}.get(family)
    return (rng.binomial(trials, means) if trials else rng.poisson(8 * means)).astype(shape.dtype)


def make_mixed_frame(shape: Shape, missing: float = 0.0) -> Any:
    """Return a pandas frame from K classes. Half of its columns are numeric, and half have four string categories."""
    rng = np.random.default_rng([shape.n, shape.d, shape.k])
    labels, strings = rng.integers(shape.k, size=shape.n), np.array(["north", "east", "south", "west"])
    columns = {}
    for j in range(shape.d // 2):
        columns[f"x{j}"] = shape.center_scale * rng.normal(size=shape.k)[labels] + rng.normal(size=shape.n)
        columns[f"w{j}"] = strings[rng.binomial(3, rng.uniform(0.15, 0.85, shape.k)[labels])]
    return pd.DataFrame(columns).mask(rng.random((shape.n, len(columns))) < missing)


def make_regression_data(shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """Return predictors and responses from a mixture of K random linear regressions."""
    rng = np.random.default_rng(0)
    X, labels = rng.normal(size=(shape.n, shape.d)), rng.integers(shape.k, size=shape.n)
    coefficients = shape.center_scale * rng.normal(size=(shape.k, shape.d + 1))[labels]
    return X, (X * coefficients[:, 1:]).sum(1) + coefficients[:, 0] + rng.normal(size=shape.n)


def make_heavy_tailed_rows(shape: Shape, degrees: float = 4) -> np.ndarray:
    rng = np.random.default_rng(0)
    offsets = rng.normal(size=(shape.n, shape.d)) * np.sqrt(degrees / rng.chisquare(degrees, (shape.n, 1)))
    return offsets + shape.center_scale * rng.normal(size=(shape.k, shape.d))[rng.integers(shape.k, size=shape.n)]
