"""The inner loop of a factor analyzer's pass, for both its log-densities and its statistics."""

import numpy as np

from ...engine.jit_functions import jit_function, jit_inline
from ...engine.memory import accumulate_vector, broadcast_register_block, load_register_block, load_scalar
from ...engine.simd import multiply_add

CENTER, SQUARE_WEIGHT, LINEAR_WEIGHTS = range(3)  # indices in the record of scalars that belongs to one step
GROUP_SIZE = 4  # register blocks of linear accumulators

Strided = tuple[np.ndarray, int, int]  # an array, the flat offset of its first item, and the stride between items


@jit_inline
def _accumulate_group(
    blocks: Strided, records: Strided, n_steps: int, first: int, count: int, has_squares: bool, out: Strided
) -> None:
    """Accumulate `count` linear outputs from index `first`. `count` and `has_squares` are compile-time constants."""
    (values, value_offset, value_stride), (scalars, record_offset, record_stride) = blocks, records
    squares = sum0 = sum1 = sum2 = sum3 = broadcast_register_block(values, 0)
    for step in range(n_steps):
        record = record_offset + step * record_stride
        delta = load_register_block(values, value_offset + step * value_stride) - load_scalar(scalars, record + CENTER)
        if has_squares:
            squares = multiply_add(delta * load_scalar(scalars, record + SQUARE_WEIGHT), delta, squares)
        weights = record + LINEAR_WEIGHTS + first
        if count > 0:
            sum0 = multiply_add(delta, load_scalar(scalars, weights), sum0)
        if count > 1:
            sum1 = multiply_add(delta, load_scalar(scalars, weights + 1), sum1)
        if count > 2:
            sum2 = multiply_add(delta, load_scalar(scalars, weights + 2), sum2)
        if count > 3:
            sum3 = multiply_add(delta, load_scalar(scalars, weights + 3), sum3)
    sums, offset, stride = out
    if has_squares:
        accumulate_vector(sums, offset, squares)
    if count > 0:
        accumulate_vector(sums, offset + (first + 1) * stride, sum0)
    if count > 1:
        accumulate_vector(sums, offset + (first + 2) * stride, sum1)
    if count > 2:
        accumulate_vector(sums, offset + (first + 3) * stride, sum2)
    if count > 3:
        accumulate_vector(sums, offset + (first + 4) * stride, sum3)


@jit_function
def accumulate_products(blocks: Strided, records: Strided, n_steps: int, out: Strided) -> None:
    """Add weighted sums over `n_steps` register blocks to `out`. Each has a record of scalars, one stride long.

    With delta = block - center, item 0 of `out` gets delta^2 times the square weight, and item 1 + i gets delta times
    linear weight i.
    """
    n_linear = records[2] - LINEAR_WEIGHTS
    n_first = n_linear % GROUP_SIZE
    if n_first == 0:
        _accumulate_group(blocks, records, n_steps, 0, 0, True, out)
    elif n_first == 1:
        _accumulate_group(blocks, records, n_steps, 0, 1, True, out)
    elif n_first == 2:
        _accumulate_group(blocks, records, n_steps, 0, 2, True, out)
    else:
        _accumulate_group(blocks, records, n_steps, 0, 3, True, out)
    for first in range(n_first, n_linear, GROUP_SIZE):
        _accumulate_group(blocks, records, n_steps, first, GROUP_SIZE, False, out)
