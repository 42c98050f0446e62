"""Vectors quantized to small integers, and the micro-kernel for their dot products.

Each vector y has its own step, y ≈ step * codes, so an outlier does not coarsen the others. One operand of the
micro-kernel is four vectors in row order, with `CODE_OFFSET` added. The other is a *panel*: one vector in each lane of
a register block. For each *segment* of the columns, a panel holds the initial partial sums, which cancel the offset,
and then the words. The step keeps a segment's partial sums in range, by Cauchy-Schwarz.
"""

import numpy as np

from ...engine.integer_dot import (
    CODES_PER_WORD,
    MAX_CODE,
    OFFSET_WORD,
    SUM_BITS,
    add_dot_product,
    convert_partial_sums,
    find_max_partial_sum,
    negate_partial_sums,
)
from ...engine.jit_functions import JitValue, jit_inline
from ...engine.memory import (
    broadcast_register_block,
    broadcast_scalar,
    get_register_block_lanes,
    get_register_lanes,
    load_masked_vector,
    load_register_block,
    load_scalar,
    load_vector,
    prefetch_element,
    store_scalar,
    store_vector,
)
from ...engine.simd import add_square, compute_abs, multiply_add, reduce_max, reduce_sum, round_to_integer, select_max

# With 16-bit sums, the codes of 128 columns keep a deviation of 20, and converting the sums adds 5% to the products.
SEGMENT_COLUMNS = 128 if SUM_BITS == 16 else 4096
SEGMENT_WORDS = SEGMENT_COLUMNS // CODES_PER_WORD
# Of the values in one partial sum, in steps. Rounding adds up to 1/2 to each of them.
MAX_PARTIAL_NORM = 2 ** ((SUM_BITS - 1) / 2) * 0.999 - (SEGMENT_COLUMNS * SUM_BITS / 32) ** 0.5 / 2
COLUMN_MULTIPLE = 16  # `origin`, `centered` and each row of codes are padded to the lanes of the widest register


@jit_inline
def count_words(n_features: int) -> int:
    return (n_features + CODES_PER_WORD - 1) // CODES_PER_WORD


@jit_inline
def get_panel_length(n_features: int) -> int:
    """Return the number of register blocks in a panel."""
    return count_words(n_features) + (n_features + SEGMENT_COLUMNS - 1) // SEGMENT_COLUMNS


@jit_inline
def center_row(
    X: np.ndarray, i: int, scale: float, origin: np.ndarray, factor: float, centered: np.ndarray
) -> JitValue:
    """Write y = (scale * X[i] - origin) * factor to `centered`. Return its step and |y|², as float32."""
    d = X.shape[1]
    max_magnitudes = squared_norms = broadcast_scalar(X, 0)
    max_partial_sum = np.float32(0)
    for first in range(0, d, SEGMENT_COLUMNS):
        squares = broadcast_scalar(X, 0)
        for j in range(first, min(first + SEGMENT_COLUMNS, d), get_register_lanes(X)):
            y = (load_masked_vector(X, X, i * d + j, d - j) * scale - load_vector(origin, j)) * factor
            store_vector(centered, j, y)
            max_magnitudes, squares = select_max(compute_abs(y), max_magnitudes), add_square(y, squares)
        max_partial_sum = max(max_partial_sum, np.float32(find_max_partial_sum(squares)))
        squared_norms = squared_norms + squares
    step = max(
        np.float32(reduce_max(max_magnitudes)) * np.float32(1 / MAX_CODE),
        np.sqrt(max_partial_sum) * np.float32(1 / MAX_PARTIAL_NORM),
    )
    return step + np.float32(1e-18), np.float32(reduce_sum(squared_norms))  # smaller values underflow when squared


@jit_inline
def encode_row(centered: np.ndarray, n_features: int, step: float, offset: int, codes: np.ndarray, index: int) -> float:
    """Write the codes of `centered`, plus `offset`, to `codes[index:]`. Return the norm of the quantization error."""
    errors, inverse_step = broadcast_scalar(centered, 0), np.float32(1) / step
    for j in range(0, n_features, get_register_lanes(centered)):
        y = load_vector(centered, j)
        code = round_to_integer(y * inverse_step)
        errors = add_square(multiply_add(code, -step, y), errors)
        store_vector(codes, index + j, code + offset)
    return np.sqrt(np.float32(reduce_sum(errors)))


@jit_inline
def store_lane(words: np.ndarray, index: int, n_features: int, panels: np.ndarray, k: int) -> None:
    """Copy the words from `words[index]`, encoded with an offset of 0, to vector `k` of the consecutive `panels`."""
    width = get_register_block_lanes(panels)
    start = k // width * get_panel_length(n_features) * width + k % width
    for w in range(count_words(n_features)):
        store_scalar(panels, start + (w + w // SEGMENT_WORDS + 1) * width, load_scalar(words, index + w))


@jit_inline
def finish_panel(panels: np.ndarray, panel: int, n_features: int) -> None:
    """Compute the initial partial sums of panel number `panel`, after `store_lane` has written its vectors."""
    width, length = get_register_block_lanes(panels), get_panel_length(n_features)
    for first in range(panel * length, (panel + 1) * length, SEGMENT_WORDS + 1):
        sums = broadcast_register_block(panels, 0)
        for w in range(first + 1, min(first + SEGMENT_WORDS + 1, (panel + 1) * length)):
            sums = add_dot_product(np.int32(OFFSET_WORD), load_register_block(panels, w * width), sums)
        store_vector(panels, first * width, negate_partial_sums(sums))


@jit_inline
def compute_dot_products(
    panels: np.ndarray, panel: int, n_features: int, words: np.ndarray, index: int, stride: int, cursor: JitValue
) -> JitValue:
    """Return four float32 register blocks: the products of panel number `panel` with four vectors, in codes.

    The vectors start at `words[index + r * stride]`. `cursor` is (array, index, stride): each word prefetches one
    element of that array, which overlaps loading the next rows with the multiplications.
    """
    width, n_words = get_register_block_lanes(panels), count_words(n_features)
    position = panel * get_panel_length(n_features) * width
    upcoming, prefetch_index, prefetch_stride = cursor
    t0 = t1 = t2 = t3 = convert_partial_sums(broadcast_register_block(panels, 0))
    for first in range(index, index + n_words, SEGMENT_WORDS):
        s0 = s1 = s2 = s3 = load_register_block(panels, position)
        position += width
        for w in range(first, min(first + SEGMENT_WORDS, index + n_words)):
            prefetch_element(upcoming, prefetch_index)
            codes = load_register_block(panels, position)
            prefetch_index, position = prefetch_index + prefetch_stride, position + width
            s0 = add_dot_product(load_scalar(words, w), codes, s0)
            s1 = add_dot_product(load_scalar(words, w + stride), codes, s1)
            s2 = add_dot_product(load_scalar(words, w + 2 * stride), codes, s2)
            s3 = add_dot_product(load_scalar(words, w + 3 * stride), codes, s3)
        t0, t1 = t0 + convert_partial_sums(s0), t1 + convert_partial_sums(s1)
        t2, t3 = t2 + convert_partial_sums(s2), t3 + convert_partial_sums(s3)
    return t0, t1, t2, t3
