"""Train the centers of an inverted index on a model's token embeddings, with fastem and other index trainers.

Imbalance is the expected length of a row's list over the mean length. Recall is the fraction of held-out rows' nearest
neighbors that are found by scanning a fixed number of rows, from the nearest list on.
"""

import argparse
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

import fastem

from .comparisons.__main__ import start_library_worker
from .comparisons.embeddings import time_training
from .datasets import TokenMatrix

LIBRARIES = (
    *("fastem", "fastem hierarchical", "superkmeans flat", "superkmeans hierarchical", "faiss", "faiss SuperKmeans"),
    *("scikit-learn", "pylance", "rabitqlib QGKMeans", "rabitqlib RaBitQKMeans"),
)
N_QUERIES, N_NEIGHBORS, SCANNED_FRACTION = 500, 10, 0.01
SCALING_SHAPES = (62_500, 4096), (250_000, 4096), (250_000, 16_384), (1_000_000, 16_384), (1_000_000, 65_536)
TOKENS_PER_ROW = 3  # the scaling runs need more rows than there are tokens, so each row is a sum of a few


def _compute_partial_distances(A: np.ndarray, B: np.ndarray) -> np.ndarray:
    """Return squared distances minus the squared norms of `A`'s rows, which preserves the order within a row."""
    return np.square(B).sum(1) - 2 * A @ B.T


def score_index(X: np.ndarray, centers: np.ndarray, queries: np.ndarray, neighbors: np.ndarray) -> list[float]:
    """Return the mean squared distance to the nearest center, the imbalance, and the recall of `neighbors`."""
    model = fastem.KMeans(len(centers))
    model.cluster_centers_ = centers
    labels = model.predict(X)
    sizes = np.bincount(labels, minlength=len(centers))
    order = _compute_partial_distances(queries, centers).argsort()
    n_scanned_before = np.empty_like(order)
    np.put_along_axis(n_scanned_before, order, sizes[order].cumsum(1) - sizes[order], 1)
    lists = labels[neighbors]
    scanned_parts = (SCANNED_FRACTION * len(X) - np.take_along_axis(n_scanned_before, lists, 1)) / sizes[lists]
    inertia = np.square(X - centers[labels]).sum(dtype=float) / len(X)
    return [inertia, len(sizes) * np.square(sizes / len(X)).sum(), scanned_parts.clip(0, 1).mean()]


def compare_trainers(rows: np.ndarray, options: argparse.Namespace) -> None:
    queries, X = rows[:N_QUERIES], rows[N_QUERIES:]
    neighbors = _compute_partial_distances(queries, X).argpartition(N_NEIGHBORS)[:, :N_NEIGHBORS]
    print(f"| {X.shape[0]:,} x {X.shape[1]} | K | Seconds | Inertia | Imbalance | Recall |\n|---|{'--:|' * 5}")
    with tempfile.TemporaryDirectory() as directory:
        np.save(path := Path(directory, "rows.npy"), X)
        for k in options.clusters:
            for library in options.libraries:
                worker = start_library_worker(library, options)
                seconds, centers = worker.call_function(time_training, library, str(path), k)
                worker.close()
                inertia, imbalance, recall = score_index(X, centers, queries, neighbors)
                print(
                    f"| {library} | {k} | {seconds:.2f} | {inertia:.5g} | {imbalance:.2f} | {recall:.3f} |", flush=True
                )


def measure_scaling(tokens: np.ndarray, max_rows: int) -> None:
    """Print the time of hierarchical fits per row and √K, and their peak allocation relative to X."""
    rng = np.random.default_rng(0)
    fastem.KMeans(100, algorithm="hierarchical").fit(tokens[:1000])  # compiles
    print(f"| Rows x {tokens.shape[1]} | K | Seconds | ns per row and √K | Memory over X |\n|{'--:|' * 5}")
    for n_rows, k in (shape for shape in SCALING_SHAPES if shape[0] <= max_rows):
        X = np.zeros((n_rows, tokens.shape[1]), np.float32)
        for _ in range(TOKENS_PER_ROW):
            X += tokens[rng.integers(len(tokens), size=n_rows)]
        tracemalloc.start()
        start_time = time.perf_counter()
        fastem.KMeans(k, algorithm="hierarchical", compute_labels=False, random_state=0).fit(X)
        seconds, memory = time.perf_counter() - start_time, tracemalloc.get_traced_memory()[1] / X.nbytes
        tracemalloc.stop()
        print(
            f"| {n_rows:,} | {k:,} | {seconds:.2f} | {1e9 * seconds / n_rows / k**0.5:.1f} | {memory:.2f} |", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="sentence-transformers/all-MiniLM-L6-v2", help="on Hugging Face")
    parser.add_argument("--clusters", nargs="+", type=int, default=[1500])
    parser.add_argument("--libraries", nargs="+", default=LIBRARIES, choices=LIBRARIES)
    parser.add_argument("--max-rows", type=int, default=sys.maxsize)
    parser.add_argument("--scaling", action="store_true", help="time only fastem, up to 1M rows and 65,536 centers")
    parser.add_argument("--avx2", action="store_true", help="limit the libraries to AVX2, where they allow it")
    parser.add_argument("--peer-python", default=sys.executable, help="for superkmeans, pylance and rabitqlib")
    options = parser.parse_args()
    tokens = np.random.default_rng(0).permutation(TokenMatrix(options.model).make_rows())
    if options.scaling:
        measure_scaling(tokens, options.max_rows)
    else:
        compare_trainers(tokens[: options.max_rows], options)


if __name__ == "__main__":
    main()
