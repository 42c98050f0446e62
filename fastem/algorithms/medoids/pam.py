"""K-medoids on a dissimilarity matrix: PAM swaps, and an iterated local search that perturbs their result."""

from collections.abc import Callable

import numpy as np

from ...data.chunk import make_read_only
from ...engine.blocks import partition_rows
from ...engine.buffers import allocate_aligned_zeros
from ...kernels.medoids.swaps import (
    NearestMedoids,
    SwapState,
    find_best_swaps,
    find_changed_rows,
    set_medoids,
    try_swaps,
    update_swap_costs,
)
from ...kernels.rows import MAX_BLOCK_LANES, round_up_to_multiple

ROUND_OVERHEAD_COST = 100_000  # Python overhead of one round, in matrix elements
MIN_BLOCK_COLUMNS = 1024  # each block reads a segment of every changed row, and short segments waste bandwidth
MAX_ELEMENTS_PER_CALL = 2**24  # short calls of `try_swaps` let Python handle Ctrl-C
EXCLUDED_COST = 1e300  # the addition cost of padding and of candidates that cannot be swapped in
SWAP_RTOL = 1e-11  # a swap must lower the loss by more than this fraction, to exceed rounding error

# The local search lowers the loss by 0.3% on synthetic problems. Always perturbing two medoids improves it less, and a
# larger budget hardly more.
MIN_PERTURBED, N_NEIGHBORHOOD_SIZES = 2, 8  # each failed trial moves to the next neighborhood size
MEDOIDS_PER_NEIGHBORHOOD = 60  # a trial perturbs one more neighborhood per this many medoids
RELOCATION_FRACTION = 0.3  # approximate fraction of the perturbed medoids that move to other clusters
MAX_NO_IMPROVEMENT = 40
MIN_RELATIVE_IMPROVEMENT = 1e-4  # a trial that lowers the loss by a smaller fraction counts as a failure
# The search budget: a fraction of the cost of the initial PAM run, plus a capped cost per medoid.
INITIAL_COST_FRACTION, COST_PER_MEDOID, MAX_EXTRA_COST = 0.5, 1.2e6, 4e7


def draw_plus_plus_medoids(D: np.ndarray, weights: np.ndarray, n_medoids: int, rng: np.random.Generator) -> np.ndarray:
    """Return `n_medoids` row indices by k-means++ seeding on `D`, (n_rows, n_rows).

    Each is drawn with probability proportional to weight times squared dissimilarity to the nearest earlier medoid.
    """
    medoids, nearest, sampling_weights = np.empty(n_medoids, np.intp), np.full(len(D), np.inf), weights
    for k, uniform in enumerate(rng.random(n_medoids)):
        cumulative_weights = sampling_weights.cumsum()
        if not cumulative_weights[-1]:  # only duplicates of the medoids remain
            unused_rows = np.setdiff1d(np.flatnonzero(weights), medoids[:k])
            medoids[k:] = np.resize(unused_rows if len(unused_rows) else medoids[:k], n_medoids - k)
            break
        medoids[k] = cumulative_weights.searchsorted(uniform * cumulative_weights[-1], "right")
        np.minimum(nearest, D[medoids[k]], out=nearest)
        nearest[medoids[k]] = 0
        sampling_weights = weights * nearest * nearest
    return medoids


class PamSolver:
    """PAM on `D`, (n_rows, n_candidates), which is `factor` times the dissimilarities.

    The candidates are the first rows. Only those with positive `weights` and a true `allowed` can be swapped in.
    """

    def __init__(
        self, D: np.ndarray, weights: np.ndarray, n_medoids: int, factor: float = 1.0, allowed: np.ndarray | bool = True
    ) -> None:
        n_rows, n_candidates = D.shape
        self.allowed = (weights[:n_candidates] > 0) & allowed  # mask of the candidates that can be swapped in
        width = round_up_to_multiple(n_candidates, MAX_BLOCK_LANES)
        costs = allocate_aligned_zeros((n_medoids + 1) * width, np.float64).reshape(-1, width)
        costs[-1, n_candidates:] = EXCLUDED_COST
        costs[-1, :n_candidates][~self.allowed] = EXCLUDED_COST
        current, accumulated = (
            NearestMedoids(*np.zeros((2, n_rows), D.dtype), *np.full((2, n_rows), -1)) for _ in range(2)
        )
        medoid_distances, mean_weight = np.empty((n_medoids, n_rows), D.dtype), weights.mean()
        self.swap_state = SwapState(
            make_read_only(D),
            weights / mean_weight,
            np.full(n_medoids, -1),
            medoid_distances,
            current,
            accumulated,
            costs,
        )
        self.loss_scale = mean_weight / factor  # converts matrix units to loss units
        self.total_cost = 0.0  # matrix elements processed so far, for the search budget

    def compute_loss(self) -> float:
        """Return the weighted sum of the dissimilarities of the rows to their nearest medoids."""
        return float((self.swap_state.weights * self.swap_state.current.first).sum() * self.loss_scale)

    def _run_round(self, min_improvement: float) -> int:
        """Try each medoid's best swap, in order of loss change. Return how many improved by over `min_improvement`."""
        state, n_medoids = self.swap_state, len(self.swap_state.medoids)
        n_rows, width = state.D.shape
        changed = np.empty(n_rows, np.intp)
        changed = changed[: find_changed_rows(state, changed)]
        partition = partition_rows(width, 10 * len(changed))
        n_blocks = min(partition.n_blocks, max(2, width // MIN_BLOCK_COLUMNS))
        update_swap_costs(partition._replace(n_blocks=n_blocks), state, changed)
        for accumulated, current in zip(state.accumulated[:3], state.current, strict=False):
            accumulated[:] = current
        changes, candidates = np.empty(n_medoids), np.empty(n_medoids, np.intp)
        find_best_swaps(partition_rows(n_medoids, 8 * width, grain=1), state, changes, candidates)
        order = changes.argsort(kind="stable")[: np.count_nonzero(changes < -min_improvement)]
        candidates = np.array(list(dict.fromkeys(candidates[order].tolist())), np.intp)
        self.total_cost += width * (2 * len(changed) + n_medoids) + 20 * n_rows * len(candidates) + ROUND_OVERHEAD_COST
        size = max(MAX_ELEMENTS_PER_CALL // n_rows, 1)
        return sum(
            try_swaps(state, candidates[offset : offset + size], min_improvement)
            for offset in range(0, len(candidates), size)
        )

    def run_swaps(
        self, medoids: np.ndarray, max_rounds: int, callback: Callable[[float], None] | None = None
    ) -> tuple[list[float], bool]:
        """Swap from `medoids` until no swap lowers the loss, for at most `max_rounds` rounds.

        Return the loss after each round, and whether it converged. `callback` receives each negated loss.
        """
        set_medoids(self.swap_state, medoids)
        history = [self.compute_loss()]
        for _ in range(max_rounds):
            n_swaps = self._run_round(SWAP_RTOL * history[-1] / self.loss_scale)
            history.append(self.compute_loss() if n_swaps else history[-1])
            if callback:
                callback(-history[-1])
            if not n_swaps:
                return history[1:], True
        return history[1:] or history, False

    def _perturb_medoids(self, medoids: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
        """Return `medoids` with neighborhoods of `size` medoids moved to rows drawn in proportion to their loss.

        Adjacent medoids constrain each other in a local optimum, so they are moved together.
        """
        state, width = self.swap_state, self.swap_state.D.shape[1]
        set_medoids(state, medoids)
        seed_medoids = rng.integers(len(medoids), size=1 + len(medoids) // MEDOIDS_PER_NEIGHBORHOOD)
        moved = np.unique(state.medoid_distances[:, medoids[seed_medoids]].argsort(axis=0)[:size])
        cluster_weights = np.full(len(medoids), RELOCATION_FRACTION * len(moved) / len(medoids))
        cluster_weights[moved] = 1
        row_losses = state.weights * state.current.first * cluster_weights[state.current.labels]
        sampling_weights = row_losses[:width] * self.allowed
        sampling_weights[medoids] = 0
        n_moved = min(len(moved), int(np.count_nonzero(sampling_weights)))
        perturbed = medoids.copy()
        perturbed[moved[:n_moved]] = (-sampling_weights / rng.exponential(size=width)).argsort()[:n_moved]
        return perturbed

    def run_local_search(self, max_rounds: int, rng: np.random.Generator) -> tuple[np.ndarray, float]:
        """Repeatedly perturb the best medoids and rerun PAM. Return the best medoid indices and their loss."""
        best, best_loss = self.swap_state.medoids.copy(), self.compute_loss()
        budget = self.total_cost * (1 + INITIAL_COST_FRACTION) + min(COST_PER_MEDOID * len(best), MAX_EXTRA_COST)
        max_no_improvement = min(len(best) ** 2 // 3, MAX_NO_IMPROVEMENT)  # few medoids have few local optima
        n_failures = 0
        while n_failures < max_no_improvement and self.total_cost < budget and best_loss:
            perturbed = self._perturb_medoids(best, MIN_PERTURBED + n_failures % N_NEIGHBORHOOD_SIZES, rng)
            history, _ = self.run_swaps(perturbed, max_rounds)
            n_failures = 0 if history[-1] < best_loss * (1 - MIN_RELATIVE_IMPROVEMENT) else n_failures + 1
            if history[-1] < best_loss * (1 - 100 * SWAP_RTOL):
                best, best_loss = self.swap_state.medoids.copy(), history[-1]
        return best, best_loss
