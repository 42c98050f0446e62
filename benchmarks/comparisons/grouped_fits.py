"""Many small fits: against scikit-learn on joblib with the same cores, and faiss for a product quantizer."""

from typing import Any

import joblib
import numpy as np
lazy import faiss
lazy from sklearn.cluster import KMeans
lazy from sklearn.mixture import GaussianMixture

lazy import fastem

from .objectives import compute_inertia
from .registry import Comparison, TimedCall

GROUP = "Many fits"
BIC_SIZES = range(1, 6)
CODEBOOK_SIZE, CODEBOOK_STEPS = 256, 25  # faiss's defaults for a product quantizer
WITHOUT_SEARCH = {"refine": False}  # k-means++ and Lloyd's steps, as in the reference libraries


def _make_groups(n_groups: int, sizes: tuple[int, int], d: int, k: int, center_scale: float) -> list[np.ndarray]:
    """Return groups of log-uniform size, each with different centers."""
    rng = np.random.default_rng(0)
    groups = []
    for size in np.geomspace(*sizes, n_groups).round().astype(int)[rng.permutation(n_groups)]:
        centers = center_scale * rng.normal(size=(k, d))
        groups.append(centers[rng.integers(k, size=size)] + rng.normal(size=(size, d)))
    return groups


def _fit_with_joblib(fit: Any, groups: list[np.ndarray], *arguments: Any) -> list[Any]:
    return joblib.Parallel(-1)(joblib.delayed(fit)(rows, *arguments) for rows in groups)


def _fit_sklearn_kmeans(rows: np.ndarray, k: int) -> float:
    return KMeans(k, random_state=0).fit(rows).inertia_


def _select_with_sklearn(rows: np.ndarray) -> float:
    return min(GaussianMixture(k, random_state=0).fit(rows).bic(rows) for k in BIC_SIZES)


def _make_mean_objective(name: str) -> Any:
    return lambda fits: np.mean([row[name] for row in fits.table_])


def prepare_kmeans(library: str, shape: tuple[Any, ...], options: dict[str, Any]) -> TimedCall:
    groups, k = _make_groups(*shape), shape[3]
    if library != "fastem":
        return TimedCall(lambda: _fit_with_joblib(_fit_sklearn_kmeans, groups, k), np.mean)
    X, keys = np.concatenate(groups), np.repeat(np.arange(len(groups)), list(map(len, groups)))
    return TimedCall(
        lambda: fastem.fit_groups(fastem.KMeans(k, random_state=0, **options), X, keys), _make_mean_objective("inertia")
    )


def prepare_bic_selection(library: str, shape: tuple[Any, ...]) -> TimedCall:
    groups = _make_groups(*shape)
    if library != "fastem":
        return TimedCall(lambda: _fit_with_joblib(_select_with_sklearn, groups), np.mean)
    model = fastem.GaussianMixture(random_state=0)
    return TimedCall(lambda: fastem.fit_groups(model, groups, n=BIC_SIZES), _make_mean_objective("bic"))


def prepare_million_groups(library: str, options: dict[str, Any]) -> TimedCall:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1_000_000, 20, 2), np.float32) + 4 * rng.integers(3, size=(1_000_000, 20, 1), dtype="u1")
    model = fastem.KMeans(3, random_state=0, **options)
    return TimedCall(lambda: fastem.fit_groups(model, X), lambda fits: np.mean([fits[g].inertia_ for g in range(1000)]))


def prepare_codebooks(library: str, n_rows: int, n_spaces: int, width: int, options: dict[str, Any]) -> TimedCall:
    X = _make_groups(1, (n_rows, n_rows), n_spaces * width, 1000, 1.0)[0].astype(np.float32)
    spaces = X.reshape(n_rows, n_spaces, width).swapaxes(0, 1)

    def compute_error(codebooks: Any) -> float:
        return sum(map(compute_inertia, spaces, codebooks, strict=True))

    if library == "fastem":
        model = fastem.KMeans(CODEBOOK_SIZE, random_state=0, **options)
        return TimedCall(
            lambda: fastem.fit_groups(model, spaces),
            lambda fits: compute_error(model.cluster_centers_ for model in fits.values()),
        )

    def train_quantizer() -> np.ndarray:
        quantizer = faiss.ProductQuantizer(X.shape[1], n_spaces, CODEBOOK_SIZE.bit_length() - 1)
        quantizer.train(X)
        return faiss.vector_to_array(quantizer.centroids).reshape(n_spaces, CODEBOOK_SIZE, width)

    return TimedCall(train_quantizer, compute_error)


def _format_label(shape: tuple[Any, ...]) -> str:
    n_groups, (min_rows, max_rows), d, k, center_scale = shape
    separation = "separated" if center_scale >= 3 else "overlapping"
    return f"{n_groups:,} groups of {min_rows} to {max_rows:,} rows, d {d}, K {k}, {separation}"


def _list_comparisons() -> list[Comparison]:
    libraries, comparisons = ("fastem", "scikit-learn"), []
    for name, options in ("default", {}), ("refine=False", WITHOUT_SEARCH):
        for shape in (1000, (50, 200), 4, 3, 3), (500, (50, 2000), 8, 5, 3), (500, (50, 2000), 4, 8, 1):
            comparisons.append(
                Comparison(
                    GROUP, f"K-means, {name}, {_format_label(shape)}", libraries, prepare_kmeans, (shape, options)
                )
            )
        comparisons.append(
            Comparison(
                GROUP, f"K-means, {name}, a million groups of 20 rows", ("fastem",), prepare_million_groups, (options,)
            )
        )
    for shape in (200, (50, 200), 2, 3, 3), (100, (50, 2000), 4, 3, 3):
        comparisons.append(
            Comparison(
                GROUP, f"Gaussian mixtures by BIC, {_format_label(shape)}", libraries, prepare_bic_selection, (shape,)
            )
        )
    faiss_options = WITHOUT_SEARCH | {"max_iter": CODEBOOK_STEPS}
    for name, options, n_rows, n_spaces, width in (
        ("refine=False", faiss_options, 20_000, 16, 8),
        ("refine=False", faiss_options, 10_000, 48, 16),
        ("default", {}, 20_000, 16, 8),
    ):
        label = f"Codebooks, {name}, {n_rows:,} rows, {n_spaces} sub-spaces of {width}"
        comparisons.append(
            Comparison(GROUP, label, ("fastem", "faiss"), prepare_codebooks, (n_rows, n_spaces, width, options))
        )
    return comparisons


COMPARISONS = _list_comparisons()
