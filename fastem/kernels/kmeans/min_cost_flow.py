"""Minimum-cost flow by successive shortest paths: min Σ_i |x_i - c_{z_i}|², with size_min <= size_k <= size_max.

The nodes are the clusters and one slack node. Each cluster has a quota within the limits, and an excess: its size
minus its quota. The edge a → b moves the row of a with the lowest cost |x - c_b|² - |x - c_a|². The edge a → slack
increases a's quota and slack → a decreases it, at zero cost. Potentials keep every reduced cost, cost + p_b - p_a,
nonnegative, so the labels are optimal once no excess remains (Ahuja, Magnanti and Orlin, Network Flows, chapter 9).

Only boundary rows, those with the smallest gaps, may move. Each pair of clusters has a queue of its lowest-cost
moves and a lower bound on the cost of all others. A path that uses a lower bound instead of a queued move requires a
refill of the queue or a larger boundary.

`columns` holds the centers as (n_features, padded n_centers), in float64.
"""

from typing import NamedTuple

import numpy as np

from ...engine.jit import serial_kernel
from ...engine.jit_functions import jit_function, jit_inline
from ...engine.memory import get_register_lanes, load_scalar, load_vector, prefetch_element, store_scalar
from ...engine.simd import find_first_set_bit, pack_mask
from ..rows import Rows
from .potentials import compute_float64_distances

BALANCED, PAUSED, BOUNDARY_TOO_SMALL = range(3)
EDGE_COST = 30  # cost of processing one edge, in vectorized multiply-adds
FILL_BATCH = 64  # rows evaluated between checks of the cost limit, since one cluster may contain the entire boundary
SCAN_WIDTH = 64  # labels compared at once when scanning the boundary
PREFETCH_DISTANCE = 4  # boundary rows between a row's prefetch and its use


class FlowState(NamedTuple):
    """`quotas` is (n_centers,). `potentials` and `excess` are (n_centers + 1,), with the slack node last."""

    potentials: np.ndarray
    excess: np.ndarray
    quotas: np.ndarray
    size_min: int
    size_max: int


class BoundaryRows(NamedTuple):
    """The rows that may move, initially sorted by label.

    At `potentials`, every other row has a gap of at least `gap_threshold`.
    """

    indices: np.ndarray
    labels: np.ndarray
    potentials: np.ndarray
    gap_threshold: float


class MoveQueues(NamedTuple):
    """A binary min-heap of moves for each cluster pair a * n_centers + b, followed by one scratch heap."""

    costs: np.ndarray
    members: np.ndarray  # positions in the boundary
    lengths: np.ndarray
    lower_bounds: np.ndarray  # on the cost of unqueued moves; padded for a full register load
    min_costs: np.ndarray  # the heap's root, or the lower bound if the heap is empty
    n_scanned: np.ndarray  # per cluster: boundary positions scanned for its rows
    n_probed: np.ndarray  # the same for rows tied with a lower bound; the boundary size until a tie occurs


class _ShortestPaths(NamedTuple):
    """State of Dijkstra's algorithm; each array is (n_centers + 1,)."""

    distances: np.ndarray
    parents: np.ndarray
    is_visited: np.ndarray


@jit_function
def _push_move(queues: MoveQueues, pair: int, cost: float, member: int) -> None:
    costs, members = queues.costs, queues.members
    heap_offset, position = pair * costs.shape[1], np.intp(load_scalar(queues.lengths, pair))
    store_scalar(queues.lengths, pair, position + 1)
    while position > 0 and load_scalar(costs, heap_offset + (position - 1) // 2) > cost:
        parent = (position - 1) // 2
        store_scalar(costs, heap_offset + position, load_scalar(costs, heap_offset + parent))
        store_scalar(members, heap_offset + position, load_scalar(members, heap_offset + parent))
        position = parent
    store_scalar(costs, heap_offset + position, cost)
    store_scalar(members, heap_offset + position, member)


@jit_function
def _pop_move(queues: MoveQueues, pair: int) -> None:
    costs, members = queues.costs, queues.members
    heap_offset, last = pair * costs.shape[1], load_scalar(queues.lengths, pair) - 1
    store_scalar(queues.lengths, pair, last)
    cost, position = load_scalar(costs, heap_offset + last), 0
    while 2 * position + 1 < last:
        child = 2 * position + 1
        child += load_scalar(costs, heap_offset + child + 1) < load_scalar(costs, heap_offset + child)
        if load_scalar(costs, heap_offset + child) >= cost:
            break
        store_scalar(costs, heap_offset + position, load_scalar(costs, heap_offset + child))
        store_scalar(members, heap_offset + position, load_scalar(members, heap_offset + child))
        position = child
    store_scalar(costs, heap_offset + position, cost)
    store_scalar(members, heap_offset + position, load_scalar(members, heap_offset + last))


@jit_function
def _drop_costlier_half(queues: MoveQueues, pair: int) -> None:
    """Keep the lower-cost half of a full heap, and set its lower bound to the lowest dropped cost."""
    scratch_index, half = len(queues.costs) - 1, queues.costs.shape[1] // 2
    for position in range(half):
        queues.costs[scratch_index, position] = queues.costs[pair, 0]
        queues.members[scratch_index, position] = queues.members[pair, 0]
        _pop_move(queues, pair)
    queues.lower_bounds[pair] = queues.costs[pair, 0]
    queues.lengths[pair] = half
    if queues.costs[scratch_index, half - 1] == queues.lower_bounds[pair]:
        queues.n_probed[pair // len(queues.n_probed)] = 0
    for position in range(half):  # a sorted array is a valid heap
        queues.costs[pair, position] = queues.costs[scratch_index, position]
        queues.members[pair, position] = queues.members[scratch_index, position]


@jit_function
def _push_row_moves(
    rows: Rows,
    columns: np.ndarray,
    boundary: BoundaryRows,
    member: int,
    queues: MoveQueues,
    squared_distances: np.ndarray,
) -> None:
    """Push the moves of boundary row `member` to every other cluster whose lower bound exceeds the move's cost."""
    n_centers, a = len(queues.n_scanned), boundary.labels[member]
    compute_float64_distances(rows, boundary.indices[member], columns, squared_distances)
    assigned_distance = load_scalar(squared_distances, a)
    for first in range(0, n_centers, get_register_lanes(squared_distances)):
        below_mask = pack_mask(
            load_vector(squared_distances, first) - assigned_distance
            < load_vector(queues.lower_bounds, a * n_centers + first)
        )
        while below_mask:
            b = first + find_first_set_bit(below_mask)
            below_mask &= below_mask - 1
            if b != a and b < n_centers:
                pair, cost = a * n_centers + b, load_scalar(squared_distances, b) - assigned_distance
                _push_move(queues, pair, cost, member)
                store_scalar(queues.min_costs, pair, min(cost, load_scalar(queues.min_costs, pair)))
                if load_scalar(queues.lengths, pair) == queues.costs.shape[1]:
                    _drop_costlier_half(queues, pair)


@jit_inline
def _compute_outside_bound(boundary: BoundaryRows, a: int, b: int) -> float:
    """Return a lower bound on the cost of moving a row outside the boundary from cluster `a` to cluster `b`."""
    return boundary.gap_threshold + load_scalar(boundary.potentials, a) - load_scalar(boundary.potentials, b)


@jit_inline
def _is_filled(boundary: BoundaryRows, a: int, queues: MoveQueues) -> bool:
    return queues.n_scanned[a] == len(boundary.labels)


@jit_function
def _find_next_member(labels: np.ndarray, a: int, member: int) -> int:
    """Return the first position from `member` whose label is `a`, or `len(labels)` if there is none."""
    while member < len(labels) and load_scalar(labels, member) != a:
        n_found = np.int32(1)
        if member % SCAN_WIDTH == 0 and member + SCAN_WIDTH <= len(labels):
            n_found = np.int32(0)
            for position in range(SCAN_WIDTH):
                n_found |= np.int32(load_scalar(labels, member + position) == np.int32(a))
        member += 1 if n_found else SCAN_WIDTH
    return member


@jit_function
def _fill_queues(
    rows: Rows, columns: np.ndarray, boundary: BoundaryRows, a: int, queues: MoveQueues, squared_distances: np.ndarray
) -> int:
    """Resume queueing the moves out of cluster `a`, for up to FILL_BATCH rows. Return the number of rows evaluated."""
    n_centers, member = len(queues.n_scanned), queues.n_scanned[a]
    if member == 0:
        queues.n_probed[a] = len(boundary.labels)
        for b in range(n_centers):
            store_scalar(queues.lengths, a * n_centers + b, 0)
            store_scalar(queues.lower_bounds, a * n_centers + b, _compute_outside_bound(boundary, a, b))
            store_scalar(queues.min_costs, a * n_centers + b, _compute_outside_bound(boundary, a, b))
    n_evaluated, member = 0, _find_next_member(boundary.labels, a, member)
    while member < len(boundary.labels) and n_evaluated < FILL_BATCH:
        prefetch_index = load_scalar(boundary.indices, min(member + PREFETCH_DISTANCE, len(boundary.labels) - 1)) * len(
            columns
        )
        prefetch_element(rows.data, prefetch_index)
        prefetch_element(rows.data, prefetch_index + len(columns) - 1)
        _push_row_moves(rows, columns, boundary, member, queues, squared_distances)
        n_evaluated += 1
        member = _find_next_member(boundary.labels, a, member + 1)
    queues.n_scanned[a] = member
    return n_evaluated


@jit_function
def _find_tied_move(
    rows: Rows,
    columns: np.ndarray,
    boundary: BoundaryRows,
    pair: int,
    queues: MoveQueues,
    squared_distances: np.ndarray,
) -> int:
    """Resume the scan for a move that costs the lower bound of the empty queue `pair`. Return the rows evaluated.

    Potentials cannot separate duplicate rows, so all of them may have to move. Refilling the queue after every few
    moves would take quadratic time.
    """
    a, b = divmod(pair, len(queues.n_probed))
    member, n_evaluated = queues.n_probed[a], 0
    while member < len(boundary.labels) and n_evaluated < FILL_BATCH and not queues.lengths[pair]:
        if load_scalar(boundary.labels, member) == a:
            compute_float64_distances(rows, boundary.indices[member], columns, squared_distances)
            n_evaluated += 1
            if squared_distances[b] - squared_distances[a] <= queues.lower_bounds[pair]:
                _push_move(queues, pair, queues.lower_bounds[pair], member)
        member += 1
    queues.n_probed[a] = member
    return n_evaluated


@jit_function
def _drop_stale_moves(boundary: BoundaryRows, a: int, queues: MoveQueues) -> None:
    """Pop the rows that have left cluster `a` from the roots of its heaps."""
    n_centers, capacity = len(queues.n_scanned), queues.costs.shape[1]
    for pair in range(a * n_centers, (a + 1) * n_centers):
        while (
            load_scalar(queues.lengths, pair)
            and load_scalar(boundary.labels, load_scalar(queues.members, pair * capacity)) != a
        ):
            _pop_move(queues, pair)
            root_cost = load_scalar(queues.costs, pair * capacity) if load_scalar(queues.lengths, pair) else np.inf
            store_scalar(queues.min_costs, pair, min(root_cost, load_scalar(queues.lower_bounds, pair)))


@jit_inline
def _relax_edge(paths: _ShortestPaths, flow: FlowState, a: int, b: int, cost: float, path_length: float) -> None:
    """Relax the edge a → b. Negative reduced costs are rounding errors and count as 0, so visited nodes stay final."""
    distance = path_length + max(cost + (load_scalar(flow.potentials, b) - load_scalar(flow.potentials, a)), 0.0)
    is_shorter = distance < load_scalar(paths.distances, b)
    store_scalar(paths.parents, b, a if is_shorter else load_scalar(paths.parents, b))
    store_scalar(paths.distances, b, min(distance, load_scalar(paths.distances, b)))


@jit_function
def _expand_node(paths: _ShortestPaths, flow: FlowState, queues: MoveQueues, a: int) -> int:
    """Run one step of Dijkstra's algorithm from node `a`. Return the next node; ties go to the lowest excess."""
    slack_node, path_length = len(flow.quotas), paths.distances[a]
    paths.is_visited[a] = True
    if a == slack_node:
        for b in range(slack_node):
            _relax_edge(paths, flow, a, b, 0.0 if load_scalar(flow.quotas, b) > flow.size_min else np.inf, path_length)
    else:
        for b in range(slack_node):
            _relax_edge(paths, flow, a, b, load_scalar(queues.min_costs, a * slack_node + b), path_length)
        _relax_edge(paths, flow, a, slack_node, 0.0 if flow.quotas[a] < flow.size_max else np.inf, path_length)
    nearest, min_distance = a, np.inf
    for b in range(slack_node + 1):
        distance = np.inf if load_scalar(paths.is_visited, b) else load_scalar(paths.distances, b)
        if (
            distance <= min_distance
            and distance < np.inf
            and (distance < min_distance or flow.excess[b] < flow.excess[nearest])
        ):
            nearest, min_distance = b, distance
    return nearest


@jit_function
def _find_unresolved_edge(paths: _ShortestPaths, queues: MoveQueues, source: int, sink: int) -> int:
    """Return the head node of a path edge whose cost is a lower bound instead of a queued move, or -1 if none is."""
    slack_node, b = len(queues.n_scanned), sink
    while b != source:
        a = paths.parents[b]
        if a != slack_node and b != slack_node and not queues.lengths[a * slack_node + b]:
            return b
        b = a
    return -1


@jit_function
def _augment_path(
    rows: Rows,
    columns: np.ndarray,
    boundary: BoundaryRows,
    queues: MoveQueues,
    flow: FlowState,
    paths: _ShortestPaths,
    source: int,
    sink: int,
    squared_distances: np.ndarray,
) -> None:
    """Update p_k += max(distance to `sink` - distance to k, 0), then send one unit of excess along the path."""
    slack_node, b = len(flow.quotas), sink
    for k in range(slack_node + 1):
        flow.potentials[k] += max(paths.distances[sink] - paths.distances[k], 0.0)
    flow.excess[source] -= 1
    flow.excess[sink] += 1
    while b != source:  # backward, so that an arriving row cannot displace a move that the path uses
        a = paths.parents[b]
        if a == slack_node or b == slack_node:
            flow.quotas[min(a, b)] += 1 if b == slack_node else -1
            flow.potentials[min(a, b)] = flow.potentials[slack_node]  # they differ only by rounding
        else:
            member = queues.members[a * slack_node + b, 0]
            boundary.labels[member] = b
            _drop_stale_moves(boundary, a, queues)
            if _is_filled(boundary, b, queues):
                _push_row_moves(rows, columns, boundary, np.intp(member), queues, squared_distances)
        b = a


@serial_kernel
def balance_flow(
    rows: Rows, columns: np.ndarray, boundary: BoundaryRows, queues: MoveQueues, flow: FlowState, max_cost: int
) -> int:
    """Send excess along shortest paths, updating `flow` and `boundary.labels` in place.

    Return BALANCED if no excess remains, PAUSED after `max_cost` multiply-adds, or BOUNDARY_TOO_SMALL.
    """
    slack_node, squared_distances = len(flow.quotas), np.empty(columns.shape[1])
    paths = _ShortestPaths(
        np.empty(slack_node + 1), np.empty(slack_node + 1, np.intp), np.empty(slack_node + 1, np.uint8)
    )
    total_cost, row_cost = 0, slack_node * (2 * len(columns) + EDGE_COST)
    while total_cost < max_cost:
        source = 0
        for k in range(slack_node + 1):
            paths.distances[k] = np.inf
            paths.is_visited[k] = False
            if flow.excess[k] > flow.excess[source]:
                source = k
        if flow.excess[source] == 0:
            return BALANCED
        paths.distances[source] = 0.0
        node, n_visited = source, 0
        while flow.excess[node] >= 0:
            while node != slack_node and not _is_filled(boundary, node, queues):
                total_cost += row_cost * _fill_queues(rows, columns, boundary, node, queues, squared_distances)
                if total_cost >= max_cost:
                    return PAUSED
            if paths.is_visited[node]:
                raise ValueError("The distances from X to the cluster centers are not finite")
            node = _expand_node(paths, flow, queues, node)
            n_visited += 1
        b = _find_unresolved_edge(paths, queues, source, node)
        if b < 0:
            _augment_path(rows, columns, boundary, queues, flow, paths, source, node, squared_distances)
            total_cost += row_cost + EDGE_COST * slack_node * n_visited
            continue
        a = paths.parents[b]
        pair = a * slack_node + b
        if queues.lower_bounds[pair] == _compute_outside_bound(boundary, a, b):
            return BOUNDARY_TOO_SMALL
        while total_cost < max_cost and queues.n_probed[a] < len(boundary.labels) and not queues.lengths[pair]:
            total_cost += row_cost * _find_tied_move(rows, columns, boundary, pair, queues, squared_distances)
        if queues.n_probed[a] == len(boundary.labels) and not queues.lengths[pair]:
            queues.n_scanned[a] = 0
    return PAUSED
