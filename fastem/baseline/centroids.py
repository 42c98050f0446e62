"""K-means and its variants."""

import numpy as np

BLOCK_ROWS = 8192  # rows whose distance matrix fits in the cache
N_DUAL_SWEEPS = 10  # each costs as much as tens of shortest paths, and saves most of them
PATH_TOL = 1e-12  # relative to the largest cost; prevents negative cycles from rounding errors


def assign(X: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Return the index of each row's nearest center, (n_rows,)."""
    half_squared_norms = np.square(centers).sum(1) / 2
    return np.concatenate(
        [
            (half_squared_norms - X[offset : offset + BLOCK_ROWS] @ centers.T).argmin(1)
            for offset in range(0, len(X), BLOCK_ROWS)
        ]
    )


def compute_inertia(X: np.ndarray, centers: np.ndarray, labels: np.ndarray) -> float:
    return float(np.square(X - centers[labels]).sum(dtype=np.float64))


def _update_centers(columns: np.ndarray, centers: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the mean of each cluster of `columns`, (d, n_rows). An empty cluster keeps its center."""
    counts = np.bincount(labels, minlength=len(centers))[:, None]
    sums = np.column_stack([np.bincount(labels, column, len(centers)) for column in columns])
    return np.where(counts > 0, sums / np.maximum(counts, 1), centers).astype(columns.dtype)


def kmeans(X: np.ndarray, centers: np.ndarray, n_steps: int) -> tuple[np.ndarray, float]:
    """Return the centers after `n_steps` Lloyd iterations, and their inertia."""
    columns = np.ascontiguousarray(X.T) if n_steps else X.T
    for _ in range(n_steps):
        centers = _update_centers(columns, centers, assign(X, centers))
    return centers, compute_inertia(X, centers, assign(X, centers))


def fit_minibatch_kmeans(X: np.ndarray, centers: np.ndarray, batch_size: int) -> tuple[np.ndarray, float]:
    """Return the centers after one pass over consecutive batches, and their inertia."""
    centers, counts = centers.copy(), np.zeros((len(centers), 1))
    for batch in np.split(X, range(batch_size, len(X), batch_size)):
        members = assign(batch, centers) == np.arange(len(centers))[:, None]
        batch_counts = members.sum(1, keepdims=True)
        counts += batch_counts
        centers += (members @ batch - batch_counts * centers) / np.maximum(counts, 1)
    return kmeans(X, centers, 0)


def _find_shortest_paths(edge_costs: np.ndarray, distances: np.ndarray, tol: float) -> tuple[np.ndarray, np.ndarray]:
    """Run Bellman-Ford from the initial `distances`. Return the final ones, and each node's predecessor or -1."""
    predecessors = np.full(len(distances), -1)
    while True:
        candidates = distances[:, None] + edge_costs
        minima = candidates.min(0)
        if not (is_shorter := minima < distances - tol).any():
            return distances, predecessors
        distances = np.where(is_shorter, minima, distances)
        predecessors = np.where(is_shorter, candidates.argmin(0), predecessors)


def _estimate_potentials(costs: np.ndarray) -> np.ndarray:
    """Return potentials that nearly equalize the counts, by coordinate ascent on the dual problem."""
    n_rows, n_clusters = costs.shape
    columns, potentials = np.ascontiguousarray(costs.T), np.zeros(n_clusters)
    size, later_minima = n_rows // n_clusters, np.full((n_clusters, n_rows), np.inf)
    for _ in range(N_DUAL_SWEEPS if n_clusters > 1 else 0):
        for k in range(n_clusters - 1, 0, -1):
            np.minimum(later_minima[k], columns[k] + potentials[k], out=later_minima[k - 1])
        earlier_minima = np.full(n_rows, np.inf)
        for k, column in enumerate(columns):
            margins = np.partition(np.minimum(earlier_minima, later_minima[k]) - column, -size)
            potentials[k] = (margins[:-size].max() + margins[-size]) / 2
            np.minimum(earlier_minima, column + potentials[k], out=earlier_minima)
    return potentials


def assign_equal_sizes(costs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the cheapest labels with equal counts for `costs`, (n_rows, n_clusters), by successive shortest paths.

    The second result is the potentials: each label minimizes its row of `costs + potentials`.
    """
    n_rows, n_clusters = costs.shape
    if n_rows % n_clusters:
        raise ValueError(f"n_clusters={n_clusters} must divide the row count, n_rows={n_rows}")
    labels, tol = (costs + _estimate_potentials(costs)).argmin(1), PATH_TOL * abs(costs).max()
    excesses = np.bincount(labels, minlength=n_clusters) - n_rows // n_clusters
    edge_costs, edge_rows = np.full((n_clusters, n_clusters), np.inf), np.zeros((n_clusters, n_clusters), np.intp)
    changed_clusters = np.unique(labels).tolist()
    while True:
        for k in changed_clusters:  # the edge (k, j) moves the cheapest row of cluster k to cluster j
            rows = np.flatnonzero(labels == k)
            differences = costs[rows] - costs[rows, k, None]
            cheapest = differences.argmin(0)
            edge_costs[k], edge_rows[k] = differences[cheapest, np.arange(n_clusters)], rows[cheapest]
        if not excesses.any():
            return labels, -_find_shortest_paths(edge_costs, np.zeros(n_clusters), tol)[0]
        distances, predecessors = _find_shortest_paths(edge_costs, np.where(excesses > 0, 0, np.inf), tol)
        changed_clusters = [k := np.where(excesses < 0, distances, np.inf).argmin()]
        excesses[k] += 1
        while predecessors[k] >= 0:
            labels[edge_rows[predecessors[k], k]] = k
            changed_clusters.append(k := predecessors[k])
        excesses[k] -= 1


def fit_equal_size_kmeans(X: np.ndarray, centers: np.ndarray, n_steps: int) -> tuple[np.ndarray, float]:
    """Run `kmeans` with clusters of equal size. Each assignment starts from the previous one's potentials."""
    columns, potentials = np.ascontiguousarray(X.T), np.zeros(len(centers))
    for step in range(n_steps + 1):
        labels, increments = assign_equal_sizes(np.square(centers).sum(1) / 2 + potentials - X @ centers.T)
        potentials += increments
        if step < n_steps:
            centers = _update_centers(columns, centers, labels)
    return centers, compute_inertia(X, centers, labels)


def encode_subspaces(X: np.ndarray, codebooks: np.ndarray) -> np.ndarray:
    """Return the codes, (n_rows, n_subspaces), for `codebooks` (n_subspaces, n_clusters, width)."""
    return np.column_stack(list(map(assign, np.hsplit(X, len(codebooks)), codebooks, strict=True)))
