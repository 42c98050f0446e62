"""Splitting of every cluster into two children.

Children with weights a and b and means m_a and m_b reduce the inertia by a b / (a + b) |m_a - m_b|².
"""

from typing import NamedTuple

import numpy as np

from ...engine.buffers import allocate_scratch
from ...engine.jit_functions import jit_allocating, jit_function, jit_inline
from ...engine.memory import (
    accumulate_vector,
    broadcast_scalar,
    get_register_lanes,
    load_masked_vector,
    load_scalar,
    load_vector,
    store_scalar,
    store_vector,
)
from ...engine.simd import multiply_add, reduce_sum
from ..draws import draw_uniform
from ..rows import MAX_FLOAT64_LANES, Rows, get_row_scale, get_row_weight, round_up_to_multiple

N_STEPS = 3
# Position of the outer hyperplane, as a fraction of the drawn row's offset. It is below 1/2 because that offset
# includes the row's own noise, which the other rows of its cluster do not share.
OUTER_FRACTION = 1 / 4
ELEMENT_COST = 16  # cost of one element's float64 offset, product and sum, in float32 multiply-adds


class ClusterMembers(NamedTuple):
    """Row indices grouped by cluster: cluster k has the rows `order[offsets[k]:offsets[k + 1]]`."""

    order: np.ndarray
    offsets: np.ndarray


class ClusterSplits(NamedTuple):
    child_offsets: np.ndarray  # (2, n_centers, n_features): child means relative to the parent's center
    improvements: np.ndarray  # (n_centers,): decrease of the inertia


@jit_inline
def _draw_member_row(members: ClusterMembers, k: int, sampling_weights: np.ndarray, seed: int) -> int:
    """Return the index of one row of cluster `k`, drawn in proportion to `sampling_weights` by reservoir sampling."""
    drawn, cumulative_weight = 0, 0.0
    for position in range(load_scalar(members.offsets, k), load_scalar(members.offsets, k + 1)):
        i = load_scalar(members.order, position)
        cumulative_weight += load_scalar(sampling_weights, i)
        if draw_uniform(seed, i) * cumulative_weight <= load_scalar(sampling_weights, i):
            drawn = i
    return drawn


@jit_function
def _assign_middle_rows(sums: np.ndarray, weights: np.ndarray, d: int) -> None:
    """Add the rows between the two hyperplanes to the child for which the split improves the inertia more.

    `sums` is (3, padded n_features), flattened, and `weights` is (3,): the first child, the middle, the second child.
    """
    width, best_child, max_improvement = len(sums) // 3, 0, 0.0
    for child in range(0, 3, 2):
        other = 2 - child
        weight, other_weight = weights[child] + weights[1], weights[other]
        if weight > 0 and other_weight > 0:
            squared_distance = 0.0
            for j in range(d):
                mean = (load_scalar(sums, child * width + j) + load_scalar(sums, width + j)) / weight
                difference = mean - load_scalar(sums, other * width + j) / other_weight
                squared_distance += difference * difference
            improvement = squared_distance * weight / (weight + other_weight) * other_weight
            if improvement > max_improvement:
                best_child, max_improvement = child, improvement
    weights[best_child] += weights[1]
    for j in range(d):
        sums[best_child * width + j] += load_scalar(sums, width + j)


@jit_allocating
def split_cluster_range(
    start: int,
    stop: int,
    rows: Rows,
    members: ClusterMembers,
    sampling_weights: np.ndarray,
    centers: np.ndarray,
    seed: int,
    out: ClusterSplits,
) -> None:
    """Run N_STEPS of 2-means within each of the clusters `start:stop` of dense rows, writing to `out`.

    The first step takes the better of two hyperplanes normal to the offset of a row drawn by `sampling_weights`. One
    passes through the center and separates children of similar size. The outer one separates a small child, which
    2-means would not reach from the first, since halving the noise of a large cluster is a local optimum.
    """
    X, (child_offsets, improvements) = rows.data, out
    d = centers.shape[1]
    width = round_up_to_multiple(d, MAX_FLOAT64_LANES)
    normal = allocate_scratch(width, improvements)
    offset = allocate_scratch(width, improvements)
    sums, weights = allocate_scratch(3 * width, improvements), np.empty(3)  # first child, middle, second child
    for k in range(start, stop):
        i = _draw_member_row(members, k, sampling_weights, seed)
        first_child, second_child = k * d, (len(centers) + k) * d
        for j in range(d):
            store_scalar(
                child_offsets,
                second_child + j,
                np.float64(load_scalar(X, i * d + j)) * get_row_scale(rows, i) - load_scalar(centers, k * d + j),
            )
            store_scalar(child_offsets, first_child + j, -load_scalar(child_offsets, second_child + j))
        weight_a = weight_b = 0.0
        for step in range(N_STEPS + 1):
            threshold = squared_distance = 0.0  # a row joins the second child if offset . normal > threshold
            for j in range(d):
                if weight_a > 0 and weight_b > 0:
                    store_scalar(child_offsets, first_child + j, load_scalar(sums, j) / weight_a)
                    store_scalar(child_offsets, second_child + j, load_scalar(sums, 2 * width + j) / weight_b)
                for sum_index in range(3):
                    store_scalar(sums, sum_index * width + j, 0.0)
                difference = load_scalar(child_offsets, second_child + j) - load_scalar(child_offsets, first_child + j)
                store_scalar(normal, j, difference)
                threshold += difference * (load_scalar(child_offsets, first_child + j) + difference / 2)
                squared_distance += difference * difference
            store_scalar(improvements, k, squared_distance * weight_a / (weight_a + weight_b + 1e-300) * weight_b)
            if step == N_STEPS:
                break
            # In the first step, the normal is twice the drawn row's offset.
            outer_threshold = OUTER_FRACTION * squared_distance / 2 if step == 0 else threshold
            weights[0] = weights[1] = weights[2] = 0.0
            for position in range(load_scalar(members.offsets, k), load_scalar(members.offsets, k + 1)):
                i, projection = load_scalar(members.order, position), broadcast_scalar(improvements, 0)
                for j in range(0, d, get_register_lanes(improvements)):
                    x = load_masked_vector(improvements, X, i * d + j, d - j) * get_row_scale(rows, i)
                    store_vector(offset, j, x - load_masked_vector(improvements, centers, k * d + j, d - j))
                    projection = multiply_add(load_vector(offset, j), load_vector(normal, j), projection)
                dot_product, weight = reduce_sum(projection), get_row_weight(rows, i)
                side = np.intp(dot_product > threshold) + np.intp(dot_product > outer_threshold)
                store_scalar(weights, side, load_scalar(weights, side) + weight)
                for j in range(0, d, get_register_lanes(improvements)):
                    accumulate_vector(sums, side * width + j, load_vector(offset, j) * weight)
            if weights[1] > 0:
                _assign_middle_rows(sums, weights, d)
            weight_a, weight_b = weights[0], weights[2]
